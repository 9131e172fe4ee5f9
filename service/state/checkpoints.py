"""Earlier states of long histories, from which a replay can start. They make a late event cheap.

They are kept in the worker's memory, because in the store they would cost more than the events do. A checkpoint is
used only if the history still begins with the steps that it was made from, so it can be missing but never stale.
"""

import time
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from splitrec.service.state.event_index import RECORD, Records

_MAX_BYTES = 32 * 2**20
_KEPT_S = 3600  # this also bounds how long anything of an erased user stays in a worker
# Of each record, just the time, the item, the type and the value: all that a step depends on.
_INPUTS = np.dtype({"names": ["inputs"], "formats": ["V22"], "offsets": [8], "itemsize": RECORD.size})


class Checkpoint(NamedTuple):
    step: int  # how many steps it comes after
    checksum: int  # of those steps
    threads: bytes  # the network's packed state; empty at step 0
    allocations: bytes  # the `thread` column of those steps

    @staticmethod
    def after(steps: Records, threads: bytes) -> "Checkpoint":
        return Checkpoint(len(steps), _checksum(steps), threads, steps["thread"].tobytes())

    def fits(self, steps: Records) -> bool:
        return self.step <= len(steps) and self.checksum == _checksum(steps[: self.step])


START = Checkpoint(0, 0, b"", b"")


class Checkpoints:
    """Those of the users who were least recently active are dropped first."""

    def __init__(self) -> None:
        self._by_user: OrderedDict[int, tuple[float, list[Checkpoint]]] = OrderedDict()  # by a hash, newest first
        self.size_bytes = 0

    def latest(self, user: str, steps: Records) -> Checkpoint:
        """The latest checkpoint that lies within these steps."""
        _, own = self._by_user.get(hash(user), (0, []))
        return next((checkpoint for checkpoint in own if checkpoint.fits(steps)), START)

    def add(self, user: str, newest: Checkpoint) -> None:
        """Keeps it, drops any that lie beyond it, and thins the rest so that their gaps grow with their age."""
        older = [checkpoint for checkpoint in self._pop(hash(user)) if checkpoint.step < newest.step]
        # The oldest at each power of two of distance, so that some live to be old.
        by_distance = {(newest.step - checkpoint.step).bit_length(): checkpoint for checkpoint in older}
        own = [newest, *by_distance.values()]
        self._by_user[hash(user)] = (time.monotonic() + _KEPT_S, own)
        self.size_bytes += _size_bytes(own)
        self.tidy()

    def tidy(self) -> None:
        while self._by_user:
            oldest, (expires_s, _) = next(iter(self._by_user.items()))
            if self.size_bytes <= _MAX_BYTES and time.monotonic() < expires_s:
                break
            self._pop(oldest)

    def _pop(self, key: int) -> list[Checkpoint]:
        _, own = self._by_user.pop(key, (0, []))
        self.size_bytes -= _size_bytes(own)
        return own


def _checksum(steps: Records) -> int:
    return zlib.crc32(steps.view(_INPUTS)["inputs"].tobytes())


def _size_bytes(checkpoints: Iterable[Checkpoint]) -> int:
    return sum(len(checkpoint.threads) + len(checkpoint.allocations) for checkpoint in checkpoints)
