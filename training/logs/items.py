"""An items file: each item's title and categories."""

from pathlib import Path

from model.errors import SplitrecError, quoted
from model.ids import parse_id
from model.runtime.catalog import Catalog
from training.logs.columns import ITEM_NAMES, Column, plain_name
from training.logs.tables import open_table


def read_items(path: Path, item_col: str | None = None) -> Catalog:
    """Several categories are a list, text separated by `|`, or further rows of the same item.

    `item_col` is what the log calls its item column, which is a likely name here too.
    """
    columns = [
        Column("item", f"{plain_name(item_col or '')} {ITEM_NAMES} id"),
        Column("title", "title name productname itemname movietitle producttitle description", required=False),
        Column("category", "categories category genres genre categoryname tags class categoryid", required=False),
    ]
    titles: dict[str, str | None] = {}
    categories: dict[str, dict[str, None]] = {}
    with open_table(path, columns) as rows:
        for line, (cell, title, category) in rows:
            try:
                item = parse_id("" if cell is None else cell)
            except ValueError as error:
                raise SplitrecError(f"line {line}: the item {error}") from None
            title = None if title is None else str(title)
            if title and titles.get(item) not in (None, title):
                raise SplitrecError(f"line {line}: the item {quoted(item)} already has another title")
            titles[item] = title or titles.get(item)
            names = category if isinstance(category, list) else str("" if category is None else category).split("|")
            categories.setdefault(item, {}).update(dict.fromkeys(filter(None, (str(n).strip() for n in names))))
        if not any(titles.values()) and not any(categories.values()):
            raise SplitrecError("no item has a title or a category. Call their columns 'title' and 'category'")
    return Catalog(list(titles), list(titles.values()), [list(names) for names in categories.values()])
