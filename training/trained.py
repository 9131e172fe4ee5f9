"""A trained model in memory: everything that goes into a bundle."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Floats
from splitrec.model.bundle.bundle import LOG_END
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import ContentModel, attribute_names_in
from splitrec.model.catalog.habits import NO_HABITS, Habits
from splitrec.model.catalog.tables import NO_TYPE_POPULARITY, LogEnd, Neighbors, Tables
from splitrec.model.counts.live_counts import NO_LOG_COUNTS, LogCounts
from splitrec.model.gpu.link import CardLink, in_this_process
from splitrec.model.inference.graphs import Graphs
from splitrec.model.inference.runtime import Runtime
from splitrec.model.network.items import Content
from splitrec.model.network.network import Network
from splitrec.model.network.operations import eager_graphs
from splitrec.model.ranker.weights import RankerWeights
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories
from splitrec.training.features.content import describe
from splitrec.training.features.cooccurrence import Ease, half_life_us, recent_counts, trends


@dataclass(frozen=True)
class Trained:
    network: Network
    catalog: Catalog
    features: list[str]
    users: list[str]  # those with a vector of their own
    tables: Tables
    log_end: LogEnd
    report: dict[str, Any] = field(default_factory=dict)
    ease: Ease | None = None  # which its neighbors came from
    ranker: RankerWeights | None = None  # None where the built-in weights serve
    partners: Neighbors | None = None
    type_popularity: Floats = field(default_factory=NO_TYPE_POPULARITY.copy)
    for_warm_start: dict[str, NDArray[Any]] = field(default_factory=dict)  # by their names in a bundle
    log_counts: LogCounts = NO_LOG_COUNTS
    habits: Habits = NO_HABITS

    @cached_property
    def runtime(self) -> Runtime:
        return self._runtime_of(eager_graphs(self.network))

    @cached_property
    def pipeline(self) -> Pipeline:
        """The service's pipeline, with no index, on the network's device."""
        pipeline = self._pipeline_of(self.runtime)
        if self.network.items.ids.is_cuda and self.network.settings.has_bounded_products:
            pipeline.ranker.run = CardLink(pipeline, in_this_process(str(self.network.items.ids.device))).run
        return pipeline

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        """Those that a bundle holds. The items' own embeddings are in their vectors already."""
        weights = {
            name: weight.cpu().numpy() for name, weight in self.network.state_dict().items() if name != "items.ids"
        }
        return weights | dict(zip(LOG_END, map(np.array, self.log_end), strict=True))

    def pipeline_with(self, graphs: Graphs) -> Pipeline:
        """A new pipeline that runs these exported graphs, which are much quicker than torch for few users."""
        return self._pipeline_of(self._runtime_of(graphs)).warmed_up()

    def without_items(self, is_dropped: Bools) -> "Trained":
        """The model as if it had never met these items."""
        (kept,), tables = np.nonzero(~is_dropped), self.tables
        neighbors = np.cumsum(~is_dropped, dtype=np.int32)[tables.neighbors].clip(min=1) - 1
        weights = tables.neighbor_weights * ~is_dropped[tables.neighbors]
        tables = Tables(
            tables.vectors[kept],
            tables.terms[kept],
            tables.popularity[kept],
            tables.neighbor_rows[kept],
            neighbors,
            weights,
        )
        catalog = describe([self.catalog.ids[at] for at in kept], self.catalog)
        return replace(self, catalog=catalog, tables=tables, partners=None)

    def _runtime_of(self, graphs: Graphs) -> Runtime:
        network, catalog = self.network, self.catalog.without_rules(attribute_names_in(self.features))
        weights = self.weights if network.types else None
        return Runtime(
            graphs,
            self.tables,
            catalog,
            network.settings,
            self.users,
            network.types,
            weights,
            self.log_end,
            type_popularity=self.type_popularity,
        )

    def _pipeline_of(self, runtime: Runtime) -> Pipeline:
        content = ContentModel(self.features, self.network.items.features.detach().cpu().numpy())
        return Pipeline(runtime, self.ranker, content, self.partners, habits=self.habits)


@torch.no_grad()
def tabulate(network: Network, content: Content, histories: Histories, neighbors: Neighbors) -> Tables:
    """The item tables of a network that has learned from these histories."""
    vectors, bias = (part.cpu().numpy().copy() for part in network.items(content))
    terms = np.stack([bias, np.log1p(histories.counts), trends(histories)], 1, dtype=np.float32)
    return Tables(vectors, terms, recent_counts(histories), *neighbors)


def log_end_of(histories: Histories) -> LogEnd:
    return LogEnd(int(histories.time_us.max()), half_life_us(histories) / SECOND_US)
