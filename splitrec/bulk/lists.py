"""The rows of the tables that bulk jobs give: lists, threads and audiences. Columns have DuckDB's types."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from splitrec.bulk.users import UserBatches, batches_of_users
from splitrec.model.attributes.values import ADDED_AT, PREFIX
from splitrec.model.errors import NotFoundError, SplitrecError, explain, quoted
from splitrec.model.ranking.audience import audience_scores
from splitrec.model.ranking.request import ALL_FIELDS, RecommendRequest
from splitrec.model.ranking.warnings import warnings_for
from splitrec.service.engine import Engine
from splitrec.service.experiments.scenario import Variant
from splitrec.service.requests.list_requests import ListQuery, PageQuery, RecommendQuery
from splitrec.service.users.threads import describe_threads

Row = tuple[Any, ...]
Columns = Mapping[str, str]

_TEXT, _COUNT, _NUMBER = "VARCHAR", "BIGINT", "DOUBLE"
_TYPES = {bool: "BOOLEAN", int: _NUMBER, float: _NUMBER, str: _TEXT, tuple: "VARCHAR[]", list: "VARCHAR[]"}
_LIST = {"user": _TEXT, "rank": _COUNT, "item": _TEXT, "score": _NUMBER}
_REASONS = dict.fromkeys(("thread", "because", "reason", "title"), _TEXT)
THREAD_COLUMNS = {
    "user": _TEXT,
    "item": _TEXT,
    "timestamp": "TIMESTAMP",
    "thread": _TEXT,
    "name": _TEXT,
    "active": "BOOLEAN",
}
AUDIENCE_COLUMNS = _LIST


def parse_query(parameters: Mapping[str, Any], kind: type[PageQuery] = RecommendQuery) -> PageQuery:
    """A route's parameters, less those that are for one user. Only a store has scenarios."""
    refused = {"thread", "rotate", "variant"} if kind is RecommendQuery else {"scenario", "variant"}
    if unknown := parameters.keys() - (kind.model_fields.keys() - refused):
        raise SplitrecError(
            f"lists for every {'user' if kind is RecommendQuery else 'item'} take no {quoted(min(unknown))}"
        )
    try:
        return kind(**parameters)
    except ValidationError as error:
        raise SplitrecError(explain(error, steps=10)) from None


class Lists:
    """A list for each user. With a scenario, each gets their variant's, and no experiment counts it."""

    def __init__(
        self, engine: Engine, query: ListQuery, note: Callable[[str], None], candidates: list[str] | None = None
    ) -> None:
        self._candidates = candidates
        self._engine, self._query, self._note, self._now_us = engine, query, note, engine.now_us()
        self._warned: set[str] = set()
        self.users = 0

    async def columns(self) -> Columns:
        self._scenario = await self._engine.tracker.scenarios.find(name) if (name := self._query.scenario) else None
        self._queries: dict[Variant | None, ListQuery] = {None: self._query}
        if self._scenario:
            self._queries = {own: self._under(own.settings) for own in self._scenario.variants}
        table = self._engine.pipeline.catalog.fields
        names = [name for query in self._queries.values() for name in query.fields]
        self._fields = list(
            dict.fromkeys(own for name in names for own in (table.columns if name == ALL_FIELDS else [name]))
        )
        columns = _LIST | _REASONS | ({"variant": _TEXT} if self._scenario else {})
        for name in self._fields:
            values = (table.get(row, name) for row in range(len(self._engine.pipeline.catalog.ids)))
            columns[PREFIX + name if name.lower() in map(str.lower, columns) else name] = _type_of(name, values)
        return columns

    async def rows(self, batches: UserBatches) -> AsyncIterator[list[Row]]:
        """Call `columns` first."""
        engine, scenario = self._engine, self._scenario
        async for users, states in batches:
            variants = [scenario.variant_for(user) if scenario else None for user in users]
            requests = [
                self._queries[own].request(user, self._now_us) for user, own in zip(users, variants, strict=True)
            ]
            if self._candidates is not None:
                requests = [
                    request._replace(filters=request.filters._replace(candidates=self._candidates))
                    for request in requests
                ]
            if any(map(engine.recommender.takes_profile, dict(zip(variants, requests, strict=True)).values())):
                profiles = (record.profile for record in await engine.store.read(users))
                requests = list(map(engine.recommender.personalized, requests, profiles))
            rankings, _ = await engine.recommender.rankings(requests, states)
            rows, by_variant = [], {}
            for request, variant, ranking in zip(requests, variants, rankings, strict=True):
                if isinstance(ranking, NotFoundError):
                    raise ranking
                by_variant[variant] = request, ranking
                for rank, own in enumerate(ranking[0].items, request.offset + 1):
                    row: Row = (request.user, rank, own.item, own.score, own.thread, own.because, own.reason, own.title)
                    row += (variant.name,) if variant else ()
                    rows.append(row + tuple(map((own.attributes or {}).get, self._fields)) if self._fields else row)
            for request, ranking in by_variant.values():
                for warning in set(warnings_for(request, ranking, engine.pipeline)) - self._warned:
                    self._warned.add(warning)
                    self._note(f"Warning: {warning}")
            self.users += len(users)
            yield rows

    def _under(self, settings: ListQuery) -> ListQuery:
        try:
            (query := self._query.over(settings)).check()
        except ValueError as error:
            raise SplitrecError(f"with the scenario, {error}") from None
        return query


def _type_of(name: str, values: Iterable[object]) -> str:
    """The one that all of a field's values have. Mixed ones are written as text."""
    types = {_TYPES[kind] for kind in set(map(type, values)) if kind in _TYPES}
    return types.pop() if len(types) == 1 and name != ADDED_AT else _TEXT


async def thread_rows(engine: Engine) -> AsyncIterator[list[Row]]:
    """Each user's events in their order. One that the model cannot use has no thread."""
    async for users in batches_of_users(engine):
        rows: list[Row] = []
        for user, replay in zip(users, await asyncio.gather(*map(engine.replays.replay, users)), strict=True):
            reply = describe_threads(engine, user, replay)
            found: dict[int, Row] = {
                own.position: (own.item, own.timestamp, None, None, None) for own in reply.unallocated
            }
            for thread in reply.threads:
                found |= {
                    own.position: (own.item, own.timestamp, thread.id, thread.name, thread.active)
                    for own in thread.events
                }
            rows += [(user, *found[position]) for position in sorted(found)]
        yield rows


async def audience_rows(
    engine: Engine, batches: UserBatches, item: str, size: int, request: RecommendRequest
) -> AsyncIterator[list[Row]]:
    """The users who are likeliest to have the item soon. Only so many are held in memory."""
    if (at := engine.pipeline.catalog.find_current(item)) is None:
        raise NotFoundError(f"the item {quoted(item)} is unknown. Describe it with --title and --category")
    best: list[tuple[float, str]] = []
    if engine.card:
        engine.pipeline.ranker.run = engine.card.run
    async for users, states in batches:
        scores = audience_scores(engine.pipeline, at, request, *engine.updater.unpack(states))
        for pair in zip(scores.tolist(), users, strict=True):
            if pair[0] > 0:
                (heapq.heappush if len(best) < size else heapq.heappushpop)(best, pair)
    yield [
        (user, rank, item, float(f"{score:.5g}"))
        for rank, (score, user) in enumerate(sorted(set(best), reverse=True), 1)
    ]
