"""What a folder and a bucket of published models both promise, and what a bucket does when things go wrong."""

import gc
import signal
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from obstore.store import S3Store

import splitrec
from harness import ROOT
from harness.servers import SPLITREC, free_port, running, wait_until
from splitrec.model.bundle import bucket_registry
from splitrec.model.bundle.bundle import open_bundle, verify
from splitrec.model.bundle.locations import registry_at
from splitrec.model.errors import SplitrecError
from splitrec.training.export.refresh import write_with_items
from tests.conftest import program
from tests.support.commands import assert_fails
from tests.support.commands import splitrec as run
from tests.support.replies import ok, recommend
from tests.support.s3 import BUCKET, s3_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def s3():
    """Its folder has a short path, as it holds Unix sockets."""
    weed = program("weed", str(ROOT / ".programs" / "bin" / "weed"))
    with tempfile.TemporaryDirectory() as folder, s3_server(weed, Path(folder)) as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3[1].items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4()}/our models"


@pytest.fixture(params=["folder", "bucket"])
def models(request, tmp_path):
    return registry_at(tmp_path if request.param == "folder" else request.getfixturevalue("bucket"))


@pytest.fixture(scope="module")
def bundles(bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    for number in range(4):
        tables = bundle.tables._replace(popularity=bundle.tables.popularity + number)
        write_with_items(bundle, bundle.catalog, tables, folder / str(number))
    return [open_bundle(folder / str(number)) for number in range(4)]


def objects(url):
    return S3Store(BUCKET, prefix=url.split("/", 3)[3], client_options={"allow_http": True})


def folders_in(url):
    return {own["path"].partition("/")[0] for own in objects(url).list().collect()} - {"published.json"}


def test_the_newest_stay_and_can_be_rolled_back_to(models, bundles):
    assert (models.is_unused(), models.is_published()) == (True, False)
    for bundle in bundles:
        models.publish(bundle, keep=3)
    ids = [bundle.id for bundle in bundles]
    assert (models.published(), models.is_unused()) == (ids[1:], False)
    with pytest.raises(SplitrecError, match=f"{models}/{ids[0]} is not a bundle"):
        models.open(ids[0], verify)
    assert [models.roll_back(), models.roll_back()] == [(ids[3], ids[2]), (ids[2], ids[1])]
    assert models.open_newest(open_bundle).id == ids[1]
    with pytest.raises(SplitrecError, match="no model from before"):
        models.roll_back()


def test_publishers_at_once_lose_no_model(models, bundles):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda bundle: registry_at(str(models)).publish(bundle, keep=5), bundles))
    assert {models.open(model, verify).id for model in models.published()} == {bundle.id for bundle in bundles}


def test_of_successors_to_one_model_only_one_is_published(models, bundles):
    first, *successors = bundles
    models.publish(first, keep=5, replacing="")
    with ThreadPoolExecutor() as pool:
        errors = [own.exception() for own in [pool.submit(models.publish, own, 5, first.id) for own in successors]]
    assert sorted("meanwhile" in str(error) for error in errors) == [False, True, True]
    assert models.published() == [first.id, successors[errors.index(None)].id]


def test_a_cut_upload_is_never_served_and_is_cleared_away_later(bucket, bundles, monkeypatch):
    models, (first, cut, third, fourth) = registry_at(bucket), bundles
    models.publish(first, keep=5)
    objects(bucket).put("0123456789ab/manifest.json", b'{"commit": "mine"}')
    (hidden := cut.folder / "vectors.npy").rename(cut.folder / "aside")
    with pytest.raises(FileNotFoundError):
        models.publish(cut, keep=5)
    (cut.folder / "aside").rename(hidden)
    models.publish(third, keep=5)
    assert (models.published(), cut.id in folders_in(bucket)) == ([first.id, third.id], True)
    monkeypatch.setattr(bucket_registry, "_ABANDONED_AFTER", timedelta(seconds=-5))
    models.publish(fourth, keep=5)
    assert folders_in(bucket) == {first.id, third.id, fourth.id, "0123456789ab"}


def test_a_damaged_model_gives_way_to_the_one_before_which_python_can_save(bucket, bundles, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for bundle in bundles[:2]:
        registry_at(bucket).publish(bundle, keep=5)
    objects(bucket).put(f"{bundles[1].id}/vectors.npy", b"cut")
    splitrec.load(bucket).save(tmp_path / "saved")
    gc.collect()
    assert (verify(tmp_path / "saved").id, list(tmp_path.glob(".splitrec-*"))) == (bundles[0].id, [])


def test_mistakes_are_named(bucket, bundles):
    publish = ("publish", bundles[0].folder, "--to")
    assert_fails(run(*publish, bucket, AWS_SECRET_ACCESS_KEY="wrong"), f"cannot use {bucket}: .*403")
    with pytest.raises(SplitrecError, match="cannot use s3://absent/models"):
        registry_at("s3://absent/models").is_unused()
    for url in ("s3://key:secret@shop/models", "s3://", "gs://shop/models"):
        with pytest.raises(SplitrecError, match="s3://BUCKET/PREFIX") as error:
            registry_at(url)
        assert "secret" not in str(error.value)


def test_a_service_follows_a_bucket_and_serves_on_while_that_is_frozen(s3, bucket, bundles, tmp_path):
    port, models, (first, second, *_) = free_port(), registry_at(bucket), bundles
    command = [*SPLITREC, "serve", "--model", bucket, "--store", f"sqlite:///{tmp_path}/store.db", "--port", port]
    with running(command, port) as server:
        assert ok(server.get("/model"))["id"] == "untrained"
        models.publish(first, keep=5)
        wait_until(lambda: server.workers_on(first.id), "the first model")
        s3[0].send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(TimeoutError):  # for longer than a worker takes to look again
                wait_until(lambda: recommend(server, "me")["model"] != first.id, "another model", 3)
            assert server.get("/health/ready").is_success
        finally:
            s3[0].send_signal(signal.SIGCONT)
        models.publish(second, keep=5)
        wait_until(lambda: server.workers_on(second.id), "the second model")
        assert run("rollback", bucket).returncode == 0
        wait_until(lambda: server.workers_on(first.id), "the rollback")
