import gc
import os
import pickle
import shutil
import uuid
from contextlib import ExitStack, suppress
from ctypes import CDLL
from dataclasses import replace
from importlib import import_module

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, Phase, settings

from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.settings import Settings
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_items
from splitrec.training.data.splits import split_for_test
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.export.refresh import refresh_bundle
from splitrec.training.fit import Fitting
from tests.support.data import write_test_shop

NOT_INSTALLED = "is not installed"

torch.set_num_threads(1)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    phases=[Phase.explicit, Phase.generate],  # shrinking a case that uses real servers takes minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    skipped = [report for report in terminalreporter.stats.get("skipped", []) if NOT_INSTALLED in str(report.longrepr)]
    if skipped:
        terminalreporter.section(f"{len(skipped)} TESTS DID NOT RUN: a program is missing", "!", red=True, bold=True)
        for report in skipped:
            terminalreporter.line(f"{report.nodeid}: {report.longrepr[2]}")


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} {NOT_INSTALLED}")


@pytest.fixture(scope="module", autouse=True)
def freed_memory():
    """The pipelines that a module has made hold hundreds of megabytes each, in cycles."""
    gc.collect()
    with suppress(OSError):
        CDLL("libc.so.6").malloc_trim(0)


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop, which must have ended before other modules start theirs."""
    path = program("chromium", "google-chrome", "chromium-browser")
    with import_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """It notes what it requests, and fails the test on an uncaught error or a breach of the page's policy."""
    import_module("playwright.sync_api").expect.set_options(timeout=30_000)
    page, errors = browser.new_page(), []
    page.requested = []
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="session")
def redis_installed():
    program("redis-server")


@pytest.fixture(scope="session")
def redis_servers(redis_installed):
    """Imported late, so that the retrievers' tests run on a machine that has a GPU and no Redis client."""
    return import_module("harness.redis_servers")


@pytest.fixture(scope="session")
def shared_redis(redis_servers):
    with redis_servers.RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def cluster_url(redis_servers):
    with redis_servers.redis_cluster() as (url, _):
        yield url


@pytest.fixture(scope="session")
def sqlite_url(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/store.db"


@pytest.fixture(scope="session")
def redis_url(shared_redis):
    return shared_redis.url


@pytest.fixture(scope="session", params=["redis", "sqlite"])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def user():
    """The stores are shared among tests, so each test has users of its own."""
    return f"user-{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return write_test_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def split(shop):
    return split_for_test(arrange(read_log(shop.events))[0], "last")


@pytest.fixture(scope="session")
def trained_folder(request, tmp_path_factory):
    """pytest-xdist's workers train one model between them, in the folder above their own."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if hasattr(request.config, "workerinput") else folder
    with FileLock(folder / "shop.lock"):
        if not (folder / "shop-bundle").exists():
            # It takes no live counts, so that one test's events do not move another's lists.
            chosen = Settings(epochs=6, width=32, lanes=16, ignore_types=("return",), live=False)
            items = read_items(request.getfixturevalue("shop").items)
            trained = Fitting(request.getfixturevalue("split").early, chosen, items).run()
            (folder / "shop.pickle").write_bytes(pickle.dumps(replace(trained)))  # the copy has no cached runtime
            write_bundle(trained, folder / "shop-bundle")
    return folder


@pytest.fixture(scope="session")
def trained(trained_folder):
    """The model that `evaluate` would test on the shop."""
    return pickle.loads((trained_folder / "shop.pickle").read_bytes())


@pytest.fixture(scope="session")
def bundle_path(trained_folder):
    return trained_folder / "shop-bundle"


@pytest.fixture(scope="session")
def bundle(bundle_path):
    return open_bundle(bundle_path)


@pytest.fixture(scope="session")
def next_bundle_path(bundle_path, tmp_path_factory):
    """Another model, which also knows a hammock."""
    path = tmp_path_factory.mktemp("bundles") / "next"
    refresh_bundle(bundle_path, Catalog(["hammock"], ["Hammock"], [["Camping"]]), path)
    return path


@pytest.fixture(scope="session")
def started():
    """Starts each named service once. pytest alone would start it again whenever a fixture's parameter came back."""
    services = {}
    with ExitStack() as running:

        def service(name, start):
            if name not in services:
                services[name] = running.enter_context(start())
            return services[name]

        yield service


@pytest.fixture(scope="session")
def service(started, bundle_path, store_url):
    return started(store_url, lambda: import_module("harness.servers").serving(bundle_path, store_url, "--workers", 2))
