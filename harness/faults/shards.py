"""Who is served while one shard of a cluster is down."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
from redis.crc import key_slot

from harness.redis_servers import SLOTS

_CLIENTS = 16


def shard_of(user: str) -> int:
    """The place among `redis_cluster`'s nodes of the one that holds a user whose id needs no percent-encoding."""
    return next(at for at, (_, last) in enumerate(SLOTS) if key_slot(user.encode()) <= last)


def answers_by_shard(url: str, down: int, duration_s: float) -> dict[str, Counter[int]]:
    """The statuses that the users of the shard that is `down` get, those of the others, and those of `ready`."""
    end_s = time.monotonic() + duration_s

    def ask(client_number: int) -> list[tuple[str, int]]:
        answers: list[tuple[str, int]] = []
        with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
            for user in (f"shopper-{client_number}-{number}" for number in itertools.count()):
                group = "down" if shard_of(user) == down else "others"
                answers.append((group, client.get(f"/recommend/{user}").status_code))
                answers.append((group, client.post("/events", json={"user": user, "item": "any"}).status_code))
                answers.append(("ready", client.get("/health/ready").status_code))
                if time.monotonic() > end_s:
                    break
        return answers

    statuses = {group: Counter[int]() for group in ("down", "others", "ready")}
    with ThreadPoolExecutor(_CLIENTS) as pool:
        for group, status in itertools.chain(*pool.map(ask, range(_CLIENTS))):
            statuses[group][status] += 1
    return statuses
