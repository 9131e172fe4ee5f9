"""Rows that cannot be used. The first stops the reading, unless they are to be left out and counted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from splitrec.model.errors import SplitrecError

FEW_ROWS = 10  # so many may be skipped, even if fewer are left
_LINES_NAMED = 3


class Faults:
    def __init__(self, are_skipped: bool = False) -> None:
        self._are_skipped = are_skipped
        self.skipped = 0
        self.counts = Counter[str]()  # by cause
        self._first_lines = defaultdict[str, list[int]](list)

    def add(self, line: int, cause: str, message: str | None = None) -> None:
        """`cause` is the same for all rows of one kind, and `message` may say more of this one."""
        if not self._are_skipped:
            raise SplitrecError(f"{message or f'line {line}: {cause}'}. To leave such rows out, give --skip-bad-rows")
        self.skipped += 1
        self.leave_out([line], cause)

    def leave_out(self, lines: Sequence[int], cause: str) -> None:
        if len(lines):
            self.counts[cause] += len(lines)
            self._first_lines[cause] = sorted([*self._first_lines[cause], *lines[:_LINES_NAMED]])[:_LINES_NAMED]

    def check_kept(self, kept: int) -> None:
        if self.skipped > max(kept, FEW_ROWS * bool(kept)):
            raise SplitrecError(
                f"{self.skipped:,} rows are bad and only {kept:,} good. Leave out --skip-bad-rows to see why"
            )

    def report(self, note: Callable[[str], None], rows: str = "rows", place: str = "line") -> None:
        for cause, count in list(self.counts.items()):
            lines = ", ".join(map(str, self._first_lines[cause])) + (", ..." if count > _LINES_NAMED else "")
            note(f"Left out {count:,} {rows} where {cause}: {place}{'s' * (count > 1)} {lines}")
