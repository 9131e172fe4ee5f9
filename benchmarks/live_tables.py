"""Formats the saved results of live replays, goals and new items as tables of docs/accuracy.md."""

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks import data_sets as sets
from benchmarks.pages import table
from benchmarks.results import Result, Results
from splitrec.training.evaluation.evaluate import MODEL
from splitrec.training.evaluation.metrics import HEADLINE

_COUNTERS = ("trending", "followers")


def _ndcg(evaluation: Result, model: str = MODEL) -> float:
    return evaluation["models"][model]["figures"][HEADLINE]


def _with_margin(evaluation: Result) -> str:
    return f"**{_ndcg(evaluation):.4f}** ±{evaluation['models'][MODEL]['margins'][HEADLINE]:.3f}"


def _replays(results: Results) -> Iterator[list[str]]:
    ratios = []
    for data_set in sets.LIVE:
        found = results.of(data_set.name)["live"]["replay"]
        models, rival = found["models"], max(_COUNTERS, key=lambda name: _ndcg(found, name))
        ratios.append(_ndcg(found) / _ndcg(found, rival))
        by_group = [
            f"{models[MODEL]['groups'][group]:.3f} : {models[rival]['groups'][group]:.3f}"
            for group in ("trained item", "new item")
        ]
        sizes = [
            f"{found['live']['hours'] / 24:.1f}",
            f"{found['cases']:,}",
            f"{found['groups']['new item'] / found['cases']:.0%}",
        ]
        counters = (f"{_ndcg(found, name):.4f}" for name in _COUNTERS)
        yield [data_set.name, *sizes, _with_margin(found), *counters, f"{ratios[-1]:.3f}", *by_group]
    yield ["Geometric mean", *[""] * 6, f"**{geometric_mean(ratios):.3f}**", "", ""]


def _goals(results: Results) -> Iterator[list[str]]:
    for data_set, goals in sets.GOALS.items():
        saved = results.of(data_set.name)
        for goal in goals:
            found, untyped = (saved[name]["goals"][goal] for name in ("live", "live without types"))
            others = (f"{value:.4f}" for value in (_ndcg(untyped), _ndcg(found, "own recent")))
            yield [f"{data_set.name}, `{goal}`", f"{found['cases']:,}", _with_margin(found), *others]


def _new_items(results: Results) -> Iterator[list[str]]:
    for data_set in sets.TITLED:
        found = results.of(data_set.name)["new items"]
        figures = (f"{found[name][figure]:.4f}" for figure in (HEADLINE, "recall@10") for name in (MODEL, "tf-idf"))
        yield [data_set.name, f"{found['items']:,}", f"{found['cases']:,}", *figures]


def tables(results: Results) -> dict[str, str]:
    http, sizes = results.of(sets.DESKDROP.name)["live"]["http"], ["Days", "Cases", "On new items"]
    checked = [
        f"{http['cases']:,}",
        f"{http['in_process']:.4f}",
        f"{http['over_http']:.4f}",
        f"{http['shared_items']:.1%}",
    ]
    return {
        "live": table(
            ["Set", *sizes, MODEL, "Trending", "Followers", "Ratio", "Trained items", "New items"], _replays(results)
        ),
        "over http": table(["Cases", "In process", "Over HTTP", "Listed items in common"], [checked]),
        "goals": table(["Set and goal", "Cases", MODEL, "Without types", "Own recent items"], _goals(results)),
        "new items": table(
            ["Set", "Items", "Cases", "NDCG@10", "TF-IDF's", "Recall@10", "TF-IDF's"], _new_items(results)
        ),
    }
