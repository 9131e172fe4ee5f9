"""Keeping the text in an exported table from being run as a formula by a spreadsheet, and reading it back.

Such text gets an apostrophe in front. So does the same text behind apostrophes of its own, which makes the escape
reversible. Negative numbers and all other text, such as `'tis`, are left alone.
"""

import re
from collections.abc import Sequence

from splitrec.training.data.readers.columns import plain_name

EVENT_COLUMNS: tuple[str, ...] = ("user", "item", "timestamp", "type", "id")
IMPRESSION_COLUMNS: tuple[str, ...] = ("list", "user", "timestamp", "item", "position", "recommendation")
CONTEXT_COLUMN = "event_context"  # it holds a JSON object
ITEM_COLUMNS: tuple[str, ...] = ("item", "title", "categories", "available")

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))

# Python and DuckDB both use these. Spreadsheets in East Asian languages also take the full-width signs.
_FORMULA = re.compile(f"'*(?:[\t\r\n]|[{SPACES}]*[-=+@－＝＋＠])")
_NEGATIVE_NUMBER = re.compile(r"'*-(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def escape(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unescaped(cell: str) -> str:
    """SQL for a cell without the apostrophe that `escape` has added."""
    formula, number = (pattern.pattern.replace("'", "''") for pattern in (_FORMULA, _NEGATIVE_NUMBER))
    is_escaped = f"regexp_matches({cell}, '^{formula}') AND NOT regexp_full_match({cell}, '{number}')"
    return f"CASE WHEN NOT starts_with({cell}, chr(39)) THEN {cell} WHEN {is_escaped} THEN {cell}[2:] ELSE {cell} END"


def is_export(header: Sequence[str]) -> bool:
    """Whether a table has all the columns of an export. In any other table, an apostrophe is part of the text."""
    names = set(map(plain_name, header))
    return any(names.issuperset(columns) for columns in (EVENT_COLUMNS, ITEM_COLUMNS, IMPRESSION_COLUMNS))
