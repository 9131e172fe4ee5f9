"""Formats the saved accuracy results as tables."""

from collections.abc import Iterator
from statistics import fmean, geometric_mean

from benchmarks import data_sets as sets
from benchmarks.data_sets import DataSet
from benchmarks.diversity import LEVELS
from benchmarks.pages import table
from benchmarks.results import Result, Results
from benchmarks.variants import ABLATIONS, ENCODERS, PAPER_VARIANTS
from splitrec.training.evaluation.evaluate import MODEL
from splitrec.training.evaluation.metrics import HEADLINE

_PEERS = {"ease": "EASE", "sasrec": "SASRec", "hstu": "HSTU"}
_PAPER_NDCG5 = {sets.GARDEN: 0.0592, sets.VIDEO: 0.1323, sets.MUSIC: 0.0422}
_PAPER_SETTINGS = ("epsilon", "kappa3", "negatives", "learning_rate", "dropout")  # those that its search changes
_PUBLISHED_MODELS = ("BSARec", "SASRec+", "eSASRec")
_PUBLISHED = {sets.BEAUTY: {"BSARec": 0.0611, "SASRec+": 0.0588, "eSASRec": 0.0523}, sets.SPORTS: {"SASRec+": 0.0329}}
_BASELINES = ("popularity", "recent popularity", "own counts", "item-to-item")


class _Set:
    """One data set's results."""

    def __init__(self, data_set: DataSet, results: Results) -> None:
        self.name, self.saved = data_set.name, results.of(data_set.name)
        self._seeds, self._seen = data_set.seeds, "kept" if data_set.keep_seen else "removed"

    def evaluation(self, name: str = "splitrec seed=0", seen: str | None = None) -> Result:
        return self.saved[name][seen or self._seen]

    def one(self, name: str, model: str = MODEL, figure: str = HEADLINE, seen: str | None = None) -> float:
        return self.evaluation(name, seen)["models"][model]["figures"][figure]

    def mean(self, name: str = "splitrec", figure: str = HEADLINE, seen: str | None = None) -> float:
        return fmean(self.one(f"{name} seed={seed}", MODEL, figure, seen) for seed in self._seeds)

    def peer(self, peer: str) -> float:
        seeds = [0] if peer == "ease" else self._seeds
        return fmean(self.saved[f"{peer} seed={seed}"]["figures"][HEADLINE] for seed in seeds)

    def baselines(self, name: str = "splitrec seed=0") -> list[float]:
        return [self.one(name, model) for model in _BASELINES]

    def lead(self) -> float:
        return self.mean() / max(*map(self.peer, _PEERS), *self.baselines())


def _figures(*values: float) -> list[str]:
    return [f"{value:.4f}" for value in values]


def _comparison(saved: dict[DataSet, _Set]) -> Iterator[list[str]]:
    def row(of: _Set) -> list[str]:
        margin = of.evaluation()["models"][MODEL]["margins"][HEADLINE]
        others = _figures(*map(of.peer, _PEERS), *of.baselines())
        return [of.name, f"**{of.mean():.4f}**", f"{margin:.3f}", *others, f"{of.lead():.3f}"]

    yield from (row(saved[data_set]) for data_set in sets.REAL)
    yield ["Geometric mean", *[""] * 9, f"**{geometric_mean(saved[each].lead() for each in sets.REAL):.3f}**"]
    yield from (row(saved[data_set]) for data_set in (sets.PLANTED, sets.SHARED))


def _paper(saved: dict[DataSet, _Set]) -> Iterator[list[str]]:
    for data_set, published in _PAPER_NDCG5.items():
        ours = (saved[data_set].mean("file order", "ndcg@5", seen) for seen in ("removed", "kept"))
        yield [data_set.name, *_figures(published, *ours)]


def _paper_preset(saved: dict[DataSet, _Set]) -> Iterator[list[str]]:
    for data_set in sets.SMALL:
        ours = (saved[data_set].one("paper preset", figure="ndcg@5", seen=seen) for seen in ("removed", "kept"))
        search = saved[data_set].saved["paper tuning"]
        yield [data_set.name, *_figures(*ours), *(f"{search['settings'][name]:g}" for name in _PAPER_SETTINGS)]


def _tuning(saved: dict[DataSet, _Set]) -> Iterator[list[str]]:
    for of in map(saved.__getitem__, sets.SMALL):
        search, untuned, tuned = of.saved["default tuning"], of.one("untuned"), of.one("tuned")
        figures = _figures(search["untuned"], search["validation"], untuned, tuned)
        worst = min(search["untuned"] / search["validation"], untuned / tuned)
        yield [of.name, *figures, f"{worst:.3f}", str(search["trials"])]


