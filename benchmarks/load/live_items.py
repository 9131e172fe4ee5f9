"""What a catalog of live items costs, beside the same catalog in a bundle."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.load.shop import DAY_S, EVENTS, USERS, in_batches
from benchmarks.results import Result
from harness.rig import Load, in_turn, redis_server, server
from harness.servers import Server
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.training.export.refresh import refresh_bundle

ITEMS = 100_000


def feed(like: Catalog) -> list[dict[str, Any]]:
    """Each item has the categories and the attributes of one of the model's, with a price up to a third off."""
    rng, found = np.random.default_rng(0), []
    for number, row in enumerate(rng.integers(len(like), size=ITEMS).tolist()):
        attributes = like.attributes_of(row)
        attributes["price"] = round(attributes.get("price", 20) * rng.uniform(0.67, 1.33), 2)
        title = f"{like.titles[row] or 'A product with a title'}, model {number}"
        found.append(
            {"item": f"live-{number}", "title": title, "categories": like.categories[row], "attributes": attributes}
        )
    return found


def measure(trained: Path, scratch: Path) -> Result:
    like = open_bundle(trained).catalog
    items = feed(like)
    ids, titles, categories, fields = ([own[n] for own in items] for n in ("item", "title", "categories", "attributes"))
    refresh_bundle(trained, Catalog(ids, titles, categories).with_fields(fields), scratch / "refreshed")
    with redis_server() as store:
        with server(trained, store, "splitrec", "serve") as first:
            sent_s = [_cpu_s_to_send(first, items) for _ in range(2)]
        with (
            server(trained, store, "splitrec", "serve") as live,
            server(scratch / "refreshed", store.replace("/0", "/1"), "splitrec", "serve") as bundled,
        ):
            ready_s, load = live.cpu_s(), Load(live, "/recommend/user-<user>", users=USERS)
            for service in (live, bundled):
                in_batches(service, "POST", "/events", _events(like.ids + [own["item"] for own in items]))
            time.sleep(1)
            reads = in_turn({"live": load, "bundled": replace(load, server=bundled)}, 5, 2)
    return {"ready_cpu_s": ready_s, "sent_cpu_s": sent_s[0], "sent_again_cpu_s": sent_s[1], "reads": reads}


def _cpu_s_to_send(service: Server, items: list[dict[str, Any]]) -> float:
    before_s = service.cpu_s()
    in_batches(service, "PUT", "/items", items)
    return service.cpu_s() - before_s


def _events(ids: list[str]) -> list[dict[str, Any]]:
    """A few items have most of them."""
    rng, now_s = np.random.default_rng(0), int(time.time())
    chosen = rng.permutation(len(ids))[(len(ids) * rng.random((USERS, EVENTS)) ** 4).astype(int)]
    return [
        {"user": f"user-{user}", "item": ids[item], "timestamp": now_s - DAY_S * (EVENTS - step)}
        for (user, step), item in np.ndenumerate(chosen)
    ]
