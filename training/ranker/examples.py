"""The ranker's examples: a case's answer and some of its other candidates, with the features that serving gives."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.counts.traffic import TrafficMeter
from splitrec.model.counts.trends import HALF_LIVES_S
from splitrec.model.entries import marks_for
from splitrec.model.inference.context import Context
from splitrec.model.inference.runtime import States
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.features import GROUPS, by_name, features_of
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.retrieval.batch_rules import BatchRules, gains_of, leaders
from splitrec.model.retrieval.search import Search
from splitrec.model.retrieval.sources import Draw, own_items
from splitrec.training.evaluation.live_replay import LiveCases

# Of the candidates and of the user's own items, so many of the first are kept, and so many of the rest are drawn.
_CANDIDATES, _OWN_ITEMS = (20, 24), (8, 6)
_OWN_ITEMS_RANKED = 64
_CASES_AT_ONCE = 64
_RANDOM_ITEMS = 5  # a ranker that has seen only good candidates misjudges those of a narrow filter or a boost
# An answer that no source found counts for so much, and so does the rest of the catalog that it competes with.
MISSED_WEIGHT = 0.1
PADDING = -1e4
_COLUMNS = 1 + sum(_CANDIDATES) + sum(_OWN_ITEMS) + _RANDOM_ITEMS


class Examples(NamedTuple):
    """N cases of C items each. The first item is the answer."""

    names: list[str]
    features: NDArray[np.float16]  # [N, C, F]
    offsets: Floats  # [N, C] the logarithm of how many items each stands for
    is_found: Bools  # [N] whether the answer was a candidate
    totals: Floats  # [N, half-lives] of the live counts, or zeros

    @property
    def size(self) -> int:
        return len(self.offsets)

    def take(self, cases: Ints) -> "Examples":
        return Examples(self.names, self.features[cases], self.offsets[cases], self.is_found[cases], self.totals[cases])

    def with_features(self, names: list[str]) -> "Examples":
        places = [self.names.index(name) if name in self.names else -1 for name in names]
        features = self.features.take(places, 2)
        bits = features.view(np.uint16)  # numpy's arithmetic in half precision is slow
        bits *= np.array(places) >= 0
        return self._replace(names=names, features=features)

    @staticmethod
    def join(sets: Sequence["Examples"], names: list[str]) -> "Examples":
        """All of their cases, with these features. One that a set lacks is zero there."""
        _, *columns = zip(*(examples.with_features(names) for examples in sets), strict=True)
        return Examples(names, *map(np.concatenate, columns))


class Collector:
    """Gathers the examples of one pipeline's cases."""

    def __init__(self, pipeline: Pipeline, groups: Container[str] = GROUPS) -> None:
        self._pipeline = pipeline
        self._groups = groups
        any_totals, runtime = np.zeros_like(HALF_LIVES_S), pipeline.runtime
        self._meter = TrafficMeter(pipeline.live, runtime.policy, any_totals) if runtime.settings.live else None
        self._rng = np.random.default_rng(0)
        self._places: dict[str, int] = {}
        self._parts: list[tuple[Any, ...]] = []

    def add(
        self,
        requests: Sequence[RecommendRequest],
        states: States,
        histories: Sequence[ThreadedHistory],
        answers: Ints,
        repeat_rate: float = 1,
    ) -> None:
        """The requests hide seen items. An answer may be one all the same, or -1 for an item that the model lacks.

        `repeat_rate` is how often repeats were drawn as cases, to how often other events were.
        """
        for start in range(0, len(requests), _CASES_AT_ONCE):
            some = slice(start, start + _CASES_AT_ONCE)
            self._add(requests[some], states.take(some), histories[some], answers[some], repeat_rate)

    def _add(
        self,
        requests: Sequence[RecommendRequest],
        states: States,
        histories: Sequence[ThreadedHistory],
        answers: Ints,
        repeat_rate: float,
    ) -> None:
        pipeline = self._pipeline
        context = self._context(requests, states, histories)
        items, offsets, is_found = self._items(context, list(map(pipeline.search, requests, histories)), answers)
        # Without a telling context, someone with no history gets the trending items, and not the ranker's.
        values = context.batch.values
        is_ranked = context.has_history[:, 0] | (values.rows.any(1) if values else False)
        items[~is_ranked, 0] = context.facts.blank
        candidates = Candidates(context, items)
        offsets += np.log(repeat_rate) * candidates.is_own * (context.batch.goals == 0)[:, None]
        # A user's next event may follow from where we put an item, so it must not teach what rates of clicks are worth.
        self._keep(candidates, offsets, is_found, lacks_clicks=context.has_history)

    def add_lists(self, cases: LiveCases) -> None:
        """A list's first click competes with the list's other items, in two cases.

        One has the list's order among its features, and teaches `keep_candidates`. The other teaches all other lists.
        It has each position's rate of clicks as an offset, so that its scores are left with the items' own appeal.
        """
        catalog, count = self._pipeline.catalog, len(cases.lists)
        blank = catalog.rows.blank
        items, offsets = np.full((2, count, _COLUMNS), blank), np.zeros((2, count, _COLUMNS), np.float32)
        for row, (shown, answer) in enumerate(zip(cases.lists, cases.targets.tolist(), strict=True)):
            found = np.array([blank if (at := catalog.find(item)) is None else at for item in shown.items])
            places = (found != answer).argsort(kind="stable")[:_COLUMNS]
            if found[places[0]] == answer and (found < blank).sum() > 1:
                items[:, row, : len(places)] = found[places]
                offsets[1, row, : len(places)] = self._position_offsets(np.array(shown.positions)[places])
        plain = [request._replace(keep_candidates=False) for request in cases.requests]
        states = States.join([cases.states, cases.states])
        context = self._context(cases.requests + plain, states, cases.histories * 2)
        offsets[items == blank] = PADDING
        self._keep(Candidates(context, np.concatenate(items)), np.concatenate(offsets), np.ones(2 * count, bool))

    def _position_offsets(self, positions: Ints) -> Floats:
        return np.log(self._pipeline.live.trends.clicks.rates(positions))

    def _context(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> Context:
        with_seen = [request._replace(include_seen=True) for request in requests]
        batch = self._pipeline.queries(with_seen, states, histories, self._groups)
        return self._pipeline.ranker.context(batch, self._meter)

    def _keep(
        self, candidates: Candidates, offsets: Floats, is_found: Bools, lacks_clicks: Bools | None = None
    ) -> None:
        """A case whose answer is blank is left out."""
        context, items, batch = candidates.context, candidates.items, candidates.context.batch
        groups = features_of(candidates, self._groups)
        if lacks_clicks is not None and "clicks" in groups:
            groups["clicks"] = {name: values * ~lacks_clicks for name, values in groups["clicks"].items()}
        features = by_name(groups)
        places = [self._places.setdefault(name, len(self._places)) for name in features]
        stacked = np.zeros((batch.size, len(self._places), items.shape[1]), np.float32)
        for place, values in zip(places, features.values(), strict=True):
            stacked[:, place] = values
        is_kept = items[:, 0] < context.facts.blank
        totals = (
            context.traffic.totals[..., 0] if context.traffic else np.zeros((batch.size, len(HALF_LIVES_S)), np.float32)
        )
        self._parts.append((stacked[is_kept].astype(np.float16), offsets[is_kept], is_found[is_kept], totals[is_kept]))

    def examples(self) -> Examples | None:
        if not sum(len(offsets) for _, offsets, *_ in self._parts):
            return None
        parts, *others = zip(*self._parts, strict=True)
        offsets, is_found, totals = map(np.concatenate, others)
        features, start = np.zeros((*offsets.shape, len(self._places)), np.float16), 0
        for part in parts:
            features[start : start + len(part), :, : part.shape[1]] = part.mT
            start += len(part)
        return Examples(list(self._places), features, offsets, is_found, totals)

    def _items(self, context: Context, searches: Sequence[Search], answers: Ints) -> tuple[Ints, Floats, Bools]:
        """Each case's items and their offsets. Its answer is blank if no list could have had it."""
        rows, users = self._pipeline.catalog.rows, np.arange(len(answers))
        count = context.policy.tiers[0][1]
        candidates = self._pipeline.ranker.candidates(context, searches, count)
        own, rules, marks = self._own_items(context), BatchRules.of(searches), marks_for(rows.blank)

        answers = np.where(answers < 0, rows.blank, answers)
        events = context.batch.history
        is_repeat = np.bincount(events.rows, events.items == answers.take(events.rows), len(users)) > 0
        is_hidden = gains_of(answers[:, None], rules, marks)[:, 0] == -np.inf
        answers = np.where(is_hidden & ~is_repeat, rows.blank, answers)[:, None]
        is_found = is_repeat | (candidates == answers).any(1)

        random = self._random_items(rows.used, rows.blank, np.c_[candidates, answers])
        random[gains_of(random, rules, marks) == -np.inf] = rows.blank
        random_offsets = np.full(random.shape, np.log(MISSED_WEIGHT * max(1, rows.used - count) / _RANDOM_ITEMS))
        parts = [
            (answers, np.where(is_found, 0, np.log(MISSED_WEIGHT))[:, None]),
            self._sample(np.where(candidates == answers, rows.blank, candidates), rows.blank, *_CANDIDATES),
            self._sample(np.where(own == answers, rows.blank, own), rows.blank, *_OWN_ITEMS),
            (random, random_offsets),
        ]
        items, offsets = (np.concatenate(columns, 1) for columns in zip(*parts, strict=True))
        return items, np.where(items < rows.blank, offsets, PADDING).astype(np.float32), is_found

    def _own_items(self, context: Context) -> Ints:
        facts, everything = context.facts, Search(0, self._pipeline.catalog.matches.of(AVAILABLE))
        entries = own_items(context, Draw(0, None, None, int(np.diff(context.bounds).max())))
        if not entries:
            return np.full((context.batch.size, _OWN_ITEMS_RANKED), facts.blank)
        rules = BatchRules.of([everything] * context.batch.size)
        return leaders(*entries, rules, False, _OWN_ITEMS_RANKED, facts.tie_breaks, facts.blank, marks_for(facts.blank))

    def _sample(self, items: Ints, blank: int, kept: int, drawn: int) -> tuple[Ints, Floats]:
        rest = items[:, kept:]
        order = (self._rng.random(rest.shape) + (rest == blank)).argsort(1)[:, :drawn]
        offsets = np.zeros((len(items), kept + drawn), np.float32)
        offsets[:, kept:] = np.log(np.maximum((rest < blank).sum(1, keepdims=True) / drawn, 1))
        return np.concatenate([items[:, :kept], rest[np.arange(len(items))[:, None], order]], 1), offsets

    def _random_items(self, size: int, blank: int, taken: Ints) -> Ints:
        step = max(1, size // _RANDOM_ITEMS)
        items = self._rng.integers(step, size=(len(taken), _RANDOM_ITEMS)) + step * np.arange(_RANDOM_ITEMS)
        items[(items[:, :, None] == taken[:, None]).any(2) | (items >= size)] = blank
        return items
