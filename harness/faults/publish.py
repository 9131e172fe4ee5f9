"""A publish over many long histories, none of which has a state for the new model. It needs Linux and two cores."""

import asyncio
import json
import os
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from harness import Result
from harness.catalogs import backwards
from harness.faults.traffic import Traffic, is_same_list
from harness.redis_servers import RedisServer
from harness.rig import LOAD_CORE, SERVER_CORE
from harness.servers import SPLITREC, Server, pinned, serving, wait_until
from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.training.export.refresh import write_with_items

USERS, EVENTS = 2000, 1000
_HISTORIES = 20  # so many are sent, and the other users get copies of them
_READS, _READS_PER_S = 700, 50
_START_S, _AT_S = 1_700_000_000, 1_750_000_000


def publish_over_long_histories(bundle: Bundle, result: Result) -> None:
    """Reads are timed before and after a publish. A second change of model then comes under writers, and is audited."""
    with tempfile.TemporaryDirectory() as scratch, RedisServer(prefix=pinned(LOAD_CORE)) as redis:
        folder, other = Path(scratch, "models"), Path(scratch, "other")
        write_with_items(bundle, *backwards(bundle.catalog, bundle.tables), other)
        registry_at(folder).publish(bundle, keep=2)
        with serving(folder, redis.url, command=[*pinned(SERVER_CORE), *SPLITREC]) as server:
            histories = _load(server, redis.client, bundle)
            result["usual"] = asyncio.run(_read(server, range(_READS)))
            registry_at(folder).publish(newer := open_bundle(other), keep=2)
            wait_until(lambda: server.workers_on(newer.id), "the swap")
            result["published"] = asyncio.run(_read(server, range(_READS)))
            result["rebuilt_s"] = _wait_for_rebuilds(server)

            redis.client.delete(*redis.client.keys("*:state0"))  # the first model's, so that it is new again
            traffic = Traffic([server], bundle.catalog.ids[:120])
            with traffic.flowing():
                registry_at(folder).roll_back()
                wait_until(lambda: server.workers_on(bundle.id), "the rollback")
                under_writers = asyncio.run(_read(server, range(USERS - _READS, USERS)))
            _wait_for_rebuilds(server)
            result |= traffic.audit((f"long-{n}", event["item"]) for n, sent in enumerate(histories) for event in sent)
            for reads in (result["usual"], result["published"], under_writers):
                result["answers"] = dict(Counter(result["answers"]) + Counter(reads["answers"]))
            for user in range(USERS):
                missing = EVENTS - redis.client.llen(f"splitrec:{{long-{user}}}:events")
                result["lost"] += max(0, missing)
                result["extra"] += max(0, -missing)
            for user in range(USERS - _HISTORIES, USERS):
                asked = ({"user": f"long-{user}"}, {"events": histories[user % _HISTORIES]})
                lists = [server.post("/recommend", json=who | {"at": _AT_S}).json() for who in asked]
                result["wrong_lists"] += lists[0]["source"] != "threads" or not is_same_list(*lists)
            result["events"] += USERS * EVENTS


def _load(server: Server, redis: Any, bundle: Bundle) -> list[list[dict[str, Any]]]:
    rng, ids, histories = np.random.default_rng(0), bundle.catalog.ids, []
    for user in range(_HISTORIES):
        items = rng.integers(len(ids), size=EVENTS)
        histories.append([{"item": ids[item], "timestamp": _START_S + 3600 * at} for at, item in enumerate(items)])
        server.post("/events", json=[{"user": f"long-{user}", **event} for event in histories[-1]]).raise_for_status()
    for user, part in product(range(_HISTORIES, USERS), ("head", "events", "state0", "trail0")):
        redis.copy(f"splitrec:{{long-{user % _HISTORIES}}}:{part}", f"splitrec:{{long-{user}}}:{part}")
    return histories


async def _read(server: Server, users: range) -> Result:
    """One read for each user, at a fixed rate. A read's time counts from when it was due."""
    answers, sources, took_ms = Counter[str](), Counter[str](), []

    async def read(user: int, due_s: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.base_url.port)
        await asyncio.sleep(due_s - time.perf_counter())
        writer.write(b"GET /recommend/long-%d HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n" % user)
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        took_ms.append(1000 * (time.perf_counter() - due_s))
        writer.close()
        answers[head.split()[1].decode()] += 1
        sources[json.loads(body).get("source", "none")] += 1

    cores, started_s = os.sched_getaffinity(0), time.perf_counter()
    os.sched_setaffinity(0, {LOAD_CORE})
    async with asyncio.TaskGroup() as reads:
        for number, user in enumerate(users):
            await asyncio.sleep(started_s + number / _READS_PER_S - time.perf_counter())
            reads.create_task(read(user, started_s + (number + 0.5) / _READS_PER_S))
    os.sched_setaffinity(0, cores)
    percentiles = {f"p{p}_ms": float(np.percentile(took_ms, p)) for p in (50, 99)}
    return {"answers": dict(answers), "sources": dict(sources), **percentiles}


def _wait_for_rebuilds(server: Server) -> float:
    started_s = time.monotonic()
    wait_until(lambda: 'queue="rebuilds"} 0.0' in server.get("/metrics").text, "the rebuilds", timeout_s=300)
    return time.monotonic() - started_s
