"""Writers who retry, readers, and the audit of what the service then holds."""

import asyncio
import itertools
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlencode

import httpx

from harness import Result
from harness.servers import Server, wait_until
from splitrec.model.counts.counting import CountBatch
from splitrec.model.counts.trends import Trends
from splitrec.service.settings import StoreSettings
from splitrec.service.stores import using_store

BROKEN = "broken connection"
USERS = 40
_WRITERS, _READERS, _PAUSE_S = 4, 2, 0.02
_START_S, _AT_S = 1_700_000_000, 1_750_000_000
_STEADY = "steady"  # a user who gets no events, so that their list is known
_LIVE_ITEMS = [f"live-{number}" for number in range(10)]  # their vectors change as the traffic flows
_STEADY_QUERY: dict[str, Any] = {"at": _AT_S, "exclude": _LIVE_ITEMS}  # by then the traffic's trends have faded
_COUNTS_ARRIVE_S = 1


class Traffic:
    def __init__(self, servers: Sequence[Server], items: Sequence[str]) -> None:
        self.urls = [server.url for server in servers]  # as a load balancer's: a fault may take one out
        self._auditor, self._items = servers[-1], [*items, *_LIVE_ITEMS]
        self._auditor.put("/items", json=[{"item": item} for item in _LIVE_ITEMS]).raise_for_status()
        self._acknowledged: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._answers: Counter[str] = Counter()
        self._models: set[str] = set()
        self._wrong_lists, self._slowest_write_s = 0, 0.0
        self._writes, self._reads = [0] * _WRITERS, [0] * _READERS
        self._numbers, self._stop, self._lock = itertools.count(), threading.Event(), threading.Lock()
        steady = [{"user": _STEADY, "item": item, "timestamp": _START_S + at} for at, item in enumerate(items[:30:10])]
        self._auditor.post("/events", json=steady).raise_for_status()
        self._steady_list = self._auditor.get(f"/recommend/{_STEADY}", params=_STEADY_QUERY).json()

    @contextmanager
    def flowing(self) -> Iterator[None]:
        with ThreadPoolExecutor(_WRITERS + _READERS) as pool:
            loops = [pool.submit(self._loop, self._write, self._writes, n) for n in range(_WRITERS)]
            loops += [pool.submit(self._loop, self._read, self._reads, n) for n in range(_READERS)]
            try:
                self.let_flow()
                yield
                self.let_flow()
            finally:
                self._stop.set()
                for loop in loops:
                    loop.result()

    def let_flow(self, requests: int = 15) -> None:
        """Until every writer and reader has had so many more 200s."""
        before = [*self._writes, *self._reads]
        wait_until(
            lambda: all(now >= then + requests for now, then in zip(self._writes + self._reads, before, strict=True)),
            "the service to recover",
            timeout_s=90,
        )

    def wait_for_refusals(self, count: int = 8) -> None:
        wait_until(lambda: self._answers["503"] >= count, "the fault to show", timeout_s=60)

    def audit(self, others: Iterable[tuple[str, str]] = ()) -> Result:
        """`others` are the users and items of events that were sent besides this traffic."""
        time.sleep(_COUNTS_ARRIVE_S)
        lost = extra = wrong_threads = 0
        for user, events in self._acknowledged.items():
            held, clean = (self._ask("/threads", who) for who in ({"user": user}, {"events": events}))
            stored = Counter(event["id"] for thread in held["threads"] for event in thread["events"])
            sent = Counter(event["id"] for event in events)
            lost, extra = lost + (sent - stored).total(), extra + (stored - sent).total()
            wait_until(partial(self._has_exact_state, user), "a state to be rebuilt")
            # `/threads` replays the history. A list comes from the stored state, and so checks that.
            lists = (self._ask("/recommend", who | {"at": _AT_S}) for who in ({"user": user}, {"events": events}))
            wrong_threads += _allocation(held) != _allocation(clean) or not is_same_list(*lists)
        return {
            "events": sum(map(len, self._acknowledged.values())),
            "answers": dict(self._answers),
            "lost": lost,
            "extra": extra,
            "wrong_threads": wrong_threads,
            "wrong_lists": self._wrong_lists,
            **self._audit_counts(others),
            "models": len(self._models),
            "slowest_write_s": self._slowest_write_s,
        }

    def _audit_counts(self, others: Iterable[tuple[str, str]]) -> Result:
        """A fault may lose counts. It must never count a user twice for an item."""
        had = {(user, event["item"]) for user, events in self._acknowledged.items() for event in events}
        due = Counter(item for _, item in had.union(others)) + Counter(self._items[:30:10])
        counted = asyncio.run(_counted_users(self._auditor.store_url))
        return {"overcounted": (counted - due).total(), "counted": counted.total() / due.total()}

    def _has_exact_state(self, user: str) -> bool:
        """After a swap, or a new vector for a live item, a long history's first list says that it is provisional."""
        return self._ask("/recommend", {"user": user})["source"] != "recent"

    def _ask(self, path: str, body: dict[str, Any]) -> Any:
        return self._auditor.post(path, json=body).raise_for_status().json()

    def _loop(self, act: Callable[[httpx.Client, random.Random], bool], done: list[int], number: int) -> None:
        rng = random.Random(f"{act.__name__}{number}")
        with httpx.Client(timeout=30, trust_env=False) as client:
            while not self._stop.wait(_PAUSE_S):
                done[number] += act(client, rng)

    def _write(self, client: httpx.Client, rng: random.Random) -> bool:
        """A few events for users whom the writers share. One in ten is late, and no two share a time."""
        events = []
        for number in itertools.islice(self._numbers, rng.randint(1, 4)):
            time_s = _START_S + 2 * number - (rng.random() < 0.1) * 999
            event = {"id": f"e{number}", "item": rng.choice(self._items), "timestamp": time_s}
            events.append({"user": f"user-{rng.randrange(USERS)}", **event})
        started_s = time.monotonic()
        while not self._request(client, rng, "POST", "/events", json=events):
            if time.monotonic() > started_s + 90:
                raise TimeoutError("a write was never taken")
            time.sleep(5 * _PAUSE_S)
        with self._lock:
            self._slowest_write_s = max(self._slowest_write_s, time.monotonic() - started_s)
            for event in events:
                self._acknowledged[str(event.pop("user"))].append(event)
        return True

    def _read(self, client: httpx.Client, rng: random.Random) -> bool:
        user = rng.choice([_STEADY, f"user-{rng.randrange(USERS)}"])
        if reply := self._request(client, rng, "GET", f"/recommend/{user}?{urlencode(_STEADY_QUERY, doseq=True)}"):
            with self._lock:
                self._models.add(reply["model"])
                self._wrong_lists += user == _STEADY and not is_same_list(reply, self._steady_list)
        return bool(reply)

    def _request(self, client: httpx.Client, rng: random.Random, method: str, path: str, json: object = None) -> Any:
        try:
            reply = client.request(method, rng.choice(self.urls) + path, json=json)
        except httpx.TransportError:
            reply = None
        with self._lock:
            self._answers[BROKEN if reply is None else str(reply.status_code)] += 1
        return reply.json() if reply and reply.status_code == 200 else None


async def _counted_users(url: str) -> Counter[str]:
    trends, cursor = Trends(), 0
    async with using_store(StoreSettings(store=url)) as store:
        while (log := await store.read_counts(cursor)).batches or log.snapshot:
            trends = Trends.unpack(log.snapshot) if log.snapshot else trends
            for _, batch in log.batches:
                trends.add(CountBatch.unpack(batch))
            cursor = log.batches[-1][0] if log.batches else log.snapshot_number
    return Counter({item: int(trends.users[row]) for item, row in trends.rows.items()})


def _allocation(reply: Any) -> list[tuple[str, bool, list[str]]]:
    """Without the probabilities, whose last digit may differ in a replay that starts from a checkpoint."""
    return [
        (thread["id"], thread["active"], [event["id"] for event in thread["events"]]) for thread in reply["threads"]
    ]


def is_same_list(first: Any, second: Any) -> bool:
    """Neither may be empty. A stored state is rounded, so near ties may swap, also for the last place."""
    scores = {entry["item"]: entry["score"] for entry in second["items"]}
    if not scores or len(first["items"]) != len(scores):
        return False
    floor = min(scores.values())
    return all(abs(entry["score"] - scores.get(entry["item"], floor)) < 5e-3 for entry in first["items"])
