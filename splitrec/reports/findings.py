"""What `check` says of a log and of an items file, beyond what reading them has said."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from splitrec.model.errors import quoted
from splitrec.model.event_types import usual_role
from splitrec.model.times import DAY_US, SECOND_US, format_time
from splitrec.training.data.dataset import Dataset
from splitrec.training.data.histories import MIN_EVENTS, MIN_USERS
from splitrec.training.data.readers.labels import Labels

_NAMED = 12
_NEGATIVE_WORDS = ("refund", "return", "remove", "dislike", "cancel")


def log_findings(dataset: Dataset) -> Iterator[str]:
    log, histories = dataset.log, dataset.histories
    first_us, last_us = int(log.time_us.min()), int(log.time_us.max())
    yield f"Times run from {format_time(first_us)} to {format_time(last_us)}: {(last_us - first_us) / DAY_US:,.1f} days"
    if len(histories):
        lengths, counts = histories.lengths, histories.counts
        yield f"The median user has {np.median(lengths):,.0f} events, and the median item {np.median(counts):,.0f}"
        yield f"{histories.is_repeat.mean():.0%} of events repeat an item of their user's"
    if log.types.values:
        by_type = Counter(dict(zip(log.types.values, _counts(log.types).tolist(), strict=True)))
        yield f"Types: {_most_common(by_type)}"
    if log.values is not None:
        known = log.values[~np.isnan(log.values)]
        yield f"{len(known) / len(log):.0%} of rows have a value, from {known.min():g} to {known.max():g}"
    if items := dataset.items:
        rows = [at for at in map(items.index.get, histories.item_ids) if at is not None]
        described = sum(bool(items.titles[at] or items.categories[at]) for at in rows)
        yield f"{described / len(histories.item_ids):.0%} of the log's items have a title or a category"
    yield from (f"Warning: {text}" for text in _suspicions(dataset))


def item_findings(items: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    def share(*names: str) -> str:
        return f"{sum(any(map(item.get, names)) for item in items) / max(1, len(items)):.0%}"

    yield f"Read {len(items):,} items, {sum(item.get('available') is False for item in items):,} of them unavailable"
    parts = f"{share('title')} a title, and {share('categories')} a category"
    yield f"{share('title', 'categories')} have a description: {parts}"
    if categories := Counter(name for item in items for name in item.get("categories", ())):
        yield f"Categories: {_most_common(categories)}"
        if len(items) >= 100 and len(categories) > len(items) / 2:
            yield "Warning: most categories have one item, which teaches the model nothing. Is it the right column?"
    if groups := Counter(item["group"] for item in items if item.get("group")):
        yield f"{len(groups):,} groups of variants, the largest of {max(groups.values()):,} items"
        if len(items) >= 100 and len(groups) < len(items) / 50:
            yield "Warning: a list has one item of each group. If these are not variants, rename the column"


def _suspicions(dataset: Dataset) -> Iterator[str]:
    log, histories = dataset.log, dataset.histories
    if (enough := int((histories.lengths >= MIN_EVENTS).sum())) < MIN_USERS:
        yield f"{enough} users have {MIN_EVENTS} events or more, and training needs {MIN_USERS}"
    for role, labels in (("user", log.users), ("item", log.items)):
        counts = _counts(labels)
        if len(counts) >= 100 and (share := counts.max() / len(log)) > 0.1:
            name = labels.values[counts.argmax()]
            yield f"the {role} {quoted(name)} has {share:.0%} of the rows. If it is a bot or a stand-in, give --missing"
        if len(log) >= 100 and len(counts) > 0.9 * len(log):
            yield f"nearly every row has another {role}. Is it the right column? Name it with --{role}-col"
    if ahead := int((log.time_us > (time.time() + 3600) * SECOND_US).sum()):
        yield f"{ahead:,} rows are over an hour in the future, which the service refuses. Is the day before the month?"
    if len(log) >= 100 and not (log.time_us % DAY_US).any():
        yield "times are whole days, so a day's order is the file's. If that is random, give `evaluate` --ties shuffle"
    without_role = [name for name in log.types.values if not usual_role(name)]
    for name in [name for name in without_role if any(word in name.lower() for word in _NEGATIVE_WORDS)][:_NAMED]:
        yield f"the type {quoted(name)} counts as interest. If it is not, give `train` --negative-type or --ignore-type"


def _counts(labels: Labels) -> Any:
    return np.bincount(labels.index[labels.index >= 0], minlength=len(labels.values))


def _most_common(counts: Counter[str]) -> str:
    more = f" and {len(counts) - _NAMED:,} more" if len(counts) > _NAMED else ""
    return ", ".join(f"{quoted(name)} {count:,}" for name, count in counts.most_common(_NAMED)) + more
