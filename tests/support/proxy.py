"""A reverse proxy in front of a test's own server."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import httpx

from tests.support.web import send_reply, web_server


@contextmanager
def proxy_to(server, passed_on, prefix=""):
    """A reverse proxy that passes the browser's `Host` on in this header, if in any. It has one page of its own."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            headers |= {passed_on: self.headers["Host"]} if passed_on else {}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = httpx.Response(200, html="<p>A page</p>")
            if not self.path.startswith(prefix + "/"):
                reply = httpx.Response(404)
            elif self.path != "/page":
                reply = server.request(self.command, self.path.removeprefix(prefix), headers=headers, content=body)
            send_reply(self, reply.status_code, reply.headers, reply.content)

        do_POST = do_GET

    with web_server(Proxy) as proxy:
        yield proxy.server_port
