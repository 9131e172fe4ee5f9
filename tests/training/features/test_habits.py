"""What a log's purchases tell of durables and consumables, and what lists make of it."""

import csv

import numpy as np
import pytest

import splitrec
from splitrec.model.event_types import type_code
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import OtherEvents, RecommendRequest, ThreadedHistory
from splitrec.model.times import DAY_US, SECOND_US
from tests.support.data import T0

KINDS = ("Cameras", "Cards", "Coffee", "Books", "Lamps")
END_US = T0 * SECOND_US


def shopping(rng):
    """A camera is bought once, with a card. One coffee is bought each month, and a new book every 20 days."""
    day, pick = rng.uniform(0, 200), lambda kind, count=1: [f"{kind}-{n}" for n in rng.permutation(8)[:count]]
    kind = rng.choice(["Cameras", "Coffee", "Books", "Lamps"])
    seen = pick(kind, 6)
    yield from ((item, day + at / 1000, "view") for at, item in enumerate(seen[:4]))
    yield seen[3], day + 0.01, "purchase"
    if kind == "Cameras":
        yield *pick("Cards"), day + 0.0101, "purchase"
    for later in (1, 2) if kind in ("Coffee", "Books") else ():
        yield (
            seen[3] if kind == "Coffee" else seen[3 + later],
            day + later * (30 if kind == "Coffee" else 20),
            "purchase",
        )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("habits"), np.random.default_rng(0)
    with (folder / "events.csv").open("w", newline="") as file:
        rows = ((user, *event) for user in range(300) for event in shopping(rng))
        rows = [(user, item, T0 - round((200 - day) * 86_400), kind) for user, item, day, kind in rows if day < 200]
        csv.writer(file).writerows([("user", "item", "timestamp", "type"), *rows])
    items = [{"item": f"{kind}-{n}", "category": kind} for kind in KINDS for n in range(8)]
    return splitrec.fit(folder / "events.csv", items, epochs=2, width=16, progress=False)


@pytest.fixture(scope="module")
def pipeline(model):
    return Pipeline.of(model.bundle)


def rows(pipeline, *events, days=0.0, others=None, **fields):
    """Each event is an item and a type. The list is asked for so many days after the last."""
    items, types = zip(*events, strict=True)
    times_us = END_US - np.arange(len(events), 0, -1) * 60 * SECOND_US
    codes, values = np.array(list(map(type_code, types)), np.uint32), np.full(len(events), np.nan, np.float16)
    history = History(pipeline.catalog.indexes(items), times_us, codes, values)
    states, (allocated,) = pipeline.runtime.advance(pipeline.runtime.blank, [history])
    request = RecommendRequest("u", END_US + round(days * DAY_US), **{"k": 5} | fields)
    return pipeline.recommend([request], states, [ThreadedHistory(history, allocated.threads, others=others)])[0]


def kinds(found):
    return [entry.item.partition("-")[0] for entry in found[0].items]


def test_cycles_are_learned_for_kinds_and_for_products(model):
    habits = model.bundle.habits
    days = {name: (round(habits.of(name).cycle_s / 86_400), round(habits.of(name).refill_s / 86_400)) for name in KINDS}
    assert days == {"Cameras": (0, 0), "Cards": (0, 0), "Coffee": (30, 30), "Books": (20, 0), "Lamps": (0, 0)}
    assert habits.of("Cameras").bought_next < 0.1 < 0.7 < habits.of("Cameras").had_next


def test_a_durable_gives_way_to_what_goes_with_it_until_the_user_looks_again(pipeline):
    looked = [("Cameras-0", "view"), ("Cameras-1", "view")]
    bought = [*looked, ("Cameras-1", "purchase")]
    assert set(kinds(rows(pipeline, *looked))) == {"Cameras"}
    assert set(kinds(rows(pipeline, *bought))) == {"Cards"}
    assert kinds(rows(pipeline, *bought, ("Cameras-1", "view"))).count("Cards") >= 3
    assert kinds(rows(pipeline, *bought, ("Cameras-2", "view"))).count("Cameras") >= 3
    assert "Cameras" not in [row.name for row in rows(pipeline, *bought, in_rows=True)]
    assert set(kinds(rows(pipeline, *bought, strategy="similar", items=["Cameras-5"]))) == {"Cameras"}


def test_a_return_brings_the_need_back(pipeline):
    camera = pipeline.catalog.indexes(["Cameras-1"])
    returned = OtherEvents(
        camera, np.array([type_code("return")], np.uint32), np.array([True]), np.array([False]), np.array([1])
    )
    history = ThreadedHistory(
        History(camera, np.array([END_US]), np.array([type_code("purchase")], np.uint32), np.zeros(1, np.float16)),
        camera,
    )
    request = RecommendRequest("u", END_US)
    assert pipeline.needs.added_to(request, history).by_kind
    assert not pipeline.needs.added_to(request, history._replace(others=returned)).by_kind


@pytest.mark.parametrize(
    ("item", "days", "is_back"),
    [
        ("Coffee-2", 2, False),
        ("Coffee-2", 29, True),
        ("Coffee-2", 400, False),
        ("Books-2", 20, False),
        ("Lamps-2", 30, False),
    ],
)
def test_only_a_consumable_comes_back_and_only_when_it_is_due(pipeline, item, days, is_back):
    (row,) = rows(pipeline, (item, "view"), (item, "purchase"), days=days)
    assert [entry.reason for entry in row.items if entry.item == item] == ["repeat"] * is_back


def test_a_cart_gets_complements_also_for_an_item_that_was_in_no_basket(model):
    pipeline = Pipeline.of(model.bundle)
    pipeline.catalog.put("Cameras-new", None, ["Cameras"], True)
    pipeline.live.catch_up()
    for item in ("Cameras-3", "Cameras-new"):
        (row,) = found = rows(pipeline, ("Cameras-0", "view"), k=12, strategy="together", items=[item])
        assert kinds(found)[:8] == ["Cards"] * 8
        assert [(entry.reason, entry.because) for entry in row.items[::11]] == [("together", item), ("related", None)]
