"""Commands replace and remove only bundles, and what happens to a bundle's folder never reaches a running model."""

import gc
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from harness.servers import SPLITREC, serving
from splitrec.model.bundle.bundle import check_destination, new_bundle, open_bundle, verify
from splitrec.model.bundle.locations import registry_at
from splitrec.model.bundle.shared_arrays import release_copies
from splitrec.model.errors import SplitrecError
from splitrec.training.export.refresh import write_with_items
from tests.support.commands import assert_fails, splitrec


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def copy_over(source, served):
    subprocess.run(["cp", *source.iterdir(), served], check=True)


@pytest.fixture(scope="module")
def other(bundle, tmp_path_factory):
    """A model with the same items and other vectors."""
    path = tmp_path_factory.mktemp("other") / "bundle"
    write_with_items(bundle, bundle.catalog, bundle.tables._replace(vectors=bundle.tables.vectors[::-1]), path)
    return open_bundle(path)


@pytest.mark.parametrize("command", ["refresh", pytest.param("train", marks=pytest.mark.slow)])
def test_a_folder_of_ones_own_data_is_not_replaced(bundle_path, shop, tmp_path, command):
    (tmp_path / "users.json").write_text('["ann"]')
    (tmp_path / "catalog.json").write_text('[{"item": "hammock", "categories": ["Camping"]}]')
    before, source = contents(tmp_path), [bundle_path] if command == "refresh" else [shop.events, "--epochs", 1]
    result = splitrec(command, *source, "--items", tmp_path / "catalog.json", "--out", tmp_path)
    assert_fails(result, "something other than a bundle")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("manifest", ['{"name": "my app"}', '{"format": 1, "id": "x", "sha256": {}}', "[]", ""])
def test_another_programs_manifest_does_not_make_a_bundle(tmp_path, manifest):
    (tmp_path / "manifest.json").write_text(manifest)
    with pytest.raises(SplitrecError, match="something other than a bundle"):
        check_destination(tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "index.json", "users.json/mine.txt"])
def test_a_bundle_that_gains_a_file_while_its_successor_is_written_stays(bundle, tmp_path, name):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    (folder / "users.json").unlink()

    def write():
        with new_bundle(folder, bundle.manifest.settings, {}) as draft:
            for stored in bundle.manifest.sha256:
                shutil.copy(bundle.folder / stored, draft)
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text("mine")

    with pytest.raises(SplitrecError, match="something other than a bundle"):
        write()
    assert (folder / name).read_text() == "mine"


def test_publishing_removes_only_what_it_published(bundle, other, next_bundle_path, tmp_path):
    (tmp_path / "0123456789ab").mkdir()
    (tmp_path / "0123456789ab" / "manifest.json").write_text('{"commit": "mine"}')
    shutil.copytree(bundle.folder, tmp_path / "ba9876543210")
    newest = open_bundle(next_bundle_path)
    registry_at(tmp_path).publish(bundle, keep=1)
    (tmp_path / bundle.id / "notes.txt").write_text("mine")
    registry_at(tmp_path).publish(other, keep=1)
    registry_at(tmp_path).publish(newest, keep=1)
    assert {path.name for path in tmp_path.glob("*/")} == {"0123456789ab", "ba9876543210", bundle.id, newest.id}
    assert (tmp_path / bundle.id / "notes.txt").read_text() == "mine"


def test_publishing_does_not_replace_a_strangers_folder_of_the_same_name(bundle, tmp_path):
    (tmp_path / bundle.id).mkdir()
    (tmp_path / bundle.id / "users.json").write_text("mine")
    with pytest.raises(SplitrecError, match="something other than a bundle"):
        registry_at(tmp_path).publish(bundle, keep=2)
    assert (tmp_path / bundle.id / "users.json").read_text() == "mine"


def test_a_published_bundle_is_only_ever_the_model_that_names_its_folder(bundle, other, tmp_path):
    registry_at(tmp_path).publish(bundle, keep=2)
    with pytest.raises(SplitrecError, match="is a published bundle"):
        check_destination(tmp_path / bundle.id)
    copy_over(other.folder, tmp_path / bundle.id)
    with pytest.raises(SplitrecError, match=f"damaged: it holds the model {other.id}"):
        open_bundle(tmp_path / bundle.id)
    registry_at(tmp_path).publish(bundle, keep=2)
    assert verify(tmp_path / bundle.id).id == bundle.id
    (tmp_path / bundle.id / "manifest.json").write_text("{")
    registry_at(tmp_path).publish(bundle, keep=2)
    assert verify(tmp_path / bundle.id).id == bundle.id


