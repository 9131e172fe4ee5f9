"""A worker's backend on a real store, driven from plain synchronous tests."""

import asyncio

from service.backend import Backend
from service.events import Incoming
from service.ingest import ingest
from service.recommend import recommend
from service.replay import current_profile
from service.settings import ServiceSettings
from service.stores import open_store
from service.threads import describe_threads
from tests.support.data import T0

NOW_US = (T0 + 10**7) * 10**6


class Worker:
    def __init__(self, bundle, store_url, **settings):
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        settings = ServiceSettings(model="unused", store=store_url, **settings)
        self.store = open_store(settings)
        self.backend = Backend(bundle, self.store, settings, lambda: NOW_US)

    def send(self, user, events):
        """Each event is (id, item, seconds after T0 or None)."""
        incoming = [
            Incoming(user, str(id_), item, None, None if s is None else (T0 + s) * 10**6) for id_, item, s in events
        ]
        return self.run(ingest(self.backend, incoming))

    def threads(self, user):
        return self.run(describe_threads(self.backend, user))

    def recommend(self, user, k=10):
        return self.run(recommend(self.backend, user, k, NOW_US, include_seen=False))

    def profile(self, user):
        return self.run(current_profile(self.backend, user))

    def cached(self, user):
        """The stored profile, or None if a replay would be needed."""
        return self.backend.cache.find(self.run(self.store.read([user]))[0])[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run(self.backend.close())
        self._runner.close()
