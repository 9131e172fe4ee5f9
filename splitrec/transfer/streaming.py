"""Sending events to a service as they come, from a source that may never end."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Queue
from threading import Thread
from typing import Any

from splitrec.client import Client, ClientError
from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.faults import Faults
from splitrec.transfer.importer import describe_refusal

Numbered = tuple[int, Any]  # an event, after its line's number

_BATCH_SIZE = 1000


def send_stream(client: Client, events: Iterator[Numbered], faults: Faults, counts: Counter[str]) -> None:
    """Each request takes whatever has come during the last one. `counts` gains each stored event's status."""
    queue: Queue[Numbered | Exception | None] = Queue(4 * _BATCH_SIZE)

    def read() -> None:
        try:
            for event in events:
                queue.put(event)
            queue.put(None)
        except Exception as error:
            queue.put(error)

    Thread(target=read, daemon=True).start()
    while True:
        batch = [queue.get()]
        with suppress(Empty):
            while len(batch) < _BATCH_SIZE:
                batch.append(queue.get_nowait())
        _send(client, [own for own in batch if isinstance(own, tuple)], faults, counts)
        if isinstance(batch[-1], Exception):
            raise batch[-1]
        if batch[-1] is None:
            return


def _send(client: Client, batch: list[Numbered], faults: Faults, counts: Counter[str]) -> None:
    """The events before one that is refused are still stored, so that the stream can be taken up after its line."""
    while batch:
        try:
            counts.update(result["status"] for result in client.send_events(event for _, event in batch)["results"])
            return
        except ClientError as error:
            problem = describe_refusal(error, [line for line, _ in batch].__getitem__)
            if error.status != 422:
                raise SplitrecError(f"{problem}. Every line before line {batch[0][0]} was stored") from None
            at = next(step for step in error.detail[0]["loc"] if isinstance(step, int))
        _send(client, batch[:at], faults, counts)
        faults.add(batch[at][0], "the service refused the event", problem)
        batch = batch[at + 1 :]
