"""The routes that list items."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, TypeVar, get_origin

from fastapi import Query
from pydantic import TypeAdapter

from splitrec.model.errors import NotFoundError
from splitrec.model.ranking.request import RecommendRequest, batch_cost, on_one_page
from splitrec.model.ranking.why_not import Verdict
from splitrec.service.engine import Engine
from splitrec.service.experiments.scenario import Variant, new_list_id
from splitrec.service.experiments.totals import SEARCHES
from splitrec.service.http import examples
from splitrec.service.http.admission import COSTLY_LISTS, LONG_VISITS
from splitrec.service.http.errors import invalid, validated
from splitrec.service.http.query import REMEMBERED_BYTES, Parameters
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routes.users import replay_of
from splitrec.service.http.routing import (
    ArgumentReader,
    ReadyEngine,
    fast_path,
    guarded_router,
    ready_engine,
    takes_tokens,
)
from splitrec.service.http.token_rules import checked_request
from splitrec.service.requests.common import ItemInPath, UserInPath
from splitrec.service.requests.list_requests import (
    FacetsQuery,
    ListQuery,
    PageBody,
    PageQuery,
    RecommendBody,
    RecommendQuery,
    RowsBody,
    RowsQuery,
    UserOrVisitor,
    WhyNotBody,
)
from splitrec.service.responses import FacetsReply, ListReply, PageReply, RecommendReply, RowsReply, SimilarReply
from splitrec.service.state.user_state import UserState

router, admin_router = guarded_router("read"), guarded_router("admin")

Reply = TypeVar("Reply", bound=ListReply)

_COSTLY_FROM = 4  # plain requests
_LONG_VISIT_EVENTS = 50


def _reading_url(name: str, kind: Any, query_kind: type[ListQuery]) -> ArgumentReader:
    """For a route that takes an id in its path, and a query. A site sends the same few queries again and again."""
    id_shape: TypeAdapter[str] = TypeAdapter(kind)
    query_shape = TypeAdapter(query_kind)
    repeatable = {own for own, field in query_kind.model_fields.items() if get_origin(field.annotation) is list}

    def query_of(parameters: Parameters) -> ListQuery:
        fields: dict[str, Any] = {}
        for key, value in parameters:
            if key in repeatable:
                fields.setdefault(key, []).append(value)
            else:
                fields[key] = value
        return validated(query_shape, fields, "query")

    short_query_of = lru_cache(256)(query_of)

    async def read(request: LimitedRequest) -> tuple[LimitedRequest, Engine, str, ListQuery]:
        is_short = len(request.scope["query_string"]) <= REMEMBERED_BYTES
        query = (short_query_of if is_short else query_of)(request.parameters)
        engine = await ready_engine(request)
        return request, engine, validated(id_shape, request.scope["path_params"][name], "path", name), query

    return read


def _reading_body(kind: type[UserOrVisitor]) -> ArgumentReader:
    shape = TypeAdapter(kind)

    async def read(request: LimitedRequest) -> tuple[LimitedRequest, Engine, UserOrVisitor]:
        body = await request.load()
        return request, await ready_engine(request), validated(shape, body, "body")

    return read


@router.get("/recommend/{user:text}", response_model=RecommendReply, **examples.docs(examples.LIST, 404, 422))
@fast_path(_reading_url("user", UserInPath, RecommendQuery))
@takes_tokens
async def recommend(
    request: LimitedRequest, engine: ReadyEngine, user: UserInPath, query: Annotated[RecommendQuery, Query()]
) -> object:
    """The user's best items, each with the interest that it serves."""
    return await _ranked(request, query, user)


@router.post("/recommend", response_model=RecommendReply, **examples.docs(examples.LIST, 404, body=examples.CANDIDATES))
@fast_path(_reading_body(RecommendBody))
@takes_tokens
async def recommend_by_body(request: LimitedRequest, engine: ReadyEngine, body: RecommendBody) -> object:
    """The best items for a user or an anonymous visitor, from the catalog or from `candidates`."""
    return await _for_user_or_visitor(request, body)


