"""A warm start: going on from a bundle's weights, with the events and items that are new since."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from splitrec.model.arrays import Ints
from splitrec.model.bundle import bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import is_another_product
from splitrec.model.catalog.tables import BIAS, Neighbors
from splitrec.model.counts.trends import DAYS_7, HALF_LIVES_S, decay
from splitrec.model.errors import SplitrecError
from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.network.network import Network
from splitrec.model.network.time_scales import time_encoding_in
from splitrec.model.ranker.weights import RankerWeights, built_in_weights
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.settings import Settings
from splitrec.model.times import LATEST_US, SECOND_US, format_time
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import Split, split_for_validation, tail_start_us
from splitrec.training.data.windows import Spans, recent_spans
from splitrec.training.features.content import content_of, describe
from splitrec.training.features.cooccurrence import Ease
from splitrec.training.features.live_counts import counted_events
from splitrec.training.fit import Fitting
from splitrec.training.loop.trainer import Trainer
from splitrec.training.progress import SILENT, Progress
from splitrec.training.ranker import cases
from splitrec.training.ranker.learning import fit_ranker
from splitrec.training.trained import Trained

# A bundle holds each item's vector at a fixed length. This is about the length that training had given it before.
_EMBEDDING_LENGTH = 2.0
_RATE_SHARE, _WARM_UP_UPDATES = 0.5, 10
_VALIDATION_USERS = 1000
_REPLACED, _FEW_REPLACED = "replaced_until_us", 5


class WarmFitting(Fitting):
    """A run whose epochs cover the new events and a sample of the old. It keeps the bundle's items and ranker."""

    def __init__(
        self,
        start: bundle.Bundle,
        histories: Histories,
        settings: Settings,
        items: Catalog | None = None,
        device: str = "cpu",
        progress: Progress = SILENT,
    ) -> None:
        self._start, self._weights = start, load_file(start.folder / bundle.WEIGHTS)
        self._since_us = start.runtime.log_end.time_us
        new_events = int((histories.time_us > self._since_us).sum())
        if not ((histories.time_us > self._since_us) & (histories.steps > 0)).any():
            raise SplitrecError(
                f"nothing new to learn: {start.folder} has learned from events up to {format_time(self._since_us)}, "
                "and no later one in this log follows another of its user's. Train without --from"
            )
        new_items = sum(item not in start.catalog.index for item in histories.item_ids)
        progress.note(f"Going on from model {start.id}: {new_events:,} new events, {new_items:,} new items")
        self._lacks_old_events = len(histories) - new_events < start.manifest.training.get("events", 0) / 2
        if self._lacks_old_events:
            progress.note("This log lacks most of the old events, so new items get no neighbors. A whole log is better")
        self._replaced_us = _replaced(start, items)
        histories = _without_replaced(histories, self._replaced_us)
        known = set(histories.item_ids)
        absent = [item for item in self._trained_items() if item not in known]
        histories = replace(histories, item_ids=histories.item_ids + absent)
        super().__init__(histories, settings, _merged(start.catalog, items), device, progress, _VALIDATION_USERS)

    def run(self, checkpoint: Path | None = None) -> Trained:
        trained = super().run(checkpoint)
        return (
            replace(trained, report=trained.report | {_REPLACED: self._replaced_us}) if self._replaced_us else trained
        )

    def _list_features(self) -> list[str]:
        return sorted({*self._stored(bundle.FEATURES), *super()._list_features()})

    def _attribute_names(self) -> list[str]:
        """The bundle's. Another would move every new item, and one epoch is too short to learn where to."""
        return [name for name in self._catalog.fields if name in self._start.content.attribute_names]

    def _tail_start_us(self) -> None:
        """Nothing need be kept back, as the bundle has learned from none of the new events."""

    def _ranker(self, early: Trained) -> RankerWeights | None:
        """The bundle's is kept, unless it has none or the traffic has doubled or halved since."""
        own, histories = self._start.ranker, self._histories
        age_s = (histories.time_us.max() - histories.time_us[counted_events(histories)]) // SECOND_US
        traffic, usual = decay(age_s, HALF_LIVES_S[[DAYS_7]]).sum(), own.usual_totals[DAYS_7] if own else 0
        if self._lacks_old_events or not self._settings.live or usual / 2 < traffic < 2 * usual:
            return own
        self._progress.stage("Replaying the log for the ranker")
        pipeline, start_us = Pipeline.of(self._start), max(tail_start_us(histories), self._since_us)
        earlier = cases.earlier_examples(
            pipeline, histories.where(histories.time_us <= start_us), self._items, self._progress
        )
        held_out = cases.held_out_examples(pipeline, self.validation)
        tail = cases.tail_examples(pipeline, histories, start_us, self._items, self._progress)
        self._progress.stage("Fitting the ranker")
        return fit_ranker(held_out, tail, earlier, own or built_in_weights(), self._settings.seed) or own

    def _hold_out(self, users: int) -> Split:
        return split_for_validation(self._histories, users, self._since_us)

    def _run_id(self) -> str:
        return super()._run_id() + self._start.id

    def _spans(self, histories: Histories, rng: np.random.Generator) -> Spans:
        return recent_spans(histories, self._since_us, rng)

    def _final_epochs(self, best_epoch: int) -> int:
        """The held-out events are the newest, and may be all that is known of an item."""
        return self._settings.epochs

    def _new_trainer(self) -> Trainer:
        torch.manual_seed(self._settings.seed)
        time_encoding = time_encoding_in((self._start.folder / "step.onnx").read_bytes())
        sizes = (len(self._histories.user_ids), len(self._catalog), len(self._features))
        network = Network(self._settings, time_encoding, *sizes, self._known_types()).to(self._device)
        self._load_weights(network)
        return Trainer(
            network, self._content, lambda update: _RATE_SHARE * min(1, update / _WARM_UP_UPDATES), self._topical
        )

    def _known_types(self) -> KnownTypes:
        """The bundle's types keep their rows. A bundle that has none starts to learn them here."""
        found, own = super()._known_types(), self._start.runtime.types
        return replace(own, low_ratings=found.low_ratings) if own and self._settings.types else found

    def _neighbors(self, ease: Ease) -> Neighbors:
        return self._old_neighbors() if self._lacks_old_events else super()._neighbors(ease)

    def _partners(self) -> Neighbors | None:
        old = self._start.partners
        return self._renumbered(old) if old and self._lacks_old_events else super()._partners()

    def _old_neighbors(self) -> Neighbors:
        tables = self._start.tables
        return self._renumbered(Neighbors(tables.neighbor_rows, tables.neighbors, tables.neighbor_weights))

    def _renumbered(self, old: Neighbors) -> Neighbors:
        """Some of the bundle's lists, for this run's catalog."""
        old_ids = self._start.catalog.ids
        old_rows = _places(self._catalog.ids, old_ids[: len(old.rows)])
        items = _places(old_ids, self._catalog.ids)[old.items]
        rows = np.where(old_rows >= 0, old.rows[old_rows], 0)
        return Neighbors(rows, items.clip(min=0).astype(np.int32), old.weights * (items >= 0))

    @torch.no_grad()
    def _load_weights(self, network: Network) -> None:
        """Give the network the bundle's weights. An item's id embedding is what its vector has beyond its content."""
        weights, items = dict(self._weights), network.items
        _copy_rows(items.features, self._features, weights.pop("items.features"), self._stored(bundle.FEATURES))
        users, old_users = network.tracker.users, weights.pop("tracker.users")
        users[:] = old_users[0]
        if self._settings.user_vector == "id":
            _copy_rows(users[1:], self._histories.user_ids, old_users[1:], self._stored(bundle.USERS))
        network.load_state_dict(weights, strict=False)

        old_rows, tables = _places(self._catalog.ids, self._start.catalog.ids), self._start.tables
        old_rows[
            np.isin(self._catalog.ids, [item for item, at in self._replaced_us.items() if at == self._since_us])
        ] = -1
        is_old = torch.as_tensor(old_rows >= 0, device=self._device)
        table = torch.as_tensor(np.c_[tables.vectors, tables.terms[:, BIAS]][old_rows], device=self._device)
        table = torch.where(is_old[:, None], table, _mean_of_adjacent(table, is_old, self._histories))
        if self._settings.unit_vectors:
            table[:, :-1] = normalize(table[:, :-1]) * _EMBEDDING_LENGTH
        # A new item starts from its content or, if it has none, from the items that were had next to it.
        is_placed = is_old | ((self._content.counts == 0) & table.any(1))
        content = self._content.add_up(items.features) if self._features else 0
        items.ids[is_placed] = (table - content)[is_placed]

    def _trained_items(self) -> list[str]:
        """The bundle's items, less those that it knows by their content alone."""
        catalog, features = self._start.catalog, self._stored(bundle.FEATURES)
        if not features:
            return catalog.ids
        by_content = content_of(catalog, features, torch.device("cpu")).add_up(self._weights["items.features"])
        cosines = cosine_similarity(by_content[:, :-1], torch.tensor(self._start.tables.vectors))
        return [item for item, cosine in zip(catalog.ids, cosines.tolist(), strict=True) if cosine < 0.9999]

    def _stored(self, name: str) -> list[str]:
        return orjson.loads((self._start.folder / name).read_bytes())


