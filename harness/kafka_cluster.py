"""librdkafka's mock cluster, which speaks Kafka's protocol on a loopback port, with groups and commits."""

from collections.abc import Iterable
from typing import Self

from confluent_kafka import Consumer, Producer, TopicPartition

_TOPIC, _PARTITIONS = "events", 4


class MockCluster:
    """It lives in its producer. Each partition keeps only its newest 5 MB."""

    def __enter__(self) -> Self:
        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 3, "compression.type": "lz4"})
        (broker,) = self._producer.list_topics(_TOPIC, timeout=10).brokers.values()
        self._address, self._watchers = f"{broker.host}:{broker.port}", dict[str, Consumer]()
        self.url = f"kafka://{self._address}/{_TOPIC}"
        return self

    def __exit__(self, *_: object) -> None:
        for watcher in self._watchers.values():
            watcher.close()
        del self._producer

    def produce(self, messages: Iterable[tuple[str, str]]) -> None:
        """Each is a key and a value."""
        for count, (key, value) in enumerate(messages, 1):
            self._producer.produce(_TOPIC, value.encode(), key.encode())
            if count % 50_000 == 0:
                self._producer.flush()
        self._producer.flush()

    def committed(self, group: str) -> int:
        if group not in self._watchers:
            self._watchers[group] = Consumer({"bootstrap.servers": self._address, "group.id": group})
        places = [TopicPartition(_TOPIC, partition) for partition in range(_PARTITIONS)]
        return sum(max(0, place.offset) for place in self._watchers[group].committed(places, timeout=10))
