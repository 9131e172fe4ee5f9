"""What the top of a separated file says about its rows: the separator, the header and the quoting."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from splitrec.model.errors import SplitrecError, quoted
from splitrec.training.data.readers.columns import Column, recognised
from splitrec.training.data.readers.sources import Source

_SEPARATORS = (",", ";", "\t", "|")
_MOVIELENS = "::"
_SPELLED = {"\\t": "\t", "tab": "\t", "space": " "}
_HEADER_WITHIN_LINES = 50
_LOOKS_LIKE_DATA = re.compile(r"[-+]?[0-9][0-9.:/TZ +-]*")


@dataclass(frozen=True)
class Layout:
    top_lines: int  # down to the header
    top_bytes: int
    separator: str
    header: list[str]
    is_quoted: bool = True  # if not, a quote is a character like any other

    def split(self, line: str) -> list[str]:
        return _cells(line, self.separator)


def read_layout(source: Source, columns: Sequence[Column]) -> Layout:
    """It overwrites each byte down to the header with a line break, so that only rows are left."""
    options, flag = source.options, source.options.flag_prefix
    with source.text.open(encoding="utf-8", newline="\n") as text:
        top = list(islice(text, _HEADER_WITHIN_LINES))
    if not (filled := [line for line in top if line.strip()]):
        raise SplitrecError("the file is empty")
    if "\0" in filled[0] and filled[0].count("\0") > len(filled[0]) // 4:
        raise UnicodeError
    given = _SPELLED.get(options.separator or "", options.separator)
    if given and (len(given.encode()) > 4 or set(given) & set('"\r\n')):
        raise SplitrecError(f"{flag}separator takes up to four characters, and no quote or line break")
    separators = [given] if given else [_MOVIELENS] if all(_MOVIELENS in line for line in filled) else _SEPARATORS
    if options.columns:
        header = [name.strip() for name in options.columns.split(",")]
        separator = max(separators, key=lambda own: (len(cells := _cells(filled[0], own)) == len(header), len(cells)))
        above = -1
    else:
        above, separator, header = _find_header(top, separators, columns)
        _check_header(top[above], header, columns, flag)
    is_quoted = len(separator) == 1 and not (separator == "\t" and _has_stray_quotes(source, above + 1, len(header)))
    with source.text.open("r+b") as file:
        top_bytes = file.write(b"\n" * len("".join(top[: above + 1]).encode()))
    return Layout(above + 1, top_bytes, separator, header, is_quoted)


def _cells(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    cells = (
        line.split(separator)
        if len(separator) > 1
        else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    )
    return [cell.strip() for cell in cells]


def _find_header(
    top: Sequence[str], separators: Sequence[str], columns: Sequence[Column]
) -> tuple[int, str, list[str]]:
    """Find the line and separator that name the most columns. Return (lines above it, separator, names)."""
    options = [(above, own, _cells(line, own)) for above, line in enumerate(top) if line.strip() for own in separators]
    return max(options, key=lambda option: (recognised(columns, option[2]), len(option[2]) > 1, -option[0]))


def _check_header(line: str, header: list[str], columns: Sequence[Column], flag: str) -> None:
    """Names the cause where naming a column would not help, or would lose the first row."""
    if len(header) == 1 and recognised(columns, line.split()) > recognised(columns, header):
        raise SplitrecError(f"its columns are separated by spaces. Give {flag}separator ' '")
    usual = [Column(own.role, own.names) for own in columns if own.required]
    numbers = [cell for cell in header if _LOOKS_LIKE_DATA.fullmatch(cell)]
    # pandas calls unnamed columns 0, 1, 2 and so on.
    if numbers and not recognised(usual, header) and numbers != list(map(str, range(len(numbers)))):
        first = ", ".join(map(quoted, header[:10]))
        raise SplitrecError(
            f"it has no header: its first row is {first}. Name its columns in their order, as in "
            f"{flag}columns {_example_names(header, is_log=len(usual) > 1)}"
        )


def _example_names(cells: Sequence[str], is_log: bool) -> str:
    time_at = next((at for at, cell in enumerate(cells) if len(cell) > 9 and _LOOKS_LIKE_DATA.fullmatch(cell)), None)
    is_log = is_log and (time_at is not None or all(map(str.isalnum, cells)))
    names = iter(["user", "item", "rating"] if is_log else ["item", "title", "category"])
    return ",".join("timestamp" if is_log and at == time_at else next(names, "other") for at in range(len(cells[:20])))


def _has_stray_quotes(source: Source, above: int, width: int) -> bool:
    """Most tools never quote a TSV. It shows in a lone quote, where every line is a whole row."""
    with source.text.open("rb") as file:
        if not any(b'"' in block for block in iter(lambda: file.read(2**22), b"")):
            return False
        file.seek(0)
        has_lone = False
        for line in filter(bytes.strip, islice(file, above, None)):
            if line.count(b"\t") != width - 1:
                return False
            cells = line.rstrip().split(b"\t") if b'"' in line else ()
            has_lone = has_lone or any(
                cell[:1] == b'"' and (cell.count(b'"') % 2 or cell[-1:] != b'"') for cell in cells
            )
    return has_lone
