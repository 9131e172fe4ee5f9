"""The `splitrec` command."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from splitrec.cli import bulk, check, consume, export, import_files, publish, retrain, serve, train
from splitrec.cli.command import Command
from splitrec.cli.terminal import say
from splitrec.model.errors import SplitrecError

_TRAINING_PACKAGES = {"onnx", "optuna", "scipy", "torch"}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": serve.demo,
    "check": check.check,
    "train": train.train,
    "evaluate": train.evaluate,
    "tune": train.tune,
    "refresh": train.refresh,
    "serve": serve.serve,
    "import": import_files.import_files,
    "consume": consume.consume,
    "export": export.export,
    "recommend": bulk.recommend,
    "audience": bulk.audience,
    "retrain": retrain.retrain,
    "publish": publish.publish,
    "rollback": publish.rollback,
}
for name, command in _COMMANDS.items():
    app.command(name, cls=Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"splitrec {version('splitrec')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Real-time recommendations that say which interest they serve."""


def main() -> None:
    try:
        try:
            app(prog_name="splitrec")
        finally:
            _flush_results()
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_PACKAGES:
            raise
        _fail(f"this command needs {error.name}. In a checkout of splitrec, run: pip install '.[train]'")
    except SplitrecError as error:
        _fail(str(error))
    except OSError as error:
        _fail(_describe(error))
    except RuntimeError as error:
        # When a write fails inside torch.save, torch raises this while it handles the OSError.
        if not isinstance(error.__context__, OSError):
            raise
        _fail(_describe(error.__context__))


def _flush_results() -> None:
    """Write out standard output now. If that failed as Python exits, Python would print an error of its own."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _describe(error: OSError) -> str:
    """Give the file and the cause in one line, without Python's notation."""
    if isinstance(error, shutil.Error) and isinstance(error.args[0], list):
        source, _, reason = error.args[0][0]  # Copying a folder reports a failure for each file.
        return f"cannot copy {source}: " + re.sub(r"^\[Errno \d+] |: .*", "", reason)
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason


def _fail(message: str) -> NoReturn:
    say(f"Error: {message}")
    sys.exit(1)
