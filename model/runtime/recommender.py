"""Threads and rankings for batches of users. The service and the evaluator both rank through this class."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.arrays import Floats, Ints, ranges
from model.history import History
from model.runtime.catalog import Catalog
from model.runtime.graphs import Graphs
from model.runtime.tables import LOG_COUNT, Tables
from model.state_layout import COUNT, FIRST_STEP, LAST_ITEM, LAST_TIME_US

# Only a history's newest events pull their neighbors up, which bounds the cost of a request.
PULLING_EVENTS = 32


class States(NamedTuple):
    """The arrays of model.network.state.State, for B users."""

    user: Floats
    threads: Floats
    marks: Ints

    def take(self, rows: Ints | slice) -> "States":
        return States(self.user[rows], self.threads[rows], self.marks[rows])

    @staticmethod
    def join(batches: Sequence["States"]) -> "States":
        return States(*map(np.concatenate, zip(*batches, strict=True)))

    def active_threads(self, row: int) -> Ints:
        slots = self.marks[row, :-1]
        return slots[slots[:, COUNT] > 0, FIRST_STEP]


class Allocations(NamedTuple):
    """Where each of some events went. A thread is known by the step of its first event."""

    threads: Ints
    probabilities: Floats


class Ranking(NamedTuple):
    items: Ints
    scores: Floats
    # The thread that contributes most to each item, and its latest item; -1 where general taste does.
    threads: Ints
    because: Ints


class Past(NamedTuple):
    """Some users' histories laid end to end, as seen from each user's request time."""

    rows: Ints
    items: Ints
    age_us: Ints
    events_ago: Ints
    length: Ints

    @staticmethod
    def of(histories: Sequence[History], at_us: Ints) -> "Past":
        lengths = np.array([len(history) for history in histories])
        rows = np.repeat(np.arange(len(histories)), lengths)
        items = np.concatenate([history.items for history in histories])
        age_us = at_us[rows] - np.concatenate([history.time_us for history in histories])
        return Past(rows, items, age_us, -ranges(-lengths, lengths), lengths[rows])


def best(scores: NDArray[np.floating[Any]], k: int) -> Ints:
    """The places of the k highest finite scores. Equal scores keep their order, so a longer list extends a shorter."""
    floor = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    found = np.flatnonzero(scores >= floor if floor > -np.inf else scores > floor)
    return found[np.argsort(-scores[found], kind="stable")[:k]]


class Recommender:
    def __init__(self, graphs: Graphs, tables: Tables, catalog: Catalog, users: Sequence[str]) -> None:
        self.graphs, self.tables, self.catalog = graphs, tables, catalog
        self._user_rows = {user: row for row, user in enumerate(users, 1)}

    @cached_property
    def blank(self) -> States:
        """One state, to show the arrays' shapes and types."""
        return self.start([""])

    def start(self, users: Sequence[str]) -> States:
        return States(*self.graphs["init"](np.array([self._user_rows.get(user, 0) for user in users], np.int64)))

    def advance(self, states: States, events: Sequence[History]) -> tuple[States, list[Allocations]]:
        """Take each user's next events. Longest first, so that the users still going are always a prefix."""
        lengths = np.array([len(history) for history in events])
        order = np.argsort(-lengths, kind="stable")
        ends = np.cumsum(lengths)
        starts = (ends - lengths)[order]
        items = np.concatenate([history.items for history in events])
        time_us = np.concatenate([history.time_us for history in events])
        threads, probabilities = np.empty(len(items), np.int64), np.empty(len(items), np.float32)
        current, finished = states.take(order), []
        for step, going in enumerate(np.searchsorted(-lengths[order], -np.arange(lengths.max()))):
            if going < len(current.user):
                finished.append(current.take(np.arange(going, len(current.user))))
                current = current.take(slice(going))
            at = starts[:going] + step
            index = items[at]
            *parts, threads[at], probabilities[at] = self.graphs["step"](
                *current, self.tables.vectors[index], index, time_us[at]
            )
            current = States(*parts)
        states = States.join([current, *reversed(finished)]).take(np.argsort(order))
        return states, [
            Allocations(threads[a:b], probabilities[a:b]) for a, b in zip(ends - lengths, ends, strict=True)
        ]

    def rank(self, states: States, histories: Sequence[History], at_us: Ints, k: int, keep_seen: bool) -> list[Ranking]:
        """Each user's best items in the whole catalog. A user with no history gets the popular ones."""
        scores, parts = self.score(states, histories, at_us, keep_seen)
        rankings = []
        for row, history in enumerate(histories):
            if not len(history):
                rankings.append(self.popular(k))
                continue
            items = best(scores[row], k)
            slots = parts[row][:, items].argmax(0)
            marks = np.where(slots[:, None] < parts.shape[1] - 1, states.marks[row, slots], -1)
            rankings.append(Ranking(items, scores[row, items], marks[:, FIRST_STEP], marks[:, LAST_ITEM]))
        return rankings

    def popular(self, k: int) -> Ranking:
        items = best(self.tables.popularity, k)
        return Ranking(items, np.log1p(self.tables.popularity[items]), np.full(len(items), -1), np.full(len(items), -1))

    def score(
        self, states: States, histories: Sequence[History], at_us: Ints, keep_seen: bool
    ) -> tuple[Floats, Floats]:
        """Every item's score [B, V], and the parts [B, K + 1, V] that the slots have in it."""
        tables = self.tables
        at_us = np.maximum(at_us, states.marks[:, -1, LAST_TIME_US])
        queries, gates = self.graphs["query"](*states, tables.vectors[states.marks[..., LAST_ITEM]], at_us)
        past = Past.of(histories, at_us)
        masses, pulls = self.graphs["recall"](*past[2:], tables.terms[past.items, LOG_COUNT])
        repeat_mass = self._add_up(len(histories), past.rows, past.items, masses)
        pull = self.pull(past, pulls, len(histories))
        scores, parts = self.graphs["score"](queries, gates, at_us, tables.vectors, tables.terms, repeat_mass, pull)
        if not keep_seen:
            scores[past.rows, past.items] = -np.inf
        return scores, parts

    def pull(self, past: Past, weights: Floats, users: int) -> Floats:
        """[B, V] the neighbors of each user's newest events, added up with a weight for each event."""
        near = past.events_ago <= PULLING_EVENTS
        items = past.items[near]
        strengths = weights[near, None] * self.tables.neighbor_weights[items]
        return self._add_up(users, past.rows[near, None], self.tables.neighbors[items], strengths)

    def _add_up(self, users: int, rows: Ints, items: NDArray[np.integer[Any]], values: Floats) -> Floats:
        totals = np.zeros((users, len(self.catalog)), np.float32)
        np.add.at(totals.ravel(), (rows * len(self.catalog) + items).ravel(), values.ravel())
        return totals