@pytest.mark.slow
def test_a_publish_that_runs_out_of_room_says_so_and_changes_nothing(bundle, other, tmp_path):
    registry_at(tmp_path).publish(bundle, keep=2)
    before = contents(tmp_path)
    small_files = ["sh", "-c", 'ulimit -f 64 && exec "$@"', "sh", *SPLITREC]
    result = splitrec("publish", other.folder, "--to", tmp_path, command=small_files)
    assert_fails(result, f"^Error: cannot publish to {tmp_path}: File too large")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "call",
    ["registry_at(folder).publish(bundle, 2)", "new_bundle(folder / 'out', bundle.manifest.settings, {}).__enter__()"],
)
def test_the_next_command_clears_up_after_a_killed_one(bundle, tmp_path, call):
    script = f"""if True:
        import os, pathlib, sys
        from splitrec.model.bundle.bundle import new_bundle, open_bundle
        from splitrec.model.bundle.locations import registry_at
        bundle, folder = open_bundle(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2])
        sys.addaudithook(lambda event, paths: event == "os.mkdir" and str(paths[0]).endswith("/new") and os._exit(9))
        {call}
    """
    assert subprocess.run([sys.executable, "-c", script, bundle.folder, tmp_path]).returncode == 9
    assert list(tmp_path.glob(".*/"))
    registry_at(tmp_path).publish(bundle, keep=2) if "publish" in call else check_destination(tmp_path / "out")
    assert not list(tmp_path.glob(".*/"))


@pytest.mark.slow
def test_copying_over_a_served_bundle_leaves_the_served_model_unharmed(bundle, other, tmp_path):
    served = shutil.copytree(bundle.folder, tmp_path / "served")
    with serving(served, f"sqlite:///{tmp_path}/store.db") as server:

        def similar():
            return server.get("/similar/tent").raise_for_status().json()["items"]

        before = similar()
        copy_over(other.folder, served)
        assert similar() == before
        for path in served.iterdir():
            path.write_bytes(b"")
        assert similar() == before
        assert server.get("/health/ready").is_success


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder for temporary files, in which even the smallest array is shared."""
    monkeypatch.setattr("splitrec.model.bundle.shared_arrays.SHARE_FROM_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    (tmp_path / "temporary").mkdir()
    return tmp_path / "temporary"


def test_large_arrays_are_copied_once_and_last_as_long_as_their_users(bundle, other, tmp_path, temporary):
    served = shutil.copytree(bundle.folder, tmp_path / "served")
    first = open_bundle(served)
    copies = {path: path.stat().st_ino for path in temporary.rglob("*.npy")}
    assert len(copies) == len(first.tables) + len(first.partners)
    vectors = open_bundle(served).tables.vectors[1:]
    assert {path: path.stat().st_ino for path in temporary.rglob("*.npy")} == copies
    copy_over(other.folder, served)
    assert all(map(np.array_equal, first.tables, bundle.tables))
    del first
    gc.collect()
    assert [path.stem for path in temporary.rglob("*.npy")] == [bundle.manifest.sha256["vectors.npy"]]
    assert np.array_equal(vectors, bundle.tables.vectors[1:])
    del vectors
    assert not list(temporary.rglob("*.npy"))


def test_a_process_that_is_about_to_end_can_remove_its_copies(bundle, temporary):
    opened = open_bundle(bundle.folder)
    assert list(temporary.rglob("*.npy"))
    release_copies()
    assert not list(temporary.rglob("*.npy"))
    assert all(map(np.array_equal, opened.tables, bundle.tables))


@pytest.mark.parametrize("trouble", ["unwritable", "open to others", "left by a killed worker"])
def test_a_bundle_opens_whatever_the_state_of_the_temporary_folder(bundle, temporary, trouble):
    copies = temporary / f"splitrec-arrays-{os.getuid()}"
    if trouble == "unwritable":
        temporary.rmdir()
    else:
        copies.mkdir()
        copies.chmod(0o777 if trouble == "open to others" else 0o700)
        (copies / f"{bundle.manifest.sha256['vectors.npy']}.npy").write_text("half written")
    assert all(map(np.array_equal, open_bundle(bundle.folder).tables, bundle.tables))
