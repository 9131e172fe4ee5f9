"""When Redis fails, requests get 503, and the service recovers unaided."""

import pytest

from harness.redis_servers import RedisServer
from harness.servers import serving, wait_until
from tests.support.replies import post, recommend, stored


@pytest.fixture(scope="module")
def pair(redis_installed, bundle_path):
    with (
        RedisServer() as redis,
        serving(bundle_path, redis.url, "--store-timeout-s", 0.5) as client,
    ):
        yield redis, client


@pytest.mark.parametrize("outage", [RedisServer.killed, RedisServer.frozen])
def test_an_outage(pair, user, outage):
    redis, client = pair
    post(client, user, "tent")
    with outage(redis):
        replies = [client.get(path) for path in (f"/recommend/{user}", f"/threads/{user}", "/health/ready")]
        replies.append(client.post("/events", json={"user": user, "item": "capo"}))
        for reply in replies:
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
            assert "Redis" in reply.json()["detail"]
        assert client.get("/health/live").status_code == 200
    wait_until(lambda: client.get("/health/ready").status_code == 200, "recovery")
    post(client, user, "tarp")
    assert [event["item"] for event in stored(client, user)] == ["tent", "tarp"]


def test_a_full_redis_refuses_events_and_still_reads_and_deletes(pair, user):
    redis, client = pair
    post(client, user, "tent")
    redis.client.delete(f"splitrec:{{{user}}}:state0")
    with redis.full():
        assert client.post("/events", json={"user": user, "item": "capo"}).status_code == 503
        assert len(stored(client, user)) == 1
        assert recommend(client, user)["source"] == "threads"
        assert client.delete(f"/users/{user}").status_code == 200
