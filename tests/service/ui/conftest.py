from urllib.parse import urlencode

import pytest

from harness.servers import serving
from tests.support.console import KEY, MIXED, settled
from tests.support.replies import post


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    file = tmp_path_factory.mktemp("console") / "store.db"
    with serving(bundle_path, f"sqlite:///{file}", "--admin-keys", KEY, "--goal-types", "purchase") as server:
        server.headers["Authorization"], server.file = f"Bearer {KEY}", file
        post(server, "ann", *MIXED)
        yield server


@pytest.fixture
def show(page, server):
    """Opens the page at a place, with the key."""

    def show(**place):
        page.goto(f"{server.url}/ui#{urlencode(place, doseq=True)}")
        settled(page)

    page.add_init_script(f"sessionStorage.setItem('key', '{KEY}')")
    page.set_default_timeout(20_000)
    yield show
    assert all(url.startswith(server.url + "/") and KEY not in url for url in page.requested)
