"""A TCP proxy in front of Redis, which can lose replies or lead to another server."""

import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class LossyProxy(socketserver.ThreadingTCPServer):
    """While `is_losing`, every third write is passed on, and its connection is closed in place of the reply.

    A change to `redis_port` moves only new connections, as a change in DNS does.
    """

    daemon_threads = True

    def __init__(self, redis_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url, self.redis_port = f"redis://127.0.0.1:{self.server_address[1]}", redis_port
        self.is_losing, self.writes = False, 0


class _Relay(socketserver.BaseRequestHandler):
    server: LossyProxy

    def handle(self) -> None:
        client, proxy, is_doomed = self.request, self.server, False
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.redis_port)) as redis:
            while True:
                source = select.select([client, redis], [], [])[0][0]
                data = source.recv(2**20)
                if not data or (source is redis and is_doomed):
                    return
                if source is client and proxy.is_losing and b":state" in data and b"EVAL" in data:
                    proxy.writes += 1
                    is_doomed = proxy.writes % 3 == 0
                (redis if source is client else client).sendall(data)


@contextmanager
def lossy_proxy(redis_port: int) -> Iterator[LossyProxy]:
    with LossyProxy(redis_port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
