"""Whether `audience` finds an item's next users better than the most active users do. README.md has the method.

python -m benchmarks.audiences DATA [--validation] [--results FOLDER]
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data_sets import shuffled_files
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from splitrec.model.arrays import Bools, Ints
from splitrec.model.ranking.audience import audience_scores, recency
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.settings import Settings
from splitrec.model.times import DAY_US
from splitrec.training.data.dataset import read_dataset
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import live_start_us
from splitrec.training.export.onnx_export import exported_pipeline
from splitrec.training.features.content import describe
from splitrec.training.fit import Fitting

_SETS = {"amazon-music": 1, "online-retail": 4, "amazon-video": 1, "amazon-beauty": 2}  # one user in so many is kept
_ITEMS, _FEWEST_USERS, _REACHED, _WITHHELD = 100, 3, 0.1, 0.15
_FEWEST_ITEMS = 10
_HALF_LIVES_DAYS = (30, 180, 10**6)


def measure(folder: Path, one_in: int, is_validation: bool) -> Result:
    dataset = read_dataset(shuffled_files(folder))
    whole = dataset.histories.where(dataset.histories.users % one_in == 0).compacted()
    if is_validation:
        whole = whole.where(whole.time_us <= live_start_us(whole)).compacted()
    now_us, is_new = live_start_us(whole), np.random.default_rng(0).random(len(whole.item_ids)) < _WITHHELD
    early = whole.where((whole.time_us <= now_us) & ~is_new[whole.items]).compacted()
    pipeline = exported_pipeline(Fitting(early, Settings(), describe(early.item_ids, dataset.items)).run())
    spans = map(slice, early.starts, early.starts + early.lengths)
    events = [early.events.take(span).take(slice(-1000, None)) for span in spans]
    states, allocations = pipeline.runtime.advance(pipeline.runtime.start(early.user_ids), events)
    histories = [ThreadedHistory(own, found.threads) for own, found in zip(events, allocations, strict=True)]
    ages_days = (now_us - early.time_us) / DAY_US
    activities = [np.bincount(early.users, 0.5 ** (ages_days / days)) for days in _HALF_LIVES_DAYS]
    activities.append(np.bincount(early.users, recency(now_us - early.time_us)))
    found: Result = {}
    for kind, is_of_kind in (("trained", ~is_new), ("new", is_new)):
        shares = []
        for item, has_had, wanting in _cases(whole, early, now_us, is_of_kind):
            if item not in pipeline.runtime.catalog.index:
                described = describe([item], dataset.items)
                pipeline.catalog.put(item, described.titles[0], described.categories[0], available=True)
                pipeline.live.catch_up()
            at = pipeline.catalog.indexes([item]).item()
            scores = audience_scores(pipeline, at, RecommendRequest(None, now_us), states, histories)
            pipeline.catalog.remove_live(item)
            rankings = [np.where(has_had, -1, own).argsort()[::-1] for own in (scores, *activities)]
            shares.append([np.isin(wanting, own[: int(_REACHED * len(own))]).mean() for own in rankings])
        if len(shares) < _FEWEST_ITEMS:
            continue
        own, *active = np.array(shares).T
        best = max(active, key=np.mean)
        margin = 1.96 * (own - best).std() / len(own) ** 0.5
        found[kind] = {"items": len(own), "audience": own.mean(), "active": best.mean(), "margin": margin}
    return found


def _cases(whole: Histories, early: Histories, now_us: int, is_of_kind: Bools) -> Iterator[tuple[str, Bools, Ints]]:
    """Items, each with which of the early users have had it, and which first have it later."""
    index = {user: at for at, user in enumerate(early.user_ids)}
    users, count = np.array([index.get(user, -1) for user in whole.user_ids])[whole.users], 0
    for item in np.random.default_rng(1).permutation(np.flatnonzero(is_of_kind)).tolist():
        is_own = (whole.items == item) & (users >= 0)
        wanting = users[is_own & (whole.time_us > now_us) & ~whole.is_repeat]
        if len(wanting) >= _FEWEST_USERS and (count := count + 1) <= _ITEMS:
            yield (
                whole.item_ids[item],
                np.isin(np.arange(len(index)), users[is_own & (whole.time_us <= now_us)]),
                wanting,
            )


def tables(results: Results) -> dict[str, str]:
    rows = (
        [
            f"{name}, {kind} items",
            str(own["items"]),
            f"{own['audience']:.1%}",
            f"{own['active']:.1%}",
            f"±{own['margin']:.1%}",
        ]
        for name in _SETS
        for kind in ("trained", "new")
        if (own := results.of(name)["audiences"].get(kind))
    )
    return {"audiences": table(["Set", "Items", "`audience`", "Most active", "95% interval of the difference"], rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--validation", action="store_true", help="leave out the test's tenth, and judge by the one before"
    )
    add_results_flags(parser)
    flags = parser.parse_args()
    for name, one_in in _SETS.items():
        run = partial(measure, flags.data / name, one_in, flags.validation)
        print(results_from(flags).get_or_run(name, "audiences" + ", validation" * flags.validation, run))


if __name__ == "__main__":
    main()
