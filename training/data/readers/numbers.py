"""Numbers as people write them. One decimal mark holds for a whole column."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.event_types import MAX_VALUE
from splitrec.training.data.readers.cells import Cells
from splitrec.training.progress import Progress

BLANKS = ("na", "n/a", "nan", "null", "none", "-")
# Digits after a leading zero, or more than a float can hold, are a code. A product feed adds a currency: 90.00 EUR.
_WHOLE = r"(0|[1-9][0-9]{{0,14}}|[1-9][0-9]{{0,2}}([{0}\pZ][0-9]{{3}}){{1,4}})"
_NUMBER = r"[-+]?(" + _WHOLE + r"([{1}][0-9]+)?|[{1}][0-9]+)([eE][-+][0-9]{{1,2}})?( [A-Z]{{3}})?"
WITH_POINT, _WITH_COMMA = _NUMBER.format(*",."), _NUMBER.format(*".,")
# In a column with both marks. A comma before three digits could also separate thousands, so that is not read.
_DECIMAL_COMMA = "^([-+]?[0-9]+),([0-9]{1,2}|[0-9]{4,})$"
_UNRATED_SHARE = 0.3


def decimal_mark(cells: Cells, column: int) -> str | None:
    """None unless all cells are numbers, in one currency. Raises ValueError if a comma could have either meaning."""
    given = f"(SELECT {cells.plain(column)} AS cell FROM cells WHERE lower(cell) NOT IN {BLANKS})"
    by_point, by_comma = (
        not cells.database.run(f"FROM {given} WHERE NOT regexp_full_match(cell, ?) LIMIT 1", [form])
        for form in (WITH_POINT, _WITH_COMMA)
    )
    if not (by_point or by_comma):
        return None
    currencies = "count(DISTINCT regexp_extract(cell, ' [A-Z]+$'))"
    [(count, doubtful)] = cells.database.run(f"SELECT {currencies}, min(cell) FILTER (',' IN cell) FROM {given}")
    if count == 1 and by_point and by_comma and doubtful:
        raise ValueError(f"the comma in {quoted(doubtful)} could mark thousands or decimals. Write it as 1234.5")
    return None if count != 1 else "." if by_point else ","


def as_number(text: str, mark: str) -> str:
    """SQL for a cell's number, or NULL."""
    return f"try_cast(replace(regexp_replace({text}, ' [A-Z]+$|[^-+0-9eE{mark}]', '', 'g'), ',', '.') AS DOUBLE)"


def read_values(
    cells: Cells, column: int, role: str, name: str, is_chosen: bool, progress: Progress
) -> NDArray[np.float64] | None:
    """Each row's value, or NaN. A column that was found by its name alone is left out if it is not all numbers."""
    if not cells.has(column):
        return None
    text = cells.plain(column)
    number = f"try_cast({text} AS DOUBLE)"
    if len(cells.where(f"{number} IS NULL AND lower({text}) NOT IN {BLANKS}")):
        number = rf"try_cast(regexp_replace({text}, '{_DECIMAL_COMMA}', '\1.\2') AS DOUBLE)"
        with suppress(ValueError):
            number = as_number(text, mark) if (mark := decimal_mark(cells, column)) else number
    is_bad = f"NOT coalesce(abs({number}) <= {MAX_VALUE}, false) AND lower({text}) NOT IN {BLANKS}"
    for row, found in cells.database.run(f"SELECT rowid, {text} FROM cells WHERE {is_bad} ORDER BY rowid LIMIT 1"):
        problem = f"line {cells.lines[row]}: the {role} {quoted(found)} is not a plain number, such as 1234.5"
        if role != "value":
            raise SplitrecError(problem)
        if is_chosen:
            raise SplitrecError(f"{problem}. To go without values, give --value-col ''")
        progress.note(f"The column of values is left out, because of {problem}")
        return None
    values = cells.database.arrays(f"SELECT coalesce({number}, 'nan'::DOUBLE) FROM cells")[0]
    if name.lower().endswith("rating") and np.mean(values == 0) > _UNRATED_SHARE and np.nanmax(values) >= 5:
        progress.note("Many ratings are 0, which is taken to mean that there is none")
        values = np.where(values == 0, np.nan, values)
    return None if np.isnan(values).all() else values
