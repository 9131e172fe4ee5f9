"""A service under test, with users, live items and a scenario, beside the floor route."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.load import rules
from harness.catalogs import grown, half_to_offspring, item_id
from harness.rig import Load, figures_of, redis_server, server
from harness.servers import Server
from splitrec.model.arrays import Ints
from splitrec.model.bundle.bundle import open_bundle
from splitrec.service.requests.schemas import MAX_BATCH
from splitrec.training.data.histories import Histories
from splitrec.training.export.refresh import write_with_items

USERS, EVENTS, DAY_S = 5000, 20, 86_400
EVENT = '{"user": "user-<user>", "item": "item-<item>", "timestamp": <time>}'
_LIVE_ITEMS, _LIVE_USERS = 200, 4000


class Goods:
    """A trained model, with a catalog of some size that has five attributes, and histories from its log."""

    def __init__(self, trained: Path, log: Histories, size: int | None, out: Path) -> None:
        source = open_bundle(trained)
        self.bundle, self.types = out, [name for name in source.runtime.types.names if name]
        self._trained, self.size = len(source.catalog), size or len(source.catalog)
        line = np.array([source.catalog.index.get(item, -1) for item in log.item_ids])[log.items]
        self._line = line[line >= 0]  # the log's histories, end to end
        if not out.exists():
            catalog, tables = grown(source.tables, self.size)
            write_with_items(source, rules.with_attributes(catalog, self._trained), tables, out)

    def histories(self, users: int, events: int) -> Ints:
        return half_to_offspring(np.resize(self._line, (users, events)), self._trained, self.size)


@dataclass(frozen=True)
class Shop:
    goods: Goods
    store: str
    service: Server
    floor: Load

    def load(self, path: str, method: str = "GET", body: str = "", **more: int) -> Load:
        return replace(Load(self.service, path, method, body, USERS, self.goods.size), **more)  # type: ignore[arg-type]

    def lists(self, query: str = "") -> Load:
        return self.load(f"/recommend/user-<user>{query}")

    def send(self, prefix: str, histories: Ints, ahead_s: int = 0) -> None:
        """Each user's events are a day apart, and end yesterday. Every fifth has the model's second type, if any."""
        now_s, types = int(time.time()) + ahead_s, self.goods.types[:2]
        events = [
            {"user": f"{prefix}{user}", "item": item_id(item), "timestamp": now_s + DAY_S * day}
            | ({"type": types[-(day % 5 == 0)]} if types else {})
            for user, items in enumerate(histories.tolist())
            for day, item in enumerate(items, -len(items))
        ]
        in_batches(self.service, "POST", "/events", events)

    def fill(self) -> None:
        self.send("user-", self.goods.histories(USERS, EVENTS))
        self.add_extras()

    def add_extras(self) -> None:
        """Each live item gets its vector from further users, who have it just now after a few of the model's items."""
        in_batches(self.service, "PUT", "/items", [{"item": f"live-{n}"} for n in range(_LIVE_ITEMS)])
        events = [
            {"user": f"newcomer-{user}", "item": item}
            for user, items in enumerate(self.goods.histories(_LIVE_USERS, 5).tolist())
            for item in [*map(item_id, items), f"live-{user % _LIVE_ITEMS}"]
        ]
        in_batches(self.service, "POST", "/events", events)
        variants = [{"name": name, "share": 0.5} for name in "ab"]
        for name, settings in {"home": rules.RULES, "plain": {}}.items():
            self.service.put(f"/scenarios/{name}", json={"settings": settings, "variants": variants}).raise_for_status()
        time.sleep(1)  # for the counts


@contextmanager
def open_shop(goods: Goods) -> Iterator[Shop]:
    with (
        redis_server() as store,
        server(goods.bundle, store, "harness.floor") as floor_server,
        server(goods.bundle, store, "splitrec", "serve") as service,
    ):
        floor = Load(floor_server, "/health/ready")
        figures_of(floor.start(1))  # it opens its connections to Redis
        yield Shop(goods, store, service, floor)


def in_batches(service: Server, method: str, path: str, values: Sequence[Any]) -> None:
    for start in range(0, len(values), MAX_BATCH):
        service.request(method, path, json=values[start : start + MAX_BATCH]).raise_for_status()
