"""What a change to one item costs in a large catalog. Cost is counted in bytes allocated, which no load disturbs."""

import gc
import tracemalloc

import numpy as np
import pytest

from splitrec.model.attributes.filters import among
from splitrec.model.attributes.values import CATEGORY
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, RecommendRequest, ThreadedHistory
from splitrec.model.retrieval.index import CODE_OF_ZERO, Index, IndexArrays

SIZE = 200_000
TAGS = 1000


@pytest.fixture(scope="module")
def large(bundle):
    """A pipeline over many copies of the bundle's items. Each list of its index holds the copies of one item."""
    trained, rng = bundle.tables, np.random.default_rng(0)
    lists = (np.arange(SIZE) % len(trained.vectors)).astype(np.int32)
    tables = trained._replace(
        vectors=trained.vectors[lists],
        terms=trained.terms[lists] + 5 * rng.random((SIZE, 3), np.float32),
        popularity=rng.random(SIZE, np.float32),
        neighbor_rows=trained.neighbor_rows[lists],
    )
    step = float(np.abs(trained.vectors).max()) / (CODE_OF_ZERO - 1)
    codes = np.rint(trained.vectors / step + CODE_OF_ZERO).astype(np.uint8)
    index = Index(IndexArrays(lists, codes[np.sort(lists)], codes, trained.terms), step, depth=2048)
    kinds = [["abc"[kind % 3], f"tag-{kind}"] for kind in range(TAGS)]
    catalog = Catalog(list(map(str, range(SIZE))), [None] * SIZE, kinds * (SIZE // TAGS))
    return Pipeline(bundle.runtime.with_items(tables, catalog), index=index)


def lister(pipeline, seen):
    """A function from filters to the top ten of a user who has seen these items."""
    history = History(np.array(seen, np.int64), np.arange(len(seen)))
    states, (allocations,) = pipeline.runtime.advance(pipeline.runtime.blank, [history])

    def top_ten(filters):
        request = RecommendRequest(None, 1, filters=filters)
        ((row,),) = pipeline.recommend([request], states, [ThreadedHistory(history, allocations.threads)])
        return [int(entry.item) for entry in row.items]

    return top_ten


def allocated(work):
    """The bytes that are still held after some work, and the most that were held during it."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seen", [[3, 4], []], ids=["personal", "popular"])
@pytest.mark.parametrize(
    ("filters", "change"),
    [
        (Filters(), "availability"),
        (Filters(candidates=list(map(str, range(100, 200)))), "availability"),
        (Filters(categories=["a"]), "availability"),
        (Filters(categories=["a"]), "categories"),
        (Filters(categories=["a", "b"]), "availability"),
        (Filters(categories=["a", "b"]), "categories"),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value.categories) or str(bool(value.candidates)),
)
def test_one_change_and_the_next_request_do_not_pass_over_the_catalog(large, seen, filters, change):
    top_ten, catalog = lister(large, seen), large.catalog
    before = top_ten(filters)
    catalog.find("0")  # the first look-up builds the table of ids
    item, categories = before[0], catalog.categories[before[0]]
    _, usual = allocated(lambda: top_ten(filters))

    def take_out():
        catalog.put(str(item), None, ["c"] if change == "categories" else categories, change != "availability")
        assert item not in top_ten(filters)

    def put_back():
        catalog.put(str(item), None, categories, True)
        assert top_ten(filters) == before

    peaks = [allocated(step)[1] for step in (take_out, put_back)]
    assert max(peaks) < usual + SIZE  # a list of one category's items alone would take 2.7 bytes for each of SIZE


@pytest.mark.slow
def test_what_is_cached_for_categories_is_bounded(large):
    top_ten = lister(large, [3, 4])
    held = [
        allocated(lambda tags=tags: [top_ten(Filters(categories=[f"tag-{tag}"])) for tag in tags])[0]
        for tags in (range(400), range(400, 1000))
    ]
    assert held[1] < 1.1 * held[0] < 100 * 2**20


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_category_names_that_come_and_go_are_freed(is_asked_for):
    catalog = LiveCatalog(Catalog(["tent", "tarp"], [None, None], [["Camping"], ["Camping"]]))

    def rename(numbers):
        for name in (f"sale-{number:0200}" for number in numbers):
            catalog.put("tent", None, ["Camping", name], True)
            if is_asked_for:
                assert catalog.matches.of(among(CATEGORY, [name])).items.tolist() == [0]
        gc.collect(1)

    held = [allocated(lambda count=count: rename(range(count, 2 * count)))[0] for count in (1000, 4000)]
    assert held[1] < held[0] + 500_000  # the further names alone take 750,000
