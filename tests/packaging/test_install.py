"""Installed outside the checkout, as a user would. These need a package index."""

import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness import ROOT
from harness.servers import clean_environment, free_port, running, serving
from tests.support.commands import in_readme, output_of, splitrec
from tests.support.data import T0
from tests.support.replies import post, recommend
from tests.support.small_shop import write_shop

pytestmark = pytest.mark.slow


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), check=True, cwd=cwd, env=clean_environment())


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, less what git ignores, as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    listed = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file() or (ROOT / name).is_symlink(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=copy)
    return copy


def build_wheel(source, folder):
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    return build_wheel(repository, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def wheel_from_sdist(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run("git", "clone", "-q", repository, folder / "source")
    build = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", build, folder, cwd=folder / "source")
    shutil.rmtree(folder / "source")  # so that a link into the checkout would dangle
    return build_wheel(next(folder.glob("*.tar.gz")), folder)


def install(folder, *arguments):
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", *arguments)
    return [folder / "bin/splitrec"]


def borrow_dependencies(folder):
    """In place of installing torch again. The environment's own copy of splitrec comes first."""
    packages = Path(find_spec("torch").origin).parents[1]
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(packages))


def borrow_machine_code(folder):
    """In place of compiling the kernels again. numba takes its files for current if their sources are as old."""
    for cache in (ROOT / "model").rglob("__pycache__/*.nbi"):
        source = cache.parent.with_name(cache.name.partition(".")[0] + ".py")
        if (copy := folder / source.relative_to(ROOT / "model")).exists():
            shutil.copystat(source, copy)
            copy.with_name("__pycache__").mkdir(exist_ok=True)
            for file in cache.parent.glob(f"{cache.stem}*.nb?"):
                shutil.copy(file, copy.with_name("__pycache__"))


def write_users_own_modules(folder):
    """`python -m` puts the working directory first on the path, so these would hide packages of the same names."""
    for name in ("model", "service", "training"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('imported the wrong {name}')")


def test_a_wheel_holds_only_the_package_splitrec(wheel, wheel_from_sdist):
    with zipfile.ZipFile(wheel) as direct, zipfile.ZipFile(wheel_from_sdist) as rebuilt:
        names = set(direct.namelist())
        assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"splitrec"}
        assert set(rebuilt.namelist()) == names
        assert {"splitrec/service/ui/app.js", "splitrec/service/stores/redis/write.lua"} < names


@pytest.mark.parametrize("way", ["a zip", "a checkout without links"])
def test_a_source_without_symbolic_links_builds_the_same_wheel(repository, wheel, tmp_path, way):
    if way == "a zip":
        run("git", "archive", "-o", tmp_path / "source.zip", "HEAD", cwd=repository)
        shutil.unpack_archive(tmp_path / "source.zip", tmp_path / "source")
    else:
        run("git", "clone", "-q", "-c", "core.symlinks=false", repository, tmp_path / "source")
    assert not (tmp_path / "source/splitrec/model").is_dir()
    with zipfile.ZipFile(wheel) as direct, zipfile.ZipFile(build_wheel(tmp_path / "source", tmp_path)) as rebuilt:
        assert set(rebuilt.namelist()) == set(direct.namelist())


def test_the_files_that_docker_is_sent_build_the_same_wheel(repository, wheel, tmp_path):
    everything, *rules = (repository / ".dockerignore").read_text().split()
    assert everything == "*"
    (tmp_path / "context").mkdir()
    run("git", "archive", "-o", tmp_path / "sent.tar", "HEAD", *(r[1:] for r in rules if r[0] == "!"), cwd=repository)
    run("tar", "-xf", tmp_path / "sent.tar", cwd=tmp_path / "context")
    with zipfile.ZipFile(wheel) as direct, zipfile.ZipFile(build_wheel(tmp_path / "context", tmp_path)) as rebuilt:
        assert set(rebuilt.namelist()) == set(direct.namelist())


def test_a_wheel_serves_without_torch(wheel, bundle_path, shop, tmp_path):
    command = install(tmp_path / "env", wheel)
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch*"))
    borrow_machine_code(next(tmp_path.glob("env/lib/*/site-packages/splitrec/model")))
    write_users_own_modules(tmp_path)
    with serving(bundle_path, "sqlite:///store.db", "--workers", 2, command=command, cwd=tmp_path) as client:
        post(client, "me", "tent")
        assert recommend(client, "me")["source"] == "threads"
        assert client.get("/ui/files/app.js").is_success
    assert (
        "pip install '.[train]'" in splitrec("train", shop.events, "--out", "b", command=command, cwd=tmp_path).stderr
    )


@pytest.fixture(scope="module", params=["editable_without_links", "git_url"])
def environment(request, repository, bundle_path, tmp_path_factory):
    folder, checkout = tmp_path_factory.mktemp("env"), tmp_path_factory.mktemp("checkout")
    run("git", "clone", "-q", "-c", "core.symlinks=false", repository, checkout)
    sources = {"editable_without_links": ["-e", checkout], "git_url": [f"git+{repository.as_uri()}"]}
    install(folder, "--no-deps", *sources[request.param])
    borrow_dependencies(folder)
    borrow_machine_code(next(folder.glob("lib/*/site-packages/splitrec/model"), checkout / "model"))
    return folder


def test_an_install_runs_the_readmes_commands_beside_a_users_own_modules(environment, tmp_path):
    command, port = [environment / "bin/python", "-m", "splitrec"], free_port()
    write_shop(tmp_path, end_s=T0, shoppers=20)
    write_users_own_modules(tmp_path)
    train, serve, load = in_readme("splitrec")
    output_of(*train, "--epochs", 1, "--set", "width=8", command=command, cwd=tmp_path)
    with running([*command, *serve, "--port", port], port, cwd=tmp_path) as client:
        output_of(*load, "--url", client.url, command=[environment / "bin/splitrec"], cwd=tmp_path)
        assert recommend(client, "shopper-1")["source"] == "threads"


def test_the_client_installs_alone(repository, tmp_path):
    install(tmp_path / "env", repository / "client")
    run(tmp_path / "env/bin/python", "-c", "from splitrec_client import Client", cwd=tmp_path)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    assert (packages / "splitrec_client/py.typed").exists()
    assert not {"numpy", "fastapi", "splitrec"} & {path.name for path in packages.iterdir()}
