"""A log's rows, from records that may each have other keys."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.cells import Row
from splitrec.training.data.readers.columns import Column, is_among, locate
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.nested import flattened, paths_of
from splitrec.training.data.readers.tables import Records, Table

Picker = Callable[[list[Any]], Sequence[Any]]


def picker_for(columns: Sequence[Column], keys: Sequence[str]) -> Picker:
    """It takes a record's values followed by None, and gives a value for each column."""
    return itemgetter(*(-1 if at is None else at for at in locate(columns, keys, may_lack_optional=True)))


def rows_of(records: Records, columns: Sequence[Column], faults: Faults) -> Iterator[Row]:
    picker = lru_cache(256)(partial(picker_for, columns))
    pick = None
    for line, record in records:
        try:
            pick = picker(tuple(record))
        except SplitrecError as error:
            # If earlier records had the columns, the advice to name another would not help.
            faults.add(line, "a field is missing", f"line {line}: {str(error).rpartition('. ')[0] if pick else error}")
        else:
            yield line, pick([*record.values(), None])


def nested_paths(table: Table, item: Column) -> list[str]:
    """Those of the first records. If they have objects but no item, as page views do, it looks further for one."""
    paths = {path: None for record in table.sample for path in paths_of(record)}
    has_item = item_test(item)
    if not has_item(tuple(paths)) and not paths.keys() <= set(table.header):
        later = (paths_of(record) for _, record in table.records(Faults(True)))
        paths |= next((fields for fields in later if has_item(tuple(fields))), {})
    return list(paths)


def nested_records(records: Records, item: Column, faults: Faults) -> Records:
    """For an analytics export, in which many events are about no item."""
    has_item = item_test(item)
    for line, record in records:
        for fields in flattened(record, has_item):
            if has_item(tuple(fields)):
                yield line, fields
            else:
                faults.leave_out([line], "the event is about no item")


def item_test(item: Column) -> Callable[[tuple[str, ...]], bool]:
    return lru_cache(256)(partial(is_among, item))
