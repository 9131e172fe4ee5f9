"""The lists that a scenario would give if it were saved. No experiment counts them."""

from typing import Any

from pydantic import Field

from splitrec.model.attributes.filters import OF_ITEM
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.ranking.request import ITEM_STRATEGIES
from splitrec.service.experiments.scenario import Experiment, Scenario, Variant
from splitrec.service.experiments.schemas import ScenarioBody
from splitrec.service.http.admission import THREADS
from splitrec.service.http.errors import json_response
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routes.console.items import popular_item
from splitrec.service.http.routes.recommendations import full_request
from splitrec.service.http.routing import ReadyEngine, guarded_router
from splitrec.service.requests.common import Context, Id, StrictBody
from splitrec.service.requests.list_requests import SCENARIO_NAME, RecommendQuery, SearchText
from splitrec.service.state.user_state import EMPTY

router = guarded_router("admin")


class PreviewBody(StrictBody):
    name: str = Field(pattern=SCENARIO_NAME)
    scenario: ScenarioBody
    user: Id | None = None
    item: Id | None = Field(None, description="The product on the page. Where one is needed, a popular one by default")
    query: SearchText | None = None
    context: Context | None = None
    why_not: Id | None = None


@router.post("/ui/preview", include_in_schema=False)
async def preview(request: LimitedRequest, engine: ReadyEngine, body: PreviewBody) -> object:
    await request.queue_for(THREADS, engine.store.node_of(body.user or ""))
    await engine.replica.sync()
    given = (await request.json())["scenario"]
    experiment = Experiment.of(body.scenario, engine.now_us())
    scenario = Scenario(body.name, {"version": "", "given": given, "experiment": experiment})
    needs_item = any(map(_needs_item, scenario.variants))
    item = body.item or (popular_item(engine) if needs_item else None)
    asked: dict[str, Any] = {"item": item and [item], "query": body.query, "context": body.context}
    query = RecommendQuery.model_construct(None, **{name: value for name, value in asked.items() if value})
    state = (await engine.replays.replay(body.user)).state if body.user else EMPTY
    profile = await engine.recommender.profile_of(body.user)
    requests = {variant: await full_request(engine, query, body.user, variant) for variant in scenario.variants}
    if any(wanted.query for wanted in requests.values()):
        await engine.text_search.current()
    lists, named = [], {item}
    for variant, wanted in requests.items():
        wanted = engine.recommender.personalized(wanted, profile)
        listed: Any = await engine.recommender.recommend(wanted, state)
        verdict = engine.recommender.why_not(body.why_not, wanted, state) if body.why_not else None
        lists.append({"variant": variant.name, "list": listed, "why_not": verdict})
        named.update(name for entry in listed.items for name in (entry.item, entry.because))
    products = [_product(name, engine.pipeline.catalog) for name in named if name]
    return json_response({"item": item, "needs_item": needs_item, "lists": lists, "products": products})


def _needs_item(variant: Variant) -> bool:
    wanted = variant.settings.request(None, 0)
    refers_to_it = any(part.reference and part.reference.source == OF_ITEM for part in wanted.conditions())
    return not wanted.items and (wanted.strategy in ITEM_STRATEGIES or refers_to_it)


def _product(item: str, catalog: LiveCatalog) -> dict[str, Any]:
    if (at := catalog.find(item)) is None:
        return {"item": item, "title": None, "fields": {}}
    return {"item": item, "title": catalog.titles[at], "fields": catalog.fields.of_item(at)}
