"""The files that `evaluate` and `tune` write, what killed commands leave, and a full disk."""

import os
import resource
import subprocess
from functools import partial
from pathlib import Path

import duckdb
import pytest

from harness.servers import SPLITREC, clean_environment, free_port, wait_until
from tests.support.commands import assert_fails
from tests.support.data import T0


@pytest.mark.parametrize(
    ("command", "content", "is_replaced"),
    [
        ("evaluate --report", "<!doctype html>\n<title>My shop</title>", False),
        ("evaluate --report", "SQLite format 3\0", False),
        ("evaluate --report", '<!doctype html>\n<html lang="en">\n<title>splitrec on log.csv</title>', True),
        ("evaluate --report", "", True),
        ("tune --out", '[project]\nname = "shop"\n', False),
        ("tune --out", "user,item,time\n", False),
        ("tune --out", "# Mine\ndropout = 0.3\n", True),
    ],
)
def test_only_a_file_of_its_own_kind_is_replaced(cli, command, content, is_replaced):
    """The log is missing, which a command finds out only after it has accepted its output."""
    Path("out").write_text(content)
    assert_fails(cli(*command.split(), "out", "log.csv"), "log.csv: No such" if is_replaced else "cannot write out")
    assert Path("out").read_text() == content


@pytest.mark.slow
def test_what_a_killed_command_left_is_removed_by_the_next(tmp_path):
    scratch, environment = tmp_path / "tmp", clean_environment(TMPDIR=str(tmp_path / "tmp"))
    scratch.mkdir()
    with subprocess.Popen([*SPLITREC, "demo", "--port", str(free_port())], env=environment) as demo:
        try:
            wait_until(lambda: list(scratch.rglob("events.csv")), "the demo's log")
        finally:
            demo.kill()
    duckdb.sql(f"SELECT 'u' AS user, 'i' AS item, {T0} AS time").write_parquet(str(tmp_path / "log.parquet"))
    subprocess.run([*SPLITREC, "import", tmp_path / "log.parquet", "--url", "nonsense"], env=environment)
    assert not list(scratch.glob("*splitrec*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "train {events} --out out --epochs 1 --set width=8",
        "refresh {bundle} --items {items} --out out",
        "publish {bundle} --to out",
    ],
    ids=lambda arguments: arguments.split()[0],
)
def test_a_write_that_fails_gives_one_plain_line(arguments, shop, bundle_path, tmp_path):
    """A limit on the size of files stands in for a full disk."""
    values = {"events": shop.events, "items": shop.items, "bundle": bundle_path}
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2000, 2000))
    command = [*SPLITREC, *(word.format(**values) for word in arguments.split())]
    environment = clean_environment(PYTHONDONTWRITEBYTECODE="1")
    result = subprocess.run(command, cwd=tmp_path, env=environment, preexec_fn=limit, capture_output=True, text=True)
    assert_fails(result, r"(?m)^Error: [^\[\n]*File too large\n\Z")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux")
def test_a_full_standard_output_gives_one_plain_line():
    with open("/dev/full", "w") as full:
        environment = clean_environment(PYTHONUNBUFFERED="")
        result = subprocess.run([*SPLITREC, "--version"], env=environment, stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"Error: No space left on device\n")
