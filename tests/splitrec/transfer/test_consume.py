"""`consume`, against librdkafka's mock cluster and a real service."""

import json
import random
import re
import subprocess
import time
from contextlib import ExitStack
from threading import Thread

import pytest

from harness.kafka_cluster import MockCluster
from harness.servers import SPLITREC, clean_environment, free_port, running, wait_until
from tests.support.commands import assert_fails
from tests.support.data import SHOP_ITEMS
from tests.support.replies import ok

USERS = [f"u{number}" for number in range(20)]


def made_up(count):
    """Events with a time and without, an order's messages, and junk. Gives each with its user and its items."""
    rng, start_s = random.Random(0), int(time.time()) - count
    for number in range(count):
        user, items = rng.choice(USERS), rng.sample(SHOP_ITEMS, 2)
        order = {"type": "track", "event": "Order Completed", "userId": user, "properties": {"products": items}}
        yield rng.choice(
            [
                (json.dumps({"user": user, "item": items[0], "timestamp": start_s + number}), user, items[:1]),
                (json.dumps({"user_id": user, "product_id": items[0]}), user, items[:1]),
                (json.dumps(order), user, items),
                (rng.choice(["{", '{"user": "u0"}', json.dumps({"user": user, "item": "x", "ts": 7e9})]), user, []),
            ]
        )


@pytest.mark.slow
def test_two_consumers_lose_and_double_nothing_through_kills_and_an_outage(bundle_path, tmp_path):
    port, messages, log = free_port(), list(made_up(3000)), tmp_path / "log"
    serve = [*SPLITREC, "serve", "--model", bundle_path, "--store", f"sqlite:///{tmp_path}/a.db", "--port", port]
    with MockCluster() as kafka, ExitStack() as stack:

        def consumer():
            command = [*SPLITREC, "consume", kafka.url, "--group", "shop", "--url", f"http://127.0.0.1:{port}"]
            command += ["--kafka", "session.timeout.ms=3000", "--kafka", "heartbeat.interval.ms=300"]
            out = stack.enter_context(log.open("a"))
            process = subprocess.Popen(command, stdout=out, stderr=out, env=clean_environment())
            stack.callback(process.kill)
            return process

        def produce():
            for start in range(0, len(messages), 50):
                kafka.produce((user, text) for text, user, _ in messages[start : start + 50])
                time.sleep(0.2)

        kafka.produce([("u0", "")])
        first, second, producing = consumer(), consumer(), Thread(target=produce)
        wait_until(
            lambda: len(re.findall(r"partitions: \d, \d\n", log.read_text())) >= 2, "the partitions to be shared"
        )
        producing.start()
        wait_until(lambda: "Waiting for it" in log.read_text(), "a consumer to wait for the service")
        assert kafka.committed("shop") <= 1
        with running(serve, port):
            wait_until(lambda: kafka.committed("shop") > 200, "commits")
            first.kill()
        third = consumer()
        with running(serve, port) as server:
            producing.join()
            wait_until(lambda: kafka.committed("shop") == 1 + len(messages), "the end of the topic")
            for user in USERS:
                stored = [event["item"] for event in ok(server.get(f"/users/{user}"))["events"]]
                assert sorted(stored) == sorted(item for _, owner, items in messages if owner == user for item in items)
            for process in (second, third):
                process.terminate()
            assert [second.wait(30), third.wait(30)] == [0, 0]
    assert re.search(r"Left out \d+ messages where the message is not a JSON object: offset", log.read_text())


def test_a_wrong_address_or_setting_is_named(cli):
    assert_fails(cli("consume", "localhost/clicks"), "kafka://HOST:PORT/TOPIC")
    assert_fails(cli("consume", "kafka://127.0.0.1:1/clicks", "--kafka", "nonsense=1"), "nonsense")
