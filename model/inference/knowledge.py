"""All that a worker knows apart from its users, and the part of it that ranking reads."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Codes, Floats, Ints, TieBreaks
from splitrec.model.attributes.values import ADDED_AT
from splitrec.model.catalog.item_rows import Vectors
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.catalog.lookalikes import Descriptions
from splitrec.model.catalog.tables import LogEnd
from splitrec.model.counts.live_counts import Counts, ItemAmounts, LiveCounts, ValueCounts
from splitrec.model.inference.runtime import Runtime
from splitrec.model.policy import Policy
from splitrec.model.settings import Settings


class Facts(NamedTuple):
    """Only numbers and arrays, so that a GPU can hold a copy. `ItemRows` describes those that are by item."""

    settings: Settings
    policy: Policy
    log_end: LogEnd
    has_types: bool
    paper_affinities: Callable[[Floats, Floats, Floats], Floats] | None  # for a score that is no inner product
    trained: int
    used: int
    blank: int
    vectors: Vectors
    own_items: Ints
    biases: Floats
    log_counts: Floats
    log_trends: Floats
    tie_breaks: TieBreaks
    added_s: NDArray[np.float64] | None
    descriptions: Descriptions
    bundled_items: Codes
    neighbor_rows: Ints
    neighbors: Codes
    neighbor_weights: Floats
    typical_neighbor_weight: float
    counts: Counts
    clicks: ItemAmounts | None
    contexts: ValueCounts | None


class Knowledge:
    def __init__(self, runtime: Runtime, catalog: LiveCatalog, counts: LiveCounts) -> None:
        self.runtime = runtime
        self.catalog = catalog
        self.counts = counts
        self._facts: tuple[tuple[int, int], Facts] | None = None  # with the versions that they are of

    def facts(self) -> Facts:
        """They are the same object until something has changed."""
        versions = self.catalog.version + self.catalog.rows.version, self.counts.version
        if not self._facts or self._facts[0] != versions:
            self._facts = versions, self._current_facts()
        return self._facts[1]

    def _current_facts(self) -> Facts:
        runtime, rows, added = self.runtime, self.catalog.rows, self.catalog.fields.columns.get(ADDED_AT)
        return Facts(
            settings=runtime.settings,
            policy=runtime.policy,
            log_end=runtime.log_end,
            has_types=bool(runtime.types),
            paper_affinities=None if runtime.has_logit_gates else runtime.affinities,
            trained=rows.trained,
            used=rows.used,
            blank=rows.blank,
            vectors=rows.all_vectors._replace(own=rows.all_vectors.own[: rows.own_size]),
            own_items=rows.own_items[: rows.own_size],
            biases=rows.biases,
            log_counts=rows.log_counts,
            log_trends=rows.trends,
            tie_breaks=rows.tie_breaks,
            added_s=None if added is None else added.numbers,
            descriptions=self.catalog.lookalikes.descriptions(),
            bundled_items=rows.bundled_items,
            neighbor_rows=rows.neighbor_rows,
            neighbors=np.ascontiguousarray(rows.tables.neighbors),
            neighbor_weights=np.ascontiguousarray(rows.tables.neighbor_weights),
            typical_neighbor_weight=runtime.typical_neighbor_weight,
            counts=self.counts.current(),
            clicks=self.counts.current_clicks(),
            contexts=self.counts.current_contexts(),
        )
