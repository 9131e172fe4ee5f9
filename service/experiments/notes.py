"""What a worker notes in memory as it serves, and stores in the background."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from splitrec.model.times import SECOND_US

LONGEST_WAIT_US = 600 * SECOND_US  # a note that could not be stored for so long is dropped
_ITEMS_IN_A_NOTE = 20

Kind = Literal["click", "goal", "return"]


class ListSource(NamedTuple):
    """Where a list came from. One of no scenario has an empty experiment."""

    experiment: str = ""
    variant: int | None = None  # None in the id of a list that was served before ids had it


class ListNote(NamedTuple):
    time_us: int  # by the store's clock, as in every note
    source: ListSource
    shown: list[str]  # only for a list with `rotate`
    shown_us: int  # by the worker's own clock, which requests' times are compared with


class EventNote(NamedTuple):
    time_us: int  # when it arrived
    id: str
    kind: Kind
    happened_us: int
    product: str  # the item's group, or else its id
    value: float | None = None  # a return with none takes back a whole purchase
    source: ListSource | None = None  # of a click
    is_duplicate: bool = False  # the try that stored it may have failed before it was noted


class VisitNote(NamedTuple):
    """The user has been active on this day."""

    time_us: int


class CountsNote(NamedTuple):
    """What a worker adds to totals that are of no one user."""

    time_us: int
    increments: Mapping[str, float]


Note = ListNote | EventNote | VisitNote | CountsNote


def size_of(notes: Sequence[Note]) -> int:
    """One that names many items counts as several."""
    return len(notes) + sum(len(note.shown) // _ITEMS_IN_A_NOTE for note in notes if isinstance(note, ListNote))
