"""The routes that keep scenarios, and give their experiments' results."""

from typing import Annotated

import orjson
from fastapi import Header, Response
from pydantic import TypeAdapter, ValidationError

from splitrec.model.errors import explain, quoted
from splitrec.model.ranking.warnings import warnings_for
from splitrec.model.times import format_time
from splitrec.service.engine import Engine
from splitrec.service.experiments.days import read_days
from splitrec.service.experiments.reports import ResultsReply
from splitrec.service.experiments.results import read_ended, read_results
from splitrec.service.experiments.scenario import Scenario, as_given
from splitrec.service.experiments.schemas import (
    MAX_SCENARIO_BYTES,
    USUAL_DAYS,
    DayCount,
    FinishBody,
    ScenarioBody,
    ScenarioInPath,
)
from splitrec.service.http import examples
from splitrec.service.http.errors import invalid, validated
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import CurrentEngine, ReadyEngine, fast_path, guarded_router
from splitrec.service.responses import DeleteScenarioReply, ScenarioReply, ScenariosReply

router = guarded_router("admin")

IfMatch = Annotated[str | None, Header(alias="If-Match", max_length=100, description="The `ETag` that you read")]

_NAME, _DAYS = TypeAdapter[str](ScenarioInPath), TypeAdapter[int](DayCount)


@router.get("/scenarios", **examples.docs(examples.SCENARIOS))
async def list_scenarios(engine: CurrentEngine) -> ScenariosReply:
    """Every scenario, by name."""
    await engine.tracker.scenarios.sync()
    return ScenariosReply([_described(own) for _, own in sorted(engine.tracker.scenarios.by_name.items())])


@router.put("/scenarios/{name}", **examples.docs(examples.SCENARIO, 409, body=examples.SCENARIO_BODY))
async def put_scenario(
    request: LimitedRequest,
    response: Response,
    engine: ReadyEngine,
    name: ScenarioInPath,
    body: ScenarioBody,
    tag: IfMatch = None,
) -> ScenarioReply:
    """Save a scenario. With `version` or `If-Match`, only if nobody has changed it since. Safe to repeat."""
    try:
        body.check_for_saving()
    except ValueError as error:
        raise invalid(["body", "variants"], str(error), "value_error") from None
    given = as_given(await request.json())
    if len(orjson.dumps(given)) > MAX_SCENARIO_BYTES:
        raise invalid(["body"], f"a scenario may be at most {MAX_SCENARIO_BYTES // 1024} KiB", "too_long")
    scenarios = engine.tracker.scenarios
    warnings = await scenarios.put(name, body, given, _version_in(tag) if tag else body.version)
    scenario = await scenarios.find(name)
    response.headers["ETag"] = f'"{scenario.version}"'
    return _described(scenario, [*warnings, *_warnings(scenario, engine)])


@router.get("/scenarios/{name}", **examples.docs(examples.SCENARIO, 404, 422))
async def get_scenario(response: Response, engine: CurrentEngine, name: ScenarioInPath) -> ScenarioReply:
    """One scenario, as it was saved."""
    scenario = await _current(engine, name)
    response.headers["ETag"] = f'"{scenario.version}"'
    return _described(scenario)


async def _read_name_and_days(request: LimitedRequest) -> tuple[Engine, str, int]:
    name = validated(_NAME, request.scope["path_params"]["name"], "path", "name")
    return request.engine, name, validated(_DAYS, dict(request.parameters).get("days", USUAL_DAYS), "query", "days")


@router.get("/scenarios/{name}/results", **examples.docs(examples.RESULTS, 404, 422))
@fast_path(_read_name_and_days)
async def get_results(engine: CurrentEngine, name: ScenarioInPath, days: DayCount = USUAL_DAYS) -> ResultsReply:
    """Each variant's figures and its lift over the first, each day's, and the finished experiments'.

    A verdict rests on all of a user's goals and not on those `attributed`: moving a sale between lists earns nothing.
    """
    await engine.tracker.try_flush()
    scenario = await _current(engine, name)
    results = await read_results(engine.store, scenario.experiment)
    if not engine.roles.goal_codes:
        results.warnings.append("no event type is a goal, so none is counted. Give `serve` --goal-types")
    ended = await read_ended(engine.store, scenario)
    return ResultsReply(
        **vars(results),
        scenario=name,
        previous=ended[0] if ended else None,
        finished=[past for past in ended if len(past.variants) > 1],
        days=await read_days(engine.store, scenario.series, days, engine.tracker.now_us(), scenario.created_us),
    )


@router.post("/scenarios/{name}/finish", **examples.docs(examples.SCENARIO, 404, 409, body=examples.FINISH))
async def finish(
    response: Response, engine: CurrentEngine, name: ScenarioInPath, body: FinishBody, tag: IfMatch = None
) -> ScenarioReply:
    """End the experiment, keep its results, and make one variant's settings the scenario's. Safe to repeat."""
    try:
        await engine.tracker.scenarios.finish(name, body.keep, _version_in(tag) if tag else body.version)
    except ValidationError as error:
        problem = f"its settings and the scenario's are too much together: {explain(error)}"
        raise invalid(["body", "keep"], problem, "value_error") from None
    return await get_scenario(response, engine, name)


@router.delete("/scenarios/{name}", **examples.docs(examples.DELETED_SCENARIO, 409, 422))
async def delete_scenario(engine: CurrentEngine, name: ScenarioInPath, tag: IfMatch = None) -> DeleteScenarioReply:
    """Delete a scenario and its results. Safe to repeat."""
    await engine.tracker.scenarios.delete(name, _version_in(tag) if tag else None)
    return DeleteScenarioReply(name)


async def _current(engine: Engine, name: str) -> Scenario:
    await engine.tracker.scenarios.sync()
    return await engine.tracker.scenarios.find(name)


def _version_in(tag: str) -> str | None:
    """A proxy that compresses a reply marks its tag as weak."""
    return None if tag == "*" else tag.removeprefix("W/").strip('"')


def _described(scenario: Scenario, warnings: list[str] | None = None) -> ScenarioReply:
    started_at = format_time(scenario.experiment.started_us)
    return ScenarioReply(scenario.name, scenario.version, started_at, **scenario.given, warnings=warnings or [])


def _warnings(scenario: Scenario, engine: Engine) -> list[str]:
    """Those that its lists would get, as far as they are the same for every user."""
    found = []
    for variant in scenario.variants:
        wanted = variant.settings.request(None, engine.now_us())
        found += warnings_for(wanted._replace(pins=()), [], engine.pipeline)
        unknown = [pin.item for pin in wanted.pins if engine.pipeline.catalog.find_current(pin.item) is None]
        found += [f"the pinned item {quoted(item)} is unknown" for item in unknown[:1]]
    return list(dict.fromkeys(found))
