"""Heavy requests are spread over turns of the event loop, wait for a place, and leave room for light ones.

benchmarks/probes.py measures the times.
"""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import httpx
import pytest

from splitrec.service import pacer, worker
from splitrec.service.catalog import changes
from splitrec.service.engine import Engine
from splitrec.service.http import admission, app, request
from splitrec.service.http.routes import users
from splitrec.service.recommend import Recommender
from splitrec.service.requests import list_requests, schemas
from tests.support.data import SHOP_ITEMS
from tests.support.replies import ok


class Steps:
    """A clock that only the noted steps advance, and a count of those steps in each turn of the event loop."""

    def __init__(self):
        self.now_s, self.turn, self.by_turn = 0.0, 0, Counter()

    def count_turns(self):
        self.turn += 1
        asyncio.get_running_loop().call_soon(self.count_turns)

    def take(self, seconds):
        self.now_s += seconds
        self.by_turn[self.turn] += 1

    def noting(self, function, seconds):
        return lambda *arguments, **options: self.take(seconds) or function(*arguments, **options)


def paced(durations_s, cancelled=()):
    """The turn in which each step was taken, in the order that they were taken."""
    steps, taken = Steps(), {}

    async def step(own, number):
        await own.wait()
        steps.take(durations_s[number])
        taken[number] = steps.turn

    async def scenario():
        own = pacer.Pacer(lambda: steps.now_s)
        steps.count_turns()
        tasks = [asyncio.create_task(step(own, number)) for number in range(len(durations_s))]
        await asyncio.sleep(0)
        for number in cancelled:
            tasks[number].cancel()
        await asyncio.wait(tasks, timeout=30)

    asyncio.run(scenario())
    return taken


def test_steps_share_a_turn_until_its_time_is_used_and_keep_their_order():
    taken = paced([0.003] * 200)
    assert list(taken) == list(range(200))
    assert set(Counter(taken.values()).values()) == {4}


def test_a_long_step_is_followed_by_free_turns():
    taken = paced([0.055, 0.011, 0.011])
    assert taken[1] - taken[0] > 4 > taken[2] - taken[1] > 0


def test_a_cancelled_step_holds_up_no_other():
    assert list(paced([0.02] * 4, cancelled=[1, 2])) == [0, 3]


@pytest.fixture
def in_process(bundle_path, tmp_path, monkeypatch):
    """Runs a scenario against a worker in this process, so that the test can see inside it."""
    monkeypatch.setenv("SPLITREC_MODEL", str(bundle_path))
    monkeypatch.setenv("SPLITREC_STORE", f"sqlite:///{tmp_path}/store.db")
    monkeypatch.setattr("splitrec.service.worker.gc.freeze", lambda: None)
    monkeypatch.setattr("splitrec.service.worker.gc.set_threshold", lambda _: None)

    @asynccontextmanager
    async def serving():
        application, state, inbox, outbox = app.create_app(), {}, asyncio.Queue(), asyncio.Queue()
        lifespan = asyncio.create_task(application({"type": "lifespan", "state": state}, inbox.get, outbox.put))
        inbox.put_nowait({"type": "lifespan.startup"})
        assert await outbox.get() == {"type": "lifespan.startup.complete"}
        transport = httpx.ASGITransport(lambda scope, *rest: application(scope | {"state": state}, *rest))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            yield client
        inbox.put_nowait({"type": "lifespan.shutdown"})
        await lifespan

    async def run(scenario):
        async with serving() as client, asyncio.timeout(60):
            return await scenario(client)

    return lambda scenario: asyncio.run(run(scenario))


VISIT = {"events": [{"item": item} for item in SHOP_ITEMS[:60]]}
JUNK = [{"user": f"u{n % 3}", "item": "unheard-of"} for n in range(510)]
COLUMNS = {"user": [f"u{n}" for n in range(510)], "item": ["tent"] * 510, "timestamp": [10**9] * 510}


@pytest.mark.parametrize(
    ("route", "body", "owner", "function", "most"),
    [
        ("POST /events", JUNK, request, "from_json", 1),
        ("POST /events", JUNK, request, "validated", 1),
        ("POST /events", JUNK, schemas.UserEvent, "incoming", 250),
        ("POST /events/import", COLUMNS, request, "from_json", 1),
        ("PUT /items", [{"item": "x"}] * 510, changes, "pack_item", 250),
        ("POST /recommend", VISIT, Engine, "visit", 1),
        ("POST /threads", VISIT, users, "describe_threads", 1),
        ("GET /threads/u", None, users, "describe_threads", 1),
        ("GET /recommend/u?" + "exclude=tent&" * 500, None, list_requests.RecommendQuery, "request", 1),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_a_turn_takes_one_heavy_step_of_many_requests(in_process, monkeypatch, route, body, owner, function, most):
    steps = Steps()
    monkeypatch.setattr(worker, "Pacer", lambda: pacer.Pacer(lambda: steps.now_s))
    monkeypatch.setattr(owner, function, steps.noting(getattr(owner, function), 0.02))

    async def scenario(client):
        steps.count_turns()
        return await asyncio.gather(*(client.request(*route.split(), json=body) for _ in range(6)))

    assert [reply.status_code for reply in in_process(scenario)] == [200] * 6
    assert max(steps.by_turn.values()) == most


def test_costly_lists_wait_then_are_refused_by_name_and_leave_room_for_plain_ones(in_process, monkeypatch):
    monkeypatch.setenv("SPLITREC_MAX_REQUESTS", "40")
    recommend, places, gate, begun = Recommender.recommend, admission.COSTLY_LISTS.places, asyncio.Event(), []

    async def held(self, wanted, visitor):
        if wanted.diversity:
            begun.append(wanted)
            await gate.wait()
        return await recommend(self, wanted, visitor)

    async def scenario(client):
        costly = [asyncio.create_task(client.get("/recommend/u?k=500&diversity=1")) for _ in range(places + 21)]
        (refused,), waiting = await asyncio.wait(costly, return_when=asyncio.FIRST_COMPLETED)
        assert "too many requests for costly lists" in refused.result().json()["detail"]
        ok(await client.get("/recommend/u"))
        assert len(begun) == places
        gate.set()
        assert {reply.status_code for reply in await asyncio.gather(*waiting)} == {200}

    monkeypatch.setattr(Recommender, "recommend", held)
    in_process(scenario)


def test_a_wait_for_a_place_ends_and_takes_no_place(monkeypatch):
    monkeypatch.setattr(admission, "_MAX_WAIT_S", 0.01)

    async def scenario():
        own = admission.Admission(2)
        for _ in range(2):
            place = await own.take_place(admission.SCRAPES, None)
            with pytest.raises(admission.UnavailableError, match="too many requests for metrics"):
                await own.take_place(admission.SCRAPES, None)
            own.leave(0, [place])

    asyncio.run(scenario())
