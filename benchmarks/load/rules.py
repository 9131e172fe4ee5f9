"""A shop's attributes, the rules that the benchmark asks under, and a feed that changes prices and stock."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import httpx
import numpy as np

from harness.catalogs import item_id
from harness.rig import LOAD_CORE
from splitrec.model.catalog.catalog import Catalog

CHANGES_PER_S, _REQUESTS_PER_S, _BRANDS = 1000, 10, 200
_STOCKS = [("DE",), ("DE", "FR"), ("DE", "FR", "IT"), ("FR",), ()]

FILTER = {"price": {"$lte": 50}, "stock": "DE", "$not": {"sale": True}}
RULES: dict[str, Any] = {
    "filter": FILTER,
    "boosts": [{"filter": {"brand": "own"}, "factor": 1.5}],
    "caps": {"brand": 2},
}


def query(**changes: Any) -> str:
    texts = {name: json.dumps(value, separators=(",", ":")) for name, value in (RULES | changes).items()}
    return "?" + urlencode(texts)


def varying_query() -> str:
    """With another range of prices in every request: from under 10, to between 40 and 50."""
    prices = {"price": {"$gte": 111, "$lte": 222}}
    return query(filter=FILTER | prices).replace("111", "<fraction>").replace("222", "4<fraction>")


def with_attributes(catalog: Catalog, trained: int) -> Catalog:
    """Half of the grown items have their parent's brand, so that a cap on it binds, and a price near their parent's."""
    rng, size = np.random.default_rng(0), len(catalog)
    parents = np.arange(size) % trained
    brands = np.where(
        rng.random(size) < 0.5, rng.integers(_BRANDS, size=trained)[parents], rng.integers(_BRANDS, size=size)
    )
    names = ["own" if number % 20 == 0 else f"brand-{number}" for number in range(_BRANDS)]
    fields: dict[str, list[Any]] = {
        "price": (rng.lognormal(3.5, 0.9, trained)[parents] * rng.lognormal(0, 0.3, size)).round(2).tolist(),
        "brand": [names[brand] for brand in brands],
        "stock": [_STOCKS[kind] for kind in rng.integers(len(_STOCKS), size=size)],
        "sale": (rng.random(size) < 0.2).tolist(),
        "rating": (rng.integers(10, 51, size) / 10).tolist(),
    }
    return replace(catalog, fields=fields)


@contextmanager
def changing(url: str, items: int) -> Iterator[None]:
    """Sends changes at a steady rate, whatever the replies' delay. Fails unless all were taken."""
    is_done, failures = threading.Event(), list[BaseException]()

    def run() -> None:
        os.sched_setaffinity(0, {LOAD_CORE})
        try:
            asyncio.run(_send_changes(url, items, is_done))
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()
    if failures:
        raise failures[0]


async def _send_changes(url: str, items: int, is_done: threading.Event) -> None:
    rng, started_s, sent = np.random.default_rng(), time.monotonic(), list[asyncio.Task[httpx.Response]]()
    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
        while not is_done.is_set():
            changes = [
                {
                    "item": item_id(item),
                    "attributes": {"stock": _STOCKS[rng.integers(len(_STOCKS))]}
                    if item % 2
                    else {"price": round(rng.lognormal(3.5, 0.95), 2)},
                }
                for item in rng.integers(items, size=CHANGES_PER_S // _REQUESTS_PER_S).tolist()
            ]
            sent.append(asyncio.create_task(client.put("/items", json=changes)))
            await asyncio.sleep(started_s + len(sent) / _REQUESTS_PER_S - time.monotonic())
        for reply in await asyncio.gather(*sent):
            reply.raise_for_status()
