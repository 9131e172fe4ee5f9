"""A worker's engine on a real store, driven from plain synchronous tests."""

import asyncio

import numpy as np

from splitrec.model.ranking.request import RecommendRequest
from splitrec.service.engine import Engine
from splitrec.service.events import IncomingEvent
from splitrec.service.settings import ServiceSettings
from splitrec.service.state import archived_items
from splitrec.service.stores import open_store
from splitrec.service.users.threads import describe_threads
from tests.support.data import SHOP_ITEMS, T0

NOW_US = (T0 + 10**7) * 10**6


def in_order(count, start=0):
    return [(number, SHOP_ITEMS[7 * number % 120], number) for number in range(start, start + count)]


def assert_cache_equals_replay(worker, user):
    cached, replayed = worker.cached(user), worker.replay(user).state
    assert not cached.is_provisional
    assert cached.event_index == replayed.event_index
    assert sorted(archived_items.records_of(cached.archived).tolist()) == sorted(
        archived_items.records_of(replayed.archived).tolist()
    )
    for first, second in worker.engine.updater.unpack([cached, replayed])[0]:
        np.testing.assert_allclose(first - second, 0, atol=2e-4)


def count_steps(worker, monkeypatch):
    """A list that gains the number of events of each run of the model."""
    steps, runtime = [], worker.engine.pipeline.runtime

    def walk(states, lengths, *events, walk=runtime.walk):
        steps.append(int(lengths.sum()))
        return walk(states, lengths, *events)

    monkeypatch.setattr(runtime, "walk", walk)
    return steps


class Worker:
    def __init__(self, bundle, store_url, **settings):
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        settings = ServiceSettings(model="unused", store=store_url, **settings)
        self.store = open_store(settings)
        self.engine = Engine(bundle, self.store, settings, lambda: NOW_US)

    def send(self, user, events):
        return self.run(self.sending(user, events))

    def sending(self, user, events):
        """Each event is (id, item, seconds after T0 or None)."""
        incoming = [
            IncomingEvent(user, str(id_), item, None, None if s is None else (T0 + s) * 10**6)
            for id_, item, s in events
        ]
        return self.engine.ingestion.ingest(incoming)

    def together(self, *coroutines):
        """Each one's result or exception."""

        async def gather():
            return await asyncio.gather(*coroutines, return_exceptions=True)

        return self.run(gather())

    def threads(self, user):
        return describe_threads(self.engine, user, self.replay(user))

    def recommend(self, user, k=10):
        return self.run(self.recommending(user, k))

    def recommending(self, user, k=10):
        return self.engine.recommender.recommend(RecommendRequest(user, NOW_US, k))

    def replay(self, user):
        return self.run(self.engine.replays.replay(user))

    def cached(self, user):
        """The cached state, or None if a replay would be needed."""
        (record,) = self.run(self.store.read([user]))
        return self.engine.cache.find(record).state

    def settle(self):
        """Waits for the rebuilds in the background."""
        while tasks := self.engine.replays.tasks():
            self.run(asyncio.wait(tasks))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.replays.stop()
        self.run(self.store.close())
        self._runner.close()
