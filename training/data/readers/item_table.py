"""Loading an items file into cells, with sound ids."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from splitrec.model.attributes.values import GROUP, IMAGE, PREFIX
from splitrec.model.errors import SplitrecError, quoted
from splitrec.training.data.readers import row_checks
from splitrec.training.data.readers.cells import NOT_TEXT, Cells
from splitrec.training.data.readers.columns import describe_columns, locate, plain_name
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.item_columns import (
    FIRST_CATEGORY,
    FIRST_OWN,
    ITEM,
    OWN_NAMES,
    SHOPIFY,
    TITLE,
    ItemOptions,
    Shape,
    item_columns,
    shape_of,
)
from splitrec.training.data.readers.spreadsheet import is_export
from splitrec.training.data.readers.tables import Record, Table

_TOTALS = r"(grand |sub ?)?totals?:?|sum|summe|gesamt"
_EMPTY = {None: NOT_TEXT + "null", "": NOT_TEXT + '""'}  # as cells that are not empty


class ItemTable(NamedTuple):
    """Which column of the cells holds what. The first holds the ids, and the header's follow in their order."""

    shape: Shape
    known: list[int | None]  # for each of `item_columns`
    further: dict[str, int]  # by their headers
    header: list[str]


def load_items(table: Table, cells: Cells, options: ItemOptions, note: Callable[[str], None]) -> ItemTable:
    header = _load_typed(table, cells) if table.is_typed else table.header
    if not header:
        return ItemTable(Shape(), [None] * FIRST_CATEGORY, {}, [])
    if not table.is_typed:
        table.load(cells, dict(enumerate(range(len(header)), 1)))
    shape, plain = shape_of(header), list(map(plain_name, header))
    columns = item_columns(options, shape, header)
    # WooCommerce gives every product an `ID`, and only some an `SKU`.
    if not options.id_col and {"id", "sku"} <= set(plain):
        for line in cells.lines[cells.where(f"{cells.text(1 + plain.index('sku'))} IS NULL")[:1]]:
            note(f"Line {line} has no SKU, so items go by their ID. For SKUs, give --items-id-col SKU --missing ''")
            columns[ITEM] = replace(columns[ITEM], names="id")
    note(describe_columns(columns, header, "Further columns"))
    known = [None if at is None else at + 1 for at in locate(columns, header)]
    further = {
        name if "." in name else shape.attributes.get(plain_name(name), name): at
        for at, name in enumerate(header, 1)
        if at not in known and len(cells.where(f"{cells.text(at)} NOT NULL"))
    }
    if shape is SHOPIFY:
        own = dict(zip(OWN_NAMES, known[FIRST_OWN:], strict=False))
        shared = [at for name, at in further.items() if plain_name(name) in ("brand", "status", "published")]
        _fill_variants(cells, own[GROUP] or known[ITEM], [known[TITLE], own[IMAGE], *known[FIRST_CATEGORY:], *shared])
    cells.fill(0, rf"regexp_replace({cells.text(known[ITEM] or 0)}, '^\x00(-?[0-9]+|-?[0-9]{{1,15}}(?:\.0))$', '\1')")
    if table.is_typed:
        cells.fill(0, "text_0[:-3]", f"ascii({cells.text(known[ITEM] or 0)}) = 0 AND text_0 LIKE '%.0'")
    row_checks.leave_out_missing(cells, {0: "item"}, options.missing, table.faults)
    row_checks.check_ids(cells, {0: columns[ITEM]}, table.faults)
    table.faults.check_kept(len(cells))
    row_checks.mend_ids(cells, 0, "item", note)
    if not is_export(header):
        _check_totals(cells, known[TITLE], options)
    known = [at if at and len(cells.where(f"{cells.text(at)} NOT NULL")) else None for at in known]
    return ItemTable(shape, known, further, header)


def _load_typed(table: Table, cells: Cells) -> list[str]:
    """Gives the header. Any record may bring a further key, and may spell one in another letter case."""
    places: dict[str, int] = {}
    spellings: dict[str, str] = {}
    for key in {key: None for _, record in table.records(Faults(True)) for key in _flattened(record)}:
        first = spellings.setdefault(key if key.startswith(PREFIX) else key.lower(), key)
        places[key] = places.get(first, len(spellings))

    def row_of(record: Record) -> list[object]:
        row: list[object] = [None] * (1 + len(spellings))
        for key, value in _flattened(record).items():
            row[places[key]] = value
        return row

    cells.add_rows(((line, row_of(record)) for line, record in table.records()), keep_numbers=True)
    return list(spellings.values())


def _flattened(record: Record) -> Record:
    """JSON Lines and Parquet may have an item's attributes in one object, as `PUT /items` does."""
    if not isinstance(nested := record.get("attributes"), dict):
        return record
    exact = {
        PREFIX + name: _EMPTY.get(value, value) if value in (None, "") else value for name, value in nested.items()
    }
    return {name: value for name, value in record.items() if name != "attributes"} | exact


def _fill_variants(cells: Cells, product: int | None, columns: list[int | None]) -> None:
    """Shopify describes a product only on its first row."""
    handle = cells.text(product or 0)
    for column in filter(None, columns):
        text = cells.text(column)
        firsts = f"SELECT arg_min({text}, rowid) FROM cells earlier WHERE earlier.{handle} = cells.{handle}"
        cells.fill(column, f"({firsts})", f"{text} IS NULL")


def _check_totals(cells: Cells, title: int | None, options: ItemOptions) -> None:
    """A spreadsheet may end with a row of sums."""
    is_total = f"regexp_full_match(lower(text_0), ?) AND coalesce({cells.text(title or -1)}, text_0) = text_0"
    for row, item in cells.database.run(f"SELECT rowid, text_0 FROM cells WHERE {is_total}", [_TOTALS]):
        if item not in options.real_ids:
            raise SplitrecError(
                f"line {cells.lines[row]}: the item {quoted(item)} looks like a row of sums. If it is, give "
                f"--missing '{item}'. If it is an item, give --real-id '{item}'"
            )
