"""The GPU's path gives the CPU's lists. It runs on CPU tensors, and on a card if there is one.

It needs neither FastAPI nor Redis: pytest --noconftest tests/model/gpu/test_gpu.py
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from splitrec.model.attributes.filters import parse_filter
from splitrec.model.attributes.matching import Boost
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.counts.counting import CountBatch, CountedEvent
from splitrec.model.counts.trends import Trends
from splitrec.model.event_types import type_code
from splitrec.model.gpu import nearest
from splitrec.model.gpu.card import Card, Seat, why_kernels_fail
from splitrec.model.gpu.link import CardLink
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, Pin, RecommendRequest, ThreadedHistory
from splitrec.model.retrieval import scan
from splitrec.model.settings import make_settings
from splitrec.model.times import DAY_US
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers.events import read_log
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.fit import Fitting

ITEMS, NOW_S = 900, 1_700_000_000
CHEAP, BRAND = parse_filter({"price": {"$lte": 50}}), parse_filter({"brand": "brand-1"})
REQUESTS = {
    "plain": {},
    "deep": {"k": 60},
    "repeats and a goal": {"include_seen": True, "goal": "buy"},
    "rules": {"filters": Filters(["item-3"], where=CHEAP), "boosts": [Boost(BRAND, 20)], "caps": {"brand": 3}},
    "few eligible": {"filters": Filters(categories=["kind-2"])},
    "rotate": {"rotate": 0.2, "shown": [(NOW_S * 10**6 - 1, [f"item-{number}" for number in range(0, ITEMS, 9)])]},
    "pins": {"pins": [Pin("item-8", 2), Pin("item-4", 5)]},
    "rows": {"in_rows": True},
    "diversity": {"diversity": 0.5},
    "explore": {"explore": 0.5},
    "similar": {"strategy": "similar", "items": ["item-5"]},
    "together": {"strategy": "together", "items": ["item-5", "live-1"]},
    "a search": {"query": "item"},
    "a narrow search": {"query": "kind-2"},
    "long after": {"at_us": NOW_S * 10**6 + 40 * DAY_US},
}


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return request.param


@pytest.fixture(autouse=True)
def exact_scan(monkeypatch):
    """The CPU's own scan is only right to within 0.07, which would give it some other candidates."""

    def logsumexp(products, gates, bounds, offsets):
        return np.logaddexp.reduceat(products + gates[:, None], bounds[:-1]) + offsets

    monkeypatch.setattr(scan, "rough_logsumexp", logsumexp)


