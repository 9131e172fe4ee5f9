"""Errors whose messages are shown to a person as they are."""

from pydantic import ValidationError


class SplitrecError(Exception):
    """A failure that the user can act on. Its message names the cause, and no traceback is shown."""


class NotFoundError(SplitrecError):
    """A request names an item or a thread that is not there."""


def explain(error: ValidationError, steps: int = 1) -> str:
    """One line naming each invalid field, by so many steps of its place."""
    return "; ".join(
        ": ".join([*map(str, problem["loc"][:steps]), problem["msg"].removeprefix("Value error, ")])
        for problem in error.errors()
    )


def quoted(value: object) -> str:
    """A user's value, made short and printable for a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
