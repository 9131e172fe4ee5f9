"""The score of an item for a user. This is its only definition.

    score = the higher of the model's score and the crowd's

    model = logsumexp over the user's slots of the slot's affinity to the item
          + Σ item terms:     a number for each item, times a weight for each user
          + Σ history terms:  a gain for the few items that the user's own events, or the request's items, point to
          + the item's shift, from its live counts

    crowd = a number from the item's live counts + a gain for following the user's newest items

An item that the user has had gets neither a shift nor a score of the crowd. With no live counts, only the first three
lines of the model's score remain.

To add a term, add it to `ITEM_TERMS` or `HISTORY_TERMS`. Retrievers see only these two general forms, so they need no
change.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.bundle.catalog import Catalog
from splitrec.model.bundle.graphs import Graph
from splitrec.model.bundle.tables import BIAS, TREND, Tables
from splitrec.model.inference.item_rows import ItemRows
from splitrec.model.inference.query import NEVER, PULLING_EVENTS, QueryBatch, UserQuery
from splitrec.model.live.terms import LiveTerms, PairGains
from splitrec.model.ranking.live_catalog import LiveCatalog

_TELLING_GAIN = 0.4  # from here, following the user's items has raised an item's odds by half


class ItemTerm(NamedTuple):
    values: Callable[[Tables], Floats]  # [V]
    weights: Callable[[QueryBatch], Floats]  # [B]


class HistoryTerm(NamedTuple):
    # Items, and an amount for each. An item's amounts are added up, and `gain` turns the total into a score.
    amounts: Callable[["Score", UserQuery], tuple[Ints, Floats]]
    gain: Callable[[Floats], Floats]
    only_seen: bool = False  # it moves only the history's own items, so it is skipped when those are hidden


def neighbor_amounts(score: "Score", user: UserQuery) -> tuple[Ints, Floats]:
    """The neighbors of the user's newest items, and how strongly each is pulled."""
    tables, rows = score.tables, score.neighbor_rows.take(user.seen[-PULLING_EVENTS:])
    strengths = user.pulls[-PULLING_EVENTS:, None] * tables.neighbor_weights.take(rows, 0)
    return tables.neighbors.take(rows, 0).ravel().astype(np.int64), strengths.ravel()


def neighbor_gain(pull: Any) -> Any:
    """Saturates, as a pull is like a probability and a score is like its logarithm. Training gives it tensors."""
    return pull / (1 + abs(pull) * 0.25)


def repeat_gain(mass: Any, library: ModuleType = np) -> Any:
    """The logarithm of an item's total mass, and zero where it has none. Training gives it tensors, and torch."""
    return library.log(library.where(mass > 0, mass, 1))


BIAS_TERM = ItemTerm(lambda tables: tables.terms[:, BIAS], lambda batch: batch.term_weights[:, BIAS])

# The bias comes first. It is the only item term that a live item has.
ITEM_TERMS = [
    BIAS_TERM,
    ItemTerm(lambda tables: tables.terms[:, TREND], lambda batch: batch.term_weights[:, TREND]),
]
HISTORY_TERMS = [
    HistoryTerm(neighbor_amounts, neighbor_gain),
    HistoryTerm(lambda _, user: (user.seen, user.masses), repeat_gain, only_seen=True),
]


class Crowd(NamedTuple):
    """One user's part in the crowd's score."""

    offset: float  # it puts that score on the scale of this user's gates
    followers: Ints
    scores: Floats  # the followers', without the offset
    pairs: PairGains  # of the whole batch


class UserTerms(NamedTuple):
    """Everything that one user brings to the score."""

    query: UserQuery
    weights: Floats  # [T] of the item terms
    # The items that the history terms move, and their gains. An item may recur, with its whole gain each time.
    moved: Ints
    gains: Floats
    shifts_version: int = 0  # that of the live shifts, or 0 if there are none
    crowd: Crowd | None = None
    moves_live: bool = False  # whether `moved` may have live items, as the user's own and the batch's gains may be


