"""Building a worker's text indexes when they are first searched, and keeping them in step with its catalog."""

import asyncio

from splitrec.model.text.index import TextIndex, TextIndexes
from splitrec.service.low_priority import LowPriorityPacer


class TextSearch:
    def __init__(self, indexes: TextIndexes, pacer: LowPriorityPacer) -> None:
        self.indexes, self._pacer = indexes, pacer
        self._building: dict[frozenset[str] | None, asyncio.Task[None]] = {}
        self._syncing = asyncio.Lock()

    async def ready(self, fields: frozenset[str] | None) -> TextIndex:
        """The index of these fields, or of all. The first searches wait for it, and other requests go on."""
        if fields not in self.indexes.by_fields:
            if not (task := self._building.get(fields)) or task.done():
                task = self._building[fields] = asyncio.create_task(self._build(fields))
            await asyncio.shield(task)
        return self.indexes.by_fields[fields]

    async def current(self) -> TextIndex:
        """The index of all fields with the catalog's latest changes, so that an editor finds what they have saved."""
        index = await self.ready(None)
        await self.sync()
        return index

    async def sync(self) -> None:
        async with self._syncing:
            for index in list(self.indexes.by_fields.values()):
                await self._catch_up(index)

    async def _build(self, fields: frozenset[str] | None) -> None:
        await self._catch_up(index := self.indexes.new(fields))
        self.indexes.by_fields[fields] = index

    async def _catch_up(self, index: TextIndex) -> None:
        for _ in index.write_changes():
            await self._pacer.wait()
        if index.has_writes:
            await asyncio.to_thread(index.commit)
            index.reopen()
