"""Whether a shop's pages make sense: `python -m benchmarks.shop_pages DATA`. docs/accuracy.md has the method."""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import data_sets as sets
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from splitrec.model.arrays import NO_ITEMS, Ints
from splitrec.model.attributes.values import BRAND, CATEGORY
from splitrec.model.catalog.habits import NO_HABITS
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.errors import NotFoundError
from splitrec.model.event_types import type_code
from splitrec.model.history import History
from splitrec.model.ranking.explain import Row
from splitrec.model.ranking.facets import ValueRow
from splitrec.model.ranking.needs import Needs
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Facet, RecommendRequest
from splitrec.model.settings import Settings
from splitrec.model.times import SECOND_US
from splitrec.training.data.dataset import Dataset
from splitrec.training.data.splits import Case, Split, split_at
from splitrec.training.evaluation.live_replay import LiveCases, LiveReplay
from splitrec.training.evaluation.ranking import rows_for
from splitrec.training.export.onnx_export import exported_pipeline
from splitrec.training.fit import Fitting
from splitrec.training.train import known_by_then
from splitrec.training.trained import Trained

_LENGTH, _BEST_SELLERS, _FACET_CASES = 5, 60, 3000
_LIST = RecommendRequest(None, 0, _LENGTH)
_PURCHASE = "purchase"
_HIDDEN: dict[str, list[str]] = {"By default": [], "With `hide_type=purchase`": [_PURCHASE]}
_MINUTE_US = 60 * SECOND_US
_FACETS = {
    "facets": "Facets",
    "own": "The user's most frequent",
    "popular": "The most popular",
    "both": "One, then the other",
}


def electronics(data: Path) -> Result:
    """The model is trained on the log's first half, as its newest tenth has too few buyers who come back."""
    dataset = sets.REES46.read(data)
    start_us = int(np.median(dataset.histories.time_us))
    split = split_at(dataset.histories, start_us, with_repeats=True, most=_FACET_CASES)
    trained = Fitting(split.early, Settings(), known_by_then(split.early, dataset.items)).run()
    return own_kind_and_next_purchase(trained, split, dataset) | {"facets": facets(trained, split, dataset)}


def own_kind_and_next_purchase(trained: Trained, split: Split, dataset: Dataset) -> Result:
    pipeline, whole = exported_pipeline(trained), split.whole
    policy = pipeline.runtime.policy
    arms = {"with": pipeline.needs, "without": Needs(NO_HABITS, pipeline.catalog, policy)}
    purchases = np.flatnonzero((whole.types == type_code(_PURCHASE)) & (whole.time_us > split.early.time_us.max()))
    purchases = purchases[
        np.sort(np.unique(whole.users[purchases] * len(whole.item_ids) + whole.items[purchases], True)[1])
    ]
    is_followed = whole.users[purchases[:-1]] == whole.users[purchases[1:]]
    wanted = dict(zip((purchases[:-1] + 1)[is_followed].tolist(), whole.items[purchases[1:]][is_followed], strict=True))

    gains = {(arm, hidden): list[float]() for arm in arms for hidden in _HIDDEN}
    replay = LiveReplay(pipeline, replace(split, targets=np.array(list(wanted))), dataset.items)
    for cases in replay.cases(RecommendRequest(None, 0)):
        times_us = (whole.time_us[cases.events - 1] + _MINUTE_US).tolist()
        asked = [request._replace(at_us=at_us) for request, at_us in zip(cases.requests, times_us, strict=True)]
        for (arm, hidden), some in gains.items():
            pipeline.needs = arms[arm]
            requests = [request._replace(hide_types=_HIDDEN[hidden]) for request in asked]
            for event, rows in zip(cases.events.tolist(), _ranked(pipeline, cases, requests), strict=True):
                some.append(_gain([entry.item for entry in rows[0].items], whole.item_ids[wanted[event]]))

    sales = Counter(whole.item_ids[item] for item in whole.items[whole.types == type_code(_PURCHASE)].tolist())
    sellers = pipeline.catalog.indexes([item for item, _ in sales.most_common(_BEST_SELLERS)])
    end_us, found = int(whole.time_us.max()), {}
    for arm, needs in arms.items():
        pipeline.needs = needs
        bought = _own_kind(pipeline, sellers, ["view", "cart", _PURCHASE], _LIST, end_us)
        found[arm] = {"bought": bought} | {hidden: float(np.mean(gains[arm, hidden])) for hidden in _HIDDEN}
    pipeline.needs = arms["with"]
    in_cart = _own_kind(pipeline, sellers, ["view", "cart"], _LIST._replace(strategy="together"), end_us)
    return found | {"cart": in_cart, "buyers": len(wanted)}


