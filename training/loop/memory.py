"""Having glibc keep the memory that a batch frees, for as long as a training lasts."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL
from typing import NamedTuple

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # as in malloc.h


class _Thresholds(NamedTuple):
    mmap_bytes: int  # a larger block gets pages of its own, which go back to the system when it is freed
    trim_bytes: int  # so much may lie free at the top of the heap


_IN_TRAINING = _Thresholds(mmap_bytes=2**25, trim_bytes=2**30)
# glibc cannot report its thresholds, and stops adapting them once they have been set. These are within its own range.
# A model's spare rows get pages of their own, and so take no memory until they are used.
_AFTERWARDS = _Thresholds(mmap_bytes=2**21, trim_bytes=2**25)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Hand freed memory back to the system only at the end. Otherwise each batch would fault every page in again."""
    try:
        libc = CDLL("libc.so.6")
    except OSError:  # as on macOS
        libc = None
    if libc is None:
        yield
        return
    _set_thresholds(libc, _IN_TRAINING)
    try:
        yield
    finally:
        _set_thresholds(libc, _AFTERWARDS)
        gc.collect()  # the ranker's pipelines hold hundreds of megabytes in cycles
        libc.malloc_trim(0)


def _set_thresholds(libc: CDLL, thresholds: _Thresholds) -> None:
    libc.mallopt(_M_MMAP_THRESHOLD, thresholds.mmap_bytes)
    libc.mallopt(_M_TRIM_THRESHOLD, thresholds.trim_bytes)
