"""Converting a whole column of times, with few calls of the parser in `dates.py`.

Most times in a log are distinct, but their hours are few. So DuckDB cuts the minutes and seconds out of each, the
parser reads one time of each hour, and the two parts are added. DuckDB converts plain Unix numbers itself.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.errors import SplitrecError
from splitrec.model.times import DAY_US, LATEST_US, SECOND_US
from splitrec.training.data.readers.cells import Cells
from splitrec.training.data.readers.dates import FINE_UNIX, advice_for, day_comes_first, read_time
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.labels import number_rows
from splitrec.training.data.readers.log_columns import IN_ORDER

# The minutes, seconds and fraction of a time. Python and DuckDB both use this pattern.
_PAST_HOUR = re.compile(r":[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?")
# Its minutes and seconds differ, which exposes a format that has them the other way round.
_FIRST, _LATE = ":00:00.000000000", ":59:58.999999999"
_UNKNOWN = -1
_MADE_UP_START_US, _MADE_UP_SPAN_US = 946_684_800 * SECOND_US, 7000 * DAY_US  # from the year 2000


def read_times(cells: Cells, column: int, time_of_day: int, time_format: str | None, faults: Faults) -> Ints:
    """Convert each row's time to microseconds, and remove the rows that have a bad one.

    The order of day and month is decided once for the whole column.
    """
    if time_format == IN_ORDER:
        return _in_order(cells, column)
    database, text = cells.database, _whole_time(cells, column, time_of_day)
    number_us = "NULL::BIGINT" if time_format else _unix_us("text")
    database.run(
        f"""CREATE TABLE times AS
        SELECT
            CASE
                WHEN number_us IS NOT NULL THEN NULL
                WHEN past = '' THEN 'whole ' || text
                ELSE concat(strlen(past), ' ', cut, ' ', left(text, cut - 1), substr(text, cut + strlen(past)))
            END AS hour,
            coalesce(number_us, CASE WHEN past = '' THEN 0 ELSE epoch_us(('00' || past)::TIME) END) AS part_us
        FROM (
            SELECT *, strpos(text, past) AS cut FROM (
                SELECT *, if(number_us IS NULL, regexp_extract(text, '{_PAST_HOUR.pattern}'), '') AS past
                FROM (SELECT *, {number_us} AS number_us FROM (SELECT {text} AS text FROM cells))
            )
        )"""
    )
    hours = number_rows(database, "times", "hour", len(cells))
    [time_us] = database.arrays("SELECT part_us FROM times")
    database.run("DROP TABLE times")
    firsts = database.run(
        f"SELECT rowid, {text} FROM cells WHERE rowid IN (SELECT first_row FROM firsts) ORDER BY rowid"
    )
    samples = [cell for _, cell in firsts]
    day_first = None if time_format else day_comes_first(samples, cells.lines[[row for row, _ in firsts]])
    read = partial(read_time, time_format=time_format, day_first=day_first)
    # Unix numbers have the hour -1, and so take the last start.
    starts_us = np.array([*(_start_us(sample, read) for sample in samples), 0])[hours]
    time_us += starts_us
    is_unknown, bad = starts_us == _UNKNOWN, []
    if is_unknown.any():
        for row, (cell,) in enumerate(database.rows(f"SELECT {text} FROM cells")):
            if is_unknown[row]:
                try:
                    time_us[row] = read(cell)
                except ValueError as error:
                    hint = "" if time_format else f". {advice_for(cell)}"
                    line = cells.lines.item(row)
                    faults.add(line, "the time cannot be read", f"line {line}: bad time: {error}{hint}")
                    bad.append(row)
    cells.remove(np.array(bad, np.int64))
    return np.delete(time_us, bad) if bad else time_us


def _in_order(cells: Cells, column: int) -> Ints:
    """Made-up times, a second apart in the order of the rows or, given a column of numbers, a day apart in theirs."""
    if not cells.has(column):
        return _MADE_UP_START_US + SECOND_US * np.arange(len(cells))
    (numbers,) = cells.database.arrays(f"SELECT coalesce(try_cast({cells.plain(column)} AS DOUBLE), 'nan') FROM cells")
    if np.isnan(numbers).any():
        line = cells.lines[np.isnan(numbers).argmax()]
        raise SplitrecError(f"line {line}: the time is no number to order by. Leave out --time-col to go by the rows")
    ranks = np.unique(numbers, return_inverse=True)[1]
    return _MADE_UP_START_US + ranks * min(DAY_US, _MADE_UP_SPAN_US // (int(ranks.max()) + 1))


def _whole_time(cells: Cells, column: int, time_of_day: int) -> str:
    """SQL for a row's time, which joins a `date` and a `time` column if the log has both."""
    date, clock = cells.plain(column), cells.plain(time_of_day)
    if not cells.has(time_of_day):
        return date
    return rf"""CASE
        WHEN contains(left({clock}, 3), ':') AND NOT contains({date}, ':')
            AND NOT regexp_full_match({date}, '\p{{Nd}}+\.?\p{{Nd}}*|\.\p{{Nd}}+')
        THEN {date} || ' ' || {clock} ELSE {date} END"""


def _unix_us(text: str) -> str:
    """SQL for what `read_time` makes of a plain Unix number in its range. Anything else is NULL."""
    whole = f"split_part({text}, '.', 1)::BIGINT"
    billionths = f"rpad(split_part({text}, '.', 2), 9, '0')::BIGINT"

    def in_us(number: str, fraction: str) -> str:
        return f"""CASE
            WHEN {number} < {LATEST_US // SECOND_US - 1} THEN {number} * {SECOND_US} {fraction.format(10**3)}
            WHEN {number} BETWEEN {10**11} AND {LATEST_US // 1000 - 2} THEN {number} * 1000 {fraction.format(10**6)}
        END"""

    # Like Python, the cast of a quotient rounds a half to the even side.
    return rf"""CASE
        WHEN contains({text}, ':') THEN NULL
        WHEN strlen({text}) > 14 AND regexp_full_match({text}, '{FINE_UNIX}')
            THEN {text}::BIGINT // (CASE WHEN strlen({text}) > 17 THEN 1000 ELSE 1 END)
        WHEN regexp_full_match({text}, '[1-9][0-9]{{8,12}}') THEN {in_us(f"{text}::BIGINT", "")}
        WHEN regexp_full_match({text}, '[1-9][0-9]{{8,12}}\.[0-9]{{1,9}}')
            THEN {in_us(whole, f"+ ({billionths} / {{}})::BIGINT")}
    END"""


def _start_us(value: str, read: Callable[[object], int]) -> int:
    """The start of a value's hour, or its whole time if it has no minutes. `_UNKNOWN` has the rows read one by one.

    The parser is tried at both ends of the hour, to be sure that it takes the digits for minutes and seconds too.
    """
    try:
        found = _PAST_HOUR.search(value)
        if not found:
            return read(value)
        before, after, length = found.string[: found.start()], found.string[found.end() :], len(found[0])
        start_us, late_us = (read(before + past[:length] + after) for past in (_FIRST, _LATE))
    except ValueError:
        return _UNKNOWN
    return start_us if late_us - start_us == _late_us(length) and late_us + SECOND_US < LATEST_US else _UNKNOWN


@lru_cache
def _late_us(length: int) -> int:
    """How far past the hour the first `length` characters of `_LATE` are."""
    digits = _LATE[:length] + _FIRST[length:]
    return (int(digits[1:3]) * 60 + int(digits[4:6])) * SECOND_US + int(digits[7:13])