class Scores(NamedTuple):
    total: Floats  # [N]
    affinities: Floats  # [N, K + 1] to each slot
    is_crowds: Bools | None = None  # [N] where the score is the crowd's
    is_follower: Bools | None = None  # [N] where the crowd's score owes much to this user's events


class Score:
    def __init__(
        self, items: ItemRows | Tables, head: Graph | None = None, with_bias: bool = True, live: LiveTerms | None = None
    ) -> None:
        """An affinity is an inner product plus the slot's gate, unless `head`, the bundle's `score` graph, gives it."""
        self.rows = rows = items if isinstance(items, ItemRows) else ItemRows(items)
        self.tables, self._head, self._with_bias = rows.tables, head, with_bias
        self.live = live or LiveTerms(rows, LiveCatalog(Catalog([], [], [])), None)
        self.crowd_offsets = np.zeros(1, np.float32)  # for each goal: what puts the crowd's score on the model's scale
        # What `head` is given the bundle's rows of. Training replaces it with a tensor on the network's device.
        self.head_vectors: Any = rows.tables.vectors
        self.item_terms = [term for term in ITEM_TERMS if with_bias or term is not BIAS_TERM]
        self._term_values = rows.padded(np.stack([term.values(rows.tables) for term in self.item_terms], 1))
        self.term_values = self._term_values[: rows.trained]  # [V, T]
        self.neighbor_rows = rows.padded(rows.tables.neighbor_rows)
        self._scratch = np.zeros(len(rows), np.float32)  # all zeros between calls, as are the marks
        self._marks = np.zeros(len(rows), bool)

    @property
    def has_bounded_products(self) -> bool:
        return self._head is None

    def prepare(self, batch: QueryBatch, include_seen: Sequence[bool]) -> list[UserTerms]:
        """Works out the terms that do not depend on which items are scored."""
        weights = np.array([term.weights(batch) for term in self.item_terms]).T
        version = self.live.version if batch.with_shifts and self.live.has_counts else 0
        crowds = self._crowds(batch) if version and batch.with_crowd else [None] * len(weights)
        is_shifted, has_gains = bool(version), batch.gains is not None
        return [
            UserTerms(user, own, *self._history_gains(user, seen, is_shifted), version, crowd, seen or has_gains)
            for user, own, seen, crowd in zip(batch.users(), weights, include_seen, crowds, strict=True)
        ]

    def __call__(self, user: UserTerms, items: Ints) -> Scores:
        return self.of_batch([user], [items])

    def of_batch(self, users: Sequence[UserTerms], candidates: Sequence[Ints]) -> Scores:
        """The scores of all the users' candidates, end to end. The users are of one batch.

        It avoids matrix products, whose rounding depends on N, because pages of one list would then disagree.
        """
        parts = list(map(self._parts, users, candidates))
        affinities, terms = map(np.concatenate, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
        model, items = np.logaddexp.reduce(affinities, 1) + terms, np.concatenate(candidates)
        lengths = list(map(len, candidates))
        if users[0].shifts_version:
            model += self.live.shifts.take(items)
        if self.rows.live and self._with_bias:
            is_live = items >= self.rows.trained
            bias_weights = np.repeat([user.weights[0] for user in users], lengths)
            model[is_live] += bias_weights[is_live] * self.rows.live_biases.take(items[is_live] - self.rows.trained)
        if not users[0].crowd:
            return Scores(model, affinities)
        gains = users[0].crowd.pairs.of(np.array([user.query.row for user in users]).repeat(lengths), items)
        offsets = np.array([user.crowd.offset for user in users if user.crowd], np.float32)
        crowd = self.live.crowd_scores.take(items) + gains + offsets.repeat(lengths)
        return Scores(np.maximum(model, crowd), affinities, crowd > model, gains >= _TELLING_GAIN)

    def parts(self, user: UserTerms, item: int) -> dict[str, float]:
        """One item's score, as parts that add up to it."""
        items = np.array([item])
        scores, by_model = self(user, items), self(user._replace(crowd=None), items).total.item()
        parts = {
            "interests": float(np.logaddexp.reduce(scores.affinities[0])),
            "history": float(user.gains[user.moved == item][:1].sum()),
            "trend": float(self.live.shifts[item]) if user.shifts_version else 0.0,
        }
        return parts | {"popularity": by_model - sum(parts.values()), "crowd": scores.total.item() - by_model}

    def live_item_terms(self, user: UserTerms, places: slice) -> Floats:
        """The item terms and shifts of the live items at these places."""
        terms = self.rows.live_biases[places] * (user.weights[0] if self._with_bias else 0)
        return terms + self.live.shifts[self.rows.trained :][places] if user.shifts_version else terms

    def _parts(self, user: UserTerms, items: Ints) -> tuple[Floats, Floats]:
        """The items' affinities [N, K + 1], and the sum [N] of their terms."""
        # Far more items are moved than are scored, so it is the scored ones that are marked and looked for.
        self._marks[items] = True
        moved = self._marks.take(user.moved).nonzero()[0]
        self._marks[items] = False
        self._scratch[user.moved[moved]] = user.gains[moved]
        item_terms = np.add.reduce(self._term_values.take(items, 0) * user.weights, 1)
        return self._affinities(user.query, items), self._collect(items) + item_terms

    def _crowds(self, batch: QueryBatch) -> Sequence[Crowd | None]:
        by_goal = self.crowd_offsets.take(0 if batch.goals is None else batch.goals, mode="clip")
        offsets, pairs = (np.logaddexp.reduce(batch.gates, 1) + by_goal).tolist(), self.live.follower_gains(batch)
        items = pairs.items()
        scores, spans = self.live.crowd_scores.take(items) + pairs.gains, pairwise(pairs.starts(len(offsets)))
        return [
            Crowd(offset, items[start:end], scores[start:end], pairs)
            for offset, (start, end) in zip(offsets, spans, strict=True)
        ]

    def _affinities(self, user: UserQuery, items: Ints) -> Floats:
        """[N, K + 1]. A slot that is not in use has one of about NEVER."""
        if not len(items):
            return np.empty((0, user.batch.gates.shape[1]), np.float32)
        if self._head is None:
            vectors, queries = self.rows.vectors(items), user.batch.queries[user.row]
            return np.vecdot(vectors[:, None, :], queries) + user.batch.gates[user.row]
        one = user.batch.take([user.row])
        vectors = self.rows.vectors(items) if self.rows.live else self.head_vectors[items]
        ((by_slot,),) = self._head(one.queries, one.gates, vectors)
        return np.where(one.gates > NEVER, by_slot.T, NEVER)

    def _history_gains(self, user: UserQuery, include_seen: bool, is_shifted: bool) -> tuple[Ints, Floats]:
        by_term = []
        for term in HISTORY_TERMS:
            if include_seen or not term.only_seen:
                items, amounts = term.amounts(self, user)
                np.add.at(self._scratch, items, amounts)
                by_term.append((items, term.gain(self._collect(items))))
        if include_seen and is_shifted:
            by_term.append((user.seen, -self.live.shifts.take(user.seen)))
        if user.batch.gains:
            by_term.append(user.batch.gains)
        if len(by_term) == 1:
            return by_term[0]
        for items, gains in by_term:
            self._scratch[items] += gains  # unlike `add.at`, this counts an item that is listed twice only once
        moved = np.concatenate([items for items, _ in by_term])
        return moved, self._collect(moved)

    def _collect(self, items: Ints) -> Floats:
        """Reads these items' totals from the scratch array, and clears them."""
        totals, used = self._scratch.take(items), self.rows.trained + self.rows.live
        # Clearing a stretch of memory is quicker than clearing a few scattered places in it.
        self._scratch[slice(used) if 16 * len(items) > used else items] = 0
        self._scratch[-1] = 0  # the blank row
        return totals
