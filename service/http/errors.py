"""Every error as JSON with `detail`."""

import logging
import time

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from service.errors import UnavailableError

_MAX_PROBLEMS = 20
_log = logging.getLogger("uvicorn.error")


def handle_errors(app: FastAPI) -> None:
    quiet_until_s = 0.0

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's own handler echoes the input, which may be huge or no valid JSON."""
        problems = [
            {
                "loc": [part[:100] if isinstance(part, str) else part for part in problem["loc"]],
                "msg": problem["msg"].removeprefix("Value error, "),
                "type": problem["type"],
            }
            for problem in error.errors()[:_MAX_PROBLEMS]
        ]
        return JSONResponse({"detail": problems}, 422)

    @app.exception_handler(UnavailableError)
    async def unavailable(_: Request, error: UnavailableError) -> JSONResponse:
        nonlocal quiet_until_s
        if time.monotonic() > quiet_until_s:
            quiet_until_s = time.monotonic() + 1
            _log.warning("answering 503: %s", error)
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})

    @app.exception_handler(ClientDisconnect)
    async def cut_short(_: Request, error: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"detail": "the request was cut short"}, 400)

    @app.exception_handler(Exception)
    async def unexpected(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": "internal error; the service's log has more"}, 500)