def described(number):
    return [f"kind-{number % 9}"], {"brand": f"brand-{number % 7}", "price": 1 + number * 37 % 100}


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """A model with types and attributes, under the built-in ranker, which has every group of features."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("typed")
    lines = [
        f"u{user},item-{(3 * user + 9 * rng.integers(12)) % ITEMS},{NOW_S - 10**5 + 60 * step + user},{kind}"
        for user in range(600)
        for step, kind in enumerate(["view", "view", "view", "buy"] * 2)
    ] + [f"v{item // 3},item-{item},{NOW_S - 10**5 + item},view" for item in range(ITEMS)]
    (folder / "events.csv").write_text("\n".join(["user,item,timestamp,type", *lines]))
    categories, fields = zip(*map(described, range(ITEMS)), strict=True)
    items = Catalog([f"item-{number}" for number in range(ITEMS)], [None] * ITEMS, list(categories)).with_fields(fields)
    fitting = Fitting(
        arrange(read_log(folder / "events.csv"))[0], make_settings(width=16, epochs=1, ranker=False), items
    )
    write_bundle(fitting.run(), folder / "bundle")
    bundle = open_bundle(folder / "bundle")
    bundle.runtime.settings = bundle.runtime.settings.model_copy(update={"ranker": True})
    return replace(bundle, ranker=None)


def change(pipeline, rng, round_number):
    """New items, a deleted one, one whose id goes to another product, and more counts."""
    catalog = pipeline.catalog
    for number in range(20 * round_number, 20 * round_number + 25):
        categories, fields = described(number + round_number)
        catalog.put(f"live-{number}", None, categories[: number % 3], number % 11 > 0, fields)
    catalog.delete(f"live-{20 * round_number + 2}")
    catalog.put(f"item-{round_number}", None, described(round_number + 4)[0], True)
    ids = catalog.ids[:300] + catalog.ids[ITEMS:]
    events = [
        CountedEvent(NOW_S - int(rng.integers(9000)), item, before, in_visit=1)
        for item, *before in rng.choice(ids, (400, 4)).tolist()
    ]
    pipeline.live.trends.add(CountBatch.of(events))
    pipeline.live.catch_up()


def users_of(pipeline, rng, count=12):
    histories = []
    for length in rng.choice([0, 1, 5, 40], count):
        items = np.where(rng.random(length) < 0.2, ITEMS + 5, rng.integers(300, size=length))
        time_us = (NOW_S - np.sort(rng.integers(10 ** rng.integers(3, 9), size=length))[::-1] - 5) * 10**6
        types = rng.choice([type_code("view"), type_code("buy")], length).astype(np.uint32)
        histories.append(History(items, time_us, types, np.full(length, np.nan, np.float16)))
    states, allocations = pipeline.runtime.advance(pipeline.runtime.start([""] * count), histories)
    return states, [ThreadedHistory(history, own.threads) for history, own in zip(histories, allocations, strict=True)]


def linked(bundle, card):
    pipeline = Pipeline.of(bundle)
    link = CardLink(pipeline, Seat(card).answer, bundle)
    pipeline.ranker.run = lambda job: link.start(job).result()
    return pipeline


def assert_same_lists(pipeline, requests, users):
    """A card scans in half precision, so one in a hundred items may be another."""
    on_card, run = pipeline.recommend(requests, *users), pipeline.ranker.run
    pipeline.ranker.run = pipeline.ranker.run_on_cpu
    on_cpu, pipeline.ranker.run = pipeline.recommend(requests, *users), run
    found, expected = (
        {(user, row.thread, own.item): own for user, rows in enumerate(rankings) for row in rows for own in row.items}
        for rankings in (on_card, on_cpu)
    )
    both = found.keys() & expected.keys()
    assert len(found) == len(expected) >= 10 * len(requests)
    assert len(both) >= 0.99 * len(expected)
    assert np.mean([abs(found[key].score - expected[key].score) < 1e-3 for key in both]) >= 0.98
    assert [key for key in both if replace(found[key], score=0) != replace(expected[key], score=0)] == []


def request(**fields):
    return RecommendRequest(**{"user": "u", "at_us": NOW_S * 10**6} | fields)


@pytest.fixture(scope="module")
def pipeline(typed, device):
    change(found := linked(typed, Card(device)), np.random.default_rng(0), 0)
    return found


@pytest.mark.parametrize("kind", REQUESTS)
def test_each_kind_of_list_is_the_cpus(pipeline, kind):
    assert_same_lists(pipeline, [request(**REQUESTS[kind])] * 12, users_of(pipeline, np.random.default_rng(1)))


def test_so_is_a_batch_of_all_kinds_that_is_scanned_in_parts(pipeline, monkeypatch):
    monkeypatch.setattr(nearest, "_PRODUCTS_AT_ONCE", 3 * 7 * ITEMS)
    requests = [request(**fields) for fields in REQUESTS.values()] * 2
    assert_same_lists(pipeline, requests, users_of(pipeline, np.random.default_rng(2), len(requests)))


def test_the_card_follows_the_catalog_and_the_counts(typed, device):
    pipeline, rng = linked(typed, Card(device)), np.random.default_rng(0)
    for round_number in range(5):
        if round_number == 3:
            pipeline.live.trends = Trends()
        change(pipeline, rng, round_number)
        assert_same_lists(pipeline, [request()] * 12, users_of(pipeline, rng))


def test_workers_share_one_copy_of_a_model_until_the_last_has_gone(typed, device):
    card, seats = Card(device), []
    for _ in range(2):
        seats.append(Seat(card))
        sent = []
        CardLink(
            Pipeline.of(typed), lambda message, sent=sent: sent.append(message) or seats[-1].answer(message), typed
        )
    assert [message.model for message in sent] == [None]
    assert len(card.models) == 1
    seats.clear()
    assert not card.models


class Uploads(TorchDispatchMode):
    """Counts the arrays that torch takes from the host."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += function is torch.ops.aten.lift_fresh.default and arguments[0].dim() > 0
        return function(*arguments, **options or {})


@pytest.mark.parametrize("kind", ["plain", "repeats and a goal", "rules"])
def test_a_batch_is_one_upload_which_holds_no_table(typed, kind):
    pipeline, seat, seen = Pipeline.of(typed), Seat(Card("cpu")), []

    def exchange(message):
        with Uploads() as uploads:
            answer = seat.answer(message)
        seen.append((uploads.count, getattr(message, "facts", None)))
        return answer

    change(pipeline, np.random.default_rng(0), 0)
    pipeline.ranker.run = CardLink(pipeline, exchange, typed).run
    for _ in range(2):
        pipeline.recommend([request(**REQUESTS[kind])] * 12, *users_of(pipeline, np.random.default_rng(1)))
    assert seen[-1] == (1, None)


@pytest.mark.parametrize("kind", ["repeats and a goal", "rules", "together"])
def test_no_value_is_read_before_the_answer_and_no_tensor_is_left_on_the_host(typed, kind):
    """Tensors on torch's `meta` device have no values, and do not mix with the host's."""
    change(pipeline := linked(typed, Card("meta")), np.random.default_rng(0), 0)
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta") as raised:
        pipeline.recommend([request(**REQUESTS[kind])] * 12, *users_of(pipeline, np.random.default_rng(1)))
    assert ".cpu()" in str(raised.traceback[-1].statement)


def test_the_trial_kernel_runs(device):
    assert why_kernels_fail(device) is None
