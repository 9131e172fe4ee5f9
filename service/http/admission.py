"""Admission control. A worker holds only so many requests and bytes, and works on few heavy requests at once.

Beyond what it holds, a request gets a quick 503, so memory stays flat. A heavy request waits for a place first.
"""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from splitrec.service.errors import UnavailableError

FULL = "the service is overloaded: too many requests are waiting"
_MAX_BODIES_BYTES = 64 * 2**20
_MAX_WAIT_S = 30


class HeavyWork(NamedTuple):
    """A kind of heavy request. Each kind has places of its own, so that a flood of one holds up no other."""

    name: str
    places: int  # how many a worker works on at once


# Each has just enough places to keep a worker busy while some of its requests wait for the store.
LARGE_BODIES = HeavyWork("large requests", 4)
MEDIUM_BODIES = HeavyWork("batches", 32)
COSTLY_LISTS = HeavyWork("requests for costly lists", 12)
LONG_VISITS = HeavyWork("visitors with long histories", 4)
THREADS = HeavyWork("requests for threads", 4)
MERGES = HeavyWork("merges and erasures", 16)
ITEM_SEARCHES = HeavyWork("searches for items", 4)
SCRAPES = HeavyWork("requests for metrics", 1)


class Admission:
    def __init__(self, max_requests: int) -> None:
        self._requests_left, self._bytes_left = max_requests, _MAX_BODIES_BYTES
        # Those that wait for a place leave half of the worker's room to light requests.
        self._waiters_left = max(1, max_requests // 2)
        self._places: dict[tuple[HeavyWork, Hashable], asyncio.Semaphore] = {}

    @property
    def is_full(self) -> bool:
        return not self._requests_left

    def enter(self) -> None:
        if self.is_full:
            raise UnavailableError(FULL)
        self._requests_left -= 1

    def take_bytes(self, count: int) -> None:
        if count > self._bytes_left:
            raise _overloaded(LARGE_BODIES)
        self._bytes_left -= count

    async def take_place(self, work: HeavyWork, group: Hashable) -> asyncio.Semaphore:
        """Waits for one of the places that this group of requests has for this work. `leave` gives it back."""
        if not (places := self._places.get((work, group))):
            places = self._places[work, group] = asyncio.Semaphore(work.places)
        if places.locked() and self._waiters_left <= 0:
            raise _overloaded(work)
        self._waiters_left -= 1
        try:
            async with asyncio.timeout(_MAX_WAIT_S):
                await places.acquire()
        except TimeoutError:
            raise _overloaded(work) from None
        finally:
            self._waiters_left += 1
        return places

    def leave(self, bytes_taken: int, places_taken: list[asyncio.Semaphore]) -> None:
        self._requests_left += 1
        self._bytes_left += bytes_taken
        for places in places_taken:
            places.release()


def _overloaded(work: HeavyWork) -> UnavailableError:
    return UnavailableError(f"the service is overloaded: too many {work.name} are waiting")
