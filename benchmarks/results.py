"""Saves results, so that a benchmark can be stopped and resumed, or shared among processes."""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from harness import Result as Result

SAVED = Path(__file__).with_name("saved")
_CODE = ("*.py", "*.lua", ":!tests")


class Results:
    """A folder with one JSON Lines file for each data set. A line is a named result, with the commit that it is of."""

    def __init__(self, folder: Path, again: bool = False) -> None:
        """With `again`, a result of any other commit is measured again, and replaced."""
        self._folder = folder
        self._again = again
        self._commit = current_commit()

    def of(self, data_set: str) -> dict[str, Result]:
        path = self._path(data_set)
        lines = path.read_text().splitlines() if path.exists() else []
        return {result["name"]: result for result in map(json.loads, lines)}

    def get_or_run(self, data_set: str, name: str, run: Callable[[], Result]) -> Result:
        saved = self.of(data_set).get(name)
        if saved and (not self._again or saved["commit"] == self._commit):
            return saved
        print(f"{data_set}: {name}", flush=True)
        started = time.monotonic()
        result = _rounded({"name": name, "commit": self._commit, **run(), "wall_s": round(time.monotonic() - started)})
        self._folder.mkdir(parents=True, exist_ok=True)
        results = self.of(data_set) | {name: result}
        self._path(data_set).write_text("".join(json.dumps(line) + "\n" for line in results.values()))
        return result

    def _path(self, data_set: str) -> Path:
        return self._folder / f"{data_set}.jsonl"


def add_results_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", type=Path, default=SAVED, help="the folder of saved results")
    parser.add_argument("--again", action="store_true", help="measure again what was saved by another commit")


def results_from(flags: argparse.Namespace) -> Results:
    return Results(flags.results, flags.again)


def current_commit(checkout: Path = SAVED.parents[1]) -> str:
    """It ends with `+` if code has been changed since, and is `unknown` outside a repository."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=checkout, capture_output=True, text=True).stdout.strip()

    if not (checkout / ".git").exists():
        return "unknown"
    return git("rev-parse", "--short", "HEAD") + ("+" if git("status", "--porcelain", "--", *_CODE) else "")


def _rounded(result: Result) -> Result:
    return json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.5g}"))
