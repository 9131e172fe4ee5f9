"""Whether the service is well, and what its first steps need to know of it."""

from pathlib import Path
from typing import Any

from splitrec.model.bundle.starter import UNTRAINED
from splitrec.model.times import format_time
from splitrec.service import health
from splitrec.service.engine import Engine
from splitrec.service.errors import UnavailableError
from splitrec.service.experiments.schemas import USUAL_DAYS, DayCount
from splitrec.service.http.admission import SCRAPES
from splitrec.service.http.errors import json_response
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routes.console.histories import some_users
from splitrec.service.http.routes.console.items import popular_item
from splitrec.service.http.routes.status import model, stats
from splitrec.service.http.routing import CurrentEngine, ReadyEngine, guarded_router, ready_engine
from splitrec.service.requests.list_requests import RecommendQuery
from splitrec.service.settings import SQLITE_PREFIX, ServiceSettings
from splitrec.service.state.user_state import EMPTY

router = guarded_router("admin")


@router.get("/ui/overview", include_in_schema=False)
async def overview(request: LimitedRequest, engine: CurrentEngine, days: DayCount = USUAL_DAYS) -> object:
    """With a store that cannot be read, it still gives the model and the troubles."""
    await request.queue_for(SCRAPES)
    troubles = await health.troubles_of_model(engine)
    found: dict[str, Any] = {"now": format_time(engine.now_us()), "model": await model(engine)}
    try:
        await engine.store.check()
        await ready_engine(request)
        figures, done = await stats(engine, days), await _steps_done(engine)
        troubles[:0] = await health.troubles_of_store(engine)
        troubles += health.troubles_of_events(figures.days[-1], done["catalog"] or done["model"])
        troubles += health.troubles_of_jobs(figures.retrainings, figures.syncs)
        trending = RecommendQuery.model_construct(strategy="trending").request(None, engine.now_us())
        found["trending"] = await engine.recommender.recommend(trending, EMPTY)
        found |= figures.model_dump(mode="json") | {"done": done}
    except UnavailableError as error:
        troubles.insert(0, health.unreadable(error))
    return json_response(found | {"troubles": troubles})


@router.get("/ui/setup", include_in_schema=False)
async def setup(request: LimitedRequest, engine: ReadyEngine) -> object:
    await request.queue_for(SCRAPES)
    settings, done = engine.settings, await _steps_done(engine)
    follows_models = settings.awaits_model or settings.models.is_published()
    return {
        "done": done,
        "item": popular_item(engine),
        "store": _store_without_secrets(settings),
        "key_prefix": settings.key_prefix,
        "models": _absolute(str(settings.models)) if follows_models else None,
        "is_locked": settings.is_locked,
        "takes_tokens": bool(settings.secrets),
        "token_fields": sorted(settings.public_fields),
        "origins": settings.origins,
    }


async def _steps_done(engine: Engine) -> dict[str, bool]:
    await engine.replica.sync()
    await engine.tracker.scenarios.sync()
    catalog = engine.pipeline.catalog
    return {
        "catalog": any(catalog.titles) or any(catalog.category_sizes.values()),
        "events": bool(await some_users(engine)),
        "model": engine.bundle.id != UNTRAINED,
        "widget": bool(engine.tracker.scenarios.by_name),
    }


def _store_without_secrets(settings: ServiceSettings) -> str | None:
    """None for a URL that may hold a password."""
    if settings.sqlite_file:
        return f"{SQLITE_PREFIX}{settings.sqlite_file.absolute()}"
    return None if {"@", "?"} & set(settings.store) else settings.store


def _absolute(location: str) -> str:
    return location if "://" in location else str(Path(location).absolute())
