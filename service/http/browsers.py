"""Keeping other sites' pages away from a service that has no keys.

A page can reach it in two ways. It can send a request across origins, which the browser marks with `Origin` or
`Sec-Fetch-Site`. Or it can point its own host name at this machine (DNS rebinding), and then only `Host` is foreign.
"""

from collections.abc import Mapping
from ipaddress import ip_address

from fastapi import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from splitrec.model.errors import quoted
from splitrec.service.settings import ServiceSettings

RawHeaders = Mapping[bytes, bytes]

_BROWSER_HEADERS = frozenset([b"origin", b"referer", b"sec-fetch-site"])
# The console's scripts hold no data. A browser asks for them with `Origin`, and the page can add no header to that.
_PAGE_FILES = "/ui/files/"


class BrowserGuard:
    """Answers 403 to a browser's request from an origin, or to a host, that was not allowed."""

    def __init__(self, app: ASGIApp, settings: ServiceSettings) -> None:
        self._app, self._origins = app, set(settings.origins)
        self._hosts = {_without_port(host) for host in settings.host_names}
        # A service that listens on a network is reached by names that it cannot know, unless it has been told them.
        self._checks_host = (settings.is_loopback_only or bool(self._hosts)) and "*" not in self._hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, headers = self._app, dict(scope.get("headers", ()))
        if _is_browser(headers) and (reason := self._objection(scope["path"], headers)):
            app = scope["state"]["middleware"].refuse("other", headers, HTTPException(403, reason))
        await app(scope, receive, send)

    def _objection(self, path: str, headers: RawHeaders) -> str | None:
        host, origin = _without_port(_text(headers, b"host")), _text(headers, b"origin")
        if self._checks_host and host not in self._hosts and not _cannot_be_rebound(host):
            return f"this service has no keys, so a browser may call it {quoted(host)} only if --allowed-hosts has that"
        if path.startswith(_PAGE_FILES):
            return None
        if not ("*" in self._origins or origin in self._origins or _is_own_page(headers)):
            page = f"a page of {quoted(origin)}" if origin else "another site's page"
            return f"this service has no keys, so {page} may call it only if --cors-origins has its origin"
        return None


def _is_browser(headers: RawHeaders) -> bool:
    """A rebound page's GET may have none of the browser's own headers, and some browsers let it set `User-Agent`.

    It cannot remove `Accept-Language`. Node's `fetch` sends that too, but with `Sec-Fetch-Mode`, which no page can set.
    """
    return (
        not _BROWSER_HEADERS.isdisjoint(headers)
        or headers.get(b"user-agent", b"").startswith(b"Mozilla/")
        or (b"accept-language" in headers and b"sec-fetch-mode" not in headers)
    )


def _is_own_page(headers: RawHeaders) -> bool:
    """Whether the request is from a page that this service or its proxy served, or is a person's visit to one."""
    origin, site = _text(headers, b"origin"), _text(headers, b"sec-fetch-site")
    if not origin:
        return site not in ("cross-site", "same-site") or _text(headers, b"sec-fetch-mode") == "navigate"
    if site:
        return site == "same-origin"
    # Over plain HTTP a browser sends no `Sec-Fetch-Site`, and a proxy may have replaced `Host`. Another origin's page
    # can set neither of the last two headers without a preflight request, which is refused.
    forwarded_host = _text(headers, b"x-forwarded-host").partition(",")[0]
    return origin.rpartition("://")[2] in (_text(headers, b"host"), forwarded_host) or b"x-requested-with" in headers


def _cannot_be_rebound(host: str) -> bool:
    """Browsers ask no name server about an address, nor about `localhost` and the names under it."""
    try:
        ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return True


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return (name if colon and port.isdecimal() else host).removesuffix(".")


def _text(headers: RawHeaders, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1").lower()
