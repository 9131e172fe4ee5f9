"""Formats the saved results of live replays, goals and new items as tables."""

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks import data_sets as sets
from benchmarks.feature_groups import LEFT_OUT
from benchmarks.pages import table
from benchmarks.results import Result, Results
from splitrec.training.evaluation.evaluate import MODEL
from splitrec.training.evaluation.metrics import HEADLINE

_COUNTERS = ("trending", "followers")
_RANKERS = ("LightGBM", "Network")


def _ndcg(evaluation: Result, model: str = MODEL) -> float:
    return evaluation["models"][model]["figures"][HEADLINE]


def _with_margin(evaluation: Result) -> list[str]:
    return [f"{_ndcg(evaluation):.4f}", f"{evaluation['models'][MODEL]['margins'][HEADLINE]:.3f}"]


def _against_rival(results: Results) -> Iterator[list[str]]:
    ratios = []
    for data_set in sets.LIVE:
        saved = results.of(data_set.name)
        found, rival = saved["live"]["replay"], saved["rival"]
        assert found["cases"] == rival["cases"]
        figures = [rival["ndcg"][name] for name in _RANKERS]
        ratios.append(_ndcg(found) / max(figures))
        sizes = [f"{found['live']['hours'] / 24:.1f}", f"{found['cases']:,}"]
        yield [data_set.name, *sizes, *_with_margin(found), *(f"{n:.4f}" for n in figures), f"{ratios[-1]:.3f}"]
    yield ["Geometric mean", *[""] * 6, f"**{geometric_mean(ratios):.3f}**"]


def _against_counters(results: Results) -> Iterator[list[str]]:
    for data_set in sets.LIVE:
        found = results.of(data_set.name)["live"]["replay"]
        models = found["models"]
        better = max(_COUNTERS, key=lambda name: _ndcg(found, name))
        groups = ("trained item", "new item")
        by_group = [f"{models[name]['groups'][group]:.3f}" for group in groups for name in (MODEL, better)]
        counters = [f"{_ndcg(found, name):.4f}" for name in _COUNTERS]
        on_new_items = f"{found['groups']['new item'] / found['cases']:.0%}"
        yield [data_set.name, *counters, f"{_ndcg(found) / _ndcg(found, better):.2f}", on_new_items, *by_group]


def _by_features(results: Results) -> Iterator[list[str]]:
    found = [results.of(data_set.name)["live"]["features"] for data_set in sets.LIVE]
    for name in LEFT_OUT:
        changes = [f"{own['without'][name] / own['all'] - 1:+z.1%}" if name in own["without"] else "" for own in found]
        yield [f"Without {name}" if " " in name else f"Without `{name}`", *changes]
    yield ["With the built-in weights", *(f"{own['built in'] / own['all'] - 1:+z.1%}" for own in found)]
    yield ["Answers among the candidates", *(f"{own['candidate_recall']:.0%}" for own in found)]
    yield ["Top ten among the candidates", *(f"{own['top_ten_recall']:.1%}" for own in found)]


def _goals(results: Results) -> Iterator[list[str]]:
    for data_set, goals in sets.GOALS.items():
        saved = results.of(data_set.name)
        for goal in goals:
            found, untyped = (saved[name]["goals"][goal] for name in ("live", "live without types"))
            others = (f"{value:.4f}" for value in (_ndcg(untyped), _ndcg(found, "own recent")))
            yield [f"{data_set.name}, `{goal}`", f"{found['cases']:,}", *_with_margin(found), *others]


def _new_items(results: Results) -> Iterator[list[str]]:
    for data_set in sets.TITLED:
        found = results.of(data_set.name)["new items"]
        figures = (f"{found[name][figure]:.4f}" for figure in (HEADLINE, "recall@10") for name in (MODEL, "tf-idf"))
        yield [data_set.name, f"{found['items']:,}", f"{found['cases']:,}", *figures]


def tables(results: Results) -> dict[str, str]:
    http = results.of(sets.DESKDROP.name)["live"]["http"]
    checked = [
        f"{http['cases']:,}",
        f"{http['in_process']:.4f}",
        f"{http['over_http']:.4f}",
        f"{http['shared_items']:.1%}",
    ]
    return {
        "live": table(["Set", "Days", "Cases", MODEL, "Margin", *_RANKERS, "Ratio"], _against_rival(results)),
        "counters": table(
            [
                "Set",
                "Trending",
                "Followers",
                "Ratio",
                "Cases on new items",
                "Trained",
                "The counter's",
                "New",
                "The counter's",
            ],
            _against_counters(results),
        ),
        "features": table(["", *(data_set.name for data_set in sets.LIVE)], _by_features(results)),
        "over http": table(["Cases", "In process", "Over HTTP", "Listed items in common"], [checked]),
        "goals": table(
            ["Set and goal", "Cases", MODEL, "Margin", "Without types", "Own recent items"], _goals(results)
        ),
        "new items": table(
            ["Set", "Items", "Cases", "NDCG@10", "TF-IDF's", "Recall@10", "TF-IDF's"], _new_items(results)
        ),
    }
