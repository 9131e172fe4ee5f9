"""Sending a log and a catalog to a running service. The Python client does the batching and the retries."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import httpx
import numpy as np

from splitrec.client import Client, ClientError, EventColumns, ItemChange
from splitrec.model.arrays import Ints
from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import Role, describe_roles
from splitrec.training.data.readers.events import Log
from splitrec.training.data.readers.labels import Labels
from splitrec.training.progress import Progress

Reply = TypeVar("Reply")

DEFAULT_URL = "http://127.0.0.1:8000"

_BATCH_SIZE = 5000
_WARNINGS_SHOWN = 5
_TIMEOUT = httpx.Timeout(120, connect=5)
_PAUSES_S = (0.5, 1, 2, 4, 8, 15)


class _Sent(NamedTuple):
    """What became of one batch of events."""

    statuses: Counter[str]
    warnings: list[str]


def connect(url: str, key: str, progress: Progress) -> Client:
    client = client_for(url, key, partial(_pause_s, progress))
    _check_service(url, key.strip())
    return client


def client_for(url: str, key: str, pause_s: Callable[[ClientError, int], float | None]) -> Client:
    if not (key.isascii() and key.isprintable()):
        raise SplitrecError("--key has characters that no key has")
    try:
        if httpx.URL(url).scheme not in ("http", "https"):
            raise httpx.InvalidURL("its protocol must be http:// or https://")
        return Client(url, key=key.strip(), timeout_s=_TIMEOUT, batch_size=_BATCH_SIZE, retry_policy=pause_s)
    except httpx.InvalidURL as error:
        raise SplitrecError(f"no splitrec service answers at --url: {error}") from None


def describe_counts(counts: Counter[str]) -> str:
    advice = ". The model uses an event once its item is in the catalog: check the ids, or give --items"
    return (
        f"Sent {counts.total():,} events: {counts['allocated']:,} stored for the model, {counts['stored']:,} stored "
        f"that it cannot use, {counts['duplicate']:,} duplicates, {counts['expired']:,} refused as erased or too old"
    ) + advice * (counts["stored"] > counts.total() / 2)


def note_roles(client: Client, progress: Progress) -> None:
    """Says which types have a role in the service. A write key cannot ask that."""
    with suppress(ClientError):
        progress.note(describe_roles(cast(dict[Role, list[str]], client.model()["roles"])))


def send_log(client: Client, log: Log, progress: Progress, rows: Ints | None = None) -> Counter[str]:
    """Send a log or some of its rows, and count the events by status. Each has a time, so it is stored only once."""
    # With each user's events together and in time order, a history is written in one go. Ties keep their file order.
    rows = np.arange(len(log)) if rows is None else rows
    order = rows[np.lexsort((log.time_us[rows], log.users.index[rows]))]
    batches = _send_batches(client, log, order)
    counts: Counter[str] = Counter()
    warnings, shown = 0, set[str]()
    for batch in _with_progress(
        batches, lambda batch: batch.statuses.total(), "events", len(rows), lambda at: log.lines[order[at]], progress
    ):
        counts += batch.statuses
        warnings += len(batch.warnings)
        for warning in batch.warnings:
            if warning not in shown and len(shown) < _WARNINGS_SHOWN:
                shown.add(warning)
                progress.note(f"The service warns: {warning}")
    if warnings > len(shown):
        progress.note(f"The service gave {warnings:,} warnings in all")
    return counts


def send_items(client: Client, changes: Sequence[tuple[int, dict[str, Any]]], progress: Progress) -> int:
    """Send items, each given with its line in the file, and count those that the model lacks."""
    batches = client.stream_items(cast(ItemChange, change) for _, change in changes)
    replies = _with_progress(
        batches, lambda reply: reply["updated"], "items", len(changes), lambda at: changes[at][0], progress
    )
    return sum(reply["not_in_model"] for reply in replies)


def _check_service(url: str, key: str) -> None:
    """Ask once, without retries, so that a wrong --url fails at once."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with httpx.Client(base_url=url, headers=headers, timeout=_TIMEOUT) as http:
            http.get("/health/live").raise_for_status().json()["model"]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        is_unreachable = isinstance(error, httpx.TransportError) and str(error)
        reason = str(error).splitlines()[0] if is_unreachable else "it is something else"
        raise SplitrecError(
            f"no splitrec service answers at --url: {reason}. Is `splitrec serve` running there?"
        ) from None


