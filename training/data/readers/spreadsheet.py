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

_NEGATIVE_NUMBER = r"-(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\Z"
# Spreadsheets in East Asian languages also take the full-width signs.
_NEEDS_ESCAPE = re.compile(rf"'*(?!{_NEGATIVE_NUMBER})(?:[\t\r\n]|\s*[-=+@－＝＋＠])")


def escape(text: str) -> str:
    return f"'{text}" if _NEEDS_ESCAPE.match(text) else text


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell) else cell


def is_export(header: Sequence[str]) -> bool:
    """Whether a table has all the columns of an export. In any other table, an apostrophe is part of the text."""
    names = set(map(plain_name, header))
    return any(names.issuperset(columns) for columns in (EVENT_COLUMNS, ITEM_COLUMNS, IMPRESSION_COLUMNS))
