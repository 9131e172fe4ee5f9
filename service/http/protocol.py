"""uvicorn's HTTP protocol, with a limit on a request's line and headers, and its own refusals in JSON."""

from http import HTTPStatus

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**16
_SLICE_BYTES = 2**12


class LimitedProtocol(HttpToolsProtocol):
    _head_bytes: int | None = 0  # None within a body

    def data_received(self, data: bytes) -> None:
        """A head is fed to the parser in slices, so that it is counted apart from any body that follows."""
        while data and not self.transport.is_closing():
            size = len(data) if self._head_bytes is None else _SLICE_BYTES
            part, data = data[:size], data[size:]
            if self._head_bytes is not None:
                if self._head_bytes >= MAX_HEAD_BYTES:
                    return self._refuse(431, "the URL and headers may be at most 64 KiB. POST takes longer lists")
                self._head_bytes += len(part)
            super().data_received(part)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "this is not valid HTTP. Percent-encode ids in the URL")

    def _refuse(self, status: int, detail: str) -> None:
        body = orjson.dumps({"detail": detail})
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-length: {len(body)}\r\n"
        self.transport.write(head.encode() + b"content-type: application/json\r\nconnection: close\r\n\r\n" + body)
        self.transport.close()
