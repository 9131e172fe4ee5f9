"""Whether a row of an items file may be recommended. Shops' exports say so in many ways, and any "no" holds."""

from collections.abc import Iterator, Mapping, Sequence

from splitrec.training.data.readers.attributes import YES_OR_NO, Cell
from splitrec.training.data.readers.columns import plain_name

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


def answers_by_column(columns: Mapping[str, Sequence[Cell]]) -> Iterator[tuple[str, dict[int, bool]]]:
    """Of an items file's further columns, those that say anything, each with its answers by line."""
    names = {plain_name(header): header for header in columns if "." not in header}
    for name, header in names.items():
        texts = {line: _text_of(cell) for line, cell in columns[header] if cell is not None}
        if answers := _answers(name, texts, is_wix="handleid" in names):
            yield header, answers
    if "variantinventoryqty" in names:
        by_name = {name: {line: _text_of(cell) for line, cell in columns[header]} for name, header in names.items()}
        if sold_out := _sold_out_on_shopify(by_name):
            yield names["variantinventoryqty"], sold_out


def _answers(name: str, texts: Mapping[int, str], is_wix: bool) -> dict[int, bool]:
    if name in _NEGATED_COLUMNS:
        return (
            {line: not BOOLEANS[text] for line, text in texts.items()} if BOOLEANS.keys() >= {*texts.values()} else {}
        )
    if name not in _STATE_COLUMNS | _WORD_COLUMNS:
        return {}
    words = {line: _STATE_WORDS[word] for line, text in texts.items() if (word := plain_name(text)) in _STATE_WORDS}
    numbers = {line: text for line, text in texts.items() if text.removeprefix("-").isdecimal()}
    if name == "inventory" and is_wix:
        return words | {line: int(text) > 0 for line, text in numbers.items()}
    # A column with other numbers holds something else, as `published` does for books.
    if name in _STATE_COLUMNS and _STATE_NUMBERS.keys() >= {*numbers.values()}:
        return words | {line: _STATE_NUMBERS[text] for line, text in numbers.items()}
    return words


def _sold_out_on_shopify(columns: Mapping[str, Mapping[int, str]]) -> dict[int, bool]:
    """A quantity matters only if the stock is tracked, and the shop sells nothing that it lacks."""
    trackers, policies = columns.get("variantinventorytracker", {}), columns.get("variantinventorypolicy", {})
    return {
        line: int(quantity) > 0 or not trackers.get(line) or policies.get(line) == "continue"
        for line, quantity in columns["variantinventoryqty"].items()
        if quantity.removeprefix("-").isdecimal()
    }


def _text_of(cell: object) -> str:
    """pandas writes whole numbers with `.0` in a column that has empty cells."""
    return "" if cell is None else str(cell).strip().lower().replace("−", "-").removeprefix("'").removesuffix(".0")
