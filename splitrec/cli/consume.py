"""The command that sends a Kafka topic to a running service: `consume`."""

import signal
import time
from functools import partial
from threading import Event, Thread
from typing import Annotated

from typer import Argument, Option

from splitrec.cli.flags import RecordFlags, ServiceUrl, with_flag_groups
from splitrec.cli.terminal import say
from splitrec.client import ClientError
from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.stream import StreamReader
from splitrec.transfer import importer
from splitrec.transfer.streaming import Sender

_REPORT_EVERY_S = 60
_LONGEST_PAUSE_S = 2
_TEMPORARY = (None, 408, 429, 502, 503, 504)


@with_flag_groups
def consume(
    topic: Annotated[str, Argument(metavar="kafka://HOST:PORT/TOPIC", help="Commas separate several brokers.")],
    columns: RecordFlags,
    group: Annotated[str, Option(help="Consumers with one group share the partitions.")] = "splitrec",
    kafka: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A setting of librdkafka, such as for SASL. Repeatable.")
    ] = None,
    url: ServiceUrl = importer.DEFAULT_URL,
    key: Annotated[str, Option(help="A write key.")] = "",
) -> None:
    """Send a topic's events or Segment messages to a running service, until it is stopped."""
    try:
        from splitrec.transfer.kafka import TopicReader
    except ModuleNotFoundError:
        raise SplitrecError(
            "this needs confluent-kafka. In a checkout of splitrec, run: pip install '.[kafka]'"
        ) from None
    settings = {name: value for name, _, value in (setting.partition("=") for setting in kafka or ())}
    reader, faults, stop = TopicReader(topic, group, settings, say), Faults(are_skipped=True), Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with importer.client_for(url, key, partial(_pause_s, stop)) as client:
        sender = Sender(client, faults)
        Thread(target=_keep_reporting, args=(sender, faults), daemon=True).start()
        try:
            reader.run(StreamReader(columns.options(), faults, say), faults, sender, stop)
        finally:
            _report(sender, faults)


def _pause_s(stop: Event, error: ClientError, retried: int) -> float | None:
    """It waits through an outage of any length."""
    if error.status not in _TEMPORARY or stop.is_set():
        return None
    if not retried:
        say(f"The service is unavailable ({str(error)[:200]}). Waiting for it")
    return min(0.1 * 2 ** min(retried, 10), _LONGEST_PAUSE_S)


def _keep_reporting(sender: Sender, faults: Faults) -> None:
    reported = 0
    while True:
        time.sleep(_REPORT_EVERY_S)
        if reported != (reported := sender.counts.total() + faults.counts.total()):
            _report(sender, faults)


def _report(sender: Sender, faults: Faults) -> None:
    faults.report(say, "messages", "offset")
    print(importer.describe_counts(sender.counts), flush=True)
