"""Which events a model has learned from, as a Bloom filter of one byte an event.

An event is known by its item, its time, its type and the item before it, and so by no user's id.
"""

import time
from collections.abc import Iterator
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools
from splitrec.model.bundle.bundle import LEARNED, Bundle
from splitrec.model.times import MAX_FUTURE_S, SECOND_US
from splitrec.training.data.histories import Histories

Hashes = NDArray[np.uint64]

_PROBES = 4  # so that 2.4% of other events are taken for learned ones


def learned_filter(histories: Histories) -> NDArray[np.uint8]:
    bits = np.zeros(8 * len(histories), bool)
    for places in _places(histories, len(bits)):
        bits[places] = True
    return np.packbits(bits)


def unseen_events(bundle: Bundle, histories: Histories) -> Bools:
    """Those that the bundle has not learned from."""
    end_us, learned = bundle.runtime.log_end.time_us, bundle.stored_array(LEARNED)
    if learned is not None:
        return (histories.time_us > end_us) | ~is_in_filter(learned, histories)
    # An older bundle knows only the time of its newest event, and that tells nothing if it is misdated.
    is_misdated = end_us > (time.time() + MAX_FUTURE_S) * SECOND_US
    return (histories.time_us > end_us) | is_misdated


def is_in_filter(learned: NDArray[np.uint8], histories: Histories) -> Bools:
    bits, is_in = np.unpackbits(learned).view(bool), np.ones(len(histories), bool)
    for places in _places(histories, len(bits)):
        is_in &= bits[places]
    return is_in


def _places(histories: Histories, size: int) -> Iterator[Hashes]:
    """Bundles hold the result, so it must never change."""
    digests = b"".join(blake2b(item.encode(), digest_size=8).digest() for item in histories.item_ids)
    items = np.frombuffer(digests, "<u8")[histories.items]
    hashes = _mixed(items ^ histories.time_us.astype(np.uint64))
    hashes = _mixed(hashes ^ histories.events.types_and_values()[0])
    hashes ^= np.roll(items, 1) * (histories.steps > 0)
    for _ in range(_PROBES):
        hashes = _mixed(hashes)
        yield hashes % np.uint64(size)


def _mixed(values: Hashes) -> Hashes:
    """Every bit of the result depends on every bit of the value."""
    for _ in range(2):
        values = (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ values >> np.uint64(32)
