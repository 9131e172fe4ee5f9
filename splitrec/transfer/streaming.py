"""Sending events and Segment's messages to a service as they come, from a source that may never end."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from queue import Empty, Queue
from threading import Thread
from typing import Any, cast

import numpy as np

from splitrec.client import Client, ClientError, Event, EventColumns
from splitrec.model.errors import SplitrecError
from splitrec.model.segment import Cause
from splitrec.model.times import format_time
from splitrec.service.events import BACKLOG_EVENTS
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.messages import CAUSES
from splitrec.training.data.readers.tables import Record
from splitrec.transfer.importer import describe_refusal, import_columns, statuses_in, times_of

Numbered = tuple[int, Record]  # what a `StreamReader` gives, after its line's number

_QUEUED = 4000
_BATCH_SIZE, _BULK_SIZE = 1000, 5000


class Sender:
    def __init__(self, client: Client, faults: Faults) -> None:
        self._client, self._faults = client, faults
        self.counts = Counter[str]()  # of events, by their status

    def send_all(self, entries: Iterator[Numbered]) -> None:
        """Each request takes whatever has come during the last one."""
        queue: Queue[Numbered | Exception | None] = Queue(_QUEUED)

        def read() -> None:
            try:
                for entry in entries:
                    queue.put(entry)
                queue.put(None)
            except Exception as error:
                queue.put(error)

        Thread(target=read, daemon=True).start()
        while True:
            batch = [queue.get()]
            with suppress(Empty):
                while len(batch) < _BATCH_SIZE:
                    batch.append(queue.get_nowait())
            self.send([entry for entry in batch if isinstance(entry, tuple)])
            if isinstance(batch[-1], Exception):
                raise batch[-1]
            if batch[-1] is None:
                return

    def send(self, entries: Sequence[Numbered]) -> None:
        """When it returns, each has been stored or counted as bad."""
        for are_messages, run in groupby(entries, lambda entry: "message" in entry[1]):
            batch = list(run)
            try:
                if are_messages:
                    self._send_messages(batch)
                else:
                    rest = self._after_bulk(batch) if len(batch) >= BACKLOG_EVENTS else batch
                    for start in range(0, len(rest), _BATCH_SIZE):
                        self._send_events(rest[start : start + _BATCH_SIZE])
            except ClientError as error:
                problem = describe_refusal(error, [line for line, _ in batch].__getitem__)
                raise SplitrecError(f"{problem}. Every line before line {batch[0][0]} was stored") from None

    def _send_messages(self, batch: Sequence[Numbered]) -> None:
        messages = [as_received(entry["message"], time.time_ns() // 1000) for _, entry in batch]
        reply = self._client.send_messages(messages)
        self.counts.update(statuses_in(reply))
        for refusal in reply["refused"]:
            self._faults.leave_out([batch[refusal["position"]][0]], CAUSES[cast(Cause, refusal["cause"])])

    def _after_bulk(self, batch: Sequence[Numbered]) -> list[Numbered]:
        """Imports those that have a time and name no list, and gives the others."""
        bulk, rest = list[Numbered](), list[Numbered]()
        for entry in batch:
            (bulk if entry[1]["timestamp"] and not entry[1]["recommendation"] else rest).append(entry)
        bulk.sort(key=lambda entry: entry[1]["user"])
        for start in range(0, len(bulk), _BULK_SIZE):
            some = bulk[start : start + _BULK_SIZE]
            columns: dict[str, Any] = {name: [event[name] for _, event in some] for name in some[0][1]}
            columns["timestamp"] = times_of(np.array(columns["timestamp"]))
            columns = {name: cells for name, cells in columns.items() if cells.count(None) < len(cells)}
            try:
                self.counts.update(import_columns(self._client, cast(EventColumns, columns)).statuses)
            except ClientError as error:
                if error.status != 422:
                    raise
                rest += some
        return sorted(rest, key=lambda entry: entry[0])

    def _send_events(self, batch: list[Numbered]) -> None:
        """The events before one that is refused are still stored, so that the stream can be taken up after its line."""
        while batch:
            try:
                results = self._client.send_events(_as_sent(event) for _, event in batch)["results"]
                return self.counts.update(result["status"] for result in results)
            except ClientError as error:
                if error.status != 422:
                    raise
                problem = describe_refusal(error, [line for line, _ in batch].__getitem__)
                at = next(step for step in error.detail[0]["loc"] if isinstance(step, int))
            self._send_events(batch[:at])
            self._faults.add(batch[at][0], "the service refused the event", problem)
            batch = batch[at + 1 :]


def as_received(message: Any, time_us: int) -> Any:
    """A message may have waited in a queue, so `sentAt` says nothing of its sender's clock."""
    if not isinstance(message, dict) or message.get("receivedAt"):
        return message
    return message | {"receivedAt": format_time(time_us), "sentAt": None}


def _as_sent(event: Record) -> Event:
    timed = event | {"timestamp": event["timestamp"] and format_time(event["timestamp"])}
    return cast(Event, {name: value for name, value in timed.items() if value is not None})
