"""Starting, replacing and giving up on workers."""

import os
import shutil
import signal
import sys

import pytest

from harness import ROOT
from harness.servers import free_port, serving, wait_until
from tests.support.commands import assert_fails, splitrec
from tests.support.replies import ok

# Spawned workers import the main script again, under this name, before they can answer their parent.
SCRIPT = """
if __name__ == "__mp_main__":
    import os, time
    {in_worker}
else:
    from splitrec.cli import main
    {in_parent}
    main()
"""


def command_with(folder, in_worker="pass", in_parent="pass"):
    (folder / "start.py").write_text(SCRIPT.format(in_worker=in_worker, in_parent=in_parent))
    return [sys.executable, folder / "start.py"]


def started_workers(server, count):
    """The supervisor learns up to a second late that a worker serves."""

    def started():
        return [line["worker"] for line in server.logged() if line["message"] == "a worker has started"]

    wait_until(lambda: len(started()) == count, "the workers to start")
    return started()


def deaths(server):
    return [line for line in server.logged() if line["message"].startswith("a worker died")]


@pytest.mark.slow
def test_workers_that_are_slow_to_import_start(bundle_path, sqlite_url, tmp_path):
    with serving(bundle_path, sqlite_url, "--workers", 2, command=command_with(tmp_path, "time.sleep(6)")) as server:
        assert deaths(server) == []
        server.process.terminate()
        assert (server.process.wait(60), deaths(server)) == (0, [])


@pytest.mark.slow
def test_a_death_is_logged_and_the_server_fails_only_when_no_replacement_starts(bundle_path, sqlite_url, tmp_path):
    bundle = shutil.copytree(bundle_path, tmp_path / "bundle")
    with serving(bundle, sqlite_url, "--workers", 2) as server:
        first, second = started_workers(server, 2)
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: len(server.workers_on()) == 3, "a replacement")
        assert [(line["worker"], line["exit_code"]) for line in deaths(server)] == [(first, -9)]
        bundle.rename(tmp_path / "moved")
        os.kill(second, signal.SIGKILL)
        wait_until(lambda: len(deaths(server)) >= 3, "a replacement to fail")
        ok(server.get("/health/ready", headers={"Connection": "close"}))
        assert server.process.wait(60) == 3
        assert ["while starting" in line["message"] for line in deaths(server)] == [False, False, True, True, True]


@pytest.mark.slow
def test_a_worker_that_hangs_is_replaced(bundle_path, sqlite_url, tmp_path):
    command = command_with(tmp_path, in_parent="from splitrec.service import supervisor as s; s._MAX_SILENT_CHECKS = 4")
    with serving(bundle_path, sqlite_url, "--workers", 2, command=command) as server:
        hung, _ = started_workers(server, 2)
        os.kill(hung, signal.SIGSTOP)
        wait_until(lambda: deaths(server), "the death")
        assert [(line["worker"], "stopped answering" in line["message"]) for line in deaths(server)] == [(hung, True)]


@pytest.mark.slow
@pytest.mark.parametrize("in_worker", ["os._exit(1)", "os.environ['SPLITREC_MODEL'] = 'nowhere'"])
def test_a_server_whose_workers_cannot_start_fails(bundle_path, sqlite_url, tmp_path, in_worker):
    flags = ["--model", bundle_path, "--store", sqlite_url, "--port", free_port(), "--workers", 2]
    result = splitrec("serve", *flags, command=command_with(tmp_path, in_worker))
    assert (result.returncode, "a worker cannot start" in result.stderr) == (3, True)


def test_a_damaged_sqlite_file_brings_no_advice_on_redis(bundle_path, tmp_path):
    """Its first page is whole, so it opens, and the first read fails."""
    whole = (ROOT / "tests/formats/1/store.sqlite").read_bytes()
    page_size = int.from_bytes(whole[16:18])
    (tmp_path / "store.db").write_bytes(whole[:page_size].ljust(len(whole), b"\xff"))
    result = splitrec(
        "serve", "--model", bundle_path, "--store", f"sqlite:///{tmp_path}/store.db", "--port", free_port()
    )
    assert_fails(result, "store.db")
    assert "Redis" not in result.stderr
