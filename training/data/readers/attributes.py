"""Reading an items file's further columns as attributes. A column that cannot be one is left out, with a note."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from splitrec.model.attributes.values import MAX_ATTRIBUTES, PREFIX, parse_name, parse_value
from splitrec.model.errors import quoted

Cell = tuple[int, Any]  # a line's number, and what it has in one column

YES_OR_NO = dict.fromkeys(("true", "yes", "y"), True) | dict.fromkeys(("false", "no", "n"), False)
_BLANKS = ("na", "n/a", "nan", "null", "none", "-")
# Digits after a leading zero, or more than a float can hold, are a code.
_WHOLE = r"(0|[1-9][0-9]{{0,14}}|[1-9][0-9]{{0,2}}([{0}\s][0-9]{{3}}){{1,4}})"
_NUMBER = r"[-+]?(" + _WHOLE + r"([{1}][0-9]+)?|[{1}][0-9]+)(E[-+][0-9]{{1,2}})?"
_WITH_POINT, _WITH_COMMA = (re.compile(_NUMBER.format(*marks), re.IGNORECASE) for marks in (",.", ".,"))
_PRICE = re.compile(r"[0-9]{1,12}(\.[0-9]{1,2})? ([A-Z]{3})")  # as in a product feed: 90.00 EUR
_WITH_UNIT = re.compile(r"([^\w\s-]|[A-Z]{3} )? ?\d[\d.,\s]*([^\w\s]| [^\W\d]{1,3})?")
_UNNAMED = re.compile(r"(unnamed: [0-9]+)?")  # pandas's name for its index
_KINDS = {bool: "true or false", int: "number", float: "number", str: "text", tuple: "list"}


def attribute_columns(
    columns: Mapping[str, Sequence[Cell]], is_text: bool, note: Callable[[str], None]
) -> dict[str, list[Cell]]:
    """Each attribute's values, where None removes it. `is_text` is for a format whose cells have no types."""
    found: dict[str, list[Cell]] = {}
    for header, cells in columns.items():
        is_exact = header.startswith(PREFIX)
        if _UNNAMED.fullmatch(name := header.removeprefix(PREFIX) if is_exact else header.strip().lower()):
            continue
        try:
            if parse_name(name) not in found and len(found) == MAX_ATTRIBUTES:
                raise ValueError(f"a catalog has at most {MAX_ATTRIBUTES} attributes")
            read = (from_exact_text if is_exact else _reader_of(cells)) if is_text else lambda cell: cell
            values = [(line, _checked(line, read(cell))) for line, cell in cells]
        except ValueError as error:
            note(f"The column {quoted(header)} is left out: {error}")
        else:
            if is_text and not is_exact and (odd := _near_number(values)):
                note(f"The column {quoted(header)} is text, which no range matches: line {odd[0]} has {quoted(odd[1])}")
            found.setdefault(name, []).extend(cell for cell in values if is_exact or cell[1] is not None)
    if found:
        note(f"Attributes: {', '.join(f'{quoted(name)} ({_kinds(cells)})' for name, cells in found.items())}")
    return found


def as_exact_text(value: Any) -> str:
    """How an export writes a value in a table: as JSON, but for text that could not be mistaken for any."""
    if isinstance(value, str) and value and value == value.strip() and from_exact_text(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def from_exact_text(cell: str) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell


def _reader_of(cells: Sequence[Cell]) -> Callable[[str], Any]:
    """One type holds for a whole column, so that a size of 42 beside one of M is text."""
    given = {cell for _, cell in cells if cell.lower() not in _BLANKS}
    if given and all(cell.lower() in YES_OR_NO for cell in given):
        return lambda cell: YES_OR_NO.get(cell.lower())
    if len(currencies := {found and found[2] for found in map(_PRICE.fullmatch, given)}) == 1 and all(currencies):
        return lambda cell: _number(cell.split()[0], ".") if cell in given else None
    by_point, by_comma = (bool(given) and all(map(form.fullmatch, given)) for form in (_WITH_POINT, _WITH_COMMA))
    if by_point and by_comma and (doubtful := [cell for cell in given if "," in cell]):
        raise ValueError(f"the comma in {quoted(min(doubtful))} could mark thousands or decimals. Write it as 1234.5")
    if by_point or by_comma:
        return lambda cell: _number(cell, "." if by_point else ",") if cell in given else None
    if any("|" in cell for cell in given):
        return lambda cell: [part.strip() for part in cell.split("|") if part.strip()]
    return lambda cell: cell


def _near_number(cells: Sequence[Cell]) -> Cell | None:
    """In a column of text that mostly looks like amounts, such as `$12`, the first cell that is no plain number."""
    texts = [cell for cell in cells if isinstance(cell[1], str)]
    if 2 * sum(bool(_WITH_UNIT.fullmatch(text)) for _, text in texts) <= len(cells):
        return None
    return next((cell for cell in texts if not _WITH_POINT.fullmatch(cell[1])), None)


def _number(text: str, decimal_mark: str) -> float:
    number = float(re.sub(rf"[^-+0-9eE{decimal_mark}]", "", text).replace(",", "."))
    return int(number) if number.is_integer() else number


def _checked(line: int, value: Any) -> Any:
    try:
        return None if value is None or value != value else parse_value(value)  # NaN is pandas's empty cell
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None


def _kinds(cells: Sequence[Cell]) -> str:
    return " or ".join(sorted({_KINDS[type(value)] for _, value in cells if value is not None})) or "none"
