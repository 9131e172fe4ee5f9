"""The busiest kinds of request, each beside the floor route, and what a worker and Redis need for them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import redis

from benchmarks.load import rules
from benchmarks.load.recall import recalls
from benchmarks.load.shop import DAY_S, EVENT, EVENTS, USERS, Goods, Shop, open_shop
from benchmarks.results import Result
from harness.rig import Load, figures_of, in_turn
from splitrec.model.bundle.bundle import open_bundle
from splitrec.service.engine import system_time_us

_ROUNDS, _SECONDS = 5, 2
_LONG_USERS = 400  # so many that none gets the 250 more events which would have it trimmed


def main_loads(shop: Shop) -> dict[str, Load]:
    return {
        "floor": shop.floor,
        "recommend": shop.lists(),
        "floor, alone": replace(shop.floor, connections=1),
        "alone": replace(shop.lists(), connections=1),
        "rules": shop.lists(rules.query()),
        "rotate": shop.lists("?scenario=home&rotate=0.2"),
    }


def event_loads(shop: Shop) -> dict[str, Load]:
    """These change the users, so they come after the others."""
    return {"floor": shop.floor, "event": shop.load("/events", "POST", EVENT)}


def measure(goods: Goods, with_long_histories: bool) -> Result:
    with open_shop(goods) as shop:
        result: Result = {"items": goods.size, "redis": _redis_memory(shop), "ready_s": shop.service.ready_s}
        shop.add_extras()
        reads = main_loads(shop) | {"varying": shop.lists(rules.varying_query()), "changing": shop.lists(rules.query())}
        beside = {"changing": partial(rules.changing, shop.service.url, goods.size)}
        events = event_loads(shop)
        if with_long_histories:
            shop.send("long-", goods.histories(_LONG_USERS, 1000))
            # With its newest event ahead of the clock, all that the bot sends is late.
            shop.send("bot-", goods.histories(1, 1000), ahead_s=DAY_S + 3000)
            reads |= {"long": shop.load("/recommend/long-<user>", users=_LONG_USERS), "flooded": shop.lists()}
            flood = shop.load("/events", "POST", EVENT.replace("user-", "bot-"), users=1, connections=16)
            beside["flooded"] = partial(_running, flood)
            events["long"] = shop.load("/events", "POST", EVENT.replace("user-", "long-"), users=_LONG_USERS)
        result["reads"] = in_turn(reads, _ROUNDS, _SECONDS, beside)
        result["events"] = in_turn(events, _ROUNDS, _SECONDS)
        result |= shop.service.memory_mb()
    return result | {"recall": recalls(open_bundle(goods.bundle), goods.histories(USERS, EVENTS), system_time_us())}


@contextmanager
def _running(load: Load) -> Iterator[None]:
    wrk = load.start(_SECONDS)
    yield
    figures_of(wrk)


def _redis_memory(shop: Shop) -> dict[str, float]:
    """Sends the users' events. Gives bytes for each by Redis's own count, less its clients' and log's buffers."""
    client: Any = redis.Redis.from_url(shop.store)

    def used() -> int:
        memory = client.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]

    empty = used()
    shop.send("user-", shop.goods.histories(USERS, EVENTS))
    active = used()
    states = sum(client.memory_usage(key) for pattern in ("*state0", "*trail0") for key in client.keys(pattern))
    time.sleep(1)
    return {"active": (active - empty) / USERS, "expired": (active - empty - states) / USERS}
