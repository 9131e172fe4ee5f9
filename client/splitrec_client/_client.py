"""A method for each route."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self
from urllib.parse import quote

import httpx

from . import _shapes as shapes
from ._connection import ClientError, Connection, RetryPolicy, exponential_backoff
from ._shapes import Id, Time, VisitorEvent
from ._stamps import stamped

_MAX_BODY_BYTES = 4 * 2**20
_MAX_BATCH = 10_000


class Client:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        key: str | None = None,
        timeout_s: float | httpx.Timeout = 10,
        retries: int = 4,
        batch_size: int = 1000,
        retry_policy: RetryPolicy | None = None,
    ) -> None:
        if retries < 0 or not 1 <= batch_size <= _MAX_BATCH:
            raise ValueError(f"retries is 0 or more, and batch_size is from 1 to {_MAX_BATCH:,}")
        self._connection = Connection(url, key, timeout_s, retry_policy or exponential_backoff(retries))
        self._batch_size = batch_size

    def send_events(self, events: Iterable[shapes.Event]) -> shapes.EventsReply:
        """Results are in input order. An event that a retry found already stored counts as a duplicate."""
        ready = list(stamped(events, self._connection.clock_reader()))
        whole = shapes.EventsReply(accepted=0, duplicates=0, expired=0, model="", results=[], warnings=[])
        for start, body in self._batches(list(map(_json, ready))):
            try:
                reply = _with_warnings(self._send_batch("POST", "/events", start, body))
            except ClientError as error:
                error.unsent = ready[start:]
                raise
            whole["model"] = reply["model"]
            for name in ("accepted", "duplicates", "expired", "results", "warnings"):
                whole[name] += reply[name]
        return whole

    def stream_events(self, events: Iterable[shapes.Event]) -> Iterator[shapes.EventsReply]:
        """Send events as they are read, and yield each batch's reply. Only one batch is held in memory."""
        for start, body in self._batches(map(_json, stamped(events, self._connection.clock_reader()))):
            yield _with_warnings(self._send_batch("POST", "/events", start, body))

    def import_events(self, columns: shapes.EventColumns) -> shapes.ImportReply:
        """Store past events in bulk, given as columns of any one length. It is safe to repeat."""
        whole = shapes.ImportReply(accepted=0, unusable=0, duplicates=0, expired=0, model="", warnings=[])
        for start, body in self._column_batches(columns):
            reply = self._send_batch("POST", "/events/import", start, body)
            whole["model"] = reply["model"]
            for name in ("accepted", "unusable", "duplicates", "expired", "warnings"):
                whole[name] += reply[name]
        return whole

    def recommend(
        self,
        user: Id | None = None,
        *,
        events: Sequence[VisitorEvent] | None = None,
        k: int | None = None,
        offset: int = 0,
        at: Time | None = None,
        include_seen: bool = False,
        exclude: Sequence[Id] = (),
        category: Sequence[str] = (),
        candidates: Sequence[Id | shapes.Candidate] | None = None,
        thread: str | None = None,
        diversity: float = 0,
        strategy: str | None = None,
        goal: str | None = None,
        hide_type: Sequence[str] = (),
        only_type: Sequence[str] = (),
        explore: float = 0,
        item: Id | Sequence[Id] = (),
        variety: float = 0,
        filter: shapes.Filter | None = None,
        boosts: Sequence[shapes.Boost] = (),
        caps: Mapping[str, int] | None = None,
        fields: Sequence[str] = (),
        pins: Sequence[shapes.Pin] = (),
        keep_candidates: bool = False,
        candidate_weight: float = 0,
    ) -> shapes.RecommendReply:
        """For a user, or for the `events` of an anonymous visitor. `k` is 10, or with `keep_candidates` all of them."""
        body = {"user": user, "events": events, "offset": offset, "at": at, "include_seen": include_seen}
        body |= {} if k is None else {"k": k}
        body |= {"thread": thread, "diversity": diversity, **_filters(exclude, category, candidates)}
        body |= _given(
            strategy=strategy, goal=goal, hide_type=_listed(hide_type), only_type=_listed(only_type), explore=explore
        )
        body |= _given(item=_listed(item), variety=variety, pins=list(pins), **_rules(filter, boosts, caps, fields))
        body |= _given(keep_candidates=keep_candidates, candidate_weight=candidate_weight)
        return _with_warnings(self._connection.send("POST", "/recommend", _json(body)))

    def why_not(self, item: Id, user: Id | None = None, /, **request: Any) -> shapes.Verdict:
        """Where an item stands in a list. `request` has the fields of `POST /recommend`'s body."""
        return self._connection.send("POST", "/why-not", _json({"item": item, "request": {"user": user, **request}}))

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
        candidates: Sequence[Id | shapes.Candidate] | None = None,
        strategy: str | None = None,
        goal: str | None = None,
        hide_type: Sequence[str] = (),
        only_type: Sequence[str] = (),
        explore: float = 0,
        item: Id | Sequence[Id] = (),
        variety: float = 0,
        filter: shapes.Filter | None = None,
        boosts: Sequence[shapes.Boost] = (),
        caps: Mapping[str, int] | None = None,
        fields: Sequence[str] = (),
        candidate_weight: float = 0,
    ) -> shapes.RowsReply:
        """A row of k items for each active thread."""
        body = {"user": user, "events": events, "k": k, "at": at, "include_seen": include_seen}
        body |= _filters(exclude, category, candidates)
        body |= _given(
            strategy=strategy, goal=goal, hide_type=_listed(hide_type), only_type=_listed(only_type), explore=explore
        )
        body |= _given(item=_listed(item), variety=variety, candidate_weight=candidate_weight)
        body |= _given(**_rules(filter, boosts, caps, fields))
        return _with_warnings(self._connection.send("POST", "/rows", _json(body)))

    def threads(
        self, user: Id | None = None, *, events: Sequence[VisitorEvent] | None = None, explain: bool = False
    ) -> shapes.ThreadsReply:
        body = {"user": user, "events": events, "explain": explain}
        return _with_warnings(self._connection.send("POST", "/threads", _json(body)))

    def similar(
        self,
        item: Id,
        *,
        k: int = 10,
        offset: int = 0,
        exclude: Sequence[Id] = (),
        category: Sequence[str] = (),
        variety: float = 0,
        filter: shapes.Filter | None = None,
        boosts: Sequence[shapes.Boost] = (),
        caps: Mapping[str, int] | None = None,
        fields: Sequence[str] = (),
        pins: Sequence[shapes.Pin] = (),
    ) -> shapes.SimilarReply:
        query = {"k": k, "offset": offset, **_filters(exclude, category, None), **_given(variety=variety)}
        for name, value in _given(pins=list(pins), **_rules(filter, boosts, caps, fields)).items():
            query[name] = value if name == "fields" else _json(value).decode()
        return _with_warnings(self._connection.send("GET", _path("similar", item), query=query))

    def put_items(self, items: Iterable[shapes.ItemChange]) -> shapes.ItemsReply:
        replies = [self._send_batch("PUT", "/items", *batch) for batch in self._batches(list(map(_json, items)))]
        return {
            "updated": sum(reply["updated"] for reply in replies),
            "not_in_model": sum(reply["not_in_model"] for reply in replies),
        }

    def stream_items(self, items: Iterable[shapes.ItemChange]) -> Iterator[shapes.ItemsReply]:
        """Send items as they are read, and yield each batch's reply."""
        for start, body in self._batches(map(_json, items)):
            yield self._send_batch("PUT", "/items", start, body)

    def item(self, item: Id) -> shapes.Item:
        return self._connection.send("GET", _path("items", item))

    def delete_item(self, item: Id) -> None:
        self._connection.send("DELETE", _path("items", item))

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

    def _batches(self, texts: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """Join JSON values into request bodies. Each body comes with the position of its first value."""
        batch: list[bytes] = []
        start, size = 0, 1
        for text in texts:
            if batch and (len(batch) == self._batch_size or size + len(text) + 1 > _MAX_BODY_BYTES):
                yield start, b"[%s]" % b",".join(batch)
                batch, start, size = [], start + len(batch), 1
            batch.append(text)
            size += len(text) + 1
        yield start, b"[%s]" % b",".join(batch)

    def _column_batches(self, given: Mapping[str, Any]) -> Iterator[tuple[int, bytes]]:
        """Cut columns into request bodies. Each body comes with the position of its first row."""
        columns = {name: column for name, column in given.items() if column is not None}
        if any(isinstance(column, str) for column in columns.values()) or len(set(map(len, columns.values()))) != 1:
            raise ValueError("the columns must be lists of one length")
        start, size, length = 0, self._batch_size, max(map(len, columns.values()))
        while start < max(length, 1):
            body = _json({name: list(column[start : start + size]) for name, column in columns.items()})
            if len(body) > _MAX_BODY_BYTES and size > 1:
                size //= 2
            else:
                yield start, body
                start += size

    def _send_batch(self, method: str, path: str, start: int, body: bytes) -> Any:
        try:
            return self._connection.send(method, path, body)
        except ClientError as error:
            for problem in error.detail if error.status == 422 else []:
                _count_from(start, problem["loc"])
            raise


def _count_from(start: int, location: list[str | int]) -> None:
    """Turn a position in a batch into the position in the whole input."""
    for at, step in enumerate(location):
        if isinstance(step, int):
            location[at] = start + step
            return


def _with_warnings(reply: Any) -> Any:
    """A service from before replies had `warnings` gives none."""
    reply.setdefault("warnings", [])
    return reply


def _filters(
    exclude: Sequence[Id], category: Sequence[str], candidates: Sequence[Id | shapes.Candidate] | None
) -> dict[str, Any]:
    given = {"exclude": exclude, "category": category, "candidates": candidates}
    return {name: _listed(ids) for name, ids in given.items() if ids is not None}


def _rules(
    filter: shapes.Filter | None, boosts: Sequence[shapes.Boost], caps: Mapping[str, int] | None, fields: Sequence[str]
) -> dict[str, Any]:
    return {"filter": dict(filter or {}), "boosts": list(boosts), "caps": dict(caps or {}), "fields": _listed(fields)}


def _listed(ids: Id | Sequence[Any]) -> list[Any]:
    """Text is a sequence too, but of letters, so it counts as one id."""
    return [ids] if isinstance(ids, str | int) else list(ids)


def _given(**parameters: Any) -> dict[str, Any]:
    """Leaves out what is not set, which an older service would refuse."""
    return {name: value for name, value in parameters.items() if value}


def _path(route: str, name: Id) -> str:
    """httpx would drop the ids `.` and `..`."""
    return f"/{route}/{quote(str(name), safe='').replace('.', '%2E')}"


def _json(value: object) -> bytes:
    return json.dumps(value, default=_as_text, allow_nan=False).encode()


def _as_text(value: object) -> str:
    if not isinstance(value, datetime):
        raise TypeError(f"cannot send a {type(value).__name__}: ids are text or integers")
    return value.isoformat()
