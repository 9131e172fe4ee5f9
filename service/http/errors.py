"""Turning every error into a JSON response with `detail`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import orjson
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from splitrec.model.errors import NotFoundError
from splitrec.service.errors import ConflictError, UnavailableError
from splitrec.service.responses import Problem

T = TypeVar("T")

_MAX_PROBLEMS = 20


def invalid(location: Sequence[str | int], message: str, kind: str) -> RequestValidationError:
    return RequestValidationError([{"loc": location, "msg": message, "type": kind}])


def validated(shape: TypeAdapter[T], value: object, *location: str, context: object = None, start: int = 0) -> T:
    """Validates a part of a request, and fails as FastAPI would. For the routes that read their own arguments.

    Where the value is a part of a longer list, or has parts of longer columns, `start` is its position there.
    """
    try:
        return shape.validate_python(value, context=context)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]
        for each in problems if start else ():
            each["loc"] = _shifted(each["loc"], start)
        raise RequestValidationError([{**each, "loc": (*location, *each["loc"])} for each in problems]) from None


def _shifted(location: tuple[str | int, ...], start: int) -> tuple[str | int, ...]:
    """Adds `start` to the outermost position."""
    for at, step in enumerate(location):
        if isinstance(step, int):
            return (*location[:at], start + step, *location[at + 1 :])
    return location


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(value), status, headers, "application/json")


def response_to(error: Exception) -> Response:
    match error:
        case UnavailableError():
            return json_response({"detail": str(error)}, 503, {"Retry-After": "1"})
        case RequestValidationError():
            return json_response({"detail": list(map(_problem, error.errors()[:_MAX_PROBLEMS]))}, 422)
        case NotFoundError():
            return json_response({"detail": str(error)}, 404)
        case ConflictError():
            return json_response({"detail": str(error)}, 409)
        case HTTPException():
            return json_response({"detail": error.detail}, error.status_code, error.headers)
        case ClientDisconnect():
            return json_response({"detail": "the request was cut short"}, 400)
    return json_response({"detail": "internal error; the service's log has more"}, 500)


def _problem(error: Mapping[str, Any]) -> Problem:
    """Describes a problem without the input, which FastAPI would echo, because that may be huge or not valid JSON."""
    location = [step[:100] if isinstance(step, str) else step for step in error["loc"]]
    return Problem(location, error["msg"].removeprefix("Value error, "), error["type"])
