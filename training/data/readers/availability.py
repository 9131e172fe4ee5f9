"""Whether a row of an items file may be recommended. Shops' exports say so in many ways, and any "no" holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from splitrec.training.data.readers.attributes import YES_OR_NO
from splitrec.training.data.readers.cells import NOT_TEXT, Cells
from splitrec.training.data.readers.columns import plain_name

Answer = Callable[[Sequence[Any]], bool | None]  # it takes a row that has each column at its own number

BOOLEANS = YES_OR_NO | {"1": True, "0": False}
# The keys of these are as `plain_name` gives them.
STOCK_WORDS = (
    BOOLEANS
    | dict.fromkeys(("instock", "available", "backorder", "onbackorder", "preorder", "limitedavailability"), True)
    | dict.fromkeys(("outofstock", "unavailable", "soldout", "discontinued"), False)
)
_STATE_WORDS = (
    {word: answer for word, answer in STOCK_WORDS.items() if not word.isdecimal()}
    | dict.fromkeys(("active", "published", "publish", "enabled", "visible", "online", "live"), True)
    | dict.fromkeys(("draft", "archived", "unlisted", "unpublished", "private", "pending", "trash", "deleted"), False)
    | dict.fromkeys(("inactive", "disabled", "hidden", "offline"), False)
)
# WooCommerce has -1 for a draft, and Magento has 2 for a product that is off.
_STATE_NUMBERS = {"1": True, "0": False, "-1": False, "2": False}

_STATE_COLUMNS = {
    *("status", "poststatus", "productstatus", "stockstatus", "published", "ispublished", "productonline", "isinstock"),
    *("visible", "isvisible", "active", "active01", "isactive", "enabled", "isenabled", "availableforsale"),
    *("isavailable", "instock", "availability"),  # beside a column `available`
}
_WORD_COLUMNS = {"inventory", "visibility", "visibilityincatalog"}  # a number in these is not a state
_NEGATED_COLUMNS = {"draft", "isdraft", "archived", "isarchived", "hidden", "disabled", "discontinued", "soldout"}


def answers_by_column(cells: Cells, columns: Mapping[str, int]) -> Iterator[tuple[str, Answer]]:
    """Of an items file's further columns, those that may say anything, by their headers."""
    headers = {plain_name(header): header for header in columns if "." not in header}
    places = {name: columns[header] for name, header in headers.items()}
    for name in filter((_STATE_COLUMNS | _WORD_COLUMNS | _NEGATED_COLUMNS).__contains__, places):
        texts = {cell: word_of(cell) for _, cell in cells.distinct(places[name])}
        answers = _answers(name, texts, is_wix="handleid" in places)
        yield headers[name], _with_parents(cells, places, name, answers)
    if "variantinventoryqty" in places:
        yield headers["variantinventoryqty"], lambda row: _is_in_stock_on_shopify(row, places)


def _with_parents(cells: Cells, places: Mapping[str, int], name: str, answers: Mapping[str, bool]) -> Answer:
    """WooCommerce says only on a product's own row whether it is published. A variant names it by its SKU or its ID."""
    column, parent = places[name], places.get("parent")
    if parent is None or name not in ("status", "published"):
        return lambda row: answers.get(row[column])
    ids = ", ".join(cells.plain(places.get(key, 0)) for key in ("id", "sku"))
    products = cells.database.rows(f"SELECT {cells.text(column)}, {ids} FROM cells")
    hidden = {key for cell, number, sku in products if answers.get(cell) is False for key in (f"id:{number}", sku)}
    return lambda row: False if row[parent] and row[parent] in hidden else answers.get(row[column])


def _answers(name: str, texts: Mapping[str, str], is_wix: bool) -> dict[str, bool]:
    if name in _NEGATED_COLUMNS:
        is_boolean = BOOLEANS.keys() >= {*texts.values()}
        return {cell: not BOOLEANS[text] for cell, text in texts.items()} if is_boolean else {}
    words = {cell: _STATE_WORDS[word] for cell, text in texts.items() if (word := plain_name(text)) in _STATE_WORDS}
    numbers = {cell: text for cell, text in texts.items() if text.removeprefix("-").isdecimal()}
    if name == "inventory" and is_wix:
        return words | {cell: int(text) > 0 for cell, text in numbers.items()}
    # A column with other numbers holds something else, as `published` does for books.
    if name in _STATE_COLUMNS and _STATE_NUMBERS.keys() >= {*numbers.values()}:
        return words | {cell: _STATE_NUMBERS[text] for cell, text in numbers.items()}
    return words


def _is_in_stock_on_shopify(row: Sequence[Any], places: Mapping[str, int]) -> bool | None:
    """A quantity matters only if the stock is tracked, and the shop sells nothing that it lacks."""
    names = ("variantinventoryqty", "variantinventorytracker", "variantinventorypolicy")
    quantity, tracker, policy = (word_of(row[places[name]]) if name in places else "" for name in names)
    return int(quantity) > 0 or not tracker or policy == "continue" if quantity.removeprefix("-").isdecimal() else None


@lru_cache(1024)
def word_of(cell: str | None) -> str:
    """pandas writes whole numbers with `.0` in a column that has empty cells."""
    return (cell or "").lstrip(NOT_TEXT).strip().lower().replace("−", "-").removeprefix("'").removesuffix(".0")
