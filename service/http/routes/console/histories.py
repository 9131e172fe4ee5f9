"""What the console shows of users."""

from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.service.http.errors import json_response
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routes.users import described_threads, replay_of
from splitrec.service.http.routing import CurrentEngine, ReadyEngine, guarded_router
from splitrec.service.requests.list_requests import RecommendBody

router = guarded_router("admin")

_USERS, _PAGES_SCANNED = 6, 20


class HistoryBody(RecommendBody):
    after_last_event: bool = False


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
    """A history's threads and its list, from one reading of it, and those of its items that no list can have."""
    await engine.replica.sync()
    replay = await replay_of(request, body)
    threads = await described_threads(request, body.user, replay, explain=True)
    at_us = replay.events[-1].time_us if body.after_last_event and replay.events else engine.now_us()
    profile = await engine.recommender.profile_of(body.user)
    wanted = engine.recommender.personalized(body.request(body.user, at_us), profile)
    listed = await engine.recommender.recommend(wanted, replay.state)
    items = {event.item for event in replay.events}
    flaws = [(item, flaw) for item in items if (flaw := _flaw_of(item, engine.pipeline.catalog))]
    return json_response({"threads": threads, "list": listed, "flaws": flaws})


def _flaw_of(item: str, catalog: LiveCatalog) -> str | None:
    if item in catalog.deleted:
        return "deleted"
    if (at := catalog.find(item)) is None:
        return "not in the catalog"
    return None if catalog.available[at] else "unavailable"