def _threads(saved: dict[DataSet, _Set]) -> Iterator[list[str]]:
    def row(of: _Set, name: str, label: str = "") -> list[str]:
        threads = of.evaluation(name)["threads"]
        within, across, rand = map(threads.get, ("same_category_within", "same_category_across", "adjusted_rand_index"))
        return [
            of.name + label,
            *_figures(of.one(name)),
            f"{threads['per_user']:.1f}",
            f"{threads['with_several_items']:.0%}",
            *((f"{within:.1%}", f"{across:.1%}") if within and across else ("", "")),
            f"{rand:.2f}" if rand else "",
        ]

    for of in saved.values():
        yield row(of, "splitrec seed=0")
        for name in ("without content", "one thread"):
            if name in of.saved:
                yield row(of, name, f", {name}")


def _diversity(saved: dict[DataSet, _Set]) -> Iterator[list[str]]:
    for of in map(saved.__getitem__, sets.SPREAD):
        levels = [of.saved["diversity"]["levels"][str(level)] for level in LEVELS]
        yield [f"{of.name}: NDCG@10", *_figures(*(level[HEADLINE] for level in levels))]
        yield ["… threads served", *(f"{level['threads_served']:.0%}" for level in levels)]


def _variant(of: _Set, name: str) -> list[str]:
    """A variant's NDCG@10, its mean number of threads for a user, and their Rand index."""
    run = of.saved[f"variant: {name}"]
    rand = run["threads"]["adjusted_rand_index"]
    return [*_figures(run["figures"][HEADLINE]), f"{run['threads']['per_user']:.1f}", f"{rand or 0:.2f}"]


def _ablations(garden: _Set, planted: _Set) -> Iterator[list[str]]:
    return ([name, *_variant(garden, name)[:2], *_variant(planted, name)] for name in ABLATIONS)


def _encoders(garden: _Set) -> Iterator[list[str]]:
    figures: dict[str, list[str]] = {}
    for name, changes in ENCODERS.items():
        figures.setdefault(changes["encoder"], []).append(_variant(garden, name)[0])
    return ([f"`{encoder}`", *row] for encoder, row in figures.items())


def _published(results: Results) -> Iterator[list[str]]:
    for data_set, theirs in _PUBLISHED.items():
        saved = results.of(data_set.name)
        ours = (saved[f"soon after, {ties}"]["figures"][HEADLINE] for ties in ("file", "shuffle"))
        yield [data_set.name, *_figures(*ours), *(str(theirs.get(name, "")) for name in _PUBLISHED_MODELS)]


def tables(results: Results) -> dict[str, str]:
    saved = {data_set: _Set(data_set, results) for data_set in sets.ALL}
    garden = saved[sets.GARDEN]
    baselines = [name.capitalize() for name in _BASELINES]
    variants = (garden.saved[f"paper variant: {name}"]["figures"]["ndcg@5"] for name in PAPER_VARIANTS)
    return {
        "comparison": table(["Set", MODEL, "Margin", *_PEERS.values(), *baselines, "Ratio"], _comparison(saved)),
        "paper": table(["Set", "The paper", "Seen removed", "Seen kept"], _paper(saved)),
        "paper preset": table(
            ["Set", "Seen removed", "Seen kept", *(f"`{name}`" for name in _PAPER_SETTINGS)], _paper_preset(saved)
        ),
        "paper variants": table(["The preset", *PAPER_VARIANTS], [["Validation NDCG@5", *_figures(*variants)]]),
        "published": table(
            ["Set", "splitrec, file order", "splitrec, ties shuffled", *_PUBLISHED_MODELS], _published(results)
        ),
        "tuning": table(
            ["Set", "Validation, default", "tuned", "Test, default", "tuned", "Lower ratio", "Trials"], _tuning(saved)
        ),
        "threads": table(
            ["Set", "NDCG@10", "Threads", "Several items", "Same category, within", "… across", "Rand index"],
            _threads(saved),
        ),
        "diversity": table(["`diversity`", *map(str, LEVELS)], _diversity(saved)),
        "ablations": table(
            ["Variant", "garden", "Threads", "planted", "Threads", "Rand index"],
            _ablations(garden, saved[sets.PLANTED]),
        ),
        "encoders": table(["Encoder", "Exponential τ", "Linear τ"], _encoders(garden)),
    }
