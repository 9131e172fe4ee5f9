"""Reading a log and an items file for training, and reporting what became of every row."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.event_types import NONE, USUAL, describe_roles
from splitrec.model.settings import Settings
from splitrec.model.times import MAX_FUTURE_S, SECOND_US, format_time
from splitrec.training.data.histories import Histories, Ties, arrange
from splitrec.training.data.ratings import low_ratings_of
from splitrec.training.data.readers.events import Log, read_log
from splitrec.training.data.readers.impressions import ShownTo, lists_in_file, lists_in_log, read_impressions
from splitrec.training.data.readers.item_columns import ItemOptions
from splitrec.training.data.readers.items import read_items
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.progress import SILENT, Progress

MOST_LISTS = 200_000  # training takes the newest so many of those that were shown


@dataclass(frozen=True)
class DataFiles:
    """The files to learn from, and how to read them."""

    events: Path
    items: Path | None = None
    options: LogOptions = field(default_factory=LogOptions)
    ties: Ties = "file"
    item_options: ItemOptions = field(default_factory=ItemOptions)
    impressions: Path | None = None


@dataclass(frozen=True)
class Dataset:
    log: Log
    histories: Histories
    items: Catalog | None


def read_dataset(
    files: DataFiles,
    settings: Settings | None = None,
    progress: Progress = SILENT,
    low_ratings: Mapping[str, float] | None = None,
) -> Dataset:
    """`low_ratings` are those of a model to go on from. They hold beside any that this log shows."""
    settings, log = settings or Settings(), read_log(files.events, files.options, progress)
    low_ratings = low_ratings_of(log) | dict(low_ratings or {}) if settings.low_ratings else {}
    latest_us = round((time.time() + MAX_FUTURE_S) * SECOND_US)
    histories, left_out = arrange(log, files.ties, settings.roles, low_ratings, latest_us)
    if len(left_out.future) > len(log) / 2:
        first = left_out.future[0]
        raise SplitrecError(
            f"most rows are dated in the future: line {log.lines[first]} has {format_time(int(log.time_us[first]))}. "
            "Check this machine's clock, and how the times are read (--time-format)"
        )
    progress.note(f"Read {len(log):,} rows: {len(histories.user_ids):,} users, {len(histories.item_ids):,} items")
    if log.types.values:
        progress.note(describe_roles(settings.roles.among(log.types.values)))
    for name, low in low_ratings.items():
        which = f" of the type {quoted(name)}" if name else ""
        progress.note(f"The values{which} are ratings, and up to {low:g} is negative. If not, --set low_ratings=false")
    repeated = "id (to disregard the id column, give --id-col '')" if log.ids.values else "item, type and time"
    _report_left_out(log, left_out.duplicates, f"repeat a user's earlier {repeated}", progress)
    is_shown = np.array([settings.roles.of(name) == "impression" for name in (*log.types.values, "")])
    is_shown = is_shown[log.types.index[left_out.ignored]]
    _report_left_out(log, left_out.ignored[~is_shown], "have an ignored type", progress)
    _report_left_out(log, left_out.negative, "are negative", progress)
    _report_left_out(log, left_out.future, "are over an hour in the future, as the service would", progress)
    for name in sorted(set(settings.ignore_types) - set(log.types.values)):
        progress.note(f"No row has the type {quoted(name)}. The service will still ignore it")
    for name in sorted({*chain(*settings.roles.named)} - {*log.types.values, USUAL, NONE}):
        progress.note(f"No row has the type {quoted(name)}. The service will still give it its role")
    if files.impressions or is_shown.any():
        histories = replace(histories, shown=_shown_lists(files, log, left_out.ignored[is_shown], progress))
    items = read_items(files.items, files.item_options, progress) if files.items else None
    if items:
        described = sum(item in items.index for item in histories.item_ids)
        if not described:
            raise SplitrecError(
                f"{files.items} names none of the log's items. Its first id is {quoted(items.ids[0])}, and the "
                f"log's is {quoted(log.items.values[0])}. Name the right column with --items-id-col"
            )
        progress.note(f"Read {len(items):,} items, {described:,} of which are in the log")
    return Dataset(log, histories, items)


def _shown_lists(files: DataFiles, log: Log, rows: Ints, progress: Progress) -> list[ShownTo]:
    """Those of the file of impressions, and of these rows of the log."""
    lists = list(lists_in_log(log, rows, MOST_LISTS)) if len(rows) else []
    if files.impressions:
        lists += lists_in_file(read_impressions(files.impressions, files.options, progress), MOST_LISTS)
    lists = sorted(lists, key=attrgetter("impression.time_us"))[-MOST_LISTS:]
    progress.note(f"Read {'the newest ' * (len(lists) == MOST_LISTS)}{len(lists):,} lists that were shown")
    if {shown.user for shown in lists}.isdisjoint(log.users.values):
        progress.note("Warning: none of their users is in the log, so none of them has a click")
    return lists


def _report_left_out(log: Log, rows: Ints, reason: str, progress: Progress) -> None:
    if len(rows):
        progress.note(f"Left out {len(rows):,} rows that {reason}; the first is line {log.lines[rows[0]]}")
