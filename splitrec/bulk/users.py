"""An engine over a store or a log, and all of its users' states, a batch at a time."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import repeat
from pathlib import Path

import numpy as np

from splitrec.bulk.log_users import LogUsers
from splitrec.model.bundle.bundle import Bundle
from splitrec.model.event_types import describe_roles
from splitrec.model.scratch import scratch_folder
from splitrec.service.engine import Engine
from splitrec.service.events import IncomingEvent, fields_of
from splitrec.service.history.snapshot import Snapshot
from splitrec.service.settings import ServiceSettings
from splitrec.service.shop_settings import read_shop_settings
from splitrec.service.state.user_state import EMPTY, UserState
from splitrec.service.stores import using_store
from splitrec.training.data.readers.events import Log
from splitrec.training.progress import SILENT, Progress

STORE_TIMEOUT_S = 30
_USERS_AT_ONCE, _EVENTS_AT_ONCE = 256, 10_000

UserBatches = AsyncIterator[tuple[list[str], list[UserState]]]


@asynccontextmanager
async def engine_over(
    bundle: Bundle, settings: ServiceSettings, log: Log | None, progress: Progress = SILENT
) -> AsyncIterator[Engine]:
    """A store is only read. With a log, the engine has an empty and temporary one."""
    with scratch_folder(Path(tempfile.gettempdir(), "lists")) as scratch:
        if log:
            own: dict[str, object] = {
                "store": f"sqlite:///{scratch}/store.db",
                "key_prefix": "splitrec",
                "retention_s": None,
                "volatile_store": True,
                "wait_replicas": None,
            }
            settings = settings.model_copy(update=own)
        async with using_store(settings, create=log is not None) as store:
            named_types = (await read_shop_settings(store)).named_types.replaced(settings.named_types)
            engine = Engine(bundle, store, settings, named_types=named_types)
            if not log or log.types.values:
                progress.note(describe_roles(engine.roles.among(log.types.values) if log else engine.roles.listed()))
            await engine.replica.sync()
            await engine.trends.sync(may_write=False)
            yield engine


async def import_log(engine: Engine, log: Log, progress: Progress = SILENT) -> None:
    """Stores the events as `splitrec import` would, but without their contexts, which no thread depends on."""
    progress.stage("Loading the histories")
    order = np.lexsort((log.time_us, log.users.index))
    for start in range(0, len(order), _EVENTS_AT_ONCE):
        rows = order[start : start + _EVENTS_AT_ONCE]
        values = log.values_of(rows) or repeat(None)
        events = [
            IncomingEvent(
                log.users[row] or "", log.event_id(row), log.items[row] or "", log.types[row], time_us, fields
            )
            for row, time_us, value in zip(rows.tolist(), log.time_us[rows].tolist(), values, strict=False)
            for fields in [fields_of(value)]
        ]
        await engine.ingestion.import_events(events)
        await engine.recorder.flush()
        progress.advance((start + len(rows)) / len(order))
    engine.replays.stop()


async def users_with_states(engine: Engine, log: Log | None, progress: Progress = SILENT) -> UserBatches:
    """The log's users or, with none, the store's. A GPU gets large batches."""
    size = max(_USERS_AT_ONCE, engine.recommender.users_at_once)
    if log is None:
        async for users in batches_of_users(engine, size):
            yield users, await exact_states(engine, users)
        return
    from_log = LogUsers(engine, log)
    from_log.count(progress)
    progress.stage("Ranking")
    for batch in from_log.batches(size):
        yield batch
        await asyncio.sleep(0)  # an interrupt cancels it here


async def only_users(users: Sequence[str], batches: UserBatches) -> UserBatches:
    """These users in their order. One who is not in the batches has no history."""
    states = dict.fromkeys(users, EMPTY)
    async for batch in batches:
        states.update(pair for pair in zip(*batch, strict=True) if pair[0] in states)
    for start in range(0, len(users), _USERS_AT_ONCE):
        some = list(users[start : start + _USERS_AT_ONCE])
        yield some, [states[user] for user in some]


async def batches_of_users(engine: Engine, size: int = _USERS_AT_ONCE) -> AsyncIterator[list[str]]:
    async for page in engine.store.users():
        for start in range(0, len(page), size):
            yield page[start : start + size]


async def exact_states(engine: Engine, users: Sequence[str]) -> list[UserState]:
    """Those that the store lacks are replayed together, and are not stored."""

    async def replayed(user: str, snapshot: Snapshot) -> UserState:
        state = await engine.replayer.exact_state(user, snapshot.event_index, "long")
        return state._replace(archived=await engine.snapshots.archived_items(snapshot))

    states = [engine.cache.find(record).state for record in await engine.store.read(users)]
    found = {user: state for user, state in zip(users, states, strict=True) if state and not state.is_provisional}
    if missing := [user for user in users if user not in found]:
        snapshots = [engine.snapshots.of_stored(stored, 0) for stored in await engine.store.read_histories(missing)]
        found.update(zip(missing, await asyncio.gather(*map(replayed, missing, snapshots)), strict=True))
    return [found[user] for user in users]