def _pause_s(progress: Progress, error: ClientError, retried: int) -> float | None:
    if error.status not in (None, 503) or retried == len(_PAUSES_S):
        return None
    progress.note(f"The service is unavailable; trying again in {_PAUSES_S[retried]} s")
    return _PAUSES_S[retried]


def _send_batches(client: Client, log: Log, order: Ints) -> Iterator[_Sent]:
    """Send the rows in this order. A 422 names its event by its position in that order."""
    for start in range(0, len(order), _BATCH_SIZE):
        columns = _columns(log, order[start : start + _BATCH_SIZE])
        try:
            yield import_columns(client, columns)
        except ClientError as error:
            for problem in error.detail if error.status == 422 else []:
                problem["loc"] = [start + step if isinstance(step, int) else step for step in problem["loc"]]
            raise


def import_columns(client: Client, columns: EventColumns) -> _Sent:
    reply = client.import_events(columns)
    return _Sent(statuses_in(reply), reply["warnings"])


def statuses_in(reply: Mapping[str, Any]) -> Counter[str]:
    """Of a reply that counts its events, and does not list them."""
    accepted = Counter(allocated=reply["accepted"] - reply["unusable"], stored=reply["unusable"])
    return accepted + Counter(duplicate=reply["duplicates"], expired=reply["expired"])


def _columns(log: Log, rows: Ints) -> EventColumns:
    return {
        "context": list(log.contexts.of_rows(rows)) if log.contexts else None,
        "user": _texts(log.users, rows),
        "item": _texts(log.items, rows),
        "timestamp": times_of(log.time_us[rows]),
        "id": _texts(log.ids, rows) if log.ids.values else None,
        "type": _texts(log.types, rows) if log.types.values else None,
        "value": log.values_of(rows),
    }


def _texts(labels: Labels, rows: Ints) -> list[Any]:
    values = labels.values
    return [values[at] if at >= 0 else None for at in labels.index[rows].tolist()]


def times_of(time_us: Ints) -> list[int] | list[str]:
    """Unix milliseconds are the quickest to write and to read. Finer times go as ISO 8601."""
    if (time_us % 1000).any():
        return np.datetime_as_string(time_us.astype("datetime64[us]"), timezone="UTC").tolist()
    return (time_us // 1000).tolist()


def _with_progress(
    replies: Iterator[Reply],
    rows_in: Callable[[Reply], int],
    noun: str,
    total: int,
    line_of: Callable[[int], int],
    progress: Progress,
) -> Iterator[Reply]:
    """Report progress as the replies arrive, and explain a failure. `line_of` gives a row's line in its file."""
    progress.stage(f"Importing {noun}")
    sent = 0
    if not total:
        return
    try:
        for reply in replies:
            yield reply
            tenths, sent = 10 * sent // total, sent + rows_in(reply)
            progress.advance(sent / total)
            if 10 * sent // total > tenths:
                progress.note(f"{sent:,} of {total:,} {noun}")
    except ClientError as error:
        raise SplitrecError(
            f"{describe_refusal(error, line_of)}. {sent:,} of {total:,} {noun} were sent before that, and it is safe "
            "to import the whole file again"
        ) from None


def describe_refusal(error: ClientError, line_of: Callable[[int], int]) -> str:
    if error.status == 422:
        problem = error.detail[0]
        _, *steps = problem["loc"]  # a row and then its field, or a column and then its row
        place = next((f"line {line_of(step)}" for step in steps if isinstance(step, int)), "a batch")
        field = [step for step in steps if isinstance(step, str)]
        return f"the service refused {place}: {' '.join([*field[:1], problem['msg']])}"
    if error.status in (401, 403):
        return "the service needs --key or SPLITREC_KEY: a write key for events, or an admin key for items"
    if error.status is None:
        return f"the connection to the service failed: {error.detail}"
    return f"the service answered {error.status}: {error.body[:200]!r}"
