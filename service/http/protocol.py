"""uvicorn's HTTP protocol, with limits on all that is not a body, and its own quick refusals in JSON.

It uses uvicorn's internals, as do connections.py and the supervisor, so pyproject.toml bounds uvicorn's version.
"""

import asyncio
import time
from http import HTTPStatus

import httptools
import orjson
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from splitrec.service.errors import UnavailableError
from splitrec.service.http import connections
from splitrec.service.http.admission import FULL
from splitrec.service.http.middleware import Middleware
from splitrec.service.http.request import BODY_TIMEOUT_S, HAS_ARRIVED
from splitrec.service.http.routes import FAST_ROUTES

MAX_HEAD_BYTES = 2**16
_SLICE_BYTES = 2**12
# Each header and each chunk costs a call of Python, and ends with a line break.
_LINES_IN_A_TURN = 256
_NOT_PLAIN = frozenset([b"origin", b"expect"])


class _Flow(FlowControl):
    """Reads no more from the client while some of what it has sent is unparsed."""

    def __init__(self, transport: asyncio.Transport, unparsed: bytearray) -> None:
        super().__init__(transport)
        self._unparsed = unparsed

    def resume_reading(self) -> None:
        if self.read_paused and not self._unparsed:
            super().resume_reading()


class LimitedProtocol(connections.ExpiringProtocol):
    _framing_bytes = 0  # of a head, of trailers or of a chunk's extensions: all since the last part that ended
    _is_in_head = False
    _next_turn: asyncio.Handle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._unparsed = bytearray()
        self.flow = _Flow(transport, self._unparsed)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if len(data) <= _SLICE_BYTES and not (self._unparsed or self.pipeline):
            return self._parse(data)
        self._unparsed += data
        if self._next_turn:
            self.flow.pause_reading()
        else:
            self._parse_some()

    def on_message_begin(self) -> None:
        self._is_in_head = True
        self.expect_within(connections.HEAD_TIMEOUT_S)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return  # `_decline_upgrade` follows
        self._framing_bytes, self._is_in_head = 0, False
        self.expect_within(BODY_TIMEOUT_S)
        middleware = self.app_state.get("middleware")
        if not (middleware and middleware.is_full and self._refused_early(middleware)):
            super().on_headers_complete()
        self.headers = []  # or trailers would join the request's headers

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._is_in_head:
            self._framing_bytes = 0
            self.scope[HAS_ARRIVED] = True  # type: ignore[literal-required]
            self.expect_within(self.timeout_keep_alive)
            super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._unparsed:
            self._parse_in_next_turn()

    def on_deadline(self) -> None:
        if self._is_in_head and not self.transport.is_closing():
            self._refuse(408, f"the URL and headers did not arrive within {connections.HEAD_TIMEOUT_S} s")
        super().on_deadline()

    def _parse_some(self) -> None:
        """Parses in slices, so that a head is measured apart from its body, and no client takes a whole turn.

        While pipelined requests wait to be answered, the rest is left unparsed and no more is read.
        """
        self._next_turn, lines = None, 0
        while self._unparsed and not (self.pipeline or self.transport.is_closing()) and lines < _LINES_IN_A_TURN:
            part = bytes(self._unparsed[:_SLICE_BYTES])
            del self._unparsed[:_SLICE_BYTES]
            lines += part.count(b"\r\n")
            self._parse(part)
        if self.transport.is_closing():
            return
        if self._unparsed:
            self.flow.pause_reading()
            if not self.pipeline:
                self._parse_in_next_turn()
        elif not self.pipeline and (self.cycle is None or self.cycle.response_complete or not self.cycle.body):
            self.flow.resume_reading()  # otherwise uvicorn resumes, when the application takes the body or answers

    def _parse_in_next_turn(self) -> None:
        self._next_turn = self._next_turn or self.loop.call_soon(self._parse_some)

    def _parse(self, data: bytes) -> None:
        self._framing_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse(400, "this is not valid HTTP. Percent-encode ids in the URL")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        else:
            if self._framing_bytes >= MAX_HEAD_BYTES:
                problem = "the URL and headers may be at most 64 KiB. POST takes longer lists"
                self._refuse(431, problem if self._is_in_head else "trailers may be at most 64 KiB")

    def _decline_upgrade(self, rest: bytes) -> None:
        """Serves an offer to switch protocols as plain HTTP/1.1. Java's client offers HTTP/2 by default.

        The parser skips the body of such a request, so a new one is given the head again, without the offer.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        headers = [b"%s:%s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(headers) == len(self.headers):
            return self._refuse(400, "this service is not a proxy")
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        self._framing_bytes = 0
        self._unparsed[:0] = b"".join([b"%s %s HTTP/%s\r\n" % (method, self.url, version), *headers, b"\r\n", rest])
        self._parse_in_next_turn()

    def _refused_early(self, middleware: Middleware) -> bool:
        """Refuses a plain request for a fast route here, in a fraction of the time that the application would take.

        A flood would otherwise leave the worker no time for anything but refusing it.
        """
        path, headers = self.url.partition(b"?")[0].decode("latin-1"), dict(self.headers)
        if not (found := FAST_ROUTES.find(self.parser.get_method().decode(), path)):
            return False
        # After an answered request, uvicorn itself discards the body of this one.
        is_idle = self.cycle and self.cycle.response_complete and not self.flow.write_paused
        stays_open = self.parser.get_http_version() == "1.1" and self.parser.should_keep_alive()
        if not (is_idle and stays_open and time.monotonic() < self.deadline) or headers.keys() & _NOT_PLAIN:
            return False
        response = middleware.refuse(found[0], headers, UnavailableError(FULL))
        lines = [b"%s: %s\r\n" % header for header in (*self.server_state.default_headers, *response.raw_headers)]
        self.transport.write(b"".join([STATUS_LINE[response.status_code], *lines, b"\r\n", response.body]))
        self.on_response_complete()
        return True

    def _refuse(self, status: int, detail: str) -> None:
        body = orjson.dumps({"detail": detail})
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-length: {len(body)}\r\n"
        self.transport.write(head.encode() + b"content-type: application/json\r\nconnection: close\r\n\r\n" + body)
        self.transport.close()
