"""The service under load, beside the floor route. docs/performance.md has the method. It needs wrk and redis-server.

python -m benchmarks.speed BUNDLE EVENTS [--parts PART ...] [--results FOLDER]
"""

import argparse
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import redis

from benchmarks.catalogs import grown, half_to_offspring, item_id
from benchmarks.load import rules
from benchmarks.load.recall import recalls, recalls_under_rules
from benchmarks.load.rig import Load, figures_of, redis_server, server
from benchmarks.results import Result, add_results_flags, results_from
from benchmarks.servers import Server
from splitrec.model.arrays import Ints
from splitrec.model.bundle.bundle import open_bundle
from splitrec.service.engine import system_time_us
from splitrec.service.requests.schemas import MAX_BATCH
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers.events import read_log
from splitrec.training.export.refresh import write_with_items
from splitrec.training.export.retrieval import INDEX_FROM_ITEMS

USERS, MILLION = 5000, 1_000_000
LONG_USERS = 800  # so many that none gets the 250 more events which would have it trimmed
_ROUNDS, _SECONDS = 11, 2
_BATCH_ROUNDS, _BATCH_SECONDS = 5, 8
_DAY_S = 86_400
_LIVE_ITEMS, _LIVE_USERS = 200, 4000


class Bench:
    def __init__(self, bundle: Path, events: Path, scratch: Path) -> None:
        self._trained, self._scratch = open_bundle(bundle), scratch
        histories, index = arrange(read_log(events))[0], self._trained.catalog.index
        line = np.array([index.get(item, -1) for item in histories.item_ids])[histories.items]
        self._size, self._line = len(index), line[line >= 0]  # the log's histories, end to end

    def small(self) -> Result:
        with self._serving(self._bundle(self._size)) as (store, floor, service):
            memory = _redis_memory(store, partial(_send, service, "user-", self._histories(USERS, 20)))
            _add_live_items(service, self._histories(_LIVE_USERS, 5))
            _send(service, "long-", self._histories(LONG_USERS, 1000))
            # With its newest event ahead of the clock, all that the bot sends is late.
            _send(service, "bot-", self._histories(1, 1000), ahead_s=_DAY_S + 3000)
            short = Load(service, "recommend", "user-", USERS, self._size)
            long = replace(short, prefix="long-", users=LONG_USERS)
            for user in range(USERS):  # this rebuilds the states that were made to expire
                service.get(f"/recommend/user-{user}").raise_for_status()
            reads = {
                "floor": [floor],
                "recommend": [short],
                "recommend, long": [long],
                "recommend, flooded": [short, Load(service, "event", "bot-", 1, self._size, connections=16)],
                "floor, alone": [replace(floor, connections=1)],
                "recommend, alone": [replace(short, connections=1)],
            }
            events = {"floor": [floor], "event": [replace(short, kind="event")], "long": [replace(long, kind="event")]}
            runs = {"reads": _in_turn(reads), "events": _in_turn(events), "batches": _batches(store, floor, short)}
            return {"items": self._size, **runs, "redis": memory, "ready_s": service.ready_s, **service.memory_mb()}

    def large(self) -> Result:
        bundle, histories = self._bundle(MILLION), half_to_offspring(self._histories(USERS, 20), self._size, MILLION)
        with self._serving(bundle) as (_, floor, service):
            _send(service, "user-", histories)
            _add_live_items(service, self._histories(_LIVE_USERS, 5))
            load = Load(service, "recommend", "user-", USERS)
            reads = {"floor": [floor], "recommend": [load], "filtered": [replace(load, query="?category=category-N")]}
            result = {"reads": _in_turn(reads), "ready_s": service.ready_s, **service.memory_mb()}
        return result | {"recall": recalls(open_bundle(bundle), histories, system_time_us())}

    def shop(self) -> Result:
        """Beside the plain service, one that checks a key and has a catalog, of which a twentieth is unavailable."""
        bundle, histories = self._bundle(self._size), self._histories(USERS, 20)
        changes = [{"item": item_id(n), "title": f"Title {n}", "available": n % 20 > 0} for n in range(self._size)]
        with (
            self._serving(bundle) as (store, _, plain),
            server(bundle, store.replace("/0", "/1"), "splitrec", "serve", key=secrets.token_hex(24)) as shop,
        ):
            for start in range(0, len(changes), MAX_BATCH):
                shop.put("/items", json=changes[start : start + MAX_BATCH]).raise_for_status()
            services = {"plain": plain, "shop": shop}
            for service in services.values():
                _send(service, "user-", histories)
            return {
                kind: _in_turn({name: [Load(of, kind, "user-", USERS, self._size)] for name, of in services.items()})
                for kind in ("recommend", "event")
            }

    def rules(self, size: int | None = None) -> Result:
        """Lists under a filter, a boost and a cap, in a catalog with five attributes."""
        size, histories = size or self._size, self._histories(USERS, 20)
        bundle, histories = self._bundle(size, has_attributes=True), half_to_offspring(histories, self._size, size)
        with self._serving(bundle) as (_, floor, service):
            _send(service, "user-", histories)
            _add_live_items(service, self._histories(_LIVE_USERS, 5))
            plain = Load(service, "recommend", "user-", USERS)
            ruled = replace(plain, query=rules.query())
            varying = rules.query(filter=rules.FILTER | {"price": {"$gte": "R", "$lte": "4R"}})
            reads = {
                "floor": floor,
                "plain": plain,
                "rules": ruled,
                "changing": ruled,
                "varying": replace(plain, query=varying),
            }
            beside = {"changing": partial(rules.changing, service.url, size)}
            result: Result = {"reads": _in_turn({name: [load] for name, load in reads.items()}, beside)}
            result |= {"ready_s": service.ready_s, **service.memory_mb()}
        if size > self._size:
            result["recall"] = recalls_under_rules(open_bundle(bundle), histories, system_time_us())
        return result | {"items": size}

    def scenario(self) -> Result:
        """A scenario with an experiment, beside the same request spelled out. Its two variants do the same work."""
        with self._serving(self._bundle(self._size, has_attributes=True)) as (_, _, service):
            _send(service, "user-", self._histories(USERS, 20))
            _add_live_items(service, self._histories(_LIVE_USERS, 5))
            body = {"settings": rules.RULES, "variants": [{"name": name, "share": 0.5} for name in "ab"]}
            service.put("/scenarios/home", json=body).raise_for_status()
            queries = {
                "spelled out": rules.query(),
                "scenario": "?scenario=home",
                "rotate": "?scenario=home&rotate=0.2",
            }
            load = Load(service, "recommend", "user-", USERS)
            return {"reads": _in_turn({name: [replace(load, query=query)] for name, query in queries.items()})}

    def trained_recall(self) -> Result:
        """An index of the trained vectors themselves, though so few would be served without one."""
        bundle = open_bundle(self._bundle(self._size, index_from=0))
        return {"recall": recalls(bundle, self._histories(USERS, 20), system_time_us())}

    def _histories(self, users: int, events: int) -> Ints:
        return np.resize(self._line, (users, events))

    def _bundle(self, size: int, index_from: int = INDEX_FROM_ITEMS, has_attributes: bool = False) -> Path:
        out = self._scratch / "bundle"
        catalog, tables = grown(self._trained.tables, size)
        catalog = rules.with_attributes(catalog, self._size) if has_attributes else catalog
        write_with_items(self._trained, catalog, tables, out, index_from)
        return out

    @contextmanager
    def _serving(self, bundle: Path) -> Iterator[tuple[str, Load, Server]]:
        with (
            redis_server() as store,
            server(bundle, store, "benchmarks.load.floor") as floor,
            server(bundle, store, "splitrec", "serve") as service,
        ):
            figures_of(Load(floor, "floor").start(1))  # it opens its connections to Redis
            yield store, Load(floor, "floor"), service


