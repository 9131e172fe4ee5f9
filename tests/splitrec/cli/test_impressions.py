"""A shop with impressions and context, from its files to served lists and back."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from harness.servers import serving
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.errors import SplitrecError
from splitrec.model.history import History
from splitrec.model.impressions import Impression
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY, Filters, RecommendRequest, ThreadedHistory
from splitrec.model.settings import Settings
from splitrec.reports.text import remarks
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.data.readers.impressions import lists_in_file, read_impressions
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.train import train_and_evaluate
from tests.support.commands import output_of
from tests.support.data import T0
from tests.support.pipelines import on_cpu_tensors
from tests.support.replies import ok
from tests.support.tokens import ADMIN_KEY, TOKEN_FLAGS, token_for

pytestmark = pytest.mark.slow

CONTEXT = LogOptions(context_cols=["country", "device"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each country has 15 items of its own. Of a shown list, people take an early item, and prefer one of five."""
    folder, rng = tmp_path_factory.mktemp("shown"), np.random.default_rng(0)
    events, shown = (
        [("user", "item", "timestamp", "country", "device")],
        [("list", "user", "timestamp", "item", "position")],
    )
    for user in range(900):
        country, time_s = str(rng.choice(["DE", "JP"])), T0 + 100 * user
        numbers, context = rng.permutation(15)[:9], (country, rng.choice(["phone", "tablet"]))
        chances = np.where(numbers[2:] % 5, 1, 6) / np.arange(1, 8)
        had = [*numbers[:2], rng.choice(numbers[2:], p=chances / chances.sum())]
        events += [(user, f"{country}-{number}", time_s + 30 * at, *context) for at, number in enumerate(had)]
        shown += [("aisle", user, time_s + 50, f"{country}-{number}", at) for at, number in enumerate(numbers[2:], 1)]
    for name, rows in (("events", events), ("shown", shown)):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return DataFiles(folder / "events.csv", options=CONTEXT, impressions=folder / "shown.csv")


@pytest.fixture(scope="module")
def evaluated(files):
    return train_and_evaluate(files, Settings(epochs=1, width=16), hours=8)


@pytest.fixture(scope="module")
def model(evaluated, files):
    write_bundle(evaluated.trained, out := files.events.with_name("bundle"))
    return open_bundle(out)


def test_evaluate_judges_reranking_and_first_lists_beside_plain_baselines(evaluated):
    reranking, first = evaluated.evaluation.reranking, evaluated.evaluation.first_lists
    assert reranking.cases == pytest.approx(288, abs=2)
    assert reranking.model > reranking.baselines["the order shown"] + reranking.margin
    assert first.model > 1.4 * first.baselines["plain counts"]
    assert first.model > 0.85 * first.baselines["plain counts by 'country'"]
    assert "for the order shown" in "".join(remarks(evaluated.evaluation))


def test_a_list_is_the_same_alone_in_a_mixed_batch_and_by_the_gpus_code(evaluated, model):
    at_us, events = (T0 + 10**5) * 10**6, History(np.arange(2), np.full(2, T0 * 10**6))
    plain = RecommendRequest(None, at_us, 6)
    requests = [
        plain,
        plain._replace(context={"country": "JP"}, impressions=[Impression("", at_us - 1, ["JP-1", "gone"])]),
        plain._replace(keep_candidates=True, filters=Filters(candidates=["DE-3", "gone", "DE-1", "DE-3", "JP-5"])),
        plain._replace(context={"country": "DE"}, in_rows=True),
    ] * 2
    known, (allocated,) = model.runtime.advance(model.runtime.start([""]), [events])
    states = known.join([known] * 4 + [model.runtime.blank] * 4)
    histories = [ThreadedHistory(events, allocated.threads)] * 4 + [NO_HISTORY] * 4

    def scores(pipeline, rows):
        found = pipeline.recommend(
            [requests[at] for at in rows], states.take(np.array(rows)), [histories[at] for at in rows]
        )
        return [{(entry.item, entry.reason): entry.score for entry in rows[0].items} for rows in found]

    on_cpu = Pipeline.of(model)
    alone = [pytest.approx(scores(on_cpu, [at])[0], abs=1e-3) for at in range(8)]
    assert scores(on_cpu, range(8)) == alone
    assert scores(on_cpu_tensors(Pipeline.of(model), model), range(8)) == alone


