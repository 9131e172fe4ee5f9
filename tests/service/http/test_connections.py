"""Clients that keep a worker waiting lose their connections, and never shut others out."""

import sys
from contextlib import ExitStack, suppress

import httpx
import pytest

from harness.servers import serving, wait_until
from tests.support.replies import ok
from tests.support.sockets import answer_on, begin

# A worker that may open 640 files, and whose deadlines are all short.
IMPATIENT = """
import resource
from splitrec.cli import main
from splitrec.service import server
from splitrec.service.http import connections, protocol

resource.setrlimit(resource.RLIMIT_NOFILE, (640, 640))
server._KEEP_ALIVE_S, protocol.BODY_TIMEOUT_S = 2, 1
connections.HEAD_TIMEOUT_S = 1
main()
"""
PROBE = b"GET /health/live HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def server(bundle_path, sqlite_url):
    with serving(bundle_path, sqlite_url, command=[sys.executable, "-c", IMPATIENT]) as server:
        yield server


def until_closed(connection):
    with connection, connection.makefile("rb") as reply:
        return reply.read()


def is_closed_after_sending(connection, data):
    try:
        connection.sendall(data)
    except ConnectionError:
        return True
    return False


def test_every_wait_for_a_client_has_a_deadline(server):
    silent, half_head = begin(server), begin(server, b"GET /model HTTP/1.1\r\nhost")
    second_head = begin(server, PROBE + b"GET /mod")
    blank_line, unread_body = (
        begin(server, PROBE),
        begin(server, b"POST /nowhere HTTP/1.1\r\ncontent-length: 9\r\n\r\n"),
    )
    for connection, data in ((blank_line, b"\r\n"), (unread_body, b"[")):
        connection.recv(1)
        connection.sendall(data)
    with begin(server, b"GET /model HTTP/1.1\r\nx: ") as dripping:
        wait_until(lambda: is_closed_after_sending(dripping, b"x"), "the end of an endless head", 20)
    assert until_closed(silent) == b""
    assert answer_on(half_head)[0] == 408
    assert b"HTTP/1.1 408" in until_closed(second_head)
    assert until_closed(blank_line).endswith(b'"ok"}')
    assert until_closed(unread_body).endswith(b'"Not Found"}')


def test_a_request_that_is_being_served_outlasts_the_deadlines(server):
    slow = begin(server, b"POST /events HTTP/1.1\r\ncontent-length: 2\r\n\r\n[")
    assert until_closed(begin(server)) == b""
    slow.sendall(b"]")
    assert answer_on(slow)[0] == 200


@pytest.mark.slow
def test_a_client_that_sends_and_never_reads_is_not_buffered_and_is_cut_off(server):
    requests, sent = b"GET /openapi.json HTTP/1.1\r\n\r\n" * 1000, 0
    with begin(server) as connection:
        with suppress(ConnectionError):
            while sent < 2**26:
                sent += connection.send(requests[sent % len(requests) :])
        assert sent < 2**26
    assert server.memory_mb()["private_mb"] < 300


def test_more_silent_connections_than_file_descriptors_block_no_probe(server):
    with ExitStack() as stack:
        busy = begin(server, b"POST /events HTTP/1.1\r\ncontent-length: 2\r\n\r\n[")
        for number in range(700):
            stack.enter_context(begin(server, b"GET /" * (number % 2)))
        ok(httpx.get(f"{server.url}/health/ready", trust_env=False))
        busy.sendall(b"]")
        assert answer_on(busy)[0] == 200
