"""Parsing and formatting times. Inside splitrec a time is an integer of microseconds since 1970, UTC."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from splitrec.model.errors import quoted

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_US = 24 * HOUR_US
MAX_FUTURE_S = 3600  # an event that is further ahead of the clock is a mistake

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MILLISECONDS_FROM = 10**11
# Smaller numbers are far more often a date (20260105), a spreadsheet's day count or a row number.
_EARLIEST_US = 10**8 * SECOND_US
LATEST_US = 7_258_118_400 * SECOND_US
_RANGE = "times run from March 1973 to 2199, as ISO 8601 or as Unix seconds or milliseconds"
_NUMBER = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?")


def parse_time(value: object) -> int:
    """Read ISO 8601 or a Unix number, taking UTC where no zone is given. Raises ValueError."""
    if type(value) is int:
        return _in_range(value * (1000 if value >= _MILLISECONDS_FROM else SECOND_US), value)
    if isinstance(value, float):
        return _from_number(Decimal(str(value)), value)
    if not isinstance(value, str):
        raise ValueError("a time must be ISO 8601 text or a Unix number")
    if _NUMBER.fullmatch(value) and not (len(value) == 8 and value.isdigit()):
        number = Decimal(value)
        if int(number.as_tuple().exponent) > 0:
            raise ValueError(f"{quoted(value)} has been rounded, as spreadsheets do to long numbers")
        return _from_number(number, value)
    try:
        moment = datetime.fromisoformat(value.upper())
    except ValueError:
        raise ValueError(f"{quoted(value)} is neither ISO 8601 nor a Unix number") from None
    return from_datetime(moment)


def from_datetime(moment: datetime) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return _in_range((aware - _EPOCH) // _MICROSECOND, aware)


def format_time(time_us: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_us)).isoformat().replace("+00:00", "Z")


def _from_number(number: Decimal, given: object) -> int:
    if not number.is_finite():
        raise ValueError("a time must be finite")
    return _in_range(round(number * (1000 if number >= _MILLISECONDS_FROM else SECOND_US)), given)


def _in_range(time_us: int, given: object) -> int:
    if not _EARLIEST_US <= time_us < LATEST_US:
        given = given.isoformat() if isinstance(given, datetime) else given
        raise ValueError(f"{quoted(given)} is out of range: {_RANGE}")
    return time_us
