"""Ranking for one thread at a time, so that a row is about its thread.

A thread's own query is trained to predict the user's next event, so it drifts to their general taste and to bestsellers
as the thread lies idle. A row therefore mixes it with the thread's *anchor*: its latest item, which the row is shown
under.
"""

import math
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import CATEGORY
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.entries import Entries
from splitrec.model.inference.query import Focus, QueryBatch
from splitrec.model.inference.runtime import Runtime
from splitrec.model.ranking.names import Name, thread_name
from splitrec.model.ranking.request import ALL_FIELDS
from splitrec.model.ranking.strategies import Order
from splitrec.model.retrieval.search import Search

_LEAST_WEIGHT = 1e-3


class Heading(NamedTuple):
    because: str | None  # the id of the thread's anchor
    title: str | None
    name: Name | None


class ThreadRow(NamedTuple):
    slot: int
    heading: Heading
    strength: float
    order: Order
    search: Search  # for the items that belong under its heading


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
    neighbors = rows.bundled_items.take(tables.neighbors[lists]).astype(np.int64)
    weights = tables.neighbor_weights[lists] * (neighbors < rows.blank)
    gains = policy.anchor_neighbor_gain * np.sqrt(
        weights.clip(min=0) / weights.max(1, keepdims=True, initial=_LEAST_WEIGHT)
    )
    toward = share * sharpness * rows.directions(items)
    return batch._replace(focus=Focus(1 - share, toward, Entries(neighbors, gains) if gains.size else None))


def thread_headings(
    batch: QueryBatch, catalog: LiveCatalog, public_fields: Sequence[frozenset[str] | None]
) -> list[Heading]:
    """A token can send an event on any id. So a thread with `public_fields` tells nothing of an unavailable item."""
    items, is_available = batch.history.items.tolist(), catalog.available.take(batch.history.items).tolist()
    spans, headings = pairwise(batch.bounds().tolist()), []
    for event, (start, end), public in zip(anchors(batch).tolist(), spans, public_fields, strict=True):
        anchor = catalog.ids[items[event]] if event >= 0 else None
        title = catalog.titles[items[event]] if event >= 0 and (public is None or is_available[event]) else None
        told = items[start:end] if public is None else list(compress(items[start:end], is_available[start:end]))
        by_category = public is None or not public.isdisjoint((CATEGORY, ALL_FIELDS))
        headings.append(Heading(anchor, title, thread_name(reversed(told), catalog, by_category)))
    return headings


def strengths(gates: Sequence[float]) -> list[float]:
    """Given the gates of a user's active threads, the odds of each against the likeliest."""
    highest = max(gates, default=0)
    return [round(math.exp(gate - highest), 4) for gate in gates]
