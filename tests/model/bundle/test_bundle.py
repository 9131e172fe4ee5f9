import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from harness import ROOT
from splitrec.model.bundle import bundle as bundles
from splitrec.model.errors import SplitrecError


@pytest.fixture
def copy(bundle_path, tmp_path):
    return shutil.copytree(bundle_path, tmp_path / "copy")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def rewrite_as_a_newer_release(folder, change, files=()):
    """Changes the manifest and some files, and gives them the checksums and the id that belong to them."""

    def sign(manifest):
        change(manifest)
        for name, content in dict(files).items():
            (folder / name).write_text(content)
            manifest["sha256"][name] = hashlib.sha256(content.encode()).hexdigest()
        signed = json.dumps([manifest["settings"], manifest["sha256"]], sort_keys=True, separators=(",", ":"))
        manifest["id"] = hashlib.sha256(signed.encode()).hexdigest()[:12]

    edit_manifest(folder, sign)


@pytest.mark.parametrize("name", [*bundles.FILES, bundles.POLICY, "manifest.json"])
def test_a_cut_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-1])
    with pytest.raises(SplitrecError, match=f"{copy} is damaged: {name}"):
        bundles.open_bundle(copy)


def test_a_missing_file_is_named(copy):
    (copy / "step.onnx").unlink()
    with pytest.raises(SplitrecError, match=r"step\.onnx is missing"):
        bundles.open_bundle(copy)


def test_a_newer_format_is_refused_as_such(copy):
    edit_manifest(copy, lambda manifest: manifest.update(format=4, settings={"unheard_of": 1}))
    with pytest.raises(SplitrecError, match=f"{copy} has format 4.*Upgrade"):
        bundles.open_bundle(copy)


@pytest.mark.parametrize("setting", [{"attention_heads": 4}, {"encoder": "mamba"}, {"max_threads": 64}])
def test_a_setting_that_only_a_newer_release_knows_is_named(copy, setting):
    rewrite_as_a_newer_release(copy, lambda manifest: manifest["settings"].update(setting))
    with pytest.raises(SplitrecError, match=f"newer splitrec.*{next(iter(setting))}.*Upgrade"):
        bundles.open_bundle(copy)


def test_a_bundle_has_a_number_that_releases_before_format_3_refuse(next_bundle_path):
    assert json.loads((next_bundle_path / "manifest.json").read_text())["format"] == 3


def test_a_manifest_cannot_name_a_file_outside_its_folder(copy):
    rewrite_as_a_newer_release(copy, lambda manifest: None, {"../outside": "text"})
    with pytest.raises(SplitrecError, match=r"manifest\.json cannot be read"):
        bundles.verify(copy)


def test_edited_settings_are_noticed(copy):
    edit_manifest(copy, lambda manifest: manifest["settings"].update(ignore_types=[]))
    with pytest.raises(SplitrecError, match="does not match its model id"):
        bundles.open_bundle(copy)


def test_a_failed_write_leaves_the_old_bundle_and_no_litter(copy, bundle):
    with pytest.raises(SplitrecError, match="cannot write"), bundles.new_bundle(copy, bundle.manifest.settings, {}):
        pass
    assert bundles.verify(copy).id == bundle.id
    assert list(copy.parent.iterdir()) == [copy]


def test_a_folder_with_other_files_is_never_replaced(copy):
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(SplitrecError, match="something other than a bundle"):
        bundles.check_destination(copy)


def test_graphs_hold_no_paths_of_this_machine(bundle_path):
    for graph in bundle_path.glob("*.onnx"):
        for path in (ROOT, sys.prefix):
            assert f"{path}/".encode() not in graph.read_bytes()


def test_opening_a_bundle_starts_no_telemetry(bundle_path, tmp_path):
    """With its telemetry on, onnxruntime keeps a device id in the home folder."""
    script = "import sys, pathlib, splitrec.model.bundle.bundle as b; b.open_bundle(pathlib.Path(sys.argv[1]))"
    root = ROOT
    subprocess.run([sys.executable, "-c", script, bundle_path], check=True, cwd=root, env={"HOME": str(tmp_path)})
    assert list(tmp_path.iterdir()) == []
