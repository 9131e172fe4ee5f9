"""Writes the manual's tables, from the code and from the saved results: `python -m docs.generate`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from pydantic.fields import FieldInfo
from typer.main import get_command

from benchmarks.pages import filled, table
from benchmarks.results import SAVED, Results
from benchmarks.tables import measured_tables
from harness import ROOT
from splitrec.cli.app import app
from splitrec.model.settings import PRESETS, Settings
from splitrec.service.http.routes import ROUTERS
from splitrec.service.requests.list_requests import RecommendQuery

PAGES = [*sorted((ROOT / "docs").glob("*.md")), ROOT / "benchmarks/README.md", ROOT / "deploy/README.md"]

_COMMANDS: dict[str, Any] = get_command(app).commands  # type: ignore[attr-defined]


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.)\s", text)[0].rstrip(".")


def _spelled(value: object) -> str:
    """As a request or `--set` takes it. An empty value has no spelling."""
    return "" if value in (None, (), [], {}) else f"`{str(value).lower()}`"


def _default_of(field: FieldInfo) -> str:
    return _spelled(field.get_default(call_default_factory=True))


def _routes() -> Iterator[list[str]]:
    service = FastAPI()
    for router in ROUTERS:
        service.include_router(router)
    for path, operations in service.openapi()["paths"].items():
        for method, operation in operations.items():
            scope = re.search(r"Scope: (`\w+`)", operation["description"])
            if path == "/v1/batch" or not path.startswith("/v1/"):  # the other calls of Segment's do the same
                yield [
                    f"`{method.upper()} {path}`",
                    _first_sentence(operation["description"]),
                    scope[1] if scope else "",
                ]


def _flags(command: str) -> Iterator[list[str]]:
    for flag in _COMMANDS[command].params:
        meaning, _, default = flag.help.removesuffix("]").partition(" [default: ")
        default = default.partition(", which")[0]
        yield [f"`{flag.opts[0]}`", default and (default if " " in default else f"`{default}`"), meaning.rstrip(".")]


def reference_tables() -> dict[str, str]:
    commands = ([f"`{name}`", _first_sentence(command.help)] for name, command in _COMMANDS.items())
    parameters = (
        [f"`{name}`", _default_of(field), field.description or ""]
        for name, field in RecommendQuery.model_fields.items()
    )
    settings = (
        [f"`{name}`", _default_of(field), _spelled(PRESETS["paper"].get(name)), field.description or ""]
        for name, field in Settings.model_fields.items()
    )
    return {
        "all routes": table(["Route", "Does", "Scope"], _routes(), align="-"),
        "parameters": table(["Parameter", "Default", "Meaning"], parameters, align="-"),
        "all commands": table(["Command", "Does"], commands, align="-"),
        "flags": table(["Flag", "Default", "Meaning"], _flags("serve"), align="-"),
        "settings": table(["Setting", "Default", "In `paper`", "Meaning"], settings, align="-"),
    }


def all_tables() -> dict[str, str]:
    return reference_tables() | measured_tables(Results(SAVED))


def _rewrite(page: Path, tables: dict[str, str]) -> None:
    page.write_text(filled(page.read_text(encoding="utf-8"), tables), encoding="utf-8")


if __name__ == "__main__":
    found = all_tables()
    for page in PAGES:
        _rewrite(page, found)
