"""The accuracy benchmark. A result that is already saved is not run again. docs/accuracy.md has the method.

python -m benchmarks.accuracy DATA [--peers-python PYTHON] [--parts PART ...] [--sets NAME ...]
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from benchmarks import data_sets as sets
from benchmarks.comparison import PEERS, PeerRuns
from benchmarks.data_sets import DataSet
from benchmarks.own_runs import OwnRuns
from benchmarks.results import add_results_flags, results_from
from benchmarks.variants import ABLATIONS, ENCODERS, ONE_THREAD, PAPER_VARIANTS
from splitrec.model.settings import Settings, make_settings

# There are many ablations, so their epochs are limited. Later epochs add little.
ABLATION_EPOCHS = {sets.GARDEN: 20, sets.PLANTED: 4}

_PAPER_EPOCHS = {sets.GARDEN: 60, sets.MUSIC: 60, sets.VIDEO: 30}


def default(data_set: DataSet, runs: OwnRuns) -> None:
    for seed in data_set.seeds:
        runs.test(f"splitrec seed={seed}", Settings(seed=seed))


def file_order(data_set: DataSet, runs: OwnRuns) -> None:
    for seed in data_set.seeds:
        runs.test(f"file order seed={seed}", Settings(seed=seed), ties="file")


def live(data_set: DataSet, runs: OwnRuns) -> None:
    runs.live("live", Settings(), sets.GOALS.get(data_set, ()), with_http=data_set == sets.DESKDROP)


def rival(_: DataSet, runs: OwnRuns) -> None:
    runs.rival()


def without_types(data_set: DataSet, runs: OwnRuns) -> None:
    runs.live("live without types", Settings(types=False), sets.GOALS[data_set])


def new_items(data_set: DataSet, runs: OwnRuns) -> None:
    runs.new_items(one_user_in=4 if data_set == sets.RETAIL else 1)


def one_thread(_: DataSet, runs: OwnRuns) -> None:
    runs.test("one thread", make_settings(**ONE_THREAD))


def content(_: DataSet, runs: OwnRuns) -> None:
    runs.test("without content", Settings(content=False))


def diversity(_: DataSet, runs: OwnRuns) -> None:
    runs.diversity()


def reasons(_: DataSet, runs: OwnRuns) -> None:
    runs.reasons()


def together(_: DataSet, runs: OwnRuns) -> None:
    runs.together()


def tuning(_: DataSet, runs: OwnRuns) -> None:
    runs.test("untuned", Settings())
    runs.test("tuned", make_settings(**runs.tune("default", Settings(), sets.TUNING_BUDGET_S)))


def paper(data_set: DataSet, runs: OwnRuns) -> None:
    """The preset's score runs the allocator on every item, so its trials are validated sparingly and kept narrow."""
    start = make_settings("paper", epochs=_PAPER_EPOCHS[data_set], patience=50)
    best = runs.tune("paper", start, None, users=1000, trials=15, widest=start.width)
    runs.test("paper preset", start.model_copy(update=best), ties="file")


def paper_variants(_: DataSet, runs: OwnRuns) -> None:
    for name, changes in PAPER_VARIANTS.items():
        runs.validate(f"paper variant: {name}", make_settings("paper", patience=50, **changes))


def published(_: DataSet, runs: OwnRuns) -> None:
    for ties in ("file", "shuffle"):
        runs.test_soon_after(f"soon after, {ties}", Settings(content=False), ties)


def ablations(data_set: DataSet, runs: OwnRuns) -> None:
    for name, changes in (ABLATIONS | (ENCODERS if data_set == sets.GARDEN else {})).items():
        runs.validate(f"variant: {name}", make_settings(epochs=ABLATION_EPOCHS[data_set], **changes))


PARTS: dict[str, tuple[Callable[[DataSet, OwnRuns], None], tuple[DataSet, ...]]] = {
    "default": (default, sets.ALL),
    "file-order": (file_order, sets.SMALL),
    "live": (live, (*sets.LIVE, sets.TAOBAO)),
    "rival": (rival, sets.LIVE),
    "without-types": (without_types, tuple(sets.GOALS)),
    "new-items": (new_items, sets.TITLED),
    "one-thread": (one_thread, (sets.SHARED,)),
    "content": (content, (sets.MUSIC, sets.FOURSQUARE)),
    "diversity": (diversity, sets.SPREAD),
    "reasons": (reasons, sets.JUDGED),
    "together": (together, (sets.RETAIL,)),
    "tuning": (tuning, sets.SMALL),
    "paper": (paper, sets.SMALL),
    "paper-variants": (paper_variants, (sets.GARDEN,)),
    "published": (published, sets.PUBLISHED),
    "ablations": (ablations, tuple(ABLATION_EPOCHS)),
}


def main() -> None:
    known = dict.fromkeys(data_set for _, data_sets in PARTS.values() for data_set in data_sets)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each data set")
    parser.add_argument("--peers-python", type=Path, help="an interpreter with benchmarks/peers/requirements.txt")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", choices=[data_set.name for data_set in known])
    add_results_flags(parser)
    flags = parser.parse_args()
    results = results_from(flags)
    chosen = [data_set for data_set in known if data_set.name in (flags.sets or [data_set.name])]
    runs_on = cache(partial(OwnRuns, data=flags.data, results=results))
    for run, data_sets in map(PARTS.__getitem__, flags.parts):
        for data_set in filter(data_sets.__contains__, chosen):
            run(data_set, runs_on(data_set))
    for data_set in filter(sets.ALL.__contains__, chosen if flags.peers_python else []):
        peers = PeerRuns(data_set, flags.data, flags.peers_python.absolute(), results)
        for peer in PEERS:
            peers.run(peer)


if __name__ == "__main__":
    main()
