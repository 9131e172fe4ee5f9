"""Rows that cannot be used. The first stops the reading, unless they are to be left out and counted."""

from collections.abc import Callable, Sequence

from splitrec.model.errors import SplitrecError

_LINES_NAMED = 3


class Faults:
    def __init__(self, are_skipped: bool = False) -> None:
        self._are_skipped = are_skipped
        self._by_cause: dict[str, tuple[int, list[int], int]] = {}  # a count, the first lines and the last

    def add(self, line: int, cause: str, message: str | None = None) -> None:
        """`cause` is the same for all rows of one kind, and `message` may say more of this one."""
        if not self._are_skipped:
            raise SplitrecError(f"{message or f'line {line}: {cause}'}. To leave such rows out, give --skip-bad-rows")
        if line > self._by_cause.get(cause, (0, [], 0))[2]:  # the start of a file may be read twice
            self.leave_out([line], cause)

    def leave_out(self, lines: Sequence[int], cause: str) -> None:
        if len(lines):
            count, first, _ = self._by_cause.get(cause, (0, [], 0))
            self._by_cause[cause] = count + len(lines), [*first, *lines[:_LINES_NAMED]][:_LINES_NAMED], lines[-1]

    def report(self, note: Callable[[str], None]) -> None:
        for cause, (count, first, _) in self._by_cause.items():
            lines = ", ".join(map(str, first)) + (", ..." if count > len(first) else "")
            note(f"Left out {count:,} rows where {cause}: line{'s' * (count > 1)} {lines}")
