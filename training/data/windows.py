"""Cutting an epoch into batches with no padding, for truncated backpropagation through time.

All histories are concatenated in random order, and that sequence is cut into equal lanes. A batch is a window: the next
few events of every lane. States carry over from batch to batch, so the network trains on the long histories that it
will serve, and only gradients stop at a window's edge.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Bools, Ints, ranges
from splitrec.model.history import HISTORY_LIMIT
from splitrec.model.settings import Settings
from splitrec.training.data.histories import Histories

_LEAD_IN_EVENTS, _PIECE_EVENTS = 20, 100


@dataclass(frozen=True)
class Window:
    events: Ints  # [T, B] positions in the histories
    steps: Ints  # [T, B] how many events just before it an event may see; at 0 the lane's state starts anew


class Spans(NamedTuple):
    """Runs of one user's consecutive events, which an epoch trains on. The state starts anew with each."""

    starts: Ints  # positions in the histories
    lengths: Ints


def whole_histories(histories: Histories) -> Spans:
    return Spans(histories.starts, histories.lengths)


def new_spans(histories: Histories, is_new: Bools, rng: np.random.Generator, passes: int = 1) -> Spans:
    """The new events with some of those before each, and a sample of the others so that none is forgotten."""
    new = np.flatnonzero(is_new)
    edges = np.bincount(new - np.minimum(histories.steps[new], _LEAD_IN_EVENTS), minlength=len(histories) + 1)
    edges[new + 1] -= 1
    covered = np.flatnonzero(edges.cumsum())
    firsts = np.flatnonzero((np.diff(covered, prepend=-2) > 1) | (histories.steps[covered] == 0))
    starts, lengths = covered[firsts], np.diff(firsts, append=len(covered))
    pieces = np.flatnonzero(histories.steps % _PIECE_EVENTS == 0)
    piece_lengths = np.diff(pieces, append=len(histories))
    drawn = rng.random(len(pieces)) < lengths.sum() / len(histories)
    return Spans(np.r_[np.tile(starts, passes), pieces[drawn]], np.r_[np.tile(lengths, passes), piece_lengths[drawn]])


def windows(
    histories: Histories, settings: Settings, rng: np.random.Generator, processes: int = 1, spans: Spans | None = None
) -> Iterator[list[Window]]:
    """Yield each batch, as one window for each process."""
    starts, lengths = spans or whole_histories(histories)
    order = rng.permutation(np.flatnonzero(lengths > 1))
    if not len(order):
        return
    sequence, before = ranges(starts[order], lengths[order]), ranges(np.zeros_like(order), lengths[order])
    lanes = processes * _lanes(len(sequence) / (settings.window_events * processes), int(settings.lanes))
    length = -(-len(sequence) // lanes)
    # The last lane is filled up from the start of the sequence.
    events = np.resize(sequence, (lanes, length)).T
    steps = np.minimum(np.resize(before, (lanes, length)).T, np.arange(length)[:, None]) % HISTORY_LIMIT
    for start in range(0, length, settings.window_events):
        rows = slice(start, start + settings.window_events)
        yield [
            Window(events[rows, own::processes].copy(), steps[rows, own::processes].copy()) for own in range(processes)
        ]


def _lanes(lane_windows: float, most: int) -> int:
    """A small log learns sooner from more and smaller batches, but below 32 lanes a batch gets little quicker."""
    return min(most, math.ceil(max(lane_windows / 25, min(32, lane_windows / 4))))
