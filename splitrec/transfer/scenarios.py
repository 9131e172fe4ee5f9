"""Scenarios in an export: JSON Lines, with each one's name, settings, variants and finished experiments."""

import json
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from splitrec.client import Client, ClientError
from splitrec.model.errors import SplitrecError, quoted
from splitrec.service.stores.base import Store
from splitrec.training.data.readers.sources import naming_file, open_text
from splitrec.training.progress import Progress

SCENARIO_COLUMNS = ("name", "settings", "variants", "past")


async def scenario_rows(store: Store) -> AsyncIterator[dict[str, Any]]:
    # These import FastAPI, which would slow the start of every command.
    from splitrec.service.experiments.results import read_ended
    from splitrec.service.experiments.scenario import Scenario

    try:
        stored = json.loads((await store.read_document("scenarios")).packed or b"{}")
        scenarios = [Scenario(name, fields) for name, fields in sorted(stored.items())]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise SplitrecError("the stored scenarios are damaged") from None
    for scenario in scenarios:
        finished = [asdict(past) for past in await read_ended(store, scenario) if len(past.variants) > 1]
        draw, ends, holders = scenario.split
        past = {"draw": draw, "ends": ends, "holders": holders, "finished": finished}
        yield {"name": scenario.name, **scenario.given, "past": past}


def read_scenarios(path: Path) -> list[dict[str, Any]]:
    with naming_file(path), open_text(path) as text:
        return [_scenario(line, source) for line, source in enumerate(text, 1) if source.strip()]


def send_scenarios(client: Client, scenarios: list[dict[str, Any]], progress: Progress) -> None:
    for scenario in scenarios:
        try:
            reply = client.put_scenario(**scenario)
        except ClientError as error:
            hint = ". It needs an admin key, in --key or SPLITREC_KEY" if error.status in (401, 403) else ""
            raise SplitrecError(f"the scenario {quoted(scenario['name'])} was refused: {error}{hint}") from None
        for warning in reply["warnings"]:
            progress.note(f"{quoted(scenario['name'])}: {warning}")


def _scenario(line: int, source: str) -> dict[str, Any]:
    try:
        found = json.loads(source)
    except (ValueError, RecursionError):
        found = None
    is_scenario = isinstance(found, dict) and isinstance(found.get("name"), str) and found.keys() <= {*SCENARIO_COLUMNS}
    if not (
        is_scenario and isinstance(found.get("settings", {}), dict) and isinstance(found.get("variants", []), list)
    ):
        raise SplitrecError(f"line {line} is not a JSON object with a name, settings and variants, as `export` writes")
    return found
