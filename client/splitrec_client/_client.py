"""A method for each route."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self, Unpack, cast
from urllib.parse import quote

import httpx

from . import _shapes as shapes
from ._connection import ClientError, Connection, RetryPolicy, exponential_backoff
from ._shapes import Id, VisitorEvent
from ._stamps import stamped
from ._values import columns_of, plain, plain_field, records_of

_MAX_BODY_BYTES = 4 * 2**20
_MAX_BATCH = 10_000
_ITEMS_IN_A_PAGE = 1000
_OBJECTS = {"filter", "boosts", "pins", "caps", "context"}
_LISTS = {"exclude", "category", "candidates", "hide_type", "only_type", "item", "fields", "boosts", "pins"}
# For these, an empty value or a zero does not mean the same as leaving them out.
_EVEN_IF_EMPTY = ("k", "at", "thread", "candidates", "events", "item", "weigh_power", "per_value", "query")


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

    def send_events(self, events: Iterable[shapes.Event] | shapes.Table) -> shapes.EventsReply:
        """Results are in input order. An event that a retry found already stored counts as a duplicate."""
        ready = list(stamped(records_of(events), self._connection.clock_reader()))
        whole = shapes.EventsReply(accepted=0, duplicates=0, expired=0, model="", results=[], warnings=[])
        for start, body in self._batches(list(map(_json, ready))):
            try:
                reply = self._send_batch("POST", "/events", start, body)
            except ClientError as error:
                error.unsent = ready[start:]
                raise
            whole["model"] = reply["model"]
            for name in ("accepted", "duplicates", "expired", "results", "warnings"):
                whole[name] += reply[name]
        return whole

    def stream_events(self, events: Iterable[shapes.Event] | shapes.Table) -> Iterator[shapes.EventsReply]:
        """Send events as they are read, and yield each batch's reply. Only one batch is held in memory."""
        for start, body in self._batches(map(_json, stamped(records_of(events), self._connection.clock_reader()))):
            yield self._send_batch("POST", "/events", start, body)

    def import_events(self, columns: shapes.EventColumns | shapes.Table) -> shapes.ImportReply:
        """Store past events in bulk, given as columns of any one length. It is safe to repeat."""
        whole = shapes.ImportReply(accepted=0, unusable=0, duplicates=0, expired=0, model="", warnings=[])
        for start, body in self._column_batches(columns_of(columns) or cast(shapes.EventColumns, columns)):
            reply = self._send_batch("POST", "/events/import", start, body)
            whole["model"] = reply["model"]
            for name in ("accepted", "unusable", "duplicates", "expired", "warnings"):
                whole[name] += reply[name]
        return whole

    def send_impressions(self, lists: Iterable[shapes.Impression]) -> shapes.ImpressionsReply:
        """Report lists that were shown. One that a retry found already stored counts as a duplicate."""
        whole = shapes.ImpressionsReply(accepted=0, duplicates=0, expired=0, warnings=[])
        for start, body in self._batches(map(_json, map(_with_id, records_of(lists)))):
            reply = self._send_batch("POST", "/impressions", start, body)
            for name in ("accepted", "duplicates", "expired", "warnings"):
                whole[name] += reply[name]
        return whole

    def send_messages(self, messages: Iterable[Mapping[str, Any]]) -> shapes.MessagesReply:
        """Send messages of Segment's or RudderStack's protocol. Those that cannot be used are listed as `refused`."""
        whole = shapes.MessagesReply(
            success=True, accepted=0, unusable=0, duplicates=0, expired=0, refused=[], warnings=[]
        )
        for start, body in self._batches(map(_message_json, messages)):
            reply = self._connection.send("POST", "/v1/batch", body)
            whole["refused"] += [refusal | {"position": start + refusal["position"]} for refusal in reply["refused"]]
            for name in ("accepted", "unusable", "duplicates", "expired", "warnings"):
                whole[name] += reply[name]
        return whole

    def recommend(self, user: Id | None = None, **request: Unpack[shapes.ListRequest]) -> shapes.RecommendReply:
        """For a user, or for the `events` of an anonymous visitor. A `scenario` supplies what is left out."""
        body = {"user": user, **_parameters(request, shapes.ListRequest)}
        return self._connection.send("POST", "/recommend", _json(body))

    def rows(self, user: Id | None = None, **request: Unpack[shapes.RowsRequest]) -> shapes.RowsReply:
        """A row of k items for each active thread."""
        body = {"user": user, **_parameters(request, shapes.RowsRequest)}
        return self._connection.send("POST", "/rows", _json(body))

    def page(
        self,
        user: Id | None = None,
        *,
        lists: Sequence[shapes.ListRequest],
        events: Sequence[VisitorEvent] | None = None,
        item: Id | Sequence[Id] = (),
        context: shapes.Context | None = None,
        query: str | None = None,
    ) -> shapes.PageReply:
        """Several lists, with no product in two. Each has the arguments of `recommend`."""
        body = _parameters({"events": events, "item": item, "context": context, "query": query}, shapes.ListRequest)
        body |= {"user": user, "lists": [_parameters(request, shapes.ListRequest) for request in lists]}
        return self._connection.send("POST", "/page", _json(body))

    def facets(self, user: Id, field: str, **request: Unpack[shapes.FacetsRequest]) -> shapes.FacetsReply:
        """The k brands, categories or other values of a field for this user, each with its best few items."""
        query = _query(request, shapes.FacetsRequest) | {"field": field}
        return self._connection.send("GET", _path("facets", user), query=query)

    def why_not(self, about: Id, user: Id | None = None, **request: Unpack[shapes.ListRequest]) -> shapes.Verdict:
        """Where an item stands in the list that `recommend` gives for the other arguments."""
        body = {"item": about, "request": {"user": user, **_parameters(request, shapes.ListRequest)}}
        return self._connection.send("POST", "/why-not", _json(body))

    def threads(
        self, user: Id | None = None, *, events: Sequence[VisitorEvent] | None = None, explain: bool = False
    ) -> shapes.ThreadsReply:
        body = {"user": user, "events": events, "explain": explain}
        return self._connection.send("POST", "/threads", _json(body))

    def similar(self, item: Id, **request: Unpack[shapes.SimilarRequest]) -> shapes.SimilarReply:
        return self._connection.send("GET", _path("similar", item), query=_query(request, shapes.SimilarRequest))

    def put_items(self, items: Iterable[shapes.ItemChange]) -> shapes.ItemsReply:
        replies = [
            self._send_batch("PUT", "/items", *batch) for batch in self._batches(list(map(_json, records_of(items))))
        ]
        return {
            "updated": sum(reply["updated"] for reply in replies),
            "not_in_model": sum(reply["not_in_model"] for reply in replies),
        }

    def stream_items(self, items: Iterable[shapes.ItemChange]) -> Iterator[shapes.ItemsReply]:
        """Send items as they are read, and yield each batch's reply."""
        for start, body in self._batches(map(_json, records_of(items))):
            yield self._send_batch("PUT", "/items", start, body)

    def item(self, item: Id) -> shapes.Item:
        return self._connection.send("GET", _path("items", item))

    def items(self) -> Iterator[shapes.Item]:
        """The whole catalog, in the order of its ids. It asks for each page as you reach it."""
        after: str | None = ""
        while after is not None:
            page = self._connection.send("GET", "/items", query={"after": after, "limit": _ITEMS_IN_A_PAGE})
            yield from page["items"]
            after = page["next"]

    def delete_item(self, item: Id) -> None:
        self._connection.send("DELETE", _path("items", item))

    def merge(self, source: Id, *, into: Id) -> shapes.MergeReply:
        return self._connection.send("POST", "/users/merge", _json({"from": source, "into": into}))

    def user(self, user: Id) -> shapes.UserReply:
        """All that is stored about a user."""
        return self._connection.send("GET", _path("users", user))

    def put_user(self, user: Id, attributes: shapes.Context) -> shapes.AttributesReply:
        """Set defaults for the user's `context`. They are merged key by key, and None removes one."""
        return self._connection.send("PUT", _path("users", user), _json({"attributes": dict(attributes)}))

    def delete_user(self, user: Id) -> None:
        self._connection.send("DELETE", _path("users", user))

    def put_scenario(
        self,
        name: str,
        *,
        settings: Mapping[str, Any] | None = None,
        variants: Sequence[shapes.Variant] = (),
        version: str | None = None,
        restart: bool = True,
        past: Mapping[str, Any] | None = None,
    ) -> shapes.Scenario:
        """Given the `version` that you read, or "" for a new scenario, it fails with 409 if another edit came first.

        Without `restart` it also does if the change would end a running experiment. `past` is as an export has it.
        """
        body: dict[str, Any] = {"settings": dict(settings or {}), "variants": list(variants), "version": version}
        body |= {"restart": restart, "past": past}
        return self._connection.send("PUT", _path("scenarios", name), _json(body))

    def scenario(self, name: str) -> shapes.Scenario:
        return self._connection.send("GET", _path("scenarios", name))

    def scenarios(self) -> list[shapes.Scenario]:
        return self._connection.send("GET", "/scenarios")["scenarios"]

    def delete_scenario(self, name: str) -> None:
        self._connection.send("DELETE", _path("scenarios", name))

    def results(self, scenario: str, days: int = 30) -> shapes.ResultsReply:
        return self._connection.send("GET", _path("scenarios", scenario) + "/results", query={"days": days})

    def finish(self, scenario: str, keep: str, *, version: str | None = None) -> shapes.Scenario:
        """End the experiment, keep its results, and make that variant's settings the scenario's."""
        body = {"keep": keep, "version": version}
        return self._connection.send("POST", _path("scenarios", scenario) + "/finish", _json(body))

    def stats(self, days: int = 30) -> shapes.StatsReply:
        """The whole deployment's figures for each day, and the latest retrainings and catalog syncs."""
        return self._connection.send("GET", "/stats", query={"days": days})

    def report_sync(self, sync: shapes.Sync) -> None:
        """Note how a sync of the catalog went. It needs `started_at` and `verdict`."""
        self._connection.send("POST", "/syncs", _json(sync))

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
            body = _json({name: _cells(name, column[start : start + size]) for name, column in columns.items()})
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


