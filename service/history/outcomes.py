"""What became of each event of a request."""

from collections.abc import Collection, Container, Mapping, Sequence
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
    is_archived: bool = False  # whether the model could use it, but it is so old that it went straight to the archive

    @property
    def is_stored(self) -> bool:
        return self.status in ("allocated", "stored")

    @property
    def is_retry(self) -> bool:
        return self == _REFUSED["duplicate"]


# An imported event's outcome, by whether the model can use it. Its thread is worked out with the user's next state.
_UNTHREADED = {True: Outcome("allocated"), False: Outcome("stored")}
_ARCHIVED = {True: Outcome("stored", is_archived=True), False: Outcome("stored")}
_REFUSED: dict[Refusal, Outcome] = {
    "duplicate": Outcome("duplicate"),
    "reused_id": Outcome("duplicate", None, "not stored, as its id or Idempotency-Key belongs to a different event"),
    "expired": Outcome("expired", None, "not stored, as it is from before the user's erasure or beyond their archive"),
}


def outcome_of(assignment: Assignment | None, is_provisional: bool) -> Outcome:
    """The outcome of an event that was stored."""
    return (
        Outcome("allocated", assignment, _PROVISIONAL if is_provisional else None) if assignment else Outcome("stored")
    )


def unthreaded(
    plan: Plan, codes: Sequence[int], kept_ids: Container[str] | None = None, dropped_ids: Collection[str] = ()
) -> dict[str, Outcome]:
    """The outcomes of the fresh events, by id, without threads. After a trim, `kept_ids` are those in the history."""
    return {
        event.id: (_UNTHREADED if kept_ids is None or event.id in kept_ids else _ARCHIVED)[code >= 0]
        for event, code in zip(plan.fresh, codes, strict=True)
        if event.id not in dropped_ids
    }


def outcomes_of(plan: Plan, stored: Mapping[str, Outcome]) -> list[Outcome]:
    """`stored` goes by event id. A fresh event that it lacks lies beyond the archive's limit."""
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
