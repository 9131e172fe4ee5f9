"""Finding a log's rows that cannot be used, and ids that the tool which saved the file has changed."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.ids import MAX_ID_LENGTH, parse_id
from splitrec.training.data.readers.cells import Cells, cell_value
from splitrec.training.data.readers.columns import Column
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.labels import Labels
from splitrec.training.data.readers.log_columns import ITEM, TIME, USER

_PLACEHOLDERS = {
    "na",
    "n/a",
    "nan",
    "null",
    "none",
    "nil",
    "\\n",
    "undefined",
    "unknown",
    "(not set)",
    "guest",
    "anonymous",
}
_NUMBERS_FOR_NONE, _TOO_BIG_A_SHARE = ("0", "-1"), 0.1
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]{2}", re.IGNORECASE)


def leave_out_missing(cells: Cells, missing: Sequence[str], faults: Faults) -> None:
    for column, role in ((USER, "user"), (ITEM, "item")):
        for text in missing:
            query = f"SELECT rowid FROM cells WHERE coalesce({cells.text(column)}, '') = ? ORDER BY rowid"
            (rows,) = cells.database.arrays(query, [text])
            faults.leave_out(cells.lines[rows].tolist(), f"the {role} is {quoted(text)}")
            cells.remove(rows)


def check_rows(cells: Cells, columns: Sequence[Column], faults: Faults) -> None:
    """Reports and removes each row with a bad id or without a time. DuckDB picks out the rows that need a look."""
    checked, bad = range(TIME + 1), []
    doubts = [f"{cells.text(at)} IS NULL" for at in checked if columns[at].required]
    doubts.append(f"{cells.is_json(TIME)} AND left({cells.text(TIME)}, 1) IN ('[', '{{')")
    for at in range(TIME):
        doubts.append(f"length({cells.text(at)}) > {MAX_ID_LENGTH}")
        doubts.append(
            rf"{cells.is_json(at)} AND NOT regexp_full_match({cells.text(at)}, '-?[0-9]{{1,15}}\.0|-?[0-9]+')"
        )
    picks = ", ".join(f"{cells.text(at)}, {cells.is_json(at)}" for at in checked)
    for row, *found in cells.database.rows(f"SELECT rowid, {picks} FROM cells WHERE {' OR '.join(doubts)}"):
        if problem := problem_of(list(map(cell_value, found[::2], found[1::2])), columns):
            faults.add(cells.lines.item(row), problem)
            bad.append(row)
    if cells.failure:
        raise cells.failure
    cells.remove(np.array(bad, np.int64))
    for at in range(TIME):  # pandas writes the ids of a column with gaps as floats
        if cells.is_json(at) != "false":
            text = cells.text(at)
            cells.database.run(f"UPDATE cells SET {text} = {text}[:-3] WHERE {cells.is_json(at)} AND {text} LIKE '%.0'")


def problem_of(row: Sequence[object], columns: Sequence[Column]) -> str | None:
    for column, cell in zip(columns[:TIME], row, strict=False):
        try:
            if cell is not None or column.required:
                as_id(cell).encode()
        except ValueError as error:
            return f"the {column.role} {'is not valid Unicode' if isinstance(error, UnicodeError) else error}"
    if not isinstance(row[TIME], str | int | float) and (columns[TIME].required or row[TIME] is not None):
        return f"the time is {'empty' if row[TIME] is None else 'not text or a number'}"
    return None


def as_id(cell: object) -> str:
    """Raises ValueError."""
    if isinstance(cell, float) and (cell != cell or (cell.is_integer() and abs(cell) < 1e15)):
        cell = None if cell != cell else int(cell)
    return parse_id("" if cell is None else cell)


def mended_ids(ids: list[str], role: str, note: Callable[[str], None]) -> list[str]:
    """Distinct ids stay distinct, and in their places."""
    if rounded := next(filter(_ROUNDED.fullmatch, ids), None):
        note(
            f"Warning: the {role} {quoted(rounded)} looks like a long number that a spreadsheet has rounded, so that "
            f"different {role}s have become one. Export the file again, and do not save it from a spreadsheet"
        )
    if not (ids and all(map(_WHOLE_FLOAT.fullmatch, ids))):
        return ids
    note(
        f"Every {role} ends in .0, as pandas writes whole numbers, so {quoted(ids[0])} is read as {quoted(ids[0][:-2])}"
    )
    return [own[:-2] for own in ids]


def warn_of_placeholders(labels: Labels, role: str, note: Callable[[str], None]) -> None:
    doubtful = [at for at, own in enumerate(labels.values) if own.lower() in _PLACEHOLDERS or own in _NUMBERS_FOR_NONE]
    for at in doubtful:
        text, share = labels.values[at], float(np.mean(labels.index == at))
        if text not in _NUMBERS_FOR_NONE or share > max(_TOO_BIG_A_SHARE, 20 / len(labels.values)):
            note(
                f"Warning: {share:.1%} of the rows have the {role} {quoted(text)}, which is read as one id. "
                f"If it means that there is none, give --missing '{text}'"
            )


def check_any_left(cells: Cells) -> None:
    if not len(cells):
        raise SplitrecError("the file has no events")