def _message_json(message: object) -> bytes:
    """One that is too large is sent as null, so that it is refused alone."""
    text = json.dumps(message, default=_as_json).encode()
    return text if len(text) < _MAX_BODY_BYTES - 2 else b"null"


def _with_id(shown: dict[str, Any]) -> dict[str, Any]:
    """The service derives the id of a list that has a time."""
    return shown if shown.get("id") or shown.get("timestamp") else shown | {"id": secrets.token_hex(8)}


def _count_from(start: int, location: list[str | int]) -> None:
    """Turn a position in a batch into the position in the whole input."""
    for at, step in enumerate(location):
        if isinstance(step, int):
            location[at] = start + step
            return


def _parameters(given: Mapping[str, Any], shape: Any) -> dict[str, Any]:
    """Leaves out what is not set. In a scenario, a zero overrides its setting."""
    if unknown := given.keys() - shape.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    found = {name: _listed(value) if name in _LISTS else value for name, value in given.items() if value is not None}
    found |= {"events": list(records_of(given["events"]))} if "events" in found else {}
    return {name: own for name, own in found.items() if own or name in _EVEN_IF_EMPTY or "scenario" in found}


def _query(given: Mapping[str, Any], shape: Any) -> dict[str, Any]:
    """In a URL, an object is JSON text."""
    query = {name: value.isoformat() if isinstance(value, datetime) else value for name, value in given.items()}
    query = _parameters(query, shape)
    return query | {name: _json(query[name]).decode() for name in query.keys() & _OBJECTS}


def _listed(values: Id | Iterable[Any]) -> list[Any]:
    """Text is a sequence too, but of letters, so it counts as one id."""
    values = plain(values)
    return [values] if isinstance(values, str | int) else list(values)


def _path(route: str, name: Id) -> str:
    """httpx would drop the ids `.` and `..`."""
    return f"/{route}/{quote(str(name), safe='').replace('.', '%2E')}"


def _json(value: object) -> bytes:
    return json.dumps(value, default=_as_json, allow_nan=False).encode()


def _as_json(value: object) -> object:
    if isinstance(found := plain(value), datetime):
        return found.isoformat()
    if found is value:
        raise TypeError(f"cannot send a {type(value).__name__}: ids are text or integers")
    return found


def _cells(name: str, column: Iterable[Any]) -> list[Any]:
    cells = list(column)
    return cells if set(map(type, cells)) <= {str, int, type(None)} else [plain_field(name, cell) for cell in cells]
