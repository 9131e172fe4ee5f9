"""Makes a sample of everything that splitrec stores, and of the answers that it gives from it.

python -m tests.formats.sample tests/formats/NAME
"""

import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from redis import Redis

from harness.redis_servers import RedisServer
from harness.servers import serving
from splitrec.demo.shop import write_shop
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import DataFiles
from splitrec.training.train import train
from tests.support.commands import output_of
from tests.support.data import T0
from tests.support.replies import ok, post, recommend, threads, wait_for_counts
from tests.support.workers import Worker

USERS = ("org/42", "trimmed", "buyer", "fan-0")
FANS = [f"fan-{number}" for number in range(12)]
LIVE, DELETED_LIVE = "größe 42", "short-lived"
_FOREVER = ("--state-ttl-s", 10**9, "--retention-s", 10**9)
_SETTINGS = Settings(width=8, epochs=3, neighbors=4, goal_types=("purchase",), negative_types=("dislike",))


def answers(client, items):
    return {
        "threads": {user: threads(client, user) for user in USERS},
        "items": {item: client.get(f"/items/{item}").json() for item in items},
        "scenarios": ok(client.get("/scenarios")),
        "results": ok(client.get("/scenarios/home/results")),
    }


def counts(bundle, store):
    """How many users have counted for each item."""
    with Worker(bundle, store) as worker:
        worker.run(worker.engine.trends.sync(may_write=False))
        trends = worker.engine.pipeline.live.trends
        return {item: int(trends.users[row]) for item, row in trends.rows.items()}


def exports(store, folder):
    files = {"--out": folder / "events.jsonl", "--items": folder / "items.jsonl"}
    output_of("export", "--store", store, *(part for pair in files.items() for part in pair))
    return {path.stem: sorted(path.read_text(encoding="utf-8").splitlines()) for path in files.values()}


def _publish_model(models, scratch):
    shop = write_shop(scratch, end_s=T0, shoppers=3000)
    train(DataFiles(shop.events, shop.items), scratch / "bundle", _SETTINGS)
    bundle = open_bundle(scratch / "bundle")
    assert all([bundle.runtime.types, bundle.catalog.fields, bundle.partners, bundle.ranker])
    registry_at(models).publish(bundle, keep=2)
    (models / ".lock").unlink(missing_ok=True)
    return bundle


def _put_items(client, changed, hidden, deleted):
    fields = {"group": "g", "url": "/p/42", "image": "/i/42.jpg", "added_at": T0}
    attributes = {"price": 19.9, "stock": ["DE", "FR"], "sale": True, "Note": "a|b"}
    changes = [
        {"item": LIVE, "title": "Größe", "categories": ["Camping"], "attributes": attributes, **fields},
        {"item": changed, "title": None, "categories": ["a|b"], "attributes": {"price": None, "cost": 3}},
        {"item": hidden, "available": False},
        {"item": DELETED_LIVE, "title": "Soon gone"},
    ]
    ok(client.put("/items", json=changes))
    for item in (deleted, DELETED_LIVE):
        ok(client.delete(f"/items/{item}"))


def _send_events(client, ids):
    post(client, "org/42", (ids[10], T0 + 2), (LIVE, T0 + 3), ("unknown", T0 + 4))
    post(client, "org/42", (ids[40], T0 + 1))
    post(client, "trimmed", *[(ids[20 + second], T0 + second) for second in range(6)])
    typed = [
        {"item": ids[10], "type": "view", "id": "é"},
        {"item": ids[10], "type": "purchase", "id": "order-1", "value": 89.9},
        {"item": ids[50], "type": "dislike", "id": "d\uffff"},
    ]
    ok(client.post("/events", json=[{"user": "buyer", "timestamp": T0 + at} | own for at, own in enumerate(typed)]))


def _run_experiments(client, item):
    """The first ends, and its results stay under `previous`."""
    for names in (["a", "b"], ["a", "c"]):
        variants = [{"name": name, "share": 0.5} for name in names]
        settings = {"k": 3, "filter": {"price": {"$lte": 500}}, "fields": ["price"]}
        ok(client.put("/scenarios/home", json={"settings": settings, "variants": variants}))
        for fan in FANS:
            shown = recommend(client, fan, scenario="home", rotate=0.2)
            click = {"user": fan, "item": item, "type": "view", "recommendation": shown["id"]}
            ok(client.post("/events", json=[click, {"user": fan, "item": item, "type": "purchase", "value": 12.5}]))
        time.sleep(1)


def _fill(models, bundle, store, scratch):
    ids = bundle.catalog.ids
    with serving(models, store, "--history-limit", 4, *_FOREVER) as client:
        _put_items(client, *ids[:3])
        _send_events(client, ids)
        wait_for_counts()
        with Worker(bundle, store) as worker:
            worker.run(worker.engine.trends.sync())
            last_number = worker.run(worker.store.read_counts(0)).batches[-1][0]
            worker.run(worker.store.put_snapshot(last_number, worker.engine.pipeline.live.trends.pack()))
        _run_experiments(client, ids[30])
        found = answers(client, [*ids[:4], LIVE, DELETED_LIVE])
    return found | {"counts": counts(bundle, store), "exports": exports(store, scratch)}


def write_sample(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, RedisServer() as redis:
        bundle = _publish_model(folder / "models", Path(scratch))
        stores = {"redis": redis.url, "sqlite": f"sqlite:///{scratch}/store.db"}
        expected = {name: _fill(folder / "models", bundle, url, Path(scratch)) for name, url in stores.items()}
        with Redis.from_url(redis.url) as client:
            dumps = {key.decode(): client.dump(key).hex() for key in sorted(client.keys())}
        with closing(sqlite3.connect(f"{scratch}/store.db")) as db:
            db.execute("VACUUM INTO ?", [str(folder / "store.sqlite")])
    for name, value in (("redis", dumps), ("answers", expected)):
        (folder / f"{name}.json").write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
