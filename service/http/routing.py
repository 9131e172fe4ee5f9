"""FastAPI's route class with our middleware around it, and the fast path of the busiest routes."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

from fastapi import APIRouter, Depends, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor

from splitrec.service.engine import Engine
from splitrec.service.errors import UnavailableError
from splitrec.service.http.errors import json_response
from splitrec.service.http.examples import error_examples
from splitrec.service.http.query import read_query
from splitrec.service.http.request import SMALL_BYTES, LimitedRequest
from splitrec.service.settings import Scope

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
ArgumentReader = Callable[[LimitedRequest], Awaitable[Sequence[object]]]

_ARGUMENT_READERS: dict[Callable[..., Any], ArgumentReader] = {}
_TOKEN_ENDPOINTS: set[Callable[..., Any]] = set()
_ADMITTED_APART: set[Callable[..., Any]] = set()
# This only describes the keys in the OpenAPI document. The middleware checks them, before any body is read.
_BEARER = HTTPBearer(scheme_name="key", auto_error=False)


class _AnyText(PathConvertor):
    """An id may hold slashes and newlines, which Starlette's own convertors do not match."""

    regex = r"[\s\S]+"


register_url_convertor("text", _AnyText())


async def current_engine(request: Request) -> Engine:
    assert isinstance(request, LimitedRequest)
    return request.engine


async def writing_engine(request: Request) -> Engine:
    """The engine, for a route that stores events and so must know their roles and how long to keep them."""
    engine = await current_engine(request)
    if engine.named_types is None:
        raise UnavailableError("this worker has not yet read the shop's settings and catalog from the store")
    return engine


async def ready_engine(request: Request) -> Engine:
    """The engine, for a route that lists items and so must know which are available."""
    engine = await writing_engine(request)
    if not engine.replica.is_loaded:
        raise UnavailableError("this worker has not yet read the catalog from the store")
    return engine


CurrentEngine = Annotated[Engine, Depends(current_engine)]
WritingEngine = Annotated[Engine, Depends(writing_engine)]
ReadyEngine = Annotated[Engine, Depends(ready_engine)]


def fast_path(read_arguments: ArgumentReader) -> Callable[[Endpoint], Endpoint]:
    """Marks a busy route, whose arguments this function reads: FastAPI's own reading costs as much as the scoring,
    and takes a whole batch in one step.

    Such a route is also reached without FastAPI's layers (app.py), and refused early by a full worker (protocol.py).
    """

    def mark(endpoint: Endpoint) -> Endpoint:
        _ARGUMENT_READERS[endpoint] = read_arguments
        return endpoint

    return mark


def takes_tokens(endpoint: Endpoint) -> Endpoint:
    """Marks a route that a user's token may call. It must call `request.check_user` before it does anything."""
    _TOKEN_ENDPOINTS.add(endpoint)
    return endpoint


def admitted_apart(endpoint: Endpoint) -> Endpoint:
    """Marks a route that needs a key, and that answers under any overload, as those do that need none."""
    _ADMITTED_APART.add(endpoint)
    return endpoint


class GuardedRoute(APIRoute):
    key_scope: ClassVar[Scope | None] = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.key_scope and "Scope: " not in self.description:
            or_token = ", or the user's token" if self.endpoint in _TOKEN_ENDPOINTS else ""
            self.description += f"\n\nScope: `{self.key_scope}`{or_token}."

    @property
    def label(self) -> str:
        """What metrics and the log call this route, such as `GET /rows/{user}`."""
        return f"{min(self.methods or ())} {self.path_format}"

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        by_fastapi, read_arguments = super().get_route_handler(), _ARGUMENT_READERS.get(self.endpoint)
        label, known, for_tokens = self.label, self._parameter_names(), self.endpoint in _TOKEN_ENDPOINTS
        is_apart = not self.key_scope or self.endpoint in _ADMITTED_APART

        async def handle(request: LimitedRequest) -> Response:
            if query := request.scope["query_string"]:
                if len(query) > SMALL_BYTES:
                    await request.pacer.wait()
                request.parameters, request.warnings = read_query(query, known)
            if read_arguments:
                return json_response(await self.endpoint(*await read_arguments(request)))
            if self.body_field:
                await request.load()
            if not is_apart:  # a probe never waits
                await request.pacer.wait()
            return await by_fastapi(request)

        async def guarded(request: Request) -> Response:
            middleware = request.scope["state"]["middleware"]
            return await middleware.serve(request, label, self.key_scope, handle, for_tokens, is_apart)

        return guarded

    def _parameter_names(self) -> set[str]:
        """The parameters that the URL may have. The endpoint takes them one by one, or as a model's fields."""
        names: set[str] = set()
        for field in self.dependant.query_params:
            kind = field.field_info.annotation
            names.update(kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else [field.alias])
        return names


def guarded_router(scope: Scope | None) -> APIRouter:
    """A router whose routes need a key of this scope, or none."""

    class Route(GuardedRoute):
        key_scope = scope

    if scope is None:
        return APIRouter(route_class=Route)
    return APIRouter(route_class=Route, dependencies=[Security(_BEARER)], responses=error_examples(401, 403, 429, 503))


class FastRoutes:
    """Finds the routes that are marked with `fast_path`, by a request's method and path."""

    def __init__(self, routers: Iterable[APIRouter]) -> None:
        routes = (route for router in routers for route in router.routes if isinstance(route, GuardedRoute))
        self._routes = [
            (route.methods or (), route.path_regex.match, route.label, route.get_route_handler())
            for route in routes
            if route.endpoint in _ARGUMENT_READERS
        ]

    def find(self, method: str, path: str) -> tuple[str, Callable[[Request], Awaitable[Response]], Any] | None:
        """The route's label, its handler and the path's parameters."""
        for methods, match, label, handler in self._routes:
            if method in methods and (found := match(path)):
                return label, handler, found.groupdict()
        return None
