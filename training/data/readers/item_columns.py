"""Which of a file's columns describe an item, also in the exports of Shopify, WooCommerce and product feeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from splitrec.model.attributes.values import ADDED_AT, GROUP, IMAGE, URL
from splitrec.training.data.readers.columns import ITEM_NAMES, Column, plain_name
from splitrec.training.data.readers.sources import FileOptions

OWN_NAMES = {
    GROUP: "group groupid itemgroupid parentid handle",
    URL: "url link producturl",
    IMAGE: "image imageurl imagelink imagesrc",
    ADDED_AT: "addedat createdat publishedat dateadded",
}
_CATEGORY_NAMES = (
    "categories category genres genre categoryname productcategory producttypename categoriesxyz tags class categoryid"
)
_TITLE_NAMES = "title name productname prodname itemname movietitle booktitle producttitle itemtitle description"
_LEVEL = re.compile(r"category(l|level)?[0-9]")


# The places of the columns in `item_columns`.
ITEM, TITLE, AVAILABLE, TITLE_CLEARED, FIELDS_CLEARED, DELETED, FIRST_OWN = range(7)
FIRST_CATEGORY = FIRST_OWN + len(OWN_NAMES)


@dataclass(frozen=True)
class ItemOptions:
    like: str | None = None  # what the log calls its item column, which is a likely name here too
    id_col: str | None = None
    category_separator: str | None = None
    file: FileOptions = field(default_factory=FileOptions)
    title_col: str | None = None
    category_col: str | None = None
    missing: Sequence[str] = ()
    real_ids: Sequence[str] = ()


class Shape(NamedTuple):
    """What a kind of export does in its own way. Names are as `plain_name` gives them."""

    categories: str = ""  # all of these columns hold categories
    separators: str = "|"
    attributes: Mapping[str, str] = {}  # the usual name for each of its own


SHOPIFY = Shape("type productcategory tags", "|,>", {"variantprice": "price", "vendor": "brand"})
_SHAPES = {  # by the columns that give each away
    ("handle", "title"): SHOPIFY,
    ("categoriesxyz",): Shape("categoriesxyz", "|,"),
    ("id", "sku", "name", "instock"): Shape("categories", "|,>", {"regularprice": "price", "brands": "brand"}),
    ("id", "googleproductcategory"): Shape("producttype googleproductcategory", "|>"),
    ("id", "producttype"): Shape("producttype", "|>"),
}


def shape_of(header: Sequence[str]) -> Shape:
    names = set(map(plain_name, header))
    known = (shape for marks, shape in _SHAPES.items() if names.issuperset(marks))
    return next(known, None) or Shape(" ".join(sorted(filter(_LEVEL.fullmatch, names))))


def item_columns(options: ItemOptions, shape: Shape, header: Sequence[str]) -> list[Column]:
    """The columns of categories come last, as there may be several."""
    names = f"{plain_name(options.like or '')} {ITEM_NAMES} id handle"
    has_own = set(map(plain_name, header)).__contains__
    categories = list(filter(has_own, shape.categories.split()))
    if not any(name in categories for name in _CATEGORY_NAMES.split()):
        categories.append(_CATEGORY_NAMES)
    categories = categories if options.category_col is None else [""]
    return [
        Column("item", names, True, options.id_col, "--items-id-col"),
        Column("title", _TITLE_NAMES, False, options.title_col, "--items-title-col"),
        Column("availability", "available isavailable instock availability", required=False),
        # An export has these three, as an empty cell means no change.
        Column("cleared title", "titlecleared", required=False),
        Column("cleared fields", "fieldscleared", required=False),
        Column("deleted", "itemdeleted", required=False),
        *(Column(name, own, False, other_than="item", first_of_several=True) for name, own in OWN_NAMES.items()),
        *(
            Column("category" + f" {at + 1}" * bool(at), names, False, options.category_col, "--items-category-col")
            for at, names in enumerate(categories)
        ),
    ]
