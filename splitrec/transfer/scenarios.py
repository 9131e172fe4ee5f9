"""Scenarios in an export: JSON Lines, with each one's name, settings and variants. Results are not exported."""

import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from splitrec.client import Client, ClientError
from splitrec.model.errors import SplitrecError, quoted
from splitrec.service.stores.base import Store
from splitrec.training.data.readers.sources import naming_file, open_text
from splitrec.training.progress import Progress

SCENARIO_COLUMNS = ("name", "settings", "variants")


async def scenario_rows(store: Store) -> AsyncIterator[dict[str, Any]]:
    try:
        stored = json.loads((await store.read_document("scenarios")).packed or b"{}")
        rows = [{"name": name, **own["given"]} for name, own in sorted(stored.items())]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise SplitrecError("the stored scenarios are damaged") from None
    for row in rows:
        yield row


def read_scenarios(path: Path) -> list[dict[str, Any]]:
    with naming_file(path), open_text(path) as text:
        return [_scenario(line, source) for line, source in enumerate(text, 1) if source.strip()]


def send_scenarios(client: Client, scenarios: list[dict[str, Any]], progress: Progress) -> None:
    for own in scenarios:
        try:
            reply = client.put_scenario(own["name"], settings=own.get("settings"), variants=own.get("variants", ()))
        except ClientError as error:
            hint = ". It needs an admin key, in --key or SPLITREC_KEY" if error.status in (401, 403) else ""
            raise SplitrecError(f"the scenario {quoted(own['name'])} was refused: {error}{hint}") from None
        for warning in reply["warnings"]:
            progress.note(f"{quoted(own['name'])}: {warning}")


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
