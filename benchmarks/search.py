"""How well and how fast searches find: `python -m benchmarks.search DATA`. docs/accuracy.md has the method."""

import argparse
import random
import re
import string
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
import tantivy

from benchmarks import commands
from benchmarks.data_sets import events_in, shuffled_files
from benchmarks.load.shop import Goods, open_shop
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from harness.catalogs import grown
from harness.rig import in_turn
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.starter import starter_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY, RecommendRequest
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import read_dataset
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_items
from splitrec.training.data.splits import split_for_test
from splitrec.training.evaluation.live_replay import LiveReplay
from splitrec.training.export.onnx_export import exported_pipeline
from splitrec.training.export.refresh import write_with_items
from splitrec.training.fit import Fitting
from splitrec.training.train import known_by_then

_BEAUTY, _RETAIL, _MUSIC = "amazon-beauty", "online-retail", "amazon-music"
_QUERIES, _DEPTH, _SIZES = 2000, 100, (10_000, 200_000)
_WORD = re.compile(r"\b[^\W\d_]{3,}\b")
_STOP_WORDS = {"and", "for", "the", "with"}
_MIXES = {"repeated": 1000, "distinct": 300_000}  # how many queries each is drawn from


class Bm25:
    """Over the titles, with English stems. Any word of the query matches."""

    def __init__(self, titles: Sequence[str | None]) -> None:
        builder = tantivy.SchemaBuilder().add_text_field("title", tokenizer_name="en_stem")
        self._index = tantivy.Index(builder.add_unsigned_field("row", fast=True).build())
        with self._index.writer(num_threads=1) as writer:
            for row, title in enumerate(titles):
                document = tantivy.Document(title=title or "")
                document.add_unsigned("row", row)
                writer.add_document(document)
        self._index.reload()
        self._searcher, self._count = self._index.searcher(), len(titles)

    def ranked(self, query: str, ties: Sequence[float]) -> list[int]:
        """Of two with one score, the item with the higher `ties` comes first."""
        parsed = self._index.parse_query(" ".join(re.findall(r"\w+", query.lower())), ["title"])
        hits = self._searcher.search(parsed, self._count, count=False).hits
        rows = np.array(self._searcher.fast_field_values("row", [address for _, address in hits]), np.int64)
        return rows[np.lexsort((-np.take(ties, rows), [-score for score, _ in hits]))].tolist()


def words_of(title: str | None) -> list[str]:
    return [word for word in _WORD.findall((title or "").lower()) if word not in _STOP_WORDS]


def mistyped(query: str, rng: random.Random) -> str:
    """One letter is lost, added, replaced, or swapped with the next."""
    at = rng.choice([at for at in range(len(query) - 1) if " " not in query[at : at + 2]])
    start, end, letter = query[:at], query[at + 1 :], rng.choice(string.ascii_lowercase.replace(query[at], ""))
    swapped = start + end[0] + query[at] + end[1:]
    return rng.choice([start + end, start + letter + query[at:], start + letter + end, swapped])


def known_items(catalog: Catalog, seed: int) -> Result:
    """The MRR of an item for two or three words of its title, with no model and no events."""
    rng, pipeline, bm25 = random.Random(seed), Pipeline.of(starter_bundle()), Bm25(catalog.titles)
    described = zip(catalog.ids, catalog.titles, catalog.categories, strict=True)
    pipeline.catalog.put_all({item: (title, categories, True, {}) for item, title, categories in described})
    ties = [rng.random() for _ in catalog.ids]

    def ranks(query: str, row: int) -> list[float]:
        request = RecommendRequest(None, 0, _DEPTH, query=query)
        (rows,) = pipeline.recommend([request], pipeline.runtime.start([""]), [NO_HISTORY])
        assert isinstance(rows, list)
        lists = [catalog.index[entry.item] for entry in rows[0].items], bm25.ranked(query, ties)[:_DEPTH]
        return [1 / (1 + listed.index(row)) if row in listed else 0 for listed in lists]

    found: dict[str, list[list[float]]] = {"in a row": [], "from anywhere": [], "mistyped": []}
    for row in rng.sample([row for row, title in enumerate(catalog.titles) if len(words_of(title)) > 2], _QUERIES):
        words, length = words_of(catalog.titles[row]), rng.choice([2, 3])
        start = rng.randrange(len(words) - length + 1)
        queries = " ".join(words[start : start + length]), " ".join(rng.sample(words, length))
        for name, query in zip(found, (*queries, mistyped(queries[0], rng)), strict=True):
            found[name].append(ranks(query, row))
    return {
        name: dict(zip(("splitrec", "bm25"), np.mean(pairs, 0).tolist(), strict=True)) for name, pairs in found.items()
    }


