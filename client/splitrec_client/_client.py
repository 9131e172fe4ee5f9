"""A method for each route."""

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote

from splitrec_client import _shapes as shapes
from splitrec_client._connection import ClientError, Connection
from splitrec_client._shapes import Id, Time, VisitorEvent

_MAX_BODY_BYTES = 4 * 2**20
_MAX_BATCH = 10_000


class Client:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        key: str | None = None,
        timeout_s: float = 10,
        retries: int = 4,
        batch_size: int = 1000,
    ) -> None:
        if retries < 0 or not 1 <= batch_size <= _MAX_BATCH:
            raise ValueError(f"retries is 0 or more, and batch_size is from 1 to {_MAX_BATCH:,}")
        self._connection, self._batch_size = Connection(url, key, timeout_s, retries), batch_size

    def send_events(self, events: Iterable[shapes.Event]) -> shapes.EventsReply:
        """Results are in input order. An event that a retry found already stored counts as a duplicate."""
        ready = list(map(_with_id, events))
        whole = shapes.EventsReply(accepted=0, duplicates=0, expired=0, model="", results=[])
        for start, body in self._batches(ready):
            try:
                reply = self._send_batch("POST", "/events", start, body)
            except ClientError as error:
                error.unsent = ready[start:]
                raise
            whole["model"] = reply["model"]
            for name in ("accepted", "duplicates", "expired", "results"):
                whole[name] += reply[name]
        return whole

    def recommend(
        self,
        user: Id | None = None,
        *,
        events: Sequence[VisitorEvent] | None = None,
        k: int = 10,
        offset: int = 0,
        at: Time | None = None,
        include_seen: bool = False,
        exclude: Sequence[Id] = (),
        category: Sequence[str] = (),
        candidates: Sequence[Id] | None = None,
        thread: str | None = None,
        diversity: float = 0,
    ) -> shapes.RecommendReply:
        """For a user, or for the `events` of an anonymous visitor."""
        body = {"user": user, "events": events, "k": k, "offset": offset, "at": at, "include_seen": include_seen}
        body |= {"thread": thread, "diversity": diversity, **_filters(exclude, category, candidates)}
        return self._connection.send("POST", "/recommend", _json(body))

    def rows(
        self,
        user: Id | None = None,
        *,
        events: Sequence[VisitorEvent] | None = None,
        k: int = 10,
        at: Time | None = None,
        include_seen: bool = False,
        exclude: Sequence[Id] = (),
        category: Sequence[str] = (),
        candidates: Sequence[Id] | None = None,
    ) -> shapes.RowsReply:
        """A row of k items for each active thread."""
        body = {"user": user, "events": events, "k": k, "at": at, "include_seen": include_seen}
        return self._connection.send("POST", "/rows", _json(body | _filters(exclude, category, candidates)))

    def threads(
        self, user: Id | None = None, *, events: Sequence[VisitorEvent] | None = None, explain: bool = False
    ) -> shapes.ThreadsReply:
        return self._connection.send("POST", "/threads", _json({"user": user, "events": events, "explain": explain}))

    def similar(
        self, item: Id, *, k: int = 10, offset: int = 0, exclude: Sequence[Id] = (), category: Sequence[str] = ()
    ) -> shapes.SimilarReply:
        query = {"k": k, "offset": offset, **_filters(exclude, category, None)}
        return self._connection.send("GET", _path("similar", item), query=query)

    def put_items(self, items: Iterable[shapes.ItemChange]) -> shapes.ItemsReply:
        replies = [self._send_batch("PUT", "/items", *batch) for batch in self._batches(list(items))]
        return {
            "updated": sum(reply["updated"] for reply in replies),
            "not_in_model": sum(reply["not_in_model"] for reply in replies),
        }

    def item(self, item: Id) -> shapes.Item:
        return self._connection.send("GET", _path("items", item))

    def merge(self, source: Id, *, into: Id) -> shapes.MergeReply:
        return self._connection.send("POST", "/users/merge", _json({"from": source, "into": into}))

    def delete_user(self, user: Id) -> None:
        self._connection.send("DELETE", _path("users", user))

    def model(self) -> shapes.ModelReply:
        return self._connection.send("GET", "/model")

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batches(self, values: Sequence[object]) -> Iterator[tuple[int, bytes]]:
        """Each one's first position, and its body. All are encoded before any is sent."""
        texts, start, size = list(map(_json, values)), 0, 1
        for at, text in enumerate(texts):
            if at > start and (at - start == self._batch_size or size + len(text) + 1 > _MAX_BODY_BYTES):
                yield start, b"[%s]" % b",".join(texts[start:at])
                start, size = at, 1
            size += len(text) + 1
        yield start, b"[%s]" % b",".join(texts[start:])

    def _send_batch(self, method: str, path: str, start: int, body: bytes) -> Any:
        try:
            return self._connection.send(method, path, body)
        except ClientError as error:
            for problem in error.detail if error.status == 422 else []:
                problem["loc"][1:2] = [start + position for position in problem["loc"][1:2]]  # in the whole input
            raise


def _with_id(event: shapes.Event) -> shapes.Event:
    """The service derives an id from a timestamp, the one that an imported log's row gets. That is left to it."""
    if event.get("id") is None and event.get("timestamp") is None:
        return event | {"id": secrets.token_hex(8)}
    return event


def _filters(exclude: Sequence[Id], category: Sequence[str], candidates: Sequence[Id] | None) -> dict[str, Any]:
    """Text is a sequence too, but of letters, so it counts as one id."""
    given = {"exclude": exclude, "category": category, "candidates": candidates}
    return {name: [ids] if isinstance(ids, str) else list(ids) for name, ids in given.items() if ids is not None}


def _path(route: str, name: Id) -> str:
    """httpx would drop the ids `.` and `..`."""
    return f"/{route}/{quote(str(name), safe='').replace('.', '%2E')}"


def _json(value: object) -> bytes:
    return json.dumps(value, default=_as_text, allow_nan=False).encode()


def _as_text(value: object) -> str:
    if not isinstance(value, datetime):
        raise TypeError(f"cannot send a {type(value).__name__}: ids are text or integers")
    return value.isoformat()
