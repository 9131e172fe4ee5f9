"""Memory stays in proportion to what a worker is sent, and the store's to what the shop has."""

import sys
import tracemalloc
import uuid

import pytest
from redis import Redis

from harness.servers import serving
from splitrec.model.attributes.filters import among
from splitrec.model.attributes.matching import Boost
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters
from splitrec.service.catalog.items import pack_item
from splitrec.transfer.exporter import Exporter
from tests.support.pipelines import similar_to
from tests.support.replies import ok
from tests.support.workers import Worker


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_many_attributes_take_memory_in_proportion_to_their_body(bundle_path, tmp_path):
    items = [{"item": f"i{n}", "attributes": {f"{name}": name % 10 for name in range(200)}} for n in range(2200)]
    with serving(bundle_path, f"sqlite:///{tmp_path}/store.db") as server:
        before = server.memory_mb()
        ok(server.put("/items", json=items))
        assert server.memory_mb()["peak_mb"] - before["peak_mb"] < 200


def test_large_filters_and_boosts_are_not_all_kept(bundle):
    pipeline = Pipeline.of(bundle)
    tracemalloc.start()
    try:
        for number in range(100):
            rule = among("brand", [f"{number}-{value}".ljust(1000) for value in range(1000)])
            similar_to(pipeline, "tent", filters=Filters(where=rule), boosts=[Boost(rule, 2)])
        assert tracemalloc.get_traced_memory()[0] < 30e6
    finally:
        tracemalloc.stop()


def turn_over(worker, day, count):
    """A day's items come, and those of two days before go."""
    replica = worker.engine.replica
    gone = {"title": None, "categories": [], "available": False, "deleted": True}
    worker.run(replica.put([pack_item(f"{day}-{n}", {"title": f"Story {n}"}) for n in range(count)]))
    worker.run(replica.put([pack_item(f"{day - 2}-{n}", gone) for n in range(count)]))
    worker.run(replica.fold_deletions())


def test_a_catalog_that_turns_over_levels_off(bundle, redis_url, monkeypatch):
    monkeypatch.setattr("splitrec.service.catalog.deletions.REMEMBERED_DELETIONS", 3000)
    sizes, prefix = [], uuid.uuid4().hex
    with Worker(bundle, redis_url, key_prefix=prefix) as worker, Redis.from_url(redis_url) as redis:
        for day in range(10):
            turn_over(worker, day, 1000)
            sizes.append(sum(redis.memory_usage(key, samples=0) for key in redis.keys(f"{prefix}:*")))
        assert len(worker.engine.pipeline.catalog.deleted) == 3500
    assert sizes[-1] < 1.05 * sizes[4]


@pytest.mark.parametrize("store", ["redis", "sqlite"])
def test_a_folded_deletion_holds_for_every_worker_and_export(request, bundle, tmp_path, monkeypatch, store):
    monkeypatch.setattr("splitrec.service.catalog.replica._DELETION_RECORDS_KEPT", 2)
    monkeypatch.setattr("splitrec.service.catalog.deletions.REMEMBERED_DELETIONS", 15)
    is_redis = store == "redis"
    url = request.getfixturevalue("redis_url") if is_redis else f"sqlite:///{tmp_path}/store.db"
    own = {"key_prefix": uuid.uuid4().hex} if is_redis else {}
    with Worker(bundle, url, **own) as first, Worker(bundle, url, **own) as behind, Worker(bundle, url, **own) as new:
        first.run(first.engine.replica.put([pack_item(item, {"title": item}) for item in ("capo", "0-0")]))
        behind.run(behind.engine.replica.sync())
        first.run(first.engine.replica.put([pack_item(item, {"deleted": True}) for item in ("tent", "tarp", "capo")]))
        for day in range(5):
            turn_over(first, day, 4)
        first.run(first.engine.replica.put([pack_item("tarp", {"title": "Back"})]))
        assert first.run(first.store.read_item("tent")) is None
        for worker in (first, behind, new):
            worker.run(worker.engine.replica.sync())
            found = [
                item for item in ("tent", "tarp", "capo", "0-0", "4-0") if worker.run(worker.engine.replica.read(item))
            ]
            assert found == ["tarp", "4-0"]
            assert not {"tent", "capo", "0-0"} & {entry.item for entry in worker.recommend("u", k=500).items}

        async def deleted():
            return {row["item"] async for row in Exporter(first.store, print).item_rows(None) if "item_deleted" in row}

        assert first.run(deleted()) & {"tent", "tarp", "capo", "0-0"} == {"tent", "capo", "0-0"}