@router.get("/rows/{user:text}", response_model=RowsReply, **examples.docs(examples.ROWS, 404, 422))
@fast_path(_reading_url("user", UserInPath, RowsQuery))
@takes_tokens
async def rows(
    request: LimitedRequest, engine: ReadyEngine, user: UserInPath, query: Annotated[RowsQuery, Query()]
) -> object:
    """A row of items for each of the user's active threads. No item is in two rows."""
    return await _ranked(request, query, user)


@router.post("/rows", response_model=RowsReply, **examples.docs(examples.ROWS, 404, body=examples.VISIT))
@fast_path(_reading_body(RowsBody))
@takes_tokens
async def rows_by_body(request: LimitedRequest, engine: ReadyEngine, body: RowsBody) -> object:
    """A row for each active thread of a user or an anonymous visitor."""
    return await _for_user_or_visitor(request, body)


@router.post("/page", response_model=PageReply, **examples.docs(examples.PAGE_REPLY, 404, body=examples.PAGE))
@fast_path(_reading_body(PageBody))
@takes_tokens
async def page(request: LimitedRequest, engine: ReadyEngine, body: PageBody) -> object:
    """Several lists for one user or visitor. No product is in two, and each has its own id and scenario."""
    visitor, now_us = await _visitor(request, body), engine.now_us()
    allowed = [await _allowed(request, query, body.user, now_us) for query in body.lists]
    requests = on_one_page([wanted for wanted, _ in allowed])
    await _admit(request, body.user, requests)
    answers, lists = await engine.recommender.page(requests, visitor), []
    for answer, query, (wanted, variant) in zip(answers, body.lists, allowed, strict=True):
        reply = engine.recommender.empty_list(wanted, answer) if isinstance(answer, NotFoundError) else answer
        assert isinstance(reply, RecommendReply)
        lists.append(_counted(engine, reply, query, wanted, variant, now_us))
    return request.with_warnings(PageReply(lists))


@router.get("/facets/{user:text}", response_model=FacetsReply, **examples.docs(examples.FACETS, 404, 422))
@fast_path(_reading_url("user", UserInPath, FacetsQuery))
@takes_tokens
async def facets(
    request: LimitedRequest, engine: ReadyEngine, user: UserInPath, query: Annotated[FacetsQuery, Query()]
) -> object:
    """The brands, categories or other values of a field for this user, each with its best few items."""
    return await _ranked(request, query, user)


@router.get("/similar/{item:text}", **examples.docs(examples.SIMILAR, 404, 422))
@fast_path(_reading_url("item", ItemInPath, PageQuery))
async def similar(
    request: LimitedRequest, engine: ReadyEngine, item: ItemInPath, query: Annotated[PageQuery, Query()]
) -> SimilarReply:
    """The alternatives to this item."""
    wanted, variant = await _wanted(request, query, None)
    await _admit(request, None, [wanted])
    reply = request.with_warnings(await engine.recommender.similar(item, wanted))
    return _counted(engine, reply, query, wanted, variant, engine.now_us())


@admin_router.post("/why-not", **examples.docs(examples.VERDICT, 404, body=examples.WHY_NOT))
async def why_not(request: LimitedRequest, engine: ReadyEngine, body: WhyNotBody) -> Verdict:
    """An item's rank in a list and the parts of its score, or the rule that removed it."""
    asked = body.request
    replay = await replay_of(request, asked)
    wanted, _ = await _wanted(request, asked, asked.user)
    wanted = engine.recommender.personalized(wanted, await engine.recommender.profile_of(asked.user))
    if wanted.query:
        await engine.text_search.ready(None)
    await request.pacer.wait()
    return engine.recommender.why_not(body.item, wanted, replay.state)


