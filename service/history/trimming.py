"""What a plan changes in a stored history: it extends it or, with a trim, moves some events to the archive."""

import asyncio
from collections.abc import Collection, Sequence
from typing import NamedTuple

from splitrec.model.history import retained
from splitrec.service.events import Event, HistoryVersion
from splitrec.service.history import archive
from splitrec.service.history.snapshot import Snapshot
from splitrec.service.history.write_plan import TRIMMED_IDS, Arrangement, Plan, arrange, is_due_for_trim
from splitrec.service.state import archived_items
from splitrec.service.state.event_index import FINGERPRINT_SIZE
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.stores.base import NO_CACHE, Write


class Change(NamedTuple):
    arrangement: Arrangement
    version: HistoryVersion
    write: Write  # it has no state yet
    archived: bytes | None  # for the new state, unless the snapshot lacked them too
    dropped_ids: Collection[str] = ()  # of the events that lie beyond the archive's limit


async def change_of(
    user: str, snapshot: Snapshot, plan: Plan, codes: Sequence[int], trimmed_ids: bytes, items: ItemCodes, limit: int
) -> Change:
    """If the plan is due for a trim, the snapshot must have its history."""
    if is_due_for_trim(plan, snapshot.event_index, codes, limit):
        return await asyncio.to_thread(_trim, user, snapshot, plan, codes, trimmed_ids, items, limit)
    version = snapshot.version.next()
    write = extension(user, snapshot, version, [event.pack() for event in plan.fresh])
    return Change(arrange(plan, snapshot.event_index, codes, limit, items.roles), version, write, snapshot.archived)


def extension(user: str, snapshot: Snapshot, version: HistoryVersion, packed: Sequence[bytes]) -> Write:
    """The write that adds these events to the snapshot's history."""
    return Write(user, snapshot.head, version.pack(), snapshot.slot, NO_CACHE, events=packed, marker=snapshot.marker)


def _trim(
    user: str, snapshot: Snapshot, plan: Plan, codes: Sequence[int], trimmed_ids: bytes, items: ItemCodes, limit: int
) -> Change:
    assert snapshot.history
    stored = snapshot.events()
    events = [*stored, *plan.fresh]
    packed_events = [*snapshot.history.packed, *map(Event.pack, plan.fresh)]
    arrangement = arrange(plan, snapshot.event_index, codes, limit, items.roles, stored)
    trimmed = [events[number] for number in arrangement.trimmed]
    version = snapshot.version.next()._replace(
        trimmed_us=max(snapshot.version.trimmed_us, trimmed[-1].time_us),
        archive_size=snapshot.version.archive_size + archive.size_of(trimmed),
    )

    dropped: list[Event] = []
    is_cut = retained(version.archive_size, archive.ARCHIVE_LIMIT) < version.archive_size
    if is_cut:
        old = archive.read_archive(snapshot.archive)
        whole = archive.all_events(old, trimmed)
        excess = archive.count_beyond_limit(whole)
        dropped, remaining = whole[:excess], whole[excess:]
        refused_until_us = max([version.refused_until_us, *(event.time_us for event in dropped[-1:])])
        version = version._replace(archive_size=archive.size_of(remaining), refused_until_us=refused_until_us)
        blocks = [*old.damaged, *archive.pack_blocks(remaining)]
        archived: bytes | None = items.archived_of(remaining)
    else:
        blocks, archived = archive.pack_blocks(trimmed), snapshot.archived
        archived = None if archived is None else archived_items.extended(archived, arrangement.trimmed_records)

    # Damaged events are kept, for whoever can mend them.
    packed = [*snapshot.history.damaged.values(), *(packed_events[number] for number in arrangement.kept)]
    trimmed_ids += arrangement.trimmed_records["fingerprint"].tobytes()
    write = extension(user, snapshot, version, packed)._replace(
        replace=True, trimmed_ids=trimmed_ids[-FINGERPRINT_SIZE * TRIMMED_IDS :], archive=blocks, replace_archive=is_cut
    )
    return Change(arrangement, version, write, archived, {event.id for event in dropped})
