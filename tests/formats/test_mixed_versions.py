"""The first release's workers beside today's, on its own samples: a rolling upgrade, and a rollback."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from benchmarks.servers import serving, wait_until
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.registry import published_models
from splitrec.service.history.events import IncomingEvent
from tests.formats.sample import USERS, answers
from tests.support.commands import output_of
from tests.support.data import SHOP_ITEMS, T0
from tests.support.harness import Worker
from tests.support.replies import assert_same_list, items_of, ok, post, recommend, statuses, stored

RELEASE = "07f3cd7"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's source, from git. Python imports it when it is the working directory."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the first release's commit")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def scored(reply):
    """The releases give other reasons for the same list."""
    return [{key: entry[key] for key in ("item", "score", "title")} for entry in reply["items"]]


def test_old_and_new_workers_share_a_store(release, sample, sample_store):
    models, user, limit = sample / "models", USERS[1], ("--history-limit", 8)
    with serving(models, sample_store, *limit, cwd=release) as old, serving(models, sample_store, *limit) as new:
        assert ["warnings" in recommend(server, user) for server in (old, new)] == [False, True]
        for found, expected in zip(answers(new)["items"], answers(old)["items"], strict=True):
            assert found.items() >= expected.items()

        # Each takes the other's events, through trims by both.
        events = [(item, T0 + 10 + n) for n, item in enumerate(SHOP_ITEMS[:15])]
        for n, event in enumerate(events):
            writer, reader = (old, new) if n % 3 else (new, old)
            assert statuses(post(writer, user, event)) == ["allocated"]
            assert statuses(post(reader, user, event)) == ["duplicate"]
        assert [event | {"value": None} for event in stored(old, user)] == stored(new, user)
        assert_same_list(*(scored(recommend(server, user, at=T0 + 100)) for server in (old, new)))

        # The old worker serves an event with further fields, and keeps them when it trims.
        rich = IncomingEvent(user, "rich", "tent", "purchase", (T0 + 99) * 10**6, '{"value":9.5}')
        with Worker(open_bundle(models / published_models(models)[-1]), sample_store) as worker:
            worker.run(worker.engine.ingestion.ingest([rich]))
            post(old, user, *[(item, T0 + 50 + n) for n, item in enumerate(SHOP_ITEMS[20:25])])
            assert worker.replay(user).events[-1] == rich[1:]
        assert [event["type"] for event in stored(old, user) if event["item"] == "tent"] == ["purchase"]

        for writer, reader, item in ((old, new, SHOP_ITEMS[40]), (new, old, SHOP_ITEMS[41])):
            assert item in items_of(recommend(reader, user, k=500))
            ok(writer.put("/items", json={"item": item, "available": False}))
            wait_until(lambda r=reader, i=item: i not in items_of(recommend(r, user, k=500)), "the change")

        # Trimmed ids that an old worker's erasure leaves behind have no effect.
        untimed = [{"user": "erased", "item": "tent", "id": str(n)} for n in range(12)]
        ok(new.post("/events", json=untimed))
        ok(old.delete("/users/erased"))
        assert ok(new.post("/events", json=untimed[:3]))["accepted"] == 3


def test_an_import_is_the_same_through_either_and_both_serve_it(release, sample, sample_store, tmp_path):
    models, limit, log = sample / "models", ("--history-limit", 8), tmp_path / "log.csv"
    rows = [f"{item},{T0 + n // 2}.00000{n % 2},{'view' * (n % 3 > 0)}" for n, item in enumerate(SHOP_ITEMS[:15])]
    with serving(models, sample_store, *limit, cwd=release) as old, serving(models, sample_store, *limit) as new:
        said = []
        for name, server in (("old", old), ("new", new)):
            post(old, name, (SHOP_ITEMS[20], T0 + 6))  # which leaves the old worker's state in the store
            log.write_text("\n".join(["user,item,time,type", *(f"{name},{row}" for row in [*rows, rows[-1]])]))
            said.append(output_of("import", log, "--url", server.url))
        assert said[0] == said[1]
        assert "1 duplicates, 8 older" in said[0]
        for server in (old, new):
            assert stored(server, "new") == stored(server, "old")
            assert_same_list(*(recommend(server, name, at=T0 + 100)["items"] for name in ("old", "new")))


def test_the_release_serves_a_bundle_of_today(release, bundle, tmp_path):
    lists = []
    for cwd in (release, None):
        with serving(bundle.folder, f"sqlite:///{tmp_path}/store.db", cwd=cwd) as server:
            post(server, "u", ("tent", T0), ("capo", T0 + 1))
            lists.append(scored(recommend(server, "u", at=T0 + 9)))
    assert_same_list(*lists)
