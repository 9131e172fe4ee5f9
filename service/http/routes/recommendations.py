"""The routes that list items."""

from functools import lru_cache
from typing import Annotated, Any, get_origin

from fastapi import Query
from pydantic import TypeAdapter

from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.why_not import Verdict
from splitrec.service.engine import Engine
from splitrec.service.http import examples
from splitrec.service.http.admission import COSTLY_LISTS, LONG_VISITS, THREADS
from splitrec.service.http.common import ItemInPath, UserInPath
from splitrec.service.http.errors import validated
from splitrec.service.http.list_requests import (
    PageQuery,
    RecommendBody,
    RecommendQuery,
    RowsBody,
    RowsQuery,
    WhyNotBody,
)
from splitrec.service.http.query import REMEMBERED_BYTES, Parameters
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import ReadyEngine, fast_path, guarded_router, ready_engine
from splitrec.service.responses import RecommendReply, RowsReply, SimilarReply
from splitrec.service.state.user_state import UserState

router, admin_router = guarded_router("read"), guarded_router("admin")

_USER: TypeAdapter[str] = TypeAdapter(UserInPath)
_QUERY = TypeAdapter(RecommendQuery)
_REPEATABLE = {name for name, field in RecommendQuery.model_fields.items() if get_origin(field.annotation) is list}
_COSTLY_FROM = 4  # plain requests
_LONG_VISIT_EVENTS = 50


def _query_of(parameters: Parameters) -> RecommendQuery:
    fields: dict[str, Any] = {}
    for name, value in parameters:
        if name in _REPEATABLE:
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return validated(_QUERY, fields, "query")


_short_query_of = lru_cache(256)(_query_of)


async def _read_recommend(request: LimitedRequest) -> tuple[LimitedRequest, Engine, str, RecommendQuery]:
    is_short = len(request.scope["query_string"]) <= REMEMBERED_BYTES
    query = (_short_query_of if is_short else _query_of)(request.parameters)
    engine = await ready_engine(request)
    return request, engine, validated(_USER, request.scope["path_params"]["user"], "path", "user"), query


@router.get("/recommend/{user:text}", response_model=RecommendReply, **examples.docs(examples.LIST, 404, 422))
@fast_path(_read_recommend)
async def recommend(
    request: LimitedRequest, engine: ReadyEngine, user: UserInPath, query: Annotated[RecommendQuery, Query()]
) -> object:
    """The user's best items, each with the interest that it serves."""
    return await _ranked(request, query.request(user, engine.now_us()))


@router.post("/recommend", response_model=RecommendReply, **examples.docs(examples.LIST, 404, body=examples.CANDIDATES))
async def recommend_by_body(request: LimitedRequest, engine: ReadyEngine, body: RecommendBody) -> object:
    """The best items for a user or an anonymous visitor, from the catalog or from `candidates`."""
    return await _for_user_or_visitor(request, engine, body)


@router.get("/rows/{user:text}", response_model=RowsReply, **examples.docs(examples.ROWS, 422))
async def rows(
    request: LimitedRequest, engine: ReadyEngine, user: UserInPath, query: Annotated[RowsQuery, Query()]
) -> object:
    """A row of items for each of the user's active threads. No item is in two rows."""
    return await _ranked(request, query.request(user, engine.now_us()))


@router.post("/rows", response_model=RowsReply, **examples.docs(examples.ROWS, body=examples.VISIT))
async def rows_by_body(request: LimitedRequest, engine: ReadyEngine, body: RowsBody) -> object:
    """A row for each active thread of a user or an anonymous visitor."""
    return await _for_user_or_visitor(request, engine, body)


@router.get("/similar/{item:text}", **examples.docs(examples.SIMILAR, 404, 422))
async def similar(
    request: LimitedRequest, engine: ReadyEngine, item: ItemInPath, query: Annotated[PageQuery, Query()]
) -> SimilarReply:
    """The items nearest to this one."""
    wanted = query.request(None, engine.now_us())
    if wanted.cost >= _COSTLY_FROM:
        await request.queue_for(COSTLY_LISTS)
    return request.with_warnings(engine.recommender.similar(item, wanted))


@admin_router.post("/why-not", **examples.docs(examples.VERDICT, 404, body=examples.WHY_NOT))
async def why_not(request: LimitedRequest, engine: ReadyEngine, body: WhyNotBody) -> Verdict:
    """An item's rank in a list and the parts of its score, or the rule that removed it."""
    asked = body.request
    await request.queue_for(THREADS, engine.store.node_of(asked.user or ""))
    replay = await (engine.replays.replay(asked.user) if asked.user else engine.visit(asked.visit()))
    await request.pacer.wait()
    return engine.recommender.why_not(body.item, asked.request(asked.user, engine.now_us()), replay.state)


async def _for_user_or_visitor(request: LimitedRequest, engine: Engine, body: RecommendBody | RowsBody) -> object:
    if len(body.events or ()) > _LONG_VISIT_EVENTS:
        await request.queue_for(LONG_VISITS)
    visitor = None if body.user else (await engine.visit(body.visit())).state
    return await _ranked(request, body.request(body.user, engine.now_us()), visitor)


async def _ranked(request: LimitedRequest, wanted: RecommendRequest, visitor: UserState | None = None) -> object:
    """Costly lists wait here, so that few of them are ahead of a plain one in the queue of their store's node."""
    engine = request.engine
    if wanted.cost >= _COSTLY_FROM:
        await request.queue_for(COSTLY_LISTS, engine.store.node_of(wanted.user or ""))
    return request.with_warnings(await engine.recommender.recommend(wanted, visitor))
