"""Taking the values and the tables of numpy, pandas, polars and Arrow, without importing any of them."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

_IDS = ("user", "item", "id", "type", "recommendation", "group")
_ROWS_AT_ONCE = 10_000


def plain(value: Any) -> Any:
    """The nearest of Python's own values. NaN, NaT and NA are None."""
    if value is None or type(value) in (str, int, bool):
        return value
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if kind == "datetime64":
        return value.astype("datetime64[us]").item()
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime(warn=False)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Decimal):
        value = float(value)
    if type(value) is date:
        return datetime(value.year, value.month, value.day)
    return None if isinstance(value, float) and value != value else str(value) if isinstance(value, UUID) else value


def plain_field(name: str, value: Any) -> Any:
    """pandas holds the ids of a column with gaps as floats."""
    value = plain(value)
    return (
        int(value) if name in _IDS and isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
    )


def columns_of(table: Any) -> Mapping[str, Any] | None:
    """A table's columns as lists, or None if it is no table."""
    if hasattr(table, "to_pydict"):
        return table.to_pydict()
    if hasattr(table, "columns") and hasattr(table, "to_dict"):
        return {name: table[name].to_list() for name in table.columns}
    return None


def records_of(given: Any) -> Iterator[Any]:
    """The rows of a table, or the given mappings, with plain values."""
    if not (hasattr(given, "to_pydict") or hasattr(given, "columns")):
        yield from ({name: plain_field(name, value) for name, value in record.items()} for record in given)
        return
    for start in range(0, len(given), _ROWS_AT_ONCE):
        columns = columns_of(getattr(given, "iloc", given)[start : start + _ROWS_AT_ONCE]) or {}
        for row in zip(*columns.values(), strict=True):
            # An empty cell says nothing, where a null in a mapping clears a field.
            yield {
                name: own
                for name, cell in zip(columns, row, strict=True)
                if (own := plain_field(name, cell)) is not None
            }
