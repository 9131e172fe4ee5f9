"""Parsing a log's times: the formats that the service accepts, and those that people and spreadsheets write."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from splitrec.model.arrays import Ints
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.times import from_datetime, parse_time

EXCEL = "excel"
_EXCEL_EPOCH = datetime(1899, 12, 30)
# Unix microseconds and nanoseconds, from 1973 to 2191. Both are out of the range of milliseconds.
FINE_UNIX = "[1-9][0-9]{14}|[1-6][0-9]{15}|[1-9][0-9]{17}|[1-6][0-9]{18}"
_FINE_UNIX, _SMALL_NUMBER = re.compile(FINE_UNIX), re.compile(r"[0-9]{1,7}(\.[0-9]+)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPELLED = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
    (?P<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.\s]+
    (?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\s]+
    (?P<c>[0-9]{1,4})
    (?:[t,\s]+(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)\s*(?P<half>[ap])?\.?m?\.?
    \s*(?:utc|gmt|z)?(?P<zone>[-+][0-9:]{2,5})?)?""",
    re.VERBOSE,
)


def read_time(value: object, time_format: str | None, day_first: bool | None) -> int:
    """Convert a value to microseconds. Raises ValueError."""
    if time_format == EXCEL:
        return _from_excel(value)
    if time_format:
        try:
            return from_datetime(datetime.strptime(str(value), time_format))
        except re.error as error:
            raise ValueError(error) from None
    if fine := _FINE_UNIX.fullmatch(str(value)):
        return int(fine[0]) // (1000 if len(fine[0]) > 17 else 1)
    spelled = _match(value)
    return parse_time(_as_iso(spelled, day_first) if spelled else value)


def _from_excel(value: object) -> int:
    """Days since the end of 1899. A spreadsheet saves too few digits for more than whole seconds."""
    try:
        return from_datetime(_EXCEL_EPOCH + timedelta(seconds=round(86_400 * float(str(value).replace(",", ".")))))
    except (ValueError, OverflowError):
        raise ValueError(f"{quoted(value)} is not a spreadsheet's count of days, from 1973 to 2199") from None


def advice_for(value: object) -> str:
    """The flag that may read a time which `read_time` refuses."""
    text = str(value).replace(",", ".")
    if not _SMALL_NUMBER.fullmatch(text):
        return "For another spelling, give --time-format"
    if 26_724 <= float(text) < 80_000:
        return f"If it is a spreadsheet's count of days, give --time-format {EXCEL}"
    return "If it only gives the order of events, give --time-format order with --time-col"


def _match(value: object) -> re.Match[str] | None:
    return _SPELLED.fullmatch(value.strip().lower()) if isinstance(value, str) else None


def day_comes_first(values: Sequence[object], lines: Ints) -> bool | None:
    """Whether dates such as 03/04/2026 start with the day. The first unmistakable one decides."""
    ambiguous = None
    for value in dict.fromkeys(values):
        found = _match(value)
        if found and len(found["a"]) <= 2 and found["b"].isdigit():
            a, b, full_year = int(found["a"]), int(found["b"]), len(found["c"]) == 4
            # 25/01/05 settles nothing: it may start with its year.
            if b > 12 or (a > 12 and full_year):
                return b <= 12
            if a != b or not full_year:
                ambiguous = ambiguous or (value, found)
    if ambiguous is None:
        return None
    value, found = ambiguous
    raise SplitrecError(
        f"line {lines[values.index(value)]}: {quoted(value)} is ambiguous: the day or the month could come "
        f"first. Give --time-format {_pattern(found, 'd', 'm')!r} or {_pattern(found, 'm', 'd')!r}"
    )


def _pattern(found: re.Match[str], first: str, second: str) -> str:
    """Suggest a `--time-format` that fits this value."""
    fields = iter([first, second, "Y" if len(found["c"]) == 4 else "y", "I" if found["half"] else "H", *"MSf"])
    text = found.string[: found.start("zone")] + "%z" if found["zone"] else found.string
    return re.sub(r"[ap]m\b", "%p", re.sub(r"[0-9]+", lambda _: "%" + next(fields), text))


def _as_iso(found: re.Match[str], day_first: bool | None) -> str:
    a, b, c = found["a"], found["b"], found["c"]
    if len(a) == 4 and a.isdigit():
        year, month, day = a, b, c
    elif b.isalpha() or (day_first and a.isdigit()):
        day, month, year = a, b, c
    else:
        month, day, year = a, b, c
    if month[:3] in _MONTHS:
        month = str(_MONTHS.index(month[:3]) + 1)
    if len(year) == 2:
        year = ("19" if year >= "70" else "20") + year
    hour = int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "p")
    iso = f"{year}-{month:0>2}-{day:0>2}T{hour:02}{found['rest'] or ':00'}{found['zone'] or ''}"
    try:
        datetime.fromisoformat(iso)
    except ValueError:
        order = {
            None: "",
            True: " (other rows put the day first)",
            False: " (other rows put the month first)",
        }
        raise ValueError(f"{quoted(found.string)} is no date{order[day_first]}") from None
    return iso