def test_a_served_bundle_knows_its_contexts_and_a_store_moves_whole(files, model, tmp_path):
    def countries(user, **parameters):
        return {entry["item"][:2] for entry in ok(server.get(f"/recommend/{user}", params=parameters))["items"]}

    def export(store):
        names = {"--out": "events.csv", "--impressions": "shown.csv", "--users": "users.jsonl"}
        output_of(
            "export", "--store", store, *(part for flag, name in names.items() for part in (flag, tmp_path / name))
        )
        return [sorted((tmp_path / name).read_text().splitlines()) for name in names.values()]

    with serving(model.folder, first := f"sqlite:///{tmp_path}/first.db", *TOKEN_FLAGS) as server:
        server.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        ok(server.put("/users/known", json={"attributes": {"country": "JP"}}))
        ok(server.put("/scenarios/de", json={"settings": {"context": {"country": "DE"}}}))
        assert countries("new", context='{"country": "JP"}') == countries("known") == {"JP"}
        assert countries("known", scenario="de", context='{"device": "phone"}') == {"DE"}
        assert ok(server.post("/why-not", json={"item": "JP-0", "request": {"user": "known"}}))["parts"]["context"] > 0

        by_token = {"Authorization": f"Bearer {token_for('=u')}"}
        odd = {
            "user": "=u",
            "items": ["-a", "JP-1"],
            "positions": [4, 0],
            "context": {"q": "=1;'"},
            "recommendation": "r",
        }
        assert server.post("/impressions", json=odd | {"user": "known"}, headers=by_token).status_code == 403
        assert server.put("/users/=u", json={"attributes": {}}, headers=by_token).status_code == 403
        ok(server.post("/impressions", json=odd, headers=by_token))
        sending = "import", files.events, "--impressions", files.impressions, "--context-col", "country"
        assert "Sent 900 lists: 900 stored" in output_of(*sending, "--url", server.url, "--key", ADMIN_KEY)
        assert len(ok(server.get("/users/7"))["impressions"][0]["clicked"]) == 1
    exported = export(first)
    with serving(model.folder, second := f"sqlite:///{tmp_path}/second.db") as server:
        further = "--impressions", tmp_path / "shown.csv", "--users", tmp_path / "users.jsonl"
        output_of("import", tmp_path / "events.csv", *further, "--url", server.url)
    assert export(second) == exported
    histories = read_dataset(DataFiles(tmp_path / "events.csv", impressions=tmp_path / "shown.csv")).histories
    assert (len(histories.shown), histories.has_context.all()) == (901, True)


@pytest.mark.parametrize(
    "text",
    [
        "list,user,timestamp,item,position\nx,u,1767607200,b,2\nx,u,1767607200,a,1\n",
        "Shown\n\nList;User ID;Timestamp;SKU;Position\nx;u;2026-01-05 10:00;a;0\n\nx;u;2026-01-05 10:00;b;1\n",
        "list\tuser\ttimestamp\titem\nx\tu\t2026-01-05T10:00:00Z\ta\nx\tu\t2026-01-05T10:00:00Z\tb\n",
    ],
)
def test_a_file_of_impressions_reads_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "shown.csv").write_text(text)
    ((user, shown, _),) = lists_in_file(read_impressions(path, CONTEXT))
    assert (user, shown) == ("u", Impression("x", 1767607200 * 10**6, ["a", "b"]))


def test_bad_positions_and_contexts_are_named(files, tmp_path):
    (path := tmp_path / "file.csv").write_text(
        f"user,item,timestamp,position,country,device\nu,a,{T0},1.5,{'x' * 200},"
    )
    with pytest.raises(SplitrecError, match="line 2: a position is a whole number"):
        read_impressions(path, LogOptions())
    (other := tmp_path / "other.csv").write_text(f"user,item,timestamp,position\nu,a,{T0},#N/A!")
    with pytest.raises(SplitrecError, match="line 2: the position '#N/A!' is not a plain number"):
        read_impressions(other, LogOptions())
    other.write_text(f"user,item,timestamp,position\nu,a,{T0},-1\nu,b,{T0},-1")
    assert next(lists_in_file(read_impressions(other, LogOptions()))).impression.positions == [0, 0]
    with pytest.raises(SplitrecError, match="line 2: in the context, 'country' is longer than 128"):
        read_dataset(DataFiles(path, options=CONTEXT))
    with pytest.raises(SplitrecError, match="no column 'city'"):
        read_dataset(replace(files, options=LogOptions(context_cols=["city"])))
