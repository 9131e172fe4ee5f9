"""A store driven from plain synchronous tests, and settings for its servers."""

import asyncio
import subprocess

from harness.redis_servers import SETTINGS
from splitrec.service.settings import StoreSettings
from splitrec.service.stores import open_store
from splitrec.service.stores.base import Cache, Write

NOTHING = Cache(b"", b"")


class Driver:
    def __init__(self, url, create=True, **settings):
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.store = open_store(StoreSettings(store=url, **settings), create)

    def check(self):
        self.run(self.store.check())

    def write(self, *writes):
        return self.run(self.store.write(writes))

    def record(self, user):
        return self.run(self.store.read([user]))[0]

    def events(self, user):
        return self.run(self.store.read_histories([user]))[0].events

    def trimmed_ids(self, user):
        return self.run(self.store.read_trimmed_ids([user]))[0]

    def delete(self, user, expected=None):
        return self.run(self.store.delete(user, expected))

    def users(self, after_first_page=lambda: None):
        async def gather():
            pages = self.store.users()
            first = await anext(pages, [])
            after_first_page()
            return {*first, *[user async for page in pages for user in page]}

        return self.run(gather())

    def put(self, *records):
        self.run(self.store.put_items(records))

    def item(self, item):
        return self.run(self.store.read_item(item))

    def changes_since(self, cursor):
        records = []
        while (page := self.run(self.store.item_changes(cursor))).records:
            assert not page.lost
            records, cursor = records + page.records, page.cursor
        return records, cursor

    def close(self):
        self.run(self.store.close())
        self._runner.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def first_write(user):
    return Write(user, None, b"v1", 0, Cache(b"state", b"\x00\xff"), events=[b"\x00a", b"b"])


def allow_only_what_is_needed(*servers):
    """Adds the user that deploy/ ships, with the password hunter2."""
    _, *rules = (SETTINGS / "acl.conf").read_text().splitlines()[-1].replace("PASSWORD", "hunter2").split()
    for server in servers:
        server.client.execute_command("ACL", "SETUSER", *rules)


def tls_options(folder, port, name):
    """A server's options for TLS on this port, and its certificate, which has this one name."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", f"subjectAltName={name}", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject], check=True)
    files = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    return ["--tls-port", port, *files, "--tls-auth-clients", "no"], certificate
