"""Sending a request until it is answered. Every route that the client calls is safe to repeat."""

import random
import time
from typing import Any

import httpx

from splitrec_client._shapes import Event

_PASSING = (502, 503, 504)
_LONGEST_PAUSE_S = 10


class ClientError(Exception):
    """The service refused a request, or stayed out of reach; then `status` is None."""

    def __init__(self, status: int | None, detail: Any) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail
        self.unsent: list[Event] = []

    def __str__(self) -> str:
        return f"{self.status or 'no answer'}: {self.detail}"


class Connection:
    def __init__(self, url: str, key: str | None, timeout_s: float, retries: int) -> None:
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key.strip()}"} if key else {})
        self._http, self._retries = httpx.Client(base_url=url, headers=headers, timeout=timeout_s), retries

    def send(self, method: str, path: str, body: bytes | None = None, query: dict[str, Any] | None = None) -> Any:
        for attempt in range(self._retries + 1):
            asked_s = "0"
            try:
                reply = self._http.request(method, path, content=body, params=query)
            except httpx.TransportError as failure:
                error = ClientError(None, repr(failure))
            else:
                if reply.status_code == 200 and _is_json(reply):
                    return reply.json()
                error = ClientError(reply.status_code, reply.json().get("detail") if _is_json(reply) else reply.text)
                asked_s = reply.headers.get("Retry-After", "0")
            if error.status not in (None, *_PASSING) or attempt == self._retries:
                break
            pause_s = max(0.1 * 2**attempt, int(asked_s) if asked_s.isdecimal() else 0)
            time.sleep(min(pause_s, _LONGEST_PAUSE_S) * random.uniform(1, 1.5))
        raise error

    def close(self) -> None:
        self._http.close()


def _is_json(reply: httpx.Response) -> bool:
    return reply.headers.get("Content-Type", "").startswith("application/json")
