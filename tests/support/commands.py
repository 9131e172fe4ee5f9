"""Running the command line."""

import re
import shlex
import subprocess

from harness import ROOT
from harness.servers import SPLITREC, clean_environment


def shell_blocks(markdown):
    return re.findall(r"```sh\n(.*?)\n```", markdown, re.DOTALL)


def in_readme(program):
    """The arguments of each of the README's commands that runs this program."""
    blocks = shell_blocks((ROOT / "README.md").read_text(encoding="utf-8"))
    lines = "\n".join(blocks).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith(f"{program} ")]
    return [command[1:] for command in commands]


def splitrec(*arguments, command=SPLITREC, cwd=None, timeout_s=300, **environment):
    return subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout_s,
        cwd=cwd,
        env=clean_environment(**environment),
    )


def output_of(*arguments, **options):
    result = splitrec(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_fails(result, message):
    assert result.returncode != 0
    assert re.search(message, result.stderr), result.stderr
    assert "Traceback" not in result.stderr
