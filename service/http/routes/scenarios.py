"""The routes that keep scenarios, and give their experiments' results."""

from contextlib import suppress
from typing import Annotated, Any

import orjson
from fastapi import Header, Response

from splitrec.model.errors import quoted
from splitrec.model.ranking.warnings import warnings_for
from splitrec.model.times import format_time
from splitrec.service.engine import Engine
from splitrec.service.errors import UnavailableError
from splitrec.service.experiments.results import ResultsReply, read_results
from splitrec.service.experiments.scenario import Scenario
from splitrec.service.http import examples
from splitrec.service.http.errors import invalid
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import CurrentEngine, ReadyEngine, guarded_router
from splitrec.service.requests.scenario_schemas import MAX_SCENARIO_BYTES, ScenarioBody, ScenarioInPath
from splitrec.service.responses import DeleteScenarioReply, ScenarioReply, ScenariosReply

router = guarded_router("admin")

IfMatch = Annotated[str | None, Header(alias="If-Match", max_length=100, description="The `ETag` that you read")]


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
    given = _as_given(await request.json())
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


@router.get("/scenarios/{name}/results", **examples.docs(examples.RESULTS, 404, 422))
async def get_results(engine: CurrentEngine, name: ScenarioInPath) -> ResultsReply:
    """Each variant's users, lists, clicks, goals and value, and its lift over the first. Look as often as you like."""
    with suppress(UnavailableError):  # a store that takes no writes can still be read
        await engine.tracker.flush()
    scenario = await _current(engine, name)
    results = await read_results(engine.store, scenario.experiment)
    if not engine.roles.listed()["goal"]:
        results.warnings.append("no event type is a goal, so none is counted. Give `serve` --goal-types")
    previous = await read_results(engine.store, scenario.previous) if scenario.previous else None
    return ResultsReply(**vars(results), scenario=name, previous=previous)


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


def _as_given(body: dict[str, Any]) -> dict[str, Any]:
    variants = [{"settings": {}} | own for own in body.get("variants", [])]
    return {"settings": body.get("settings", {}), "variants": variants}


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
