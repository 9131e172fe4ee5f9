"""A trained model in memory: everything that goes into a bundle."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from splitrec.model.arrays import Bools, Floats
from splitrec.model.bundle.catalog import Catalog
from splitrec.model.bundle.graphs import Graphs, load_graph
from splitrec.model.bundle.tables import Neighbors, Tables
from splitrec.model.inference.runtime import Runtime
from splitrec.model.live.content import ContentModel
from splitrec.model.live.weights import LiveWeights
from splitrec.model.network.items import Content
from splitrec.model.network.network import Network
from splitrec.model.network.operations import eager_graphs
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.retrieval.exact import numpy_scan
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories
from splitrec.training.export.retrieval import INDEX_FROM_ITEMS, whole_scan
from splitrec.training.features.content import describe
from splitrec.training.features.cooccurrence import Ease, half_life_us, recent_counts, trends


@dataclass(frozen=True)
class Trained:
    network: Network
    catalog: Catalog
    features: list[str]
    users: list[str]  # those with a vector of their own
    tables: Tables
    report: dict[str, Any] = field(default_factory=dict)
    ease: Ease | None = None  # which its neighbors came from
    live_weights: LiveWeights | None = None
    partners: Neighbors | None = None

    @cached_property
    def runtime(self) -> Runtime:
        return self._runtime_of(eager_graphs(self.network))

    @cached_property
    def pipeline(self) -> Pipeline:
        """The service's pipeline, with exact retrieval, on the network's device. The item vectors are uploaded once."""
        device = self.network.items.ids.device
        pipeline = self._pipeline_of(self.runtime, device.type)
        if not self.network.settings.has_bounded_products:
            pipeline.ranker.score.head_vectors = torch.as_tensor(self.tables.vectors, device=device)
        return pipeline

    @property
    def weights(self) -> dict[str, Floats]:
        """Those that a bundle holds. The items' own embeddings are in their vectors already."""
        return {name: weight.cpu().numpy() for name, weight in self.network.state_dict().items() if name != "items.ids"}

    def pipeline_with(self, graphs: Graphs) -> Pipeline:
        """A new pipeline that runs these exported graphs, which are much quicker than torch for few users."""
        return self._pipeline_of(self._runtime_of(graphs), "cpu").warmed_up()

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
        types, fades = self.network.types, self.network.settings.fades
        catalog = self.catalog.without_fields()
        return Runtime(graphs, self.tables, catalog, self.users, types, self.weights if types else None, fades)

    def _pipeline_of(self, runtime: Runtime, device: str) -> Pipeline:
        settings, vectors = self.network.settings, self.tables.vectors
        content = ContentModel(self.features, self.network.items.features.detach().cpu().numpy())
        if not settings.has_bounded_products:
            return Pipeline(runtime, settings, None, None, "cpu", content, self.live_weights, self.partners)
        scan = load_graph(whole_scan(vectors)) if len(vectors) < INDEX_FROM_ITEMS else numpy_scan(vectors)
        return Pipeline(runtime, settings, scan, None, device, content, self.live_weights, self.partners)


@torch.no_grad()
def tabulate(network: Network, content: Content, histories: Histories, neighbors: Neighbors) -> Tables:
    """The item tables of a network that has learned from these histories. It also notes when the histories end."""
    vectors, bias = (part.cpu().numpy().copy() for part in network.items(content))
    network.blend.end_us.fill_(int(histories.time_us.max()))
    network.blend.half_life_s.fill_(half_life_us(histories) / SECOND_US)
    terms = np.stack([bias, np.log1p(histories.counts), trends(histories)], 1, dtype=np.float32)
    return Tables(vectors, terms, recent_counts(histories), *neighbors)
