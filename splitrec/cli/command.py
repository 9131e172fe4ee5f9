"""What every command has: an environment variable for each flag, and a clean end on a signal."""

import signal
from typing import Any

from typer.core import TyperCommand, TyperOption

from splitrec.service.settings import ENV_PREFIX


class Command(TyperCommand):
    """Each flag has an environment variable of its name: `--store` has SPLITREC_STORE."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for flag in self.params:
            if isinstance(flag, TyperOption) and flag.envvar is None:
                flag.envvar = ENV_PREFIX + flag.opts[0].removeprefix("--").replace("-", "_").upper()

    def invoke(self, context: Any) -> Any:
        """By default these signals end a process at once, which would leave users' events in its scratch folders.

        `serve` has none, and handles the signals itself.
        """
        if self.name == "serve":
            return super().invoke(context)
        before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
        for number, handler in before.items():
            if handler == signal.SIG_DFL:  # `nohup` has SIGHUP ignored
                signal.signal(number, _exit_on_signal)
        try:
            return super().invoke(context)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _exit_on_signal(number: int, _: object) -> None:
    raise SystemExit(128 + number)