def next_items(folder: Path) -> Result:
    """NDCG@10 of a user's next item for a word of its title, in a live replay of the log's newest tenth."""
    dataset = read_dataset(shuffled_files(folder))
    split = split_for_test(dataset.histories, "live")
    split = replace(split, targets=split.targets[:: 1 + len(split.targets) // _QUERIES])
    assert dataset.items
    pipeline = exported_pipeline(Fitting(split.early, Settings(), known_by_then(split.early, dataset.items)).run())
    catalog, rng, gains, bm25 = dataset.items, random.Random(0), [], Bm25(dataset.items.titles)
    counts = dict(zip(split.early.item_ids, np.bincount(split.early.items).tolist(), strict=False))
    popularity = [counts.get(item, 0) for item in catalog.ids]
    for cases in LiveReplay(pipeline, split, dataset.items).cases(RecommendRequest(None, 0)):
        wanted = [split.whole.item_ids[item] for item in split.whole.items[cases.events].tolist()]
        words = [words_of(catalog.titles[catalog.index[item]]) if item in catalog.index else [] for item in wanted]
        requests = [
            request._replace(query=rng.choice(some or [""]))
            for request, some in zip(cases.requests, words, strict=True)
        ]
        for item, request, rows in zip(
            wanted, requests, pipeline.recommend(requests, cases.states, cases.histories), strict=True
        ):
            if request.query and isinstance(rows, list):
                theirs = [catalog.ids[row] for row in bm25.ranked(request.query, popularity)[:10]]
                lists = [entry.item for entry in rows[0].items], theirs
                gains.append([1 / np.log2(2 + listed.index(item)) if item in listed else 0 for listed in lists])
    return dict(zip(("splitrec", "bm25"), np.mean(gains, 0).tolist(), strict=True)) | {"cases": len(gains)}


def speed(data: Path, trained: Path, size: int, scratch: Path) -> Result:
    """The items have amazon-beauty's titles, over and over. A query is one to three words in a row of any title."""
    titles, rng, source = read_items(data / _BEAUTY / "items.csv").titles, random.Random(0), open_bundle(trained)
    catalog, tables = grown(source.tables, size)
    described = Catalog(catalog.ids, [titles[row % len(titles)] for row in range(size)], catalog.categories)
    write_with_items(source, described, tables, out := scratch / str(size))
    by_title, queries = list(filter(None, map(words_of, titles[:size]))), []
    for words in rng.choices(by_title, k=max(_MIXES.values())):
        start = rng.randrange(len(words))
        queries.append(quote(" ".join(words[start : start + rng.choice([1, 2, 2, 3])])))
    log = arrange(read_log(events_in(data / _RETAIL)))[0]
    with open_shop(Goods(trained, log, size, out)) as shop:
        shop.fill()
        loads, before_mb, started_s = {"plain": shop.lists()}, shop.service.memory_mb()["private_mb"], time.monotonic()
        shop.service.get("/recommend/user-0?query=a").raise_for_status()
        built = {"first_s": time.monotonic() - started_s, "mb": shop.service.memory_mb()["private_mb"] - before_mb}
        for name, count in _MIXES.items():
            (lines := scratch / name).write_text("\n".join(queries[:count]))
            loads[name] = replace(shop.lists("?query=<line>"), lines=lines)
        return built | {name: figures["per_s"] for name, figures in in_turn(loads, 3, 3).items()}


def tables(results: Results) -> dict[str, str]:
    saved = results.of("search")

    def beside(name: str, found: Result) -> list[str]:
        return [name, f"{found['splitrec']:.3f}", f"{found['bm25']:.3f}", f"{found['splitrec'] / found['bm25']:.2f}"]

    def costs(size: int, found: Result) -> list[str]:
        ratios = (f"{found[name] / found['plain']:.2f}" for name in _MIXES)
        return [f"{size:,}", f"{found['plain']:,.0f}", *ratios, f"{found['first_s']:.1f}", f"{found['mb']:.0f}"]

    kinds = {"in a row": "In a row", "from anywhere": "From anywhere", "mistyped": "In a row, with one mistake"}
    header = ["splitrec", "BM25", "Ratio"]
    of_speed = ["Items", "Plain lists a second", "Repeated queries", "Distinct queries", "First search, s", "Index, MB"]
    return {
        "known items": table(["Words", *header], (beside(kinds[key], saved[_BEAUTY][key]) for key in kinds)),
        "next items": table(["Log", *header], (beside(name, saved[name]) for name in (_RETAIL, _MUSIC))),
        "search speed": table(of_speed, (costs(size, saved[f"{size} items"]) for size in _SIZES)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each data set")
    parser.add_argument("--bundle", type=Path, help=f"one that was trained on {_RETAIL}, for the speed")
    add_results_flags(parser)
    flags = parser.parse_args()
    run = partial(results_from(flags).get_or_run, "search")
    print(run(_BEAUTY, partial(known_items, read_items(flags.data / _BEAUTY / "items.csv"), seed=0)))
    for name in (_MUSIC, _RETAIL):
        print(run(name, partial(next_items, flags.data / name)))
    with tempfile.TemporaryDirectory() as scratch:
        bundle = commands.trained_bundle(flags.bundle or Path(scratch, "bundle"), flags.data / _RETAIL)
        for size in _SIZES:
            print(run(f"{size} items", partial(speed, flags.data, bundle, size, Path(scratch))))


if __name__ == "__main__":
    main()
