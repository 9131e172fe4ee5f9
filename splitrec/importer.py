"""Sending a log to a running service."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

import httpx
import numpy as np
import orjson

from model.errors import SplitrecError
from model.times import format_time
from service.http.requests import MAX_BODY_BYTES, NDJSON
from training.logs.events import Log
from training.progress import Progress

_BATCH_EVENTS = 5000
_PAUSES_S = (0.5, 1, 2, 4, 8, 15)


def send_log(log: Log, url: str, progress: Progress) -> Counter[str]:
    """How many events got each status. Every event has a time, so sending one twice stores it once."""
    counts: Counter[str] = Counter()
    progress.stage("Importing")
    with closing(_connect(url)) as client:
        for rows, body in _batches(log):
            reply = _post(client, body, progress)
            if reply.status_code != 200:
                raise SplitrecError(
                    f"{_refusal(reply, [int(log.lines[row]) for row in rows])}. {counts.total():,} of {len(log):,} "
                    "events were sent before that, and it is safe to import the whole log again"
                )
            tenths = 10 * counts.total() // len(log)
            counts.update(result["status"] for result in reply.json()["results"])
            progress.advance(counts.total() / len(log))
            if 10 * counts.total() // len(log) > tenths:
                progress.note(f"{counts.total():,} of {len(log):,} events")
    return counts


def _connect(url: str) -> httpx.Client:
    try:
        client = httpx.Client(base_url=url, timeout=httpx.Timeout(120, connect=5))
        client.get("/health/live").raise_for_status().json()["model"]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        reason = (
            str(error).splitlines()[0]
            if isinstance(error, httpx.TransportError) and str(error)
            else "it is something else"
        )
        raise SplitrecError(
            f"no splitrec service answers at --url: {reason}. Is `splitrec serve` running there?"
        ) from None
    return client


def _batches(log: Log) -> Iterator[tuple[list[int], bytes]]:
    """User by user in time order, which the service takes without replays. Ties keep their file order."""
    rows: list[int] = []
    body = bytearray()
    for row in np.lexsort((log.time_us, log.users.index)).tolist():
        event = {
            "user": log.users[row],
            "item": log.items[row],
            "timestamp": format_time(int(log.time_us[row])),
            "id": log.ids[row],
            "type": log.types[row],
        }
        line = orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
        if len(rows) == _BATCH_EVENTS or len(body) + len(line) > MAX_BODY_BYTES:
            yield rows, bytes(body)
            rows, body = [], bytearray()
        rows.append(row)
        body += line
    yield rows, bytes(body)


def _post(client: httpx.Client, body: bytes, progress: Progress) -> httpx.Response:
    for pause_s in (*_PAUSES_S, None):
        try:
            reply = client.post("/events", content=body, headers={"Content-Type": NDJSON})
        except httpx.TransportError as error:
            reply = httpx.Response(503, json={"detail": f"the connection failed ({error!r})"})
        if reply.status_code != 503 or pause_s is None:
            break
        progress.note(f"The service is unavailable; trying again in {pause_s} s")
        time.sleep(pause_s)
    return reply


def _refusal(reply: httpx.Response, lines: list[int]) -> str:
    if reply.status_code == 422:
        problem = reply.json()["detail"][0]
        return f"the service refused line {lines[problem['loc'][1]]}: {problem['msg']}"
    return f"the service answered {reply.status_code}: {reply.text[:200]!r}"
