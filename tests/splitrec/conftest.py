import os
import subprocess

import pytest

from splitrec.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which saves starting Python, with an empty folder as its working directory."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SPLITREC_")]:
        monkeypatch.delenv(name)

    def run(*arguments, **environment):
        with monkeypatch.context() as patch:
            patch.setattr("sys.argv", ["splitrec", *map(str, arguments)])
            for name, value in environment.items():
                patch.setenv(name, str(value))
            with pytest.raises(SystemExit) as end:
                main()
        return subprocess.CompletedProcess(arguments, end.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def output(cli):
    """What a command prints, if it succeeds. In this process, torch is imported only once."""

    def run(*arguments, **environment):
        result = cli(*arguments, **environment)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
