import shutil
from contextlib import contextmanager
from importlib import import_module

import pytest

from splitrec.model.bundle import bundle as bundles
from splitrec.training.export.refresh import write_with_items


@pytest.fixture(scope="session", params=["redis exact", "sqlite indexed", "sqlite exhaustive"])
def own_service(request, started, bundle, tmp_path_factory):
    """Each CPU retriever in turn, on a store of its own, so that a test may change the catalog."""
    return started(request.param, lambda: serving_alone(request, bundle, tmp_path_factory))


@contextmanager
def serving_alone(request, bundle, tmp_path_factory):
    store, retriever = request.param.split()
    folder = tmp_path_factory.mktemp("own")
    if retriever == "exhaustive":
        with bundles.new_bundle(folder / "bundle", bundle.manifest.settings, {}) as draft:
            for name in bundles.FILES:
                shutil.copy(bundle.folder / name, draft)
    else:
        index_from = 0 if retriever == "indexed" else 10**6
        write_with_items(bundle, bundle.catalog, bundle.runtime.tables, folder / "bundle", index_from)
    url = request.getfixturevalue("redis_url")[:-1] + "1" if store == "redis" else f"sqlite:///{folder}/store.db"
    with import_module("harness.servers").serving(folder / "bundle", url) as server:
        server.bundle_path = folder / "bundle"
        yield server
