"""Finding columns by their usual names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from splitrec.model.errors import SplitrecError, quoted


@dataclass(frozen=True)
class Column:
    role: str
    # Usual names, best first, in the form that `plain_name` gives.
    names: str
    required: bool = True
    # The user's own choice. An empty one turns an optional column off.
    chosen: str | None = None
    flag: str | None = None
    # The role of another column. This one counts as absent where both are found in the same place.
    other_than: str | None = None
    first_of_several: bool = False  # whether the first of two columns with its name is taken, which is else an error


_NAMES_SHOWN = 20
ITEM_NAMES = (
    "itemid item productid movieid stockcode sku asin parentasin articleid contentid videoid trackid songid "
    "bookid isbn venueid businessid gameid newsid iid product movie article video track song book venue"
)


@lru_cache(4096)
def plain_name(header: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", header.strip().casefold())


def locate(columns: Sequence[Column], header: Sequence[str], may_lack_optional: bool = False) -> list[int | None]:
    """Return each column's position in the header, or None for an optional one that is absent.

    One that the user has named must be there, unless this is just one of many JSON records.
    """
    found = {column.role: _position(column, header, may_lack_optional) for column in columns}
    return [
        None if column.other_than and found[column.other_than] == found[column.role] else found[column.role]
        for column in columns
    ]


def recognised(columns: Sequence[Column], header: Sequence[str]) -> int:
    """Count the required columns that a line names. The header is the line that names the most."""
    return sum(bool(_matches(column, header)) for column in columns if column.required)


def is_among(column: Column, header: Sequence[str]) -> bool:
    return bool(_matches(column, header))


def describe_columns(columns: Sequence[Column], header: Sequence[str], verb: str = "Left") -> str:
    """Which columns are taken for what, and which are not."""
    positions = locate(columns, header)
    taken = [f"{own.role} = {quoted(header[at])}" for own, at in zip(columns, positions, strict=True) if at is not None]
    left = [quoted(name) for at, name in enumerate(header) if at not in positions]
    more = f" and {len(left) - _NAMES_SHOWN:,} more" if len(left) > _NAMES_SHOWN else ""
    return f"Took the columns {', '.join(taken)}. {verb}: {', '.join(left[:_NAMES_SHOWN]) or 'none'}{more}"


def _matches(column: Column, header: Sequence[str]) -> list[int]:
    if column.chosen == "":
        return []
    if column.chosen in header:
        return [at for at, name in enumerate(header) if name == column.chosen]
    plain = [plain_name(name) for name in header]
    for wanted in [plain_name(column.chosen)] if column.chosen else column.names.split():
        if wanted in plain:
            return [at for at, name in enumerate(plain) if name == wanted]
    return []


def _position(column: Column, header: Sequence[str], may_lack_optional: bool) -> int | None:
    found = _matches(column, header)
    if len(found) > 1 and not column.first_of_several:
        names = [quoted(header[at]) for at in found[:2]]
        advice = f"Choose with {column.flag}" if column.flag and names[0] != names[1] else "Rename or remove one"
        raise SplitrecError(f"two columns could be the {column.role}: {' and '.join(names)}. {advice}")
    if found:
        return found[0]
    if not column.required and (may_lack_optional or not column.chosen):
        return None
    wanted = f"column {quoted(column.chosen)}" if column.chosen else f"{column.role} column"
    remedy = f"Name it with {column.flag}" if column.flag else f"Call it '{column.role}'"
    raise SplitrecError(f"no {wanted} among {', '.join(map(quoted, header[:_NAMES_SHOWN]))}. {remedy}")