def _send(service: Server, prefix: str, histories: Ints, ahead_s: int = 0) -> None:
    """Each user's events are a day apart, and end yesterday."""
    now_s = int(time.time()) + ahead_s
    events = [
        {"user": f"{prefix}{user}", "item": item_id(item), "timestamp": now_s + _DAY_S * day}
        for user, items in enumerate(histories.tolist())
        for day, item in enumerate(items, -len(items))
    ]
    for start in range(0, len(events), MAX_BATCH):
        service.post("/events", json=events[start : start + MAX_BATCH]).raise_for_status()


def _add_live_items(service: Server, histories: Ints) -> None:
    """Each gets its vector from further users, who have it just now after a few of the model's items."""
    service.put("/items", json=[{"item": f"live-{n}"} for n in range(_LIVE_ITEMS)]).raise_for_status()
    events = [
        {"user": f"newcomer-{user}", "item": item}
        for user, items in enumerate(histories.tolist())
        for item in [*map(item_id, items), f"live-{user % _LIVE_ITEMS}"]
    ]
    for start in range(0, len(events), MAX_BATCH):
        service.post("/events", json=events[start : start + MAX_BATCH]).raise_for_status()


def _redis_memory(store: str, fill: Callable[[], None]) -> dict[str, float]:
    """Bytes for each user, by Redis's own count, less its connections' and its log's buffers."""
    client: Any = redis.Redis.from_url(store)

    def used() -> int:
        memory = client.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]

    empty = used()
    fill()
    active = used()
    for pattern in ("*state0", "*trail0"):
        for key in client.keys(pattern):
            client.expireat(key, 1)
    time.sleep(1)
    return {"active": (active - empty) / USERS, "expired": (used() - empty) / USERS}


