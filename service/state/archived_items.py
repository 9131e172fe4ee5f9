"""The items of a user's archive, which their state holds so that a list never reads the archive itself.

There is one record for each item, type and role, with the time of its newest event. The oldest comes first.
"""

import numpy as np

from splitrec.model.catalog.live_items import KEY_BITS, KEY_MASK
from splitrec.service.state.event_index import UNKNOWN_ITEM, Records

RECORDS = np.dtype([("time_us", "<i8"), ("item", "<i8"), ("type", "<u4")])


def records_of(archived: bytes) -> Records:
    return np.frombuffer(archived, RECORDS)


def extended(archived: bytes, trimmed: Records) -> bytes:
    """`trimmed` are records of an event index."""
    added = np.empty(len(trimmed), RECORDS)
    added["time_us"], added["type"] = trimmed["time_us"], trimmed["type"]
    # An item counts as seen whatever its vector is, and even if it becomes known only later. So only its key is kept.
    codes = trimmed["item"]
    added["item"] = np.where(codes >> KEY_BITS < UNKNOWN_ITEM, codes, codes & KEY_MASK)
    records = np.concatenate([records_of(archived), added])
    newest_first = records[records["time_us"].argsort(kind="stable")[::-1]]
    _, firsts = np.unique(np.stack([newest_first["item"], newest_first["type"]], 1), axis=0, return_index=True)
    return newest_first[np.sort(firsts)[::-1]].tobytes()
