"""What a thread is called, and which titles' products are the same thing."""

from itertools import product

import pytest

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.catalog.phrases import Lexicon
from splitrec.model.ranking.names import MAX_NAME_LENGTH, thread_name

PATTERNS = ["ROSE", "OWL", "HANGING HEART", "HANGING STAR", "VINTAGE", "SPOTTY", "PAISLEY", "RETRO", "SKULL"]
THINGS = ["JUMBO BAG", "MUG", "HOT WATER BOTTLE", "LANTERN"]
TITLES = [f"{pattern} {thing}" for pattern, thing in product(PATTERNS, THINGS)]


def name_of(*items, others=()):
    """Each item is a title and then its categories."""
    every = [*items, *others, *([title] for title in TITLES)]
    catalog = Catalog(
        list(map(str, range(len(every)))), [item[0] for item in every], [list(item[1:]) for item in every]
    )
    name = thread_name(range(len(items)), LiveCatalog(catalog))
    return name and name.text


@pytest.mark.parametrize(
    ("items", "name"),
    [
        ([("Tent", "Camping"), ("Tarp", "Camping"), ("Mug", "Coffee")], "Camping"),
        ([("Mug", "Coffee"), ("Tent", "Camping"), ("Tarp", "Camping")], "Coffee"),
        ([("HANGING ROSE LANTERN",), ("HANGING OWL MUG",), ("HANGING JUMBO BAG",)], "Lantern"),
        ([(None,), ("Owl mug",)], "Mug"),
        ([("JUMBO BAG RED",), ("JUMBO BAG OWL DESIGN",), ("RED JUMBO BAGS",)], "Jumbo bag"),
        ([("RED JUMBO BAG",), ("LUNCH BAG",), ("SHOULDER BAG",)], "Bag"),
        ([("Owl hot water bottle, 2 litres (with rose mug)", "c10")], "Hot water bottle"),
        ([("Dog bowl with ball",), ("Ball mug",)], None),
        ([("緑茶", "お茶"), ("紅茶", "お茶")], "お茶"),
        ([(None, "4756"), (None,)], None),
        ([(" ",)], None),
        ([(None, "computers.components.power_supply")], "Power supply"),
        ([(None, "Home > Lamps")], "Lamps"),
    ],
)
def test_a_name_is_what_the_latest_item_is(items, name):
    assert name_of(*items) == name


def test_the_narrowest_category_that_can_fill_a_row_names_it():
    for categories in (("Shop", "Tents"), ("Tents", "Shop")):
        items = [("A", *categories), ("B", *categories)]
        assert name_of(*items, others=[("C", "Shop"), *items]) == "Tents"
        assert name_of(*items, others=[("C", "Shop")] * 2) == "Shop"


def test_a_long_name_is_cut():
    name = name_of(("x" * 4000,), others=[("x" * 4000,)] * 4)
    assert name == "X" + "x" * (MAX_NAME_LENGTH - 2) + "…"


def test_a_title_that_only_mentions_a_thing_is_not_that_thing():
    lexicon = Lexicon(TITLES)
    (mug,) = lexicon.phrases("Mugs")
    titles = ["Skull MUG", "Set of 4 mugs", "Lantern with mug", "Lantern, mug design", None]
    assert lexicon.are_named(titles, mug) == [True, True, False, False, False]
    assert lexicon.likeness("Owl mug", "OWL MUGS") == pytest.approx(1)
    assert lexicon.likeness("Owl mug", "Rose lantern") == 0
