"""From profiles to replies. No I/O happens here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.runtime.bundle import Bundle
from model.runtime.outlook import Outlook
from model.state_layout import COUNT, FIRST_STEP, LAST_ITEM
from model.times import format_time
from service import metrics, trails
from service.asks import Ask
from service.errors import NotFoundError
from service.profiles import Profile, Profiler
from service.replies import Recommendation, RecommendReply, Row, RowsReply, Source, rounded
from service.scoring.base import Scorer, Top, Want
from service.shelf import Shelf
from service.spreading import spread

Answer = RecommendReply | RowsReply


class _User(NamedTuple):
    ask: Ask
    marks: list[list[int]]  # as model.state_layout has them
    steps: bytes  # the part of the trail that the model took

    def thread(self, slot: int) -> str:
        return trails.thread_id(self.steps, self.marks[slot][FIRST_STEP])


class Ranker:
    def __init__(self, bundle: Bundle, profiler: Profiler, scorer: Scorer, shelf: Shelf) -> None:
        self._bundle, self._profiler, self._scorer, self._shelf = bundle, profiler, scorer, shelf
        self._ids = bundle.catalog.ids

    def answer(self, asks: Sequence[Ask], profiles: Sequence[Profile]) -> list[Answer | Exception]:
        usable = [at for at, profile in enumerate(profiles) if trails.has_steps(profile.trail)]
        personal = self._personal([asks[at] for at in usable], [profiles[at] for at in usable]) if usable else []
        answers = dict(zip(usable, personal, strict=True))
        metrics.PERSONAL_LISTS.inc(len(usable))
        return [answers.get(at) or self._popular(ask) for at, ask in enumerate(asks)]

    def _personal(self, asks: Sequence[Ask], profiles: Sequence[Profile]) -> list[Answer | Exception]:
        states = self._profiler.states(profiles)
        users = [
            _User(ask, marks, trails.steps_of(profile.trail, marks[-1][COUNT]))
            for ask, profile, marks in zip(asks, profiles, states.marks.tolist(), strict=True)
        ]
        histories, at_us = [trails.history_of(user.steps) for user in users], np.array([ask.at_us for ask in asks])
        outlook = self._bundle.recommender.outlook(states, histories, at_us)
        wants = list(map(self._want, asks))
        return [
            self._by_thread(user, outlook.of_users(row, row + 1), want, top)
            if user.ask.thread or user.ask.diversity or user.ask.in_rows
            else self._list(user, top)
            for row, (user, want, top) in enumerate(zip(users, wants, self._scorer.top(outlook, wants), strict=True))
        ]

    def _by_thread(self, user: _User, outlook: Outlook, want: Want, whole: Top) -> Answer | Exception:
        ask = user.ask
        slots = [slot for slot, marks in enumerate(user.marks[:-1]) if marks[COUNT]]
        slots.sort(key=lambda slot: -outlook.gates[0, slot])
        if ask.thread:
            slots = [slot for slot in slots if user.thread(slot) == ask.thread]
            return self._list(user, self._thread_top(user, outlook, slots[0], want)) if slots else _no_such_thread()
        if not ask.in_rows:
            by_thread = [self._thread_top(user, outlook, slot, want) for slot in slots if len(slots) > 1]
            return self._list(user, spread(whole, by_thread, ask.diversity))
        rows = []
        for slot in slots:
            top, last = self._thread_top(user, outlook, slot, want), user.marks[slot][LAST_ITEM]
            want = want._replace(excluded=np.concatenate([want.excluded, top.items]))
            rows.append(Row(user.thread(slot), self._ids[last], self._shelf.titles[last], self._explained(user, top)))
        return RowsReply(ask.user, self._bundle.id, "threads", format_time(ask.at_us), rows)

    def _thread_top(self, user: _User, outlook: Outlook, slot: int, want: Want) -> Top:
        own_events = trails.in_thread(user.steps, user.marks[slot][FIRST_STEP])
        return self._scorer.top(outlook.of_thread(slot, own_events), [want])[0]

    def _list(self, user: _User, top: Top) -> RecommendReply:
        return self._reply(user.ask, "threads", self._explained(user, top))

    def _explained(self, user: _User, top: Top) -> list[Recommendation]:
        ids, titles, start = self._ids, self._shelf.titles, user.ask.offset
        items, scores, slots = top.items[start:].tolist(), rounded(top.scores[start:]), top.slots[start:].tolist()
        threads: dict[int, tuple[str | None, str | None]] = {len(user.marks) - 1: (None, None)}  # general taste
        for slot in set(slots) - threads.keys():
            threads[slot] = user.thread(slot), ids[user.marks[slot][LAST_ITEM]]
        return [
            Recommendation(ids[item], score, thread, because, titles[item])
            for item, score, (thread, because) in zip(items, scores, map(threads.__getitem__, slots), strict=True)
        ]

    def _popular(self, ask: Ask) -> Answer | Exception:
        if ask.thread:
            return _no_such_thread()
        metrics.POPULAR_LISTS.inc()
        items, scores = self._shelf.selections.popular(self._want(ask))
        listed = [
            Recommendation(self._ids[item], score, None, None, self._shelf.titles[item])
            for item, score in zip(items[ask.offset :].tolist(), rounded(scores[ask.offset :]), strict=True)
        ]
        if ask.in_rows:
            return RowsReply(
                ask.user, self._bundle.id, "popular", format_time(ask.at_us), [Row(None, None, None, listed)]
            )
        return self._reply(ask, "popular", listed)

    def _want(self, ask: Ask) -> Want:
        return self._shelf.selections.want(ask.offset + ask.k, ask.filters, ask.include_seen)

    def _reply(self, ask: Ask, source: Source, items: list[Recommendation]) -> RecommendReply:
        return RecommendReply(ask.user, self._bundle.id, source, format_time(ask.at_us), items)


def _no_such_thread() -> NotFoundError:
    return NotFoundError("the user has no active thread with this id")
