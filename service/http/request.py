"""A request that has been admitted: it reads its body within the limits, and waits its turn for heavy work."""

import asyncio
import zlib
from codecs import BOM_UTF8
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json
from starlette.datastructures import Headers, QueryParams
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from splitrec.service.engine import Engine
from splitrec.service.http.admission import LARGE_BODIES, MEDIUM_BODIES, Admission, HeavyWork
from splitrec.service.http.auth import Keys
from splitrec.service.http.errors import invalid, validated
from splitrec.service.http.query import Parameters
from splitrec.service.http.tokens import MAX_TOKEN_BODY_BYTES, Grant, RateLimit
from splitrec.service.low_priority import GROUP_SIZE
from splitrec.service.requests.common import MAX_FIELDS
from splitrec.service.requests.schemas import as_batch, check_batch_size

T = TypeVar("T")
Table = TypeVar("Table", bound=BaseModel)

MAX_BODY_BYTES = 4 * 2**20
BODY_TIMEOUT_S = 30
HAS_ARRIVED = "splitrec.has_arrived"  # protocol.py sets this in the scope of a whole request, which needs no timer
JSON, NDJSON = "application/json", "application/x-ndjson"
# Up to this size, a body or a query takes less time to read than a plain request takes to answer.
SMALL_BYTES = 2**10
_MEDIUM_BYTES, _LARGE_BYTES = 2**12, 2**16
_GZIP_MAGIC, _GZIP_FORMAT = b"\x1f\x8b", zlib.MAX_WBITS | 16
_MAX_GZIP_MEMBERS = 100


