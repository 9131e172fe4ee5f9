"""What happens around every route: authentication, admission, turning errors into JSON, metrics and the log.

A request is recorded under its route's pattern, so that no user's id reaches a metric or the log.
"""

import logging
import random
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import cache

from fastapi import HTTPException, Request, Response
from prometheus_client import Counter, Histogram

from splitrec.service import metrics
from splitrec.service.http.admission import Admission
from splitrec.service.http.auth import Keys, without_token
from splitrec.service.http.errors import response_to
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.tokens import RateLimit
from splitrec.service.log_config import log
from splitrec.service.settings import Scope, ServiceSettings
from splitrec.service.worker import Worker

Handler = Callable[[LimitedRequest], Awaitable[Response]]

_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
_MAX_OPEN_REQUESTS = 256
_SEGMENT_ROUTES = "POST /v1/"
_EVENT_ROUTES = ("POST /events", "POST /impressions", _SEGMENT_ROUTES)
_FAILURES = {401: "wrong_key", 403: "wrong_key", 429: "over_rate", 500: "unavailable", 503: "unavailable"}


class Middleware:
    """Each route calls it, as only a route knows its pattern and the scope of key that it needs."""

    def __init__(self, worker: Worker, settings: ServiceSettings) -> None:
        self._worker = worker
        self._keys = Keys(settings.scoped_keys, settings.secrets)
        self._access_log = settings.access_log
        self._rate_limit = RateLimit(settings.token_rate)
        self._admission = Admission(settings.max_requests)
        # Some routes are each admitted apart from all others, so that probes and scrapes outlast any overload.
        self._separate_admissions: dict[str, Admission] = defaultdict(lambda: Admission(_MAX_OPEN_REQUESTS))
        # Segment's are admitted before their key is known, so strangers must not take the others' room.
        self._segment_admission = Admission(settings.max_requests)
        self._quiet_until_s = 0.0

    @property
    def is_full(self) -> bool:
        return self._admission.is_full

    async def serve(
        self,
        request: Request,
        route: str,
        scope: Scope | None,
        handler: Handler,
        takes_tokens: bool = False,
        is_apart: bool = True,
    ) -> Response:
        started_s, headers = time.perf_counter(), dict(request.scope["headers"])
        admission = self._admission_apart(route) if is_apart else self._admission
        try:
            request.scope["query_string"], url_token = without_token(request.scope["query_string"])
            if grant := self._keys.check(headers.get(b"authorization", b""), url_token, scope) if scope else None:
                if not takes_tokens:
                    raise HTTPException(
                        403, f"this route needs a key with the scope '{scope}', and takes no user's token"
                    )
                self._rate_limit.take(grant.user, 1)
            admission.enter()
            limited = LimitedRequest(request.scope, request.receive, route, headers, self._worker.engine, admission)
            limited.grant, limited.rate_limit, limited.api_keys = grant, self._rate_limit, self._keys
            try:
                response = await handler(limited)
            finally:
                admission.leave(limited.body_bytes, limited.places)
        except Exception as error:
            return self._record(route, headers, started_s, response_to(error), error)
        return self._record(route, headers, started_s, response, None)

    def refuse(self, route: str, headers: Mapping[bytes, bytes], error: Exception) -> Response:
        """The answer to a request that is refused before it reaches its route, recorded like any other."""
        return self._record(route, headers, time.perf_counter(), response_to(error), error)

    def _admission_apart(self, route: str) -> Admission:
        return self._segment_admission if route.startswith(_SEGMENT_ROUTES) else self._separate_admissions[route]

    def _record(
        self, route: str, headers: Mapping[bytes, bytes], started_s: float, response: Response, error: Exception | None
    ) -> Response:
        request_id = headers.get(b"x-request-id", b"")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = b"%016x" % random.getrandbits(64)
        response.raw_headers.append((b"x-request-id", request_id))
        status, now_s = response.status_code, time.perf_counter()
        counter, seconds = _series(route, status)
        counter.inc()
        seconds.observe(now_s - started_s)
        if status >= 400 and route.startswith(_EVENT_ROUTES):
            tracker = self._worker.engine.tracker
            tracker.note_outcomes(_FAILURES.get(status, "invalid"), 1, tracker.now_us())
        if status >= 500 or self._access_log:
            took_ms = round(1000 * (now_s - started_s), 1)
            fields = {"request_id": request_id.decode(), "route": route, "status": status, "took_ms": took_ms}
            if status == 500:
                log(logging.ERROR, "a request failed", error, **fields)
            elif status == 503 and (self._access_log or now_s > self._quiet_until_s):
                self._quiet_until_s = now_s + 1
                log(logging.WARNING, str(error), None, **fields)
            elif self._access_log:
                log(logging.INFO, "request", None, **fields)
        return response


@cache
def _series(route: str, status: int) -> tuple[Counter, Histogram]:
    return metrics.REQUESTS.labels(route, status), metrics.REQUEST_SECONDS.labels(route)
