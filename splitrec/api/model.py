"""A trained model in a notebook or a script."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, overload

from splitrec.api.options import split_options
from splitrec.api.tables import as_file, like
from splitrec.bulk.lists import THREAD_COLUMNS, Lists, parse_query, thread_rows
from splitrec.bulk.users import STORE_TIMEOUT_S, engine_over, import_log, only_users, users_with_states
from splitrec.cli.flags import LogFlags
from splitrec.cli.terminal import progress_bar
from splitrec.model.arrays import Floats, unit
from splitrec.model.bundle.bundle import Bundle, new_bundle, open_bundle, verify
from splitrec.model.errors import NotFoundError, SplitrecError, quoted
from splitrec.model.ids import parse_id
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY
from splitrec.model.times import LATEST_US
from splitrec.service.engine import Engine
from splitrec.service.recommend import neighbors_of
from splitrec.service.requests.list_requests import PageQuery
from splitrec.service.settings import ServiceSettings
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.events import Log, read_log
from splitrec.training.data.readers.stream import as_id
from splitrec.training.data.table_files import write_table
from splitrec.training.progress import SILENT, Progress

Table = TypeVar("Table")
PathLike = str | os.PathLike[str]
Records = list[dict[str, Any]]

_ITEMS_AT_ONCE = 256
_REPEATABLE = ("users", "candidates", "item", "exclude", "category", "hide_type", "only_type", "fields")


def progress_of(is_shown: bool) -> AbstractContextManager[Progress]:
    return progress_bar() if is_shown else nullcontext(SILENT)


class Model:
    """`splitrec.fit` and `splitrec.load` make one."""

    def __init__(self, bundle: Bundle, folder: object = None, reading: Mapping[str, Any] | None = None) -> None:
        """`folder` is a temporary one that holds the bundle, and lasts as long as this does."""
        self.bundle, self._folder, self.reading = bundle, folder, reading or {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the bundle's files, so it opens on another machine too."""
        with tempfile.TemporaryDirectory() as scratch:
            self.save(folder := Path(scratch, "bundle"))
            return _from_files, ({path.name: path.read_bytes() for path in folder.iterdir()}, self.reading)

    def __repr__(self) -> str:
        return f"<splitrec.Model {self.id}: {len(self.bundle.catalog):,} items>"

    @property
    def id(self) -> str:
        return self.bundle.id

    @property
    def items(self) -> list[str]:
        """The ids of the items that it knows."""
        return list(self.bundle.catalog.ids)

    @property
    def vectors(self) -> Floats:
        """A row of unit length for each of `items`. Two rows' product is their items' cosine."""
        return unit(self.bundle.tables.vectors)

    @cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline.of(self.bundle)

    @overload
    def recommend(self, events: PathLike, k: int = ..., *, progress: bool = ..., **options: Any) -> Records: ...
    @overload
    def recommend(self, events: Table, k: int = ..., *, progress: bool = ..., **options: Any) -> Table: ...
    def recommend(self, events: Any, k: int = 10, *, progress: bool = True, **options: Any) -> Any:
        """A list for each user of these events, as a service that had imported them would give it.

        The columns are user, rank, item, score, thread, because, reason and title. `options` are the parameters of
        `/recommend`, such as `filter={"price": {"$lte": 50}}`, and flags for reading, which default to `fit`'s.
        `users` names who gets a list, with events or without. `candidates` are the only items to rank.
        """
        flags, parameters = split_options(options, self.reading)
        parameters = {name: _plain(name, value) for name, value in parameters.items() if value is not None}
        users, candidates = (_ids(name, parameters.pop(name, None)) for name in ("users", "candidates"))
        query = parse_query({"k": k} | parameters)

        async def write(engine: Engine, log: Log, out: Path, shown: Progress) -> int:
            lists, batches = Lists(engine, query, shown.note, candidates), users_with_states(engine, log, shown)
            rows = lists.rows(batches if users is None else only_users(users, batches))
            return await write_table(out, await lists.columns(), rows)

        return self._table(events, flags, progress, write)

    @overload
    def threads(self, events: PathLike, *, progress: bool = ..., **options: Any) -> Records: ...
    @overload
    def threads(self, events: Table, *, progress: bool = ..., **options: Any) -> Table: ...
    def threads(self, events: Any, *, progress: bool = True, **options: Any) -> Any:
        """Each user's events in time order, with the columns user, item, timestamp (UTC), thread, name and active."""
        flags, rest = split_options(options, self.reading)
        if rest:
            raise TypeError(f"unexpected keyword argument {min(rest)!r}")

        async def write(engine: Engine, log: Log, out: Path, shown: Progress) -> int:
            await import_log(engine, log, shown)
            return await write_table(out, THREAD_COLUMNS, thread_rows(engine))

        return self._table(events, flags, progress, write)

    def similar(self, items: Any = None, k: int = 10, **options: Any) -> Records:
        """The alternatives to an item, to each of several, or to all, as `GET /similar` gives them.

        The keys are item, rank, similar, score, reason and title. `options` are the route's parameters.
        """
        query = parse_query({"k": k} | {name: _plain(name, value) for name, value in options.items()}, PageQuery)
        ids = self.items if items is None else list(map(parse_id, _plain("item", items)))
        pipeline, template, found = self._pipeline, query.request(None, LATEST_US)._replace(strategy="similar"), []
        for start in range(0, len(ids), _ITEMS_AT_ONCE):
            some = ids[start : start + _ITEMS_AT_ONCE]
            requests, states = (
                [template._replace(items=[item]) for item in some],
                pipeline.runtime.start([""] * len(some)),
            )
            for item, rows in zip(some, pipeline.recommend(requests, states, [NO_HISTORY] * len(some)), strict=True):
                if isinstance(rows, NotFoundError):
                    raise NotFoundError(f"the model does not know the item {quoted(item)}")
                found += [
                    {"item": item, "rank": rank, "similar": entry.item, "score": entry.score, "reason": entry.reason}
                    | {"title": entry.title, **(entry.attributes or {})}
                    for rank, entry in enumerate(neighbors_of(rows[0].items, pipeline), template.offset + 1)
                ]
        return found

    def save(self, path: PathLike) -> None:
        """Writes the bundle, for `splitrec serve --model` and `load`. Only an empty folder or a bundle is replaced."""
        source, manifest = self.bundle.folder, verify(self.bundle.folder)
        if manifest.id != self.id:
            raise SplitrecError(f"{source} has been replaced by another model since this one was loaded from it")
        with new_bundle(Path(path), manifest.settings, manifest.training) as draft:
            for name in manifest.sha256:
                shutil.copyfile(source / name, draft / name)

    def _table(
        self,
        events: Any,
        flags: LogFlags,
        progress: bool,
        write: Callable[[Engine, Log, Path, Progress], Awaitable[int]],
    ) -> Any:
        with scratch_database() as database, progress_of(progress) as shown:
            path, out = as_file(events, "events", database), database.folder / "result.parquet"
            log = read_log(path, flags.options(), shown)

            async def work() -> None:
                settings = ServiceSettings.model_construct(store_timeout_s=STORE_TIMEOUT_S)
                async with engine_over(self.bundle, settings, log, shown) as engine:
                    await write(engine, log, out, shown)

            _run(work())
            return like(events, path, flags.options(), out, database)


def _from_files(files: Mapping[str, bytes], reading: Mapping[str, Any]) -> Model:
    folder = tempfile.TemporaryDirectory(prefix="splitrec-model-")
    for name, content in files.items():
        Path(folder.name, name).write_bytes(content)
    return Model(open_bundle(Path(folder.name)), folder, reading)


def _run(work: Coroutine[Any, Any, None]) -> None:
    """A notebook's thread has an event loop already, so this takes one of its own. An interrupt cancels it."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
        task = loop.create_task(work)
        try:
            pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


def _plain(name: str, value: Any) -> Any:
    """A parameter as JSON would have it. One id stands for a list of one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if name in _REPEATABLE:
        return [_plain("", own) for own in ([value] if isinstance(value, str | int) else value)]
    if isinstance(value, Mapping):
        return {_plain("", key): _plain("", inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain("", inner) for inner in value]
    return value.isoformat() if isinstance(value, datetime) else value


def _ids(name: str, values: list[Any] | None) -> list[str] | None:
    try:
        return (
            None
            if values is None
            else list(dict.fromkeys(as_id(value, "id", is_needed=True) or "" for value in values))
        )
    except ValueError as error:
        raise SplitrecError(f"in {name}, {error}") from None
