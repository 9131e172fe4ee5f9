"""Comparing a model and its successor by the lists that they would serve, on events that neither has learned from."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.bundle.bundle import Bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import Listed
from splitrec.model.counts.clicks import ClickCounts
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.times import LATEST_US, SECOND_US
from splitrec.training.data.histories import Histories, TooFewEventsError
from splitrec.training.data.splits import Split
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.live import live_lists
from splitrec.training.evaluation.live_replay import CATCH_UP_EVENTS, as_listed
from splitrec.training.features.clicks import ClickedLists
from splitrec.training.progress import SILENT, Progress

# Of the unseen events, the first share that has enough users is held out. The next retraining learns from it.
_HELD_OUT_SHARES, _MOST_HELD_OUT = (0.25, 0.5), 5000
_CASES_OF_A_USER = 30
DEPTH = 50  # lists of ten give about twice the margin, and so tell a worse model from an equal one less well
_MOST_CATCH_UPS = 200
_MOST_LOSS = 0.05  # a share of the serving model's NDCG. Noise excuses no more, however few the users are


@dataclass(frozen=True)
class HeldOut:
    learnable: Histories  # all the other events
    replay: Split


@dataclass(frozen=True)
class Comparison:
    users: int
    serving: float  # NDCG, where each user counts once
    successor: float
    margin: float  # half the width of the 95% interval of their difference

    @staticmethod
    def of(serving: metrics.PerCase, successor: metrics.PerCase, users: Ints) -> "Comparison":
        _, numbers, counts = np.unique(users, return_inverse=True, return_counts=True)
        old, new = (np.bincount(numbers, own) / counts for own in (serving, successor))
        return Comparison(len(counts), float(old.mean()), float(new.mean()), metrics.margin(new - old))

    @property
    def is_no_worse(self) -> bool:
        return self.serving - self.successor <= min(self.margin, _MOST_LOSS * self.serving)


def hold_out(histories: Histories, is_unseen: Bools) -> HeldOut:
    """Keeps back the newest of the events that the serving model has not learned from."""
    times_us = np.sort(histories.time_us[is_unseen])
    for share in _HELD_OUT_SHARES:
        if not (count := min(_MOST_HELD_OUT, int(share * len(times_us)))):
            continue
        is_held_out = is_unseen & (histories.time_us >= times_us[-count])
        replay = _replay_of(histories, is_held_out)
        users = len(np.unique(replay.whole.users[replay.targets]))
        if users >= metrics.FEWEST_USERS and (is_unseen & ~is_held_out & (histories.steps > 0)).any():
            return HeldOut(histories.where(~is_held_out).compacted(), replay)
    raise TooFewEventsError(
        f"the store has {len(times_us):,} events that the serving model has not learned from. That is too few to "
        f"train on and to judge by, which takes {metrics.FEWEST_USERS} users"
    )


def compare(
    serving: Bundle, successor: Bundle, replay: Split, items: Catalog | None, progress: Progress = SILENT
) -> Comparison:
    """No item is listed until someone has had it. Today's catalog would give away which are about to be had."""
    had = replay.early.compacted().item_ids
    catch_up = max(CATCH_UP_EVENTS, (len(replay.whole) - len(replay.early)) // _MOST_CATCH_UPS)
    pipelines = (as_served(own, items, had) for own in (serving, successor))
    clicked = ClickedLists(replay.whole)
    old, new = (ndcgs(own, replay, items, DEPTH, catch_up, progress, clicked) for own in pipelines)
    weights = _position_weights(clicked, replay)
    return Comparison.of(old * weights, new * weights, replay.whole.users[replay.targets])


def _position_weights(clicked: ClickedLists, replay: Split) -> Floats:
    """A click on one of our lists counts for more the less its position is looked at. Any other event counts for 1.

    Such clicks are the serving model's doing, so it would otherwise always foresee them best.
    """
    whole, weights = replay.whole, np.ones(len(replay.targets), np.float32)
    positions = {
        at: shown.positions[shown.items.index(whole.item_ids[whole.items[event]])]
        for at, event in enumerate(replay.targets.tolist())
        if (shown := clicked.our_list_of(event))
    }
    if positions:
        counts = ClickCounts()
        for batch in clicked.batches(0, LATEST_US // SECOND_US):
            counts.add(batch)
        inverses = 1 / counts.rates(np.array(list(positions.values())))
        weights[list(positions)] = inverses / inverses.mean()
    return weights


def without_rules(bundle: Bundle) -> Pipeline:
    runtime = bundle.runtime.with_items(bundle.tables, bundle.catalog.without_rules(bundle.content.attribute_names))
    return Pipeline.of(replace(bundle, runtime=runtime))


def as_served(bundle: Bundle, items: Catalog | None, listed: Collection[str]) -> Pipeline:
    """A pipeline that lists only these of the bundle's items, and describes them as `items` does."""
    pipeline, old = without_rules(bundle), bundle.catalog
    for item in old.index.keys() - listed:
        pipeline.catalog.delete(item)
    changes: dict[str, Listed] = {}
    for item in listed:
        if items and item in items.index and item in old.index:
            before, (title, categories, _, fields) = (as_listed(own, own.index[item]) for own in (old, items))
            if (now := (title, categories, True, {**before[3], **fields})) != before:
                changes[item] = now
    pipeline.catalog.put_all(changes)
    pipeline.live.catch_up()
    return pipeline


def ndcgs(
    pipeline: Pipeline,
    replay: Split,
    items: Catalog | None,
    depth: int = metrics.DEPTH,
    catch_up_events: int = CATCH_UP_EVENTS,
    progress: Progress = SILENT,
    clicked: ClickedLists | None = None,
) -> metrics.PerCase:
    """Of the default list for each target. `clicked` is as for `live_lists`."""
    ranked = live_lists(pipeline, replay, items, False, None, progress, catch_up_events, depth, clicked)
    ranks = metrics.target_ranks([own.items for own in ranked], replay.whole.items[replay.targets].tolist())
    return metrics.ndcgs(ranks, depth)


def _replay_of(histories: Histories, is_held_out: Bools) -> Split:
    """It runs from the first held-out event to the last. Repeats are no targets, as a default list hides them."""
    times_us = histories.time_us[is_held_out]
    is_replayed = histories.time_us <= times_us.max()
    whole = histories.where(is_replayed)
    possible = np.flatnonzero(is_held_out[is_replayed] & (whole.steps > 0) & ~whole.is_repeat)
    drawn = possible[np.lexsort([np.random.default_rng(0).random(len(possible)), whole.users[possible]])]
    users = whole.users[drawn]
    targets = np.sort(drawn[np.arange(len(drawn)) - users.searchsorted(users) < _CASES_OF_A_USER])
    return Split(whole, whole.where(whole.time_us < times_us.min()), targets, kind="live")
