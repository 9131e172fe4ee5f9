"""Finding rows that cannot be used, ids that stand for none, and ids that the tool which saved a file has changed."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.ids import MAX_ID_LENGTH
from splitrec.training.data.readers.cells import Cells, as_cell
from splitrec.training.data.readers.columns import Column
from splitrec.training.data.readers.faults import FEW_ROWS, Faults
from splitrec.training.data.readers.labels import Labels

Note = Callable[[str], None]

_NO_ID = {"nan", "null", "none", "nil", "\\n", "undefined", "unknown", "(not set)", "guest", "anonymous"}
_MAY_BE_ID = {"na", "n/a", "0", "-1"}
_OUTLIER = 3  # guests have this many times the rows of any customer
_ROUNDED = r"-?[0-9](\.[0-9]{7,}e|([.,][0-9]+)?E)\+[0-9]{2}"  # as programs and as spreadsheets write it


def leave_out_missing(cells: Cells, roles: Mapping[int, str], missing: Sequence[str], faults: Faults) -> None:
    for column, role in roles.items():
        for text in missing:
            rows = cells.where(f"coalesce({cells.text(column)}, '') = ?", [text])
            faults.leave_out(cells.lines[rows].tolist(), f"the {role} is {quoted(text)}")
            cells.remove(rows)


def check_ids(cells: Cells, columns: Mapping[int, Column], faults: Faults) -> None:
    """Reports and removes each row with a bad id, or without one that it needs."""
    cases = []
    for at, column in columns.items():
        text, subject = cells.text(at), f"'the {column.role}"
        cases += [f"WHEN {text} IS NULL THEN {subject} is empty'"] * column.required
        if column.role != "time":
            cases.append(f"WHEN ascii({text}) = 0 THEN {subject} must be text or an integer'")
            cases.append(
                f"WHEN length({text}) > {MAX_ID_LENGTH} THEN {subject} is longer than {MAX_ID_LENGTH} characters'"
            )
    query = f"SELECT rowid, CASE {' '.join(cases)} END AS cause FROM cells WHERE cause NOT NULL"
    rows, causes = cells.database.arrays(query)
    for line, cause in zip(cells.lines[rows].tolist(), causes.tolist(), strict=True):
        faults.add(line, cause)
    cells.remove(rows)


def mend_ids(cells: Cells, column: int, role: str, note: Note) -> None:
    """Distinct ids stay distinct."""
    text = cells.text(column)
    rounded = f"SELECT {text} FROM cells WHERE contains({text}, '+') AND regexp_full_match({text}, ?) LIMIT 1"
    for (found,) in cells.database.run(rounded, [_ROUNDED]):
        problem = f"so that different {role}s may have become one. Export it again with the ids as text"
        if "e" in found:
            raise SplitrecError(f"the {role} {float(found):.0f} was stored as a float, which has rounded it, {problem}")
        note(f"Warning: the {role} {quoted(found)} looks like a long number that a spreadsheet has rounded, {problem}")
    others = rf"SELECT 1 FROM cells WHERE NOT regexp_full_match({text}, '-?[0-9]+\.0') LIMIT 1"
    if len(cells) and not cells.database.run(others):
        [(first,)] = cells.database.run(f"SELECT {text} FROM cells LIMIT 1")
        note(f"Every {role} ends in .0, as pandas writes them, so {quoted(first)} is read as {quoted(first[:-2])}")
        cells.fill(column, f"{text}[:-3]")


def check_placeholders(labels: Labels, role: str, real_ids: Sequence[str], is_strict: bool, note: Note) -> None:
    """Guests who share an id would be learned from as one user. With `is_strict`, a likely case stops the reading."""
    doubtful = [at for at, text in enumerate(labels.values) if len(text) < 10 and text.lower() in _NO_ID | _MAY_BE_ID]
    counts = np.bincount(labels.index) if doubtful else np.zeros(0)
    most = np.delete(counts, doubtful).max(initial=1)
    for at in doubtful:
        text, is_number = labels.values[at], labels.values[at][-1].isdigit()
        if text in real_ids or (is_number and counts[at] <= most):
            continue
        share = f"{counts[at] / len(labels.index):.1%} of the rows have the {role} {quoted(text)}"
        advice = f"If it means that there is none, give --missing '{text}'"
        if is_strict and (text.lower() in _NO_ID or (is_number and counts[at] >= _OUTLIER * most)):
            raise SplitrecError(f"{share}. {advice}. If it is one {role}, give --real-id '{text}'")
        note(f"Warning: {share}, which is read as one id. {advice}")


def check_mostly_filled(
    cells: Cells, at: int, column: Column, sample: Sequence[Mapping[str, object]], like: re.Pattern[str]
) -> None:
    """Where most rows lack an id, another column is the one to take. `like` matches the names of those that may be."""
    empty = len(cells.where(f"{cells.text(at)} IS NULL"))
    if 2 * empty <= len(cells) or (column.role == "user" and empty <= FEW_ROWS):
        return
    filled = [name for name in sample[0] if like.search(name) and all(as_cell(record.get(name)) for record in sample)]
    advice = f"Take another column, as with {column.flag} {quoted(filled[0])}, or leave" if filled else "Leave"
    raise SplitrecError(f"{empty:,} of {len(cells):,} rows have no {column.role}. {advice} them out with --missing ''")
