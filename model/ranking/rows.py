"""Ranking for one thread at a time, so that a row is about its thread.

A thread's own query is trained to predict the user's next event, so it drifts to their general taste and to bestsellers
as the thread lies idle. A row therefore mixes it with the thread's *anchor*: its latest item, which the row is shown
under.
"""

from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import CATEGORY
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.entries import Entries
from splitrec.model.inference.query import Focus, QueryBatch
from splitrec.model.inference.runtime import Runtime
from splitrec.model.ranking.names import thread_name
from splitrec.model.ranking.request import ALL_FIELDS

_LEAST_WEIGHT = 1e-3


def anchors(batch: QueryBatch) -> Ints:
    """[B] each one's newest event on an item that the user has not turned down, or -1 if there is none."""
    newest = np.full(len(batch.gates), -1)
    events = np.flatnonzero(batch.history.weights)
    np.maximum.at(newest, batch.history.rows[events], events)
    return newest


def anchored(batch: QueryBatch, runtime: Runtime) -> QueryBatch:
    """Takes a batch from `of_threads`, and gives a share of each score to the likeness to its thread's anchor."""
    rows, tables, policy = runtime.rows, runtime.tables, runtime.policy
    events, sharpness = anchors(batch), float(runtime.settings.sharpness)
    items = np.where(events >= 0, batch.history.items[events], rows.blank)
    share = min(policy.anchor_most_share, policy.anchor_sharpness / sharpness)
    lists = rows.neighbor_rows.take(items)
    weights = tables.neighbor_weights[lists] * ~rows.is_replaced.take(tables.neighbors[lists])
    gains = policy.anchor_neighbor_gain * np.sqrt(
        weights.clip(min=0) / weights.max(1, keepdims=True, initial=_LEAST_WEIGHT)
    )
    neighbors = Entries.of(np.arange(batch.size), tables.neighbors[lists].astype(np.int64), gains)
    return batch._replace(focus=Focus(1 - share, share * sharpness * rows.directions(items), neighbors))


def thread_headings(
    batch: QueryBatch, catalog: LiveCatalog, public_fields: frozenset[str] | None
) -> list[tuple[str | None, str | None, str | None]]:
    """The id and the title of each thread's anchor, and the thread's name.

    A token can send an event on any id. So given `public_fields`, nothing is told of an unavailable item.
    """
    items, bounds = batch.history.items.tolist(), batch.bounds()
    is_told = [public_fields is None or available for available in catalog.available.take(batch.history.items).tolist()]
    by_category = public_fields is None or not public_fields.isdisjoint((CATEGORY, ALL_FIELDS))
    headings = []
    for event, (start, end) in zip(anchors(batch).tolist(), pairwise(bounds.tolist()), strict=True):
        anchor = catalog.ids[items[event]] if event >= 0 else None
        title = catalog.titles[items[event]] if event >= 0 and is_told[event] else None
        told = list(compress(items[start:end], is_told[start:end]))
        headings.append((anchor, title, thread_name(reversed(told), catalog, by_category)))
    return headings


def strengths(gates: Sequence[float]) -> list[float]:
    """Given the gates of a user's active threads, the odds of each against the likeliest."""
    return np.exp(np.subtract(gates, max(gates))).round(4).tolist()