def _replaced(start: bundle.Bundle, items: Catalog | None) -> dict[str, int]:
    """The ids that have been given to other products, each with the time up to which its events were on the old one."""
    old, found = start.catalog, dict(start.manifest.training.get(_REPLACED, {}))
    for item, title, categories in zip(items.ids, items.titles, items.categories, strict=True) if items else ():
        at = old.index.get(item)
        if at is not None and is_another_product(old.titles[at], old.categories[at], title, categories):
            found[item] = start.runtime.log_end.time_us
    # Where a tenth of the catalog has changed, it is the descriptions that are new, and not the products.
    return found if len(found) <= max(_FEW_REPLACED, len(old) // 10) else start.manifest.training.get(_REPLACED, {})


def _without_replaced(histories: Histories, replaced_us: dict[str, int]) -> Histories:
    if not replaced_us:
        return histories
    until_us = np.array([replaced_us.get(item, -LATEST_US) for item in histories.item_ids])
    return histories.where(histories.time_us > until_us[histories.items])


def _merged(old: Catalog, items: Catalog | None) -> Catalog:
    """The items file, and the bundle's descriptions of the items that it leaves out.

    An unavailable item stays so until a file says otherwise.
    """
    if not items:
        return old
    merged = items.extended(describe([item for item in old.ids if item not in items.index], old))
    return replace(merged, unavailable=merged.unavailable | (old.unavailable - items.available))


def _places(names: list[str], among: list[str]) -> Ints:
    index = {name: at for at, name in enumerate(among)}
    return np.array([index.get(name, -1) for name in names], np.int64)


def _copy_rows(table: Tensor, names: list[str], old_table: Tensor, old_names: list[str]) -> None:
    places = _places(names, old_names)
    table[np.flatnonzero(places >= 0)] = old_table[places[places >= 0]].to(table.device)


def _mean_of_adjacent(table: Tensor, is_old: Tensor, histories: Histories) -> Tensor:
    """Return, for each new item, the mean row of the old items that users had just before or after it."""
    later = np.flatnonzero(histories.steps > 0)
    own, other = torch.as_tensor(
        histories.items[[np.r_[later, later - 1], np.r_[later - 1, later]]], device=table.device
    )
    counted = is_old[other] & ~is_old[own]
    own, other = own[counted], other[counted]
    return (
        torch.zeros_like(table).index_add_(0, own, table[other])
        / own.bincount(minlength=len(table)).clamp(min=1)[:, None]
    )