def _batches(store: str, floor: Load, short: Load) -> dict[str, float]:
    """Requests of 500 events. So that no two events in flight share a user, the users are first copied eightfold.

    All 64 requests end at about the same time, so the events are counted as Redis stores them.
    """
    client: Any = redis.Redis.from_url(store)
    with client.pipeline(transaction=False) as pipeline:
        for user, part in product(range(USERS, 8 * USERS), ("head", "events", "state0", "trail0")):
            pipeline.copy(f"splitrec:{{user-{user % USERS}}}:{part}", f"splitrec:{{user-{user}}}:{part}")
        pipeline.execute()

    def stored() -> np.ndarray:
        return np.array([client.info("commandstats")["cmdstat_rpush"]["calls"], time.monotonic()])

    floors, rates = [], []
    for _ in range(_BATCH_ROUNDS):
        floors.append(figures_of(floor.start(_BATCH_SECONDS))["per_s"])
        wrk = replace(short, kind="batch", users=8 * USERS).start(_BATCH_SECONDS + 1)
        before = stored()
        time.sleep(_BATCH_SECONDS)
        rates.append(float(np.divide(*(stored() - before))))
        figures_of(wrk)
        time.sleep(64 * 500 / rates[-1])  # for what wrk left unanswered
    return {"floor_per_s": median(floors), "events_per_s": median(rates)}


def _in_turn(works: Mapping[str, list[Load]], beside: Mapping[str, Callable[[], Any]] | None = None) -> Result:
    """The median figures of each work's first load. Any others run beside it, as does its context in `beside`."""
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in works}
    for _ in range(_ROUNDS):
        for name, loads in works.items():
            with (beside or {}).get(name, nullcontext)():
                figures, *_others = map(figures_of, [load.start(_SECONDS) for load in loads])
            print(f"  {name}: {figures}", flush=True)
            rounds[name].append(figures)
            time.sleep(0.5 + 2 * figures["p99_ms"] / 1000)  # for what wrk left unanswered
    return {name: {key: median(run[key] for run in runs) for key in runs[0]} for name, runs in rounds.items()}


PARTS: dict[str, Callable[[Bench], Result]] = {
    "small": Bench.small,
    "large": Bench.large,
    "shop": Bench.shop,
    "trained-recall": Bench.trained_recall,
    "rules": Bench.rules,
    "scenario": Bench.scenario,
    "large-rules": partial(Bench.rules, size=MILLION),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("events", type=Path, help="the log that the bundle was trained on")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add_results_flags(parser)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(flags.bundle, flags.events, Path(scratch))
        for part in flags.parts:
            print(results_from(flags).get_or_run("speed", part, partial(PARTS[part], bench)))


if __name__ == "__main__":
    main()
