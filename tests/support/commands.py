"""Running the command line."""

import re
import subprocess

from benchmarks.servers import SPLITREC, clean_environment


def splitrec(*arguments, command=SPLITREC, cwd=None, **environment):
    return subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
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
