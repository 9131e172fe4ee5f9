import pytest

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.ranking.names import MAX_NAME_LENGTH, thread_name


def name_of(*items, others=()):
    """Each item is a title and then its categories."""
    every = [*items, *others]
    catalog = Catalog(list(map(str, range(len(every)))), [own[0] for own in every], [list(own[1:]) for own in every])
    return thread_name(range(len(items)), LiveCatalog(catalog))


@pytest.mark.parametrize(
    ("items", "name"),
    [
        ([("Tent", "Camping"), ("Tarp", "Camping"), ("Mug", "Coffee")], "Camping"),
        ([("Mug", "Coffee"), ("Tent", "Camping"), ("Tarp", "Camping")], "Coffee"),
        ([("Dog bowl with ball",), ("Ball mug",)], "Dog bowl with ball"),
        ([(None,), ("Tent",)], "Tent"),
        ([("JUMBO BAG RED",), ("JUMBO BAG OWLS",), ("RED JUMBO BAGS",)], "Jumbo bag"),
        ([("SET OF 3 RED TINS",), ("SET OF 3 RED NOTEBOOKS",)], "Set of 3 red tins"),
        ([("Rose hand cream", "c10"), ("Shea hand cream 2 oz", "c10")], "Hand cream"),
        ([("緑茶", "お茶"), ("紅茶", "お茶")], "お茶"),
        ([(None, "4756"), (None,)], None),
        ([(" ",)], None),
    ],
)
def test_a_name_is_what_the_items_share(items, name):
    assert name_of(*items) == name


def test_of_two_categories_that_all_share_the_narrower_names_them():
    for categories in (("Shop", "Tents"), ("Tents", "Shop")):
        assert name_of(("A", *categories), ("B", *categories), others=[("C", "Shop")]) == "Tents"


@pytest.mark.parametrize("title", ["long words " * 300, "x" * 4000])
def test_a_long_title_is_cut(title):
    name = name_of((title,))
    assert 40 < len(name) <= MAX_NAME_LENGTH
    assert title.startswith(name.removesuffix("…"))
