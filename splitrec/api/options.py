"""The keyword arguments that say how to read a log and an items file. They are the commands' flags."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from splitrec.cli.flags import LogFlags


def split_options(options: Mapping[str, Any], usual: Mapping[str, Any]) -> tuple[LogFlags, dict[str, Any]]:
    """The flags for reading, over the usual ones, and all other options."""
    reading = flags_among({**usual, **options})
    for name in ("missing", "real_id", "context_col"):
        if (given := reading.get(name)) is not None:
            reading[name] = list(map(str, [given] if isinstance(given, str | int) else given))
    return LogFlags(**reading), {name: value for name, value in options.items() if name not in reading}


def flags_among(options: Mapping[str, Any]) -> dict[str, Any]:
    return {flag.name: options[flag.name] for flag in fields(LogFlags) if flag.name in options}
