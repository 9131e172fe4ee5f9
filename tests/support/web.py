"""A web server on a free loopback port, for a shop's feeds and pages, proxies and scripted services."""

from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def web_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def send_reply(request, status, headers, body):
    """Sends these headers and no others."""
    request.send_response_only(status)
    for header in headers.items():
        request.send_header(*header)
    request.end_headers()
    request.wfile.write(body)


@contextmanager
def serving_files(files):
    """Gives its URL. Each path has its bytes, or those and the length that the reply claims."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            found = files.get(self.path.partition("?")[0], b"")
            content, length = found if isinstance(found, tuple) else (found, len(found))
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with web_server(Handler) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@contextmanager
def serving_folder(folder):
    """Gives its URL, whose origin is not the service's."""
    with web_server(partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        yield f"http://localhost:{server.server_port}"
