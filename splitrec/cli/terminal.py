"""Messages and progress bars. They go to standard error, which leaves standard output to results."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from splitrec.training.progress import Progress

# Users' text is never read as markup. In a notebook too, progress is plain lines on standard error.
_console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LINE_INTERVAL_S = 30


def say(text: str) -> None:
    _console.print(printable(text))


def printable(text: str) -> str:
    """Control characters in users' text are shown as escapes, so that they cannot command the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


class _Bar(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display, self._task = display, display.add_task("", total=None)

    def stage(self, description: str) -> None:
        self._display.reset(self._task, description=description, total=1)
        # Only now, so that the `torchrun` processes that report no stages draw no bar over the first one's.
        self._display.start()

    def advance(self, share: float) -> None:
        self._display.update(self._task, completed=share)

    def note(self, text: str) -> None:
        say(text)


class Lines(Progress):
    """For a log file, which cannot show a bar: a long stage says how far it is every half minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.stage("")

    def stage(self, description: str) -> None:
        self._description = description
        self._started_s = self._said_s = self._clock()

    def advance(self, share: float) -> None:
        if 0 < share < 1 and (now_s := self._clock()) >= self._said_s + _LINE_INTERVAL_S:
            left = timedelta(seconds=round((now_s - self._started_s) * (1 - share) / share))
            say(f"{self._description}: {share:.0%} done, {left} left")
            self._said_s = now_s

    def note(self, text: str) -> None:
        say(text)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not _console.is_terminal:
        yield Lines()
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
    )
    display = bars.Progress(*columns, console=_console, transient=True)
    try:
        yield _Bar(display)
    finally:
        display.stop()
