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
from splitrec.model.inference.item_rows import ITEM_LENGTH
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.score import Score
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.names import thread_name
from splitrec.model.ranking.request import ALL_FIELDS

# What a cosine of 1 to the anchor is worth in a score, and the anchor's pull on its strongest neighbor, whose weight is
# far lower in a sparse log than in a dense one. With more of either, rows foresee fewer of the next events.
_ANCHOR_SHARPNESS, _ANCHOR_PULL = 3.7, 5
_LEAST_WEIGHT = 1e-3
_MOST_SHARE = 0.5  # of the query


def anchors(batch: QueryBatch) -> Ints:
    """[B] each one's newest event on an item that the user has not turned down, or -1 if there is none."""
    newest = np.full(len(batch.gates), -1)
    events = np.arange(len(batch.pulls)) if batch.is_liked is None else np.flatnonzero(batch.is_liked)
    np.maximum.at(newest, batch.history.rows[events], events)
    return newest


def anchored(batch: QueryBatch, score: Score, sharpness: float) -> QueryBatch:
    """Takes a batch from `of_threads`, of a model whose queries and items have fixed lengths."""
    events, length = anchors(batch), sharpness / ITEM_LENGTH
    shares = np.float32(min(_MOST_SHARE, _ANCHOR_SHARPNESS / sharpness)) * (events >= 0)
    items = batch.history.items[events]
    toward = length * score.rows.directions(items)[:, None]
    strongest = score.tables.neighbor_weights[score.neighbor_rows[items]].max(1, initial=_LEAST_WEIGHT)
    pulls = batch.pulls * (1 - shares)[batch.history.rows]
    pulls[events[events >= 0]] += _ANCHOR_PULL / strongest[events >= 0]
    return batch._replace(queries=batch.queries + shares[:, None, None] * (toward - batch.queries), pulls=pulls)


def thread_headings(
    batch: QueryBatch, catalog: LiveCatalog, public_fields: frozenset[str] | None
) -> list[tuple[str | None, str | None, str | None]]:
    """The id and the title of each thread's anchor, and the thread's name.

    A token can send an event on any id. So given `public_fields`, nothing is told of an unavailable item.
    """
    items, bounds = batch.history.items.tolist(), batch.history.rows.searchsorted(np.arange(len(batch.gates) + 1))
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