class LimitedRequest(Request):
    """A request whose body is bounded in size and time, and is read as JSON whatever its content type says."""

    parameters: Parameters = ()  # those of the URL that the route takes
    warnings: Sequence[str] = ()
    grant: Grant | None = None  # if it came with a user's token, and no key
    is_public = False  # whether it came with a key that a page may hold
    takes_nan = False
    most_bytes = MAX_BODY_BYTES
    rate_limit: RateLimit
    api_keys: Keys

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        route: str,
        raw_headers: dict[bytes, bytes],
        engine: Engine,
        admission: Admission,
    ) -> None:
        super().__init__(scope, receive)
        self.raw_headers, self.engine, self.pacer = raw_headers, engine, engine.pacer
        self._route, self._admission = route, admission
        self.body_bytes = 0
        self.places: list[asyncio.Semaphore] = []

    @property
    def content_type(self) -> str:
        """The type that the client declared."""
        return self.raw_headers.get(b"content-type", b"").decode("latin-1").partition(";")[0].strip().lower()

    @property
    def headers(self) -> Headers:
        """FastAPI asks for the JSON only if this says that there is some, and `curl -d` says that it sends a form."""
        return Headers(raw=[(b"content-type", JSON.encode()), *self.scope["headers"]])

    @property
    def query_params(self) -> QueryParams:
        """FastAPI is shown only the known ones, as its time grows with the square of the number of names."""
        return QueryParams(list(self.parameters))

    def check_admin(self, cause: str) -> None:
        try:
            is_admin = not (
                self.grant or self.api_keys.check(self.raw_headers.get(b"authorization", b""), b"", "admin")
            )
        except HTTPException:
            is_admin = False
        if not is_admin:
            raise HTTPException(403, f"{cause} needs a key with the scope 'admin'")

    def check_user(self, user: str | None, cost: float = 1) -> None:
        """For a route that takes tokens. `cost` is in plain lists or events, of which the first has been charged."""
        if self.grant:
            self.grant.check_user(user)
            if cost > 1:
                self.rate_limit.take(self.grant.user, cost - 1)

    def with_warnings(self, reply: T) -> T:
        """Adds this request's warnings to those of a reply."""
        if self.warnings:
            reply.warnings = [*reply.warnings, *self.warnings]  # type: ignore[attr-defined]
        return reply

    async def queue_for(self, work: HeavyWork, group: Hashable = None) -> None:
        """Waits for a place for heavy work, which the request keeps until it is answered."""
        self.places.append(await self._admission.take_place(work, group))
        await self.pacer.wait()

    async def load(self, takes_lines: bool = False) -> Any:
        """Reads and parses the body, which `body` and `json` then give. With `takes_lines`, it may be JSON Lines."""
        body = await self._admitted_body()
        if takes_lines and self.content_type == NDJSON:
            lines = list(filter(bytes.strip, body.splitlines()))
            check_batch_size(lines)
            self._json = [self._parsed(line, "body", position) for position, line in enumerate(lines)]
        else:
            self._json = self._parsed(body, "body")
        return self._json

    async def load_batch(self, shape: TypeAdapter[list[T]], context: object = None) -> list[T]:
        """Reads a body of one object, an array of them, or one on each line, and validates it a group at a time."""
        return await self.pacer.in_groups(
            as_batch(await self.load(takes_lines=True)),
            lambda group, start: validated(shape, group, "body", context=context, start=start),
        )

    async def load_table(self, shape: TypeAdapter[Table], context: object = None) -> Table:
        """Reads a body of columns, and validates it a group of rows at a time, at low priority."""
        source, pacer = await self._admitted_body(), self.engine.import_pacer
        await pacer.wait()
        body = self._parsed(source, "body")
        columns = {name: own for name, own in body.items() if isinstance(own, list)} if _is_small_object(body) else {}
        for column in columns.values():
            check_batch_size(column)
        if len(lengths := set(map(len, columns.values()))) != 1:
            return validated(shape, body, "body", context=context)  # it says what is wrong

        async def rows_from(start: int) -> Table:
            await pacer.wait()
            rows = {name: column[start : start + GROUP_SIZE] for name, column in columns.items()}
            return validated(shape, body | rows, "body", context=context, start=start)

        table = await rows_from(0)
        for start in range(GROUP_SIZE, lengths.pop(), GROUP_SIZE):
            rows = await rows_from(start)
            for name in columns:
                getattr(table, name).extend(getattr(rows, name))
        return table

    async def _admitted_body(self) -> bytes:
        """Reads and unpacks the body, and waits for a place if it is large."""
        body = await self._read()
        if body.startswith(_GZIP_MAGIC):
            body = await self._decompress(body)
        self._body = body = body.removeprefix(BOM_UTF8)
        if len(body) > _MEDIUM_BYTES:
            await self.queue_for(LARGE_BODIES if len(body) > _LARGE_BYTES else MEDIUM_BODIES, self._route)
        elif len(body) > SMALL_BYTES:
            await self.pacer.wait()
        return body

    async def _read(self) -> bytes:
        self._check_size(int(self.raw_headers.get(b"content-length", 0)))
        if self.scope.get(HAS_ARRIVED):
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self._count(len(message["body"]))
            return message["body"]
        chunks = []
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                async for chunk in self.stream():
                    self._count(len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive within {BODY_TIMEOUT_S} s") from None
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, f"a request body may be at most {MAX_BODY_BYTES // 2**20} MiB")
        if size > self.most_bytes:
            raise HTTPException(413, f"with the key in it, a body may be at most {self.most_bytes // 1024} KiB")
        if (self.grant or self.is_public) and size > MAX_TOKEN_BODY_BYTES:
            raise HTTPException(413, f"with a token, a request body may be at most {MAX_TOKEN_BODY_BYTES // 1024} KiB")

    def _count(self, size: int) -> None:
        self._check_size(self.body_bytes + size)
        self._admission.take_bytes(size)
        self.body_bytes += size

    async def _decompress(self, packed: bytes) -> bytes:
        """Stops at the size limit, however much more there is. A gzip file may be several that were joined."""
        body = bytearray()
        for _ in range(_MAX_GZIP_MEMBERS):
            await self.pacer.wait()
            member = zlib.decompressobj(_GZIP_FORMAT)
            try:
                body += member.decompress(packed, MAX_BODY_BYTES + 1 - len(body))
            except zlib.error:
                break
            self._count(max(0, len(body) - self.body_bytes))
            if not member.eof:
                break
            if not (packed := member.unused_data):
                return bytes(body)
        problem = f"invalid gzip: it is damaged, is cut short, or joins more than {_MAX_GZIP_MEMBERS} files"
        raise invalid(["body"], problem, "gzip_invalid")

    def _parsed(self, source: bytes, *location: str | int) -> Any:
        try:
            return from_json(source, allow_inf_nan=self.takes_nan)
        except ValueError as error:
            if self.raw_headers.get(b"content-encoding", b"").lower() in (b"br", b"compress", b"deflate", b"zstd"):
                raise HTTPException(415, "compress a body with gzip, or not at all") from None
            raise invalid(location, f"invalid JSON: {error}", "json_invalid") from None


def _is_small_object(value: object) -> bool:
    return isinstance(value, dict) and len(value) <= MAX_FIELDS
