"""Keeping a retraining's outcome in the store, however it ends."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from splitrec.model.errors import SplitrecError
from splitrec.service.runs import LONGEST_MESSAGE, RETRAININGS, Retraining
from splitrec.service.settings import StoreSettings
from splitrec.service.stores import using_store


@contextmanager
def recorded(settings: StoreSettings, warn: Callable[[str], None]) -> Iterator[Retraining]:
    """The record is stored at the start too, so that a run which is killed leaves a trace."""
    asyncio.run(_check(settings))
    record = Retraining(started_at=datetime.now(UTC))
    _store(settings, record, warn)
    try:
        yield record
    except BaseException as error:
        record.verdict, record.message = "failed", _cause(error)
        raise
    finally:
        record.ended_at = datetime.now(UTC)
        _store(settings, record, warn)


async def _check(settings: StoreSettings) -> None:
    """Writing would create a SQLite file that is not there."""
    async with using_store(settings, create=False) as store:
        await store.read_document("settings")


def _store(settings: StoreSettings, record: Retraining, warn: Callable[[str], None]) -> None:
    async def write() -> None:
        async with using_store(settings.model_copy(update={"volatile_store": True})) as store:
            await RETRAININGS.record(store, record)

    try:
        asyncio.run(write())
    except SplitrecError as error:
        warn(f"The store does not keep this run's outcome: {error}")


def _cause(error: BaseException) -> str:
    """What is quoted is left out, as it may be a user's id, which an erasure would not reach."""
    if isinstance(error, SystemExit | KeyboardInterrupt):
        return "it was stopped"
    text = str(error) if isinstance(error, SplitrecError | OSError) else type(error).__name__
    return re.sub(r"(?<!\w)['\"].*['\"]", "…", text, flags=re.DOTALL)[:LONGEST_MESSAGE]
