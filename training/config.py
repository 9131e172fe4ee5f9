"""Reading and writing settings, as a TOML file or as KEY=VALUE assignments, and taking them from a bundle."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.settings import Settings, make_settings

FIXED_BY_WEIGHTS = (
    "width",
    "encoder",
    "attention_events",
    "thread_vector",
    "user_vector",
    "scoring",
    "unit_vectors",
    "repeats",
    "content",
)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SplitrecError(f"{path} is not TOML with lines such as `dropout = 0.3`: {error}") from None


def write_config(path: Path, settings: Settings) -> None:
    """Write every setting, so that the file needs no `--preset` beside it."""
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in settings]
    path.write_text("".join(lines), encoding="utf-8")


def warm_settings(trained_with: Settings, changes: Mapping[str, Any]) -> Settings:
    """The settings for going on from a model: its own, with one epoch, and then these changes."""
    settings = make_settings(**trained_with.model_dump() | {"epochs": 1} | dict(changes))
    for name in FIXED_BY_WEIGHTS:
        if (own := getattr(trained_with, name)) != getattr(settings, name):
            raise SplitrecError(f"the bundle's weights need {name}={own}. To change that, train without --from")
    autos = {name: getattr(trained_with, name) for name, value in settings if value == "auto"}
    return settings.model_copy(update=autos)


def fresh_settings(trained_with: Settings, changes: Mapping[str, Any]) -> Settings:
    """The settings for a model's successor that starts afresh: its own, less those that were set for one run."""
    once = {"epochs", *(name for name, field in Settings.model_fields.items() if field.default == "auto")}
    return make_settings(**trained_with.model_dump(exclude=once) | dict(changes))


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE assignments. The values stay text, which `Settings` converts."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise SplitrecError(f"--set takes KEY=VALUE, not {quoted(assignment)}")
        changes[name] = [part.strip() for part in value.split(",") if part] if name.endswith("_types") else value
    return changes
