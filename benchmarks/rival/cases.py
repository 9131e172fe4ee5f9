"""The rival's cases, with their candidates: some to fit its rankers on, and a live replay's to be judged by."""

from typing import NamedTuple

import numpy as np

from benchmarks.rival.content import content_of
from benchmarks.rival.counters import Counters
from benchmarks.rival.features import CANDIDATES, Case, candidates_for
from benchmarks.rival.timeline import Timeline
from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.times import SECOND_US
from splitrec.training.data.splits import Split
from splitrec.training.evaluation.live_replay import CATCH_UP_EVENTS

_FITTED_CASES = 20_000


class Cases(NamedTuple):
    """They are in time order."""

    answers: Ints  # [N]
    candidates: Ints  # [N, C] padded with -1
    features: Floats  # [N, C, F]

    @property
    def is_answer(self) -> Bools:
        return self.candidates == self.answers[:, None]

    def take(self, rows: Ints | slice) -> "Cases":
        return Cases(self.answers[rows], self.candidates[rows], self.features[rows])


def fitted_and_judged(split: Split, items: Catalog | None) -> tuple[Cases, Cases]:
    """The fitted cases come from the newer half of the training period. Counters only know the past, so any may."""
    histories = split.whole
    timeline = Timeline(histories)
    replay_turn = len(split.early)
    newer_half = timeline.in_order[replay_turn // 2 : replay_turn]
    possible = newer_half[(histories.steps[newer_half] > 0) & ~histories.is_repeat[newer_half]]
    fitted = np.random.default_rng(0).permutation(possible)[:_FITTED_CASES]
    turns = np.sort(timeline.turns[np.r_[fitted, split.targets]])

    counters = Counters(timeline)
    content = content_of(histories.item_ids, items)
    candidates = np.full((len(turns), CANDIDATES), -1)
    features = np.empty(0, np.float32)
    for row, turn in enumerate(turns.tolist()):
        # The counters catch up at the very moments at which splitrec's do.
        counters.count_up_to(max(0, turn - (turn - replay_turn) % CATCH_UP_EVENTS))
        event = timeline.in_order[turn]
        asked_s = timeline.time_s[event] + (split.asked_us(event) - histories.time_us[event]) / SECOND_US
        found = candidates_for(Case(event, asked_s), timeline, counters, content)
        if not row:
            features = np.zeros((*candidates.shape, found.features.shape[1]), np.float32)
        candidates[row, : len(found.items)] = found.items
        features[row, : len(found.items)] = found.features

    cases = Cases(histories.items[timeline.in_order[turns]], candidates, features)
    return cases.take(slice(len(fitted))), cases.take(slice(len(fitted), None))
