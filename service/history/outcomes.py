"""What became of each event of a request."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from splitrec.service.history.write_plan import Plan, Refusal
from splitrec.service.responses import Status
from splitrec.service.state.user_state import Assignment

_POSITIONS_NAMED = 10
_PROVISIONAL = "the thread is provisional, as this user's state is being rebuilt"


class Outcome(NamedTuple):
    status: Status
    assignment: Assignment | None = None
    warning: str | None = None

    @property
    def is_stored(self) -> bool:
        return self.status in ("allocated", "stored")

    @property
    def is_retry(self) -> bool:
        return self == _REFUSED["duplicate"]


# An imported event's outcome, by whether the model can use it. Its thread is worked out with the user's next state.
UNTHREADED = {True: Outcome("allocated"), False: Outcome("stored")}
_REFUSED: dict[Refusal, Outcome] = {
    "duplicate": Outcome("duplicate"),
    "reused_id": Outcome("duplicate", None, "not stored, as its id or Idempotency-Key belongs to a different event"),
    "expired": Outcome("expired"),
}


def outcome_of(assignment: Assignment | None, is_provisional: bool) -> Outcome:
    """The outcome of an event that was stored."""
    return (
        Outcome("allocated", assignment, _PROVISIONAL if is_provisional else None) if assignment else Outcome("stored")
    )


def outcomes_of(plan: Plan, stored: Mapping[str, Outcome]) -> list[Outcome]:
    """`stored` goes by event id. A fresh event that it lacks was trimmed as it came in."""
    return [
        _REFUSED[verdict] if isinstance(verdict, str) else stored.get(verdict.id, _REFUSED["expired"])
        for verdict in plan.verdicts
    ]


def warnings_of(outcomes: Sequence[Outcome]) -> list[str]:
    """One warning of each kind, which names its events by their positions in the request."""
    positions: dict[str, list[int]] = {}
    for position, outcome in enumerate(outcomes):
        if outcome.warning:
            positions.setdefault(outcome.warning, []).append(position)
    return [f"{_named(own)}: {warning}" for warning, own in positions.items()] if positions else []


def _named(positions: list[int]) -> str:
    more = f" and {len(positions) - _POSITIONS_NAMED:,} more" if len(positions) > _POSITIONS_NAMED else ""
    return f"event{'s' * (len(positions) > 1)} {', '.join(map(str, positions[:_POSITIONS_NAMED]))}{more}"
