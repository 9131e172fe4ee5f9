"""Makes a sample of everything that splitrec stores, and of the answers that it gives from it.

python -m tests.formats.sample tests/formats/NAME
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from redis import Redis

from benchmarks.redis_servers import RedisServer
from benchmarks.servers import serving
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.registry import publish
from splitrec.model.settings import Settings
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_items
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.export.refresh import write_with_items
from splitrec.training.fit import Fitting
from tests.support.data import T0
from tests.support.replies import ok, post, recommend, threads
from tests.support.small_shop import write_shop

USERS = ("org/42", "trimmed")
_ITEMS = ("tent", "tarp", "größe 42")
_FOREVER = ("--state-ttl-s", 10**9, "--retention-s", 10**9)


def answers(client):
    return {
        "threads": [threads(client, user) for user in USERS],
        "lists": [recommend(client, user, at=T0 + 100, k=5)["items"] for user in USERS],
        "items": [ok(client.get(f"/items/{item}")) for item in _ITEMS],
    }


def _publish_models(models, scratch):
    """One bundle without an index, and then one with."""
    shop = write_shop(scratch, end_s=T0, shoppers=100)
    settings = Settings(width=8, epochs=10, neighbors=4, lanes=16)
    write_bundle(Fitting(arrange(read_log(shop.events))[0], settings, read_items(shop.items)).run(), scratch / "exact")
    exact = open_bundle(scratch / "exact")
    write_with_items(exact, exact.catalog, exact.runtime.tables, scratch / "indexed", 0)
    for name in ("exact", "indexed"):
        publish(open_bundle(scratch / name), models, keep=2)
    (models / ".lock").unlink(missing_ok=True)


def _fill(models, store):
    with serving(models, store, "--history-limit", 4, *_FOREVER) as client:
        post(client, USERS[0], ("tent", T0 + 2), ("größe 42", T0 + 3))
        post(client, USERS[0], ("capo", T0 + 1))
        ok(client.post("/events", json={"user": USERS[0], "item": "tarp", "timestamp": T0, "id": "é", "type": "view"}))
        post(client, USERS[1], *[("coffee-beans", T0 + second) for second in range(6)])
        changes = [{"title": None, "categories": ["a|b"]}, {"available": False}, {"title": "Größe"}]
        ok(client.put("/items", json=[{"item": item} | change for item, change in zip(_ITEMS, changes, strict=True)]))
        return answers(client)


def write_sample(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, RedisServer() as redis:
        _publish_models(folder / "models", Path(scratch))
        expected = _fill(folder / "models", redis.url)
        with Redis.from_url(redis.url) as client:
            dumps = {key.decode(): client.dump(key).hex() for key in sorted(client.keys())}
        assert _fill(folder / "models", f"sqlite:///{scratch}/store.db") == expected
        with closing(sqlite3.connect(f"{scratch}/store.db")) as db:
            db.execute("VACUUM INTO ?", [str(folder / "store.sqlite")])
    for name, value in (("redis", dumps), ("answers", expected)):
        (folder / f"{name}.json").write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