def facets(trained: Trained, split: Split, dataset: Dataset) -> Result:
    """NDCG@5 for the value that the user's next event has."""
    pipeline = exported_pipeline(trained)
    catalog = pipeline.catalog
    gains = {field: {name: list[float]() for name in _FACETS} for field in (BRAND, CATEGORY)}
    learned = catalog.indexes(split.early.item_ids)[split.early.items]
    popular = {field: _most_frequent(catalog, learned, field) for field in gains}
    for cases in LiveReplay(pipeline, split, dataset.items).cases(_LIST):
        for field, by_name in gains.items():
            asked = [request._replace(facet=Facet(field, _LENGTH), k=1) for request in cases.requests]
            for target, history, rows in zip(
                cases.targets, cases.histories, _ranked(pipeline, cases, asked), strict=True
            ):
                for wanted in _most_frequent(catalog, target[None], field):
                    frequent = _most_frequent(catalog, history.events.items[::-1].astype(np.int64), field)
                    both = list(dict.fromkeys(frequent + popular[field]))
                    ours: list[object] = [row.value for row in rows if isinstance(row, ValueRow)]
                    lists = ours, frequent, popular[field], both
                    for name, values in zip(_FACETS, lists, strict=True):
                        by_name[name].append(_gain(values[:_LENGTH], wanted))
    return {field: {name: float(np.mean(some)) for name, some in by_name.items()} for field, by_name in gains.items()}


def alternatives(data: Path) -> Result:
    dataset = sets.MUSIC.read(data)
    pipeline = exported_pipeline(Fitting(dataset.histories, Settings(), dataset.items).run())
    catalog, items = pipeline.catalog, np.arange(pipeline.catalog.trained)
    others = [min(catalog.category_sizes[names[0]] - 1, _LENGTH) if names else 0 for names in catalog.categories]
    share = _own_kind(pipeline, items, [], _LIST._replace(strategy="similar"), 1)
    return {"share": share, "possible": float(np.mean(others)) / _LENGTH}


def _own_kind(pipeline: Pipeline, items: Ints, types: list[str], like: RecommendRequest, at_us: int) -> float:
    """The share of listed items that have an item's category, for someone with events of these types on it."""
    catalog, is_same = pipeline.catalog, list[bool]()
    times_us = at_us + np.arange(-len(types), 0) * _MINUTE_US
    codes, values = np.array(list(map(type_code, types)), np.uint32), np.full(len(types), np.nan, np.float16)
    for item in items.tolist():
        case = Case("", History(np.full(len(types), item), times_us, codes, values), NO_ITEMS, at_us, -1)
        ((row,),) = rows_for(pipeline, [case], like._replace(items=[catalog.ids[item]]))
        listed = catalog.indexes([entry.item for entry in row.items])
        is_same += [catalog.categories[other] == catalog.categories[item] for other in listed]
    return float(np.mean(is_same))


def _ranked(pipeline: Pipeline, cases: LiveCases, requests: Sequence[RecommendRequest]) -> Iterable[list[Row]]:
    for rows in pipeline.recommend(requests, cases.states, cases.histories):
        assert not isinstance(rows, NotFoundError)
        yield rows


def _most_frequent(catalog: LiveCatalog, items: Ints, field: str) -> list[object]:
    values = (catalog.fields.get(item, field) for item in items.tolist())
    counts = Counter(value[0] if isinstance(value, tuple) else value for value in values if value)
    return [value for value, _ in counts.most_common(_LENGTH)]


def _gain(listed: Sequence[object], wanted: object) -> float:
    return 1 / np.log2(2 + listed.index(wanted)) if wanted in listed else 0


def tables(results: Results) -> dict[str, str]:
    shop, music = results.of(sets.REES46.name)["pages"], results.of(sets.MUSIC.name)["pages"]
    shares = [
        [sets.REES46.name, "After a view, a cart and a purchase", f"{shop['with']['bought']:.2f}"],
        [sets.REES46.name, "The same, if purchases ended no need", f"{shop['without']['bought']:.2f}"],
        [sets.REES46.name, "`together`, for the cart", f"{shop['cart']:.2f}"],
        [sets.MUSIC.name, "`similar`", f"{music['share']:.2f}"],
        [sets.MUSIC.name, "The most that its categories allow", f"{music['possible']:.2f}"],
    ]
    next_purchase = [
        [name, str(shop["buyers"]), *(f"{shop[arm][name]:.3f}" for arm in ("with", "without"))] for name in _HIDDEN
    ]
    by_field = ([field, *(f"{figures[name]:.3f}" for name in _FACETS)] for field, figures in shop["facets"].items())
    return {
        "own kind": table(["Log", "List", "Of the product's own category"], shares),
        "next purchase": table(["List", "Purchases", "NDCG@10", "If purchases ended no need"], next_purchase),
        "facets": table(["Field", *_FACETS.values()], by_field),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    add_results_flags(parser)
    flags = parser.parse_args()
    results = results_from(flags)
    for data_set, measure in ((sets.MUSIC, alternatives), (sets.REES46, electronics)):
        print(results.get_or_run(data_set.name, "pages", partial(measure, flags.data)))


if __name__ == "__main__":
    main()