async def _for_user_or_visitor(request: LimitedRequest, body: RecommendBody | RowsBody) -> object:
    return await _ranked(request, body, body.user, await _visitor(request, body))


async def _visitor(request: LimitedRequest, body: UserOrVisitor) -> UserState | None:
    request.check_user(body.user)
    if len(body.events or ()) > _LONG_VISIT_EVENTS:
        await request.queue_for(LONG_VISITS)
    return None if body.user else (await request.engine.visit(body.visit())).state


async def _ranked(
    request: LimitedRequest, query: ListQuery, user: str | None, visitor: UserState | None = None
) -> object:
    request.check_user(user)
    engine, now_us = request.engine, request.engine.now_us()
    wanted, variant = await _allowed(request, query, user, now_us)
    await _admit(request, user, [wanted])
    reply = request.with_warnings(await engine.recommender.recommend(wanted, visitor))
    return _counted(engine, reply, query, wanted, variant, now_us)


async def _allowed(
    request: LimitedRequest, query: ListQuery, user: str | None, now_us: int
) -> tuple[RecommendRequest, Variant | None]:
    wanted, variant = await _wanted(request, query, user, now_us)
    if request.grant:
        stored = variant.settings.request(user, now_us) if variant else None
        wanted = checked_request(query.request(user, now_us), stored, wanted, request.engine.settings.public_fields)
    return wanted, variant


async def _admit(request: LimitedRequest, user: str | None, lists: Sequence[RecommendRequest]) -> None:
    """Costly lists wait here, so that few of them are ahead of a plain one in the queue of their store's node."""
    if request.grant:
        request.check_user(user, sum(wanted.cost for wanted in lists))
    for wanted in lists:
        if wanted.query:
            await request.engine.text_search.ready(wanted.searched_fields)
            tracker = request.engine.tracker
            tracker.note_outcomes(SEARCHES[wanted.searched_fields is not None], 1, tracker.now_us())
    if batch_cost(lists) >= _COSTLY_FROM:
        await request.queue_for(COSTLY_LISTS, request.engine.store.node_of(user or ""))


def _counted(
    engine: Engine, reply: Reply, query: ListQuery, wanted: RecommendRequest, variant: Variant | None, now_us: int
) -> Reply:
    """It gives the reply its id. An admin's look at a variant counts nowhere."""
    reply.id = new_list_id(None if query.variant else variant)
    if variant:
        reply.scenario, reply.variant = variant.scenario, variant.name
    if not query.variant:
        engine.tracker.note_list(wanted.user, now_us, variant, _items_of(reply) if wanted.rotate else [])
    return reply


async def _wanted(
    request: LimitedRequest, query: ListQuery, user: str | None, now_us: int | None = None
) -> tuple[RecommendRequest, Variant | None]:
    engine, variant = request.engine, None
    if query.variant:
        request.check_admin("`variant`")
    if query.scenario:
        scenario = await engine.tracker.scenarios.find(query.scenario)
        variant = scenario.variant_named(query.variant) if query.variant else scenario.variant_for(user)
    return await full_request(engine, query, user, variant, now_us), variant


async def full_request(
    engine: Engine, query: ListQuery, user: str | None, variant: Variant | None, now_us: int | None = None
) -> RecommendRequest:
    """The request with the variant's settings, and with what `rotate` remembers."""
    if variant:
        query = query.over(variant.settings)
        try:
            query.check()
        except ValueError as error:
            raise invalid(["scenario"], str(error), "value_error") from None
    wanted = query.request(user, now_us or engine.now_us())
    return wanted._replace(shown=await engine.tracker.shown_to(user)) if wanted.rotate and user else wanted


def _items_of(reply: ListReply) -> list[str]:
    lists: Sequence[Any] = [reply]
    if isinstance(reply, RowsReply | FacetsReply):
        lists = reply.rows if isinstance(reply, RowsReply) else reply.values
    return [entry.item for listed in lists for entry in listed.items if entry.reason != "candidate"]
