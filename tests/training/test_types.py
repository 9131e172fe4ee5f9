"""Events' types and values: reading them, and what a model learns of them."""

from collections import Counter

import numpy as np
import pytest

from harness.servers import serving
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.errors import SplitrecError
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import DataFiles
from splitrec.training.data.ratings import low_ratings_of
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.train import train
from tests.support.data import T0
from tests.support.replies import items_of, ok, threads
from tests.support.streams import typed_rows, write_log

HEADER = ("user", "item", "timestamp", "type", "value")


def log_with(tmp_path, values, name="value", **options):
    rows = [("u", n, T0 + n, value) for n, value in enumerate(values)]
    return read_log(
        write_log(tmp_path / "events.csv", rows, ("user", "item", "timestamp", name)), LogOptions(**options)
    )


def test_values_are_read_as_people_write_them(tmp_path):
    found = log_with(tmp_path, ["4", " 4.5 ", "4,5", "-1e2", "", "N/A"], "Rating").values
    np.testing.assert_array_equal(found, [4, 4.5, 4.5, -100, np.nan, np.nan])
    assert log_with(tmp_path, ["4"], "price").values is None
    assert log_with(tmp_path, ["4"], "price", value_col="price").values.tolist() == [4]


@pytest.mark.parametrize("cell", ["good", "1,234", "$5", "inf", "1e300"])
def test_a_value_that_is_no_plain_number_is_named_if_its_column_was_asked_for(tmp_path, cell):
    assert log_with(tmp_path, ["1", cell]).values is None
    with pytest.raises(SplitrecError, match=r"line 3: the value .* --value-col ''"):
        log_with(tmp_path, ["1", cell], value_col="value")
    assert log_with(tmp_path, ["1", cell], value_col="").values is None


@pytest.mark.parametrize(
    ("values", "low"),
    [
        ([1, 3, 4, 5, 5], 2),
        ([0.5, 4.5, 5], 2),
        ([2, 7, 10], 4),
        ([1, 1, 1, 2, 5], None),
        ([1, 4.99, 5], None),
        ([1, 30], None),
    ],
)
def test_ratings_are_told_from_quantities_and_prices(tmp_path, values, low):
    assert low_ratings_of(log_with(tmp_path, values * 10)).get("") == low


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    files = DataFiles(write_log(folder / "events.csv", typed_rows(), HEADER))
    train(files, folder / "bundle", Settings(width=16, epochs=8, lanes=16, goal_types=("buy",)))
    with serving(folder / "bundle", f"sqlite:///{folder}/store.db") as server:
        server.bundle = open_bundle(folder / "bundle")
        yield server


def visit(server, *events, **body):
    events = [
        dict(zip(("item", "type", "value"), own, strict=False), timestamp=T0 + 60 * at) for at, own in enumerate(events)
    ]
    return ok(server.post("/recommend", json={"events": events, "at": T0 + 60 * len(events), **body}))


@pytest.mark.slow
def test_the_bundle_keeps_its_types_and_their_roles(typed):
    types = typed.bundle.runtime.types
    assert (types.names[0], set(types.names), types.low_ratings) == (
        "view",
        {"view", "rate", "cart", "buy", "skip"},
        {"rate": 2},
    )
    assert typed.bundle.manifest.settings.goal_types == ("buy",)


@pytest.mark.slow
def test_what_a_type_means_is_learned(typed):
    def own_topic(kind):
        return sum(item.startswith("t2") for item in items_of(visit(typed, ("t2-0", kind), k=7)))

    assert own_topic("view") == own_topic(None) >= 6
    assert own_topic("skip") <= 1


@pytest.mark.parametrize("carted", range(3))
@pytest.mark.slow
def test_a_goal_ranks_by_the_chance_of_that_type(typed, carted):
    events = [(f"t1-{n}", "cart" if n == carted else "view") for n in range(4)]
    assert items_of(visit(typed, *events, goal="buy", hide_type=["buy"]))[0] == f"t1-{carted}"
    assert items_of(visit(typed, *events, goal="view", include_seen=True))[0] not in {item for item, _ in events}


@pytest.mark.slow
def test_trending_with_a_goal_gives_the_logs_best_sellers(typed):
    bought = Counter()
    for _, item, time_s, kind, _ in typed_rows():
        bought[item] += (kind == "buy") * 2 ** ((time_s - T0) / (7 * 86_400))
    assert items_of(visit(typed, strategy="trending", goal="buy", k=3)) == [item for item, _ in bought.most_common(3)]
    assert "counted" in visit(typed, strategy="trending", goal="wish")["warnings"][0]


@pytest.mark.slow
def test_a_goal_that_the_model_lacks_is_warned_of(typed):
    assert "'wish'" in visit(typed, ("t1-0", "view"), goal="wish")["warnings"][0]


@pytest.mark.slow
def test_a_rating_of_one_does_not_draw_in_its_like(typed):
    def of_topic(rating):
        return [
            item
            for item in items_of(visit(typed, ("t0-0", "view"), ("t3-0", "rate", rating), k=14, include_seen=True))
            if item.startswith("t3")
        ]

    assert of_topic(5)
    assert items_of(visit(typed, ("t0-0", "view"), ("t3-0", "rate", 1), k=7)) == items_of(
        visit(typed, ("t0-0", "view"), k=7, at=T0 + 120)
    )
    assert "t3-0" not in of_topic(1)


@pytest.mark.slow
def test_a_stored_user_gets_the_list_of_a_visitor_with_the_same_types_and_values(typed):
    events = [
        {"item": f"t{n % 2}-{n % 8}", "type": ["rate", "cart"][n % 2], "value": 1 + n % 5, "timestamp": T0 + n}
        for n in range(40)
    ]
    for event in events[:20]:
        ok(typed.post("/events", json={"user": "streamed", **event}))
    ok(typed.post("/events", json=[{"user": "streamed", **event} for event in events[20:]]))
    ok(
        typed.post(
            "/events/import", json={"user": ["imported"] * 40} | {name: [e[name] for e in events] for name in events[0]}
        )
    )
    whos = {"user": "streamed"}, {"user": "imported"}, {"events": events}
    first, *others = (items_of(ok(typed.post("/recommend", json={"at": T0 + 99, "k": 5, **who}))) for who in whos)
    assert others == [first, first]
    assert [event["value"] for event in threads(typed, "imported")["unallocated"]] == [1, 2] * 4


@pytest.mark.parametrize("value", ["5", True, 1e16, [1]])
@pytest.mark.slow
def test_a_value_must_be_a_number_in_range(typed, value):
    reply = typed.post("/events", json={"user": "u", "item": "t0-0", "value": value})
    assert (reply.status_code, reply.json()["detail"][0]["loc"][-1]) == (422, "value")
