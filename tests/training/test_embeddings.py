"""A shop's own embeddings, from its items file to the vectors of items that have no events."""

import json

import numpy as np
import polars
import pytest

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.settings import Settings
from splitrec.training.data.readers.items import read_item_changes, read_items
from splitrec.training.fit import Fitting
from splitrec.training.progress import Progress
from tests.support.data import histories_from

EXPECTED = {"a": [0.5, -1, 2], "b": [0, 0.25, 0]}


class Notes(Progress):
    text = ""

    def note(self, text):
        self.text += text


def embeddings_in(path, progress=None):
    return {item: vector.tolist() for item, vector in read_items(path, None, progress or Notes()).embeddings.items()}


@pytest.mark.parametrize(
    "text",
    [
        'item,embedding\na,"[0.5, -1, 2e0]"\nb,"[0, 0.25, 0]"\nc,\n',
        "item;Embedding\na;[ 0.5 -1.  2. ]\nb;0|0.25|0\n",
        "item,emb_10,emb_1,emb_2\na,2,0.5,-1\nb,0,0,0.25\n",
    ],
)
def test_embeddings_are_read_as_people_save_them(tmp_path, text):
    (path := tmp_path / "items.csv").write_text(text)
    assert embeddings_in(path) == EXPECTED
    assert read_items(path).fields == {}


def test_typed_files_give_the_same_and_a_service_is_not_sent_them(tmp_path):
    rows = [{"item": item, "title": "Hat", "embedding": list(map(float, vector))} for item, vector in EXPECTED.items()]
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    polars.DataFrame(rows).write_parquet(tmp_path / "items.parquet")
    for path in tmp_path.iterdir():
        assert embeddings_in(path) == EXPECTED
        assert [change for _, change in read_item_changes(path)] == [{"item": item, "title": "Hat"} for item in "ab"]


@pytest.mark.parametrize(
    ("cell", "cause"), [("1 2", "has 2 numbers"), ("1 x 2", "not a list"), ("1 inf 2", "infinite")]
)
def test_a_bad_embedding_is_named(tmp_path, cell, cause):
    (path := tmp_path / "items.csv").write_text(f"item,title,embedding\na,Hat,1 2 3\nb,Cap,{cell}\n")
    assert embeddings_in(path, notes := Notes()) == {}
    assert "line 3" in notes.text
    assert cause in notes.text


@pytest.mark.parametrize("width", [8, 300])
def test_items_with_no_events_are_placed_by_their_embeddings(width):
    """Users keep to one of four topics, which only the embeddings tell of. The last 20 items have no events."""
    rng = np.random.default_rng(0)
    histories = histories_from([user % 4 + 4 * rng.permutation(30)[:5] for user in range(200)])
    centers, ids = rng.standard_normal((4, width)), [f"i{number}" for number in range(140)]
    embeddings = {
        item: (centers[at % 4] + 0.5 * rng.standard_normal(width)).astype("f4") for at, item in enumerate(ids)
    }
    items = Catalog(ids, [None] * 140, [[]] * 140, embeddings=embeddings)
    trained = Fitting(histories, Settings(width=16, epochs=4, lanes=16, ranker=False), items).run()
    vectors = trained.tables.vectors[[trained.catalog.index[item] for item in ids]]
    assert np.mean((vectors[120:] @ vectors[:120].T).argmax(1) % 4 == np.arange(20) % 4) >= 0.9
