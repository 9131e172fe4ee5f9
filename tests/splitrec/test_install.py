"""Installed outside the checkout, as a user would. These need a package index."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from benchmarks.servers import clean_environment, serving
from tests.support.commands import splitrec
from tests.support.replies import post, recommend

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), check=True, cwd=cwd, env=clean_environment())


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, less what git ignores, as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    listed = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=copy)
    return copy


def install(folder, *arguments):
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "-q", "-c", ROOT / "constraints.txt", *arguments)
    return [folder / "bin/splitrec"]


def borrow_training_packages(folder):
    """In place of installing torch again. The environment's own copy of splitrec comes first."""
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))


def assert_serves(command, bundle, cwd):
    # A user's own modules must not shadow ours.
    (cwd / "model.py").write_text("raise SystemExit('the wrong model')")
    with serving(bundle, "sqlite:///store.db", "--workers", 2, command=command, cwd=cwd) as client:
        post(client, "me", "tent")
        assert recommend(client, "me")["source"] == "threads"


def train(command, shop, cwd):
    return splitrec(
        "train", shop.events, "--out", "bundle", "--epochs", 1, "--set", "width=8", command=command, cwd=cwd
    )


def test_a_wheel_serves_without_torch(repository, bundle_path, shop, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, repository)
    command = install(tmp_path / "env", *tmp_path.glob("*.whl"))
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch*"))
    assert_serves(command, bundle_path, tmp_path)
    assert "pip install '.[train]'" in train(command, shop, tmp_path).stderr


def test_a_git_url_trains_and_serves(repository, shop, tmp_path):
    command = install(tmp_path / "env", "--no-deps", f"git+{repository.as_uri()}")
    borrow_training_packages(tmp_path / "env")
    assert train(command, shop, tmp_path).returncode == 0
    assert_serves(command, "bundle", tmp_path)
