"""The routes that only the console uses. They are not public, and may change.

Ids travel in bodies, because a browser drops `..` from any path.
"""

import asyncio
from typing import Annotated, Any

import numpy as np
from fastapi import Query
from pydantic import Field

from splitrec.model.errors import NotFoundError
from splitrec.model.ranking.request import MAX_ITEMS
from splitrec.model.text.index import GRADE_GAP, Matches
from splitrec.model.text.queries import MAX_QUERY_LENGTH
from splitrec.model.times import format_time
from splitrec.service import metrics
from splitrec.service.engine import Engine
from splitrec.service.errors import UnavailableError
from splitrec.service.experiments.scenario import Experiment, Scenario
from splitrec.service.experiments.schemas import ScenarioBody
from splitrec.service.http.admission import ITEM_SEARCHES, SCRAPES, THREADS
from splitrec.service.http.errors import json_response
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routes.catalog import get_item
from splitrec.service.http.routes.recommendations import full_request
from splitrec.service.http.routes.status import model
from splitrec.service.http.routes.users import described_threads, replay_of
from splitrec.service.http.routing import CurrentEngine, ReadyEngine, guarded_router, ready_engine
from splitrec.service.requests.common import Id, StrictBody, list_field
from splitrec.service.requests.list_requests import SCENARIO_NAME, PageQuery, RecommendBody, RecommendQuery
from splitrec.service.state.user_state import EMPTY

router = guarded_router("admin")

_USERS, _PAGES_SCANNED = 6, 20
_PAGE_OF_ITEMS, _MOST_HISTORY_ITEMS = 24, 100_000


class HistoryBody(RecommendBody):
    after_last_event: bool = False


class ItemBody(StrictBody):
    item: Id


class MatchingBody(StrictBody):
    query: str = Field(max_length=MAX_QUERY_LENGTH)
    items: list[Id] = list_field(_MOST_HISTORY_ITEMS, "Those to look among")


class PreviewBody(StrictBody):
    name: str = Field(pattern=SCENARIO_NAME)
    scenario: ScenarioBody
    user: Id | None = None
    variant: str | None = Field(None, description="By default, the user's own")
    item: list[Id] = list_field(MAX_ITEMS, "The product on the page")
    why_not: Id | None = None


@router.get("/ui/overview", include_in_schema=False)
async def overview(request: LimitedRequest, engine: CurrentEngine) -> object:
    await request.queue_for(SCRAPES)
    found: dict[str, Any] = await asyncio.to_thread(metrics.summary)
    found |= {"now": format_time(engine.now_us()), "model": await model(engine), "problem": None}
    try:
        await engine.store.check()
        await ready_engine(request)
        trending = RecommendQuery.model_construct(strategy="trending").request(None, engine.now_us())
        found |= {"users": await some_users(engine), "trending": await engine.recommender.recommend(trending, EMPTY)}
    except UnavailableError as error:
        found["problem"] = str(error)
    return json_response(found)


@router.get("/ui/users", include_in_schema=False)
async def some_users(engine: CurrentEngine) -> list[str]:
    users: set[str] = set()
    pages = engine.store.users()
    for _ in range(_PAGES_SCANNED):
        users.update(await anext(pages, []))
        if len(users) >= _USERS:
            break
    return sorted(users, key=lambda user: (len(user), user))[:_USERS]


@router.post("/ui/history", include_in_schema=False)
async def history(request: LimitedRequest, engine: ReadyEngine, body: HistoryBody) -> object:
    """A history's threads and its list, from one reading of it."""
    replay = await replay_of(request, body)
    threads = await described_threads(request, body.user, replay, explain=True)
    at_us = replay.events[-1].time_us if body.after_last_event and replay.events else engine.now_us()
    listed = await engine.recommender.recommend(body.request(body.user, at_us), replay.state)
    return json_response({"threads": threads, "list": listed})


@router.get("/ui/items", include_in_schema=False)
async def find_items(
    request: LimitedRequest,
    engine: ReadyEngine,
    q: Annotated[str, Query(max_length=MAX_QUERY_LENGTH)] = "",
    offset: Annotated[int, Query(ge=0)] = 0,
) -> object:
    """Unavailable items are found too. With no words it gives all, the most popular first."""
    await request.queue_for(ITEM_SEARCHES)
    catalog = engine.pipeline.catalog
    if q.strip():
        rows = (await _matches(engine, q)).best_first
    else:
        trained = await asyncio.to_thread((-engine.bundle.tables.popularity).argsort, kind="stable")
        rows = np.concatenate([trained, np.fromiter(catalog.live_items.row_of.values(), np.int64)])
        rows = rows[~np.isin(rows, catalog.indexes(list(catalog.deleted)))]
    items = [
        {"item": catalog.ids[at], "title": catalog.titles[at], "available": bool(catalog.available[at])}
        for at in rows[offset : offset + _PAGE_OF_ITEMS].tolist()
    ]
    return {"items": items, "total": len(rows), "page": _PAGE_OF_ITEMS}


@router.post("/ui/matching", include_in_schema=False)
async def matching(engine: ReadyEngine, body: MatchingBody) -> list[str]:
    """Those of a history's items that match best, and about equally well."""
    matches, catalog = await _matches(engine, body.query), engine.pipeline.catalog
    is_kept = np.isin(matches.items, catalog.indexes(body.items))
    grades = matches.penalties[is_kept] // GRADE_GAP
    return [catalog.ids[at] for at in matches.items[is_kept][grades == grades.min(initial=np.inf)].tolist()]


async def _matches(engine: Engine, text: str) -> Matches:
    """An editor finds what they have just saved."""
    index = await engine.text_search.ready(None)
    await engine.text_search.sync()
    return index.find(text.lstrip())


@router.post("/ui/item", include_in_schema=False)
async def item(engine: ReadyEngine, body: ItemBody) -> object:
    described = await get_item(engine, body.item)
    try:
        similar = await engine.recommender.similar(
            body.item, PageQuery.model_construct().request(None, engine.now_us())
        )
    except NotFoundError:
        return json_response({"item": described, "similar": []})
    return json_response({"item": described, "similar": similar.items})


@router.post("/ui/preview", include_in_schema=False)
async def preview(request: LimitedRequest, engine: ReadyEngine, body: PreviewBody) -> object:
    """The list that /recommend would give if the scenario were saved. No experiment counts it."""
    await request.queue_for(THREADS, engine.store.node_of(body.user or ""))
    experiment = Experiment.of(body.scenario, engine.now_us())
    given = (await request.json())["scenario"]
    scenario = Scenario(body.name, {"version": "", "given": given, "experiment": experiment})
    named = (own for own in scenario.variants if own.name == body.variant)
    variant = next(named, None) or scenario.variant_for(body.user)
    query = RecommendQuery.model_construct(item=body.item) if body.item else RecommendQuery.model_construct()
    wanted = await full_request(engine, query, body.user, variant)
    if wanted.query:
        await engine.text_search.ready(None)
    state = (await engine.replays.replay(body.user)).state if body.user else EMPTY
    listed = await engine.recommender.recommend(wanted, state)
    verdict = engine.recommender.why_not(body.why_not, wanted, state) if body.why_not else None
    catalog = engine.pipeline.catalog
    causes = catalog.indexes([own.because for own in getattr(listed, "items", ()) if own.because]).tolist()
    titles = [(catalog.ids[at], catalog.titles[at]) for at in causes]
    return json_response({"variant": variant.name, "list": listed, "why_not": verdict, "titles": titles})
