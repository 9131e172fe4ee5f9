"""Sending a Kafka topic to a service. An offset is committed only once all before it is stored."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from threading import Event
from urllib.parse import unquote, urlsplit

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from splitrec.model.errors import SplitrecError
from splitrec.model.ids import derived_id
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.stream import StreamReader
from splitrec.training.data.readers.tables import json_record
from splitrec.transfer.streaming import Numbered, Sender, as_received

_MESSAGES_AT_ONCE = 100_000  # in a backlog. The more of a user's events come together, the less each costs
_WAIT_S = 0.1
_USUAL = {"auto.offset.reset": "earliest", "session.timeout.ms": "10000", "client.id": "splitrec"}
_FIXED = {"enable.auto.commit": "false", "enable.partition.eof": "false"}

Offsets = list[TopicPartition]


class TopicReader:
    def __init__(self, address: str, group: str, settings: Mapping[str, str], note: Callable[[str], None]) -> None:
        """`settings` are librdkafka's."""
        url = urlsplit(address)
        self._topic, self._note, self._problem = unquote(url.path.strip("/")), note, ""
        if url.scheme != "kafka" or not url.netloc or not self._topic or "@" in url.netloc:
            raise SplitrecError("give the topic as kafka://HOST:PORT/TOPIC, and any password with --kafka")
        where = {"bootstrap.servers": url.netloc, "group.id": group, "log_level": 2}
        try:
            self._consumer = Consumer({**_USUAL, **where, **settings, **_FIXED, "error_cb": self._complain})
        except KafkaException as error:
            raise SplitrecError(f"--kafka: {error.args[0].str()}") from None

    def run(self, reader: StreamReader, faults: Faults, sender: Sender, stop: Event) -> None:
        """Until `stop` is set. The next messages are read while the service stores the last."""
        sending: tuple[Future[None], Offsets] | None = None
        with closing(self._consumer), ThreadPoolExecutor(1) as pool:
            self._consumer.subscribe([self._topic], on_assign=self._assigned)
            while sending or not stop.is_set():
                messages = [] if stop.is_set() else self._next_messages()
                entries = [entry for message in messages for entry in _entries_of(message, reader, faults)]
                if sending:
                    sending[0].result()
                    self._commit(sending[1])
                sending = (pool.submit(sender.send, entries), self._offsets_after(messages)) if messages else None

    def _next_messages(self) -> list[Message]:
        messages = self._consumer.consume(_MESSAGES_AT_ONCE, _WAIT_S)
        for error in filter(None, map(Message.error, messages)):
            if error.fatal() or error.name().endswith("AUTHORIZATION_FAILED"):
                raise SplitrecError(f"Kafka: {error.str()}")
            self._complain(error)
        return [message for message in messages if not message.error()]

    def _offsets_after(self, messages: Sequence[Message]) -> Offsets:
        last = {message.partition() or 0: message.offset() or 0 for message in messages}
        return [TopicPartition(self._topic, partition, offset + 1) for partition, offset in last.items()]

    def _commit(self, offsets: Offsets) -> None:
        """If it fails, as when the partitions have moved, the messages come again and count as duplicates."""
        try:
            held = {place.partition for place in self._consumer.assignment()}
            if offsets := [place for place in offsets if place.partition in held]:
                self._consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException as error:
            self._complain(error.args[0])

    def _assigned(self, _: Consumer, places: Offsets) -> None:
        self._problem = ""
        self._note(f"Reading the partitions: {', '.join(str(place.partition) for place in places) or 'none'}")

    def _complain(self, error: KafkaError) -> None:
        """The library tries again by itself."""
        if error.name() != self._problem and error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._problem = error.name()
            self._note(f"Kafka: {error.str()}")


def _entries_of(message: Message, reader: StreamReader, faults: Faults) -> list[Numbered]:
    """What lacks a time or an id gets one from its place in the topic, so that it is the same if it comes again."""
    offset, time_ms = message.offset() or 0, message.timestamp()[1]
    if (record := json_record(message.value() or b"")) is None:
        faults.leave_out([offset], "the message is not a JSON object")
        return []
    entries = []
    for number, entry in enumerate(reader.read(offset, record)):
        if not entry.get("timestamp"):
            place = derived_id(message.topic(), message.partition(), offset, time_ms, number)
            time_us = 1000 * time_ms if time_ms > 0 else time.time_ns() // 1000
            if "message" not in entry:
                entry |= {"timestamp": time_us, "id": entry["id"] or place}
            elif isinstance(given := entry["message"], dict):
                is_known = given.get("messageId") or given.get("timestamp")
                entry["message"] = as_received(given if is_known else given | {"messageId": place}, time_us)
        entries.append((offset, entry))
    return entries
