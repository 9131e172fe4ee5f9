"""A warm start: going on from a bundle's weights, with the events and items that are new to it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from splitrec.model.arrays import Bools, Ints
from splitrec.model.bundle import bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.habits import Habits
from splitrec.model.catalog.tables import BIAS, Neighbors
from splitrec.model.counts.live_counts import NO_LOG_COUNTS, LogCounts
from splitrec.model.errors import SplitrecError
from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.network.network import Network
from splitrec.model.network.time_scales import time_encoding_in
from splitrec.model.ranker.weights import RankerWeights, built_in_weights
from splitrec.model.settings import Settings
from splitrec.training.data.histories import Histories
from splitrec.training.data.learned import unseen_events
from splitrec.training.data.splits import Split, split_for_validation, tail_start_us
from splitrec.training.data.windows import Spans, new_spans
from splitrec.training.features.content import content_of, describe, features_in_use
from splitrec.training.features.cooccurrence import Ease
from splitrec.training.features.log_counts import count_log
from splitrec.training.fit import Fitting
from splitrec.training.loop.early_stopping import EarlyStopping
from splitrec.training.loop.trainer import Trainer
from splitrec.training.progress import SILENT, Progress
from splitrec.training.ranker import cases
from splitrec.training.ranker.learning import update_ranker
from splitrec.training.successor.gate import without_rules
from splitrec.training.successor.replaced import REPLACED, replaced_items, without_replaced
from splitrec.training.trained import Trained

_USUAL_LENGTH = 1.5  # of an item's embedding, for a bundle that does not say
_RATE_SHARE, _WARM_UP_UPDATES = 0.5, 10
_VALIDATION_USERS = 200
_RANKER_CASES, _RANKER_CASES_AT_ONCE = 2000, 16
_EVENTS_LIKE_A_DESCRIPTION = 10  # so many events say as much of an item as its description does


class Lineage(NamedTuple):
    fresh_events: int  # the size of the log at the last fresh start
    warm_starts: int  # since then
    fresh_lists: int  # how many shown lists that log had
    fresh_with_context: int  # and how many events with a context


def lineage_of(model: bundle.Bundle) -> Lineage:
    report = model.manifest.training
    events, lists, with_context = (
        report.get(f"fresh_{name}", report.get(name, 0)) for name in ("events", "lists", "with_context")
    )
    return Lineage(events, report.get("warm_starts", 0), lists, with_context)


class WarmFitting(Fitting):
    """A run whose epochs cover the new events and a sample of the old. The ranker learns from the new events too."""

    def __init__(
        self,
        start: bundle.Bundle,
        histories: Histories,
        settings: Settings,
        items: Catalog | None = None,
        device: str = "cpu",
        progress: Progress = SILENT,
        is_whole: bool = False,
    ) -> None:
        """Unless the histories and the items are said to be whole, the bundle's other items are kept."""
        self._start, self._weights = start, load_file(start.folder / bundle.WEIGHTS)
        self._since_us, self._is_whole = start.runtime.log_end.time_us, is_whole
        self._replaced_us = replaced_items(start, items)
        histories = without_replaced(histories, self._replaced_us)
        is_new = unseen_events(start, histories)
        if not (is_new & (histories.steps > 0)).any():
            raise SplitrecError(
                f"nothing new to learn: model {start.id} has learned from every event in this log that follows "
                "another of its user's. Train without --from"
            )
        self._new_rows = histories.rows[is_new]
        new_items = sum(item not in start.catalog.index for item in histories.item_ids)
        progress.note(f"Going on from model {start.id}: {is_new.sum():,} new events, {new_items:,} new items")
        self._lacks_old_events = not is_whole and (~is_new).sum() < start.manifest.training.get("events", 0) / 2
        if self._lacks_old_events:
            progress.note("This log lacks most of the old events, so new items get no neighbors. A whole log is better")
        if not is_whole:
            known = set(histories.item_ids)
            absent = [item for item in self._trained_items() if item not in known]
            histories, items = replace(histories, item_ids=histories.item_ids + absent), _merged(start.catalog, items)
        super().__init__(histories, settings, items, device, progress, _VALIDATION_USERS)

    def run(self, checkpoint: Path | None = None) -> Trained:
        trained, lineage = super().run(checkpoint), lineage_of(self._start)
        report = trained.report | lineage._replace(warm_starts=lineage.warm_starts + 1)._asdict()
        return replace(trained, report=report | ({REPLACED: self._replaced_us} if self._replaced_us else {}))

    def _is_new(self, histories: Histories) -> Bools:
        return np.isin(histories.rows, self._new_rows)

    def _list_features(self) -> list[str]:
        own = self._start.content.features
        return sorted({*(features_in_use(own, self._catalog) if self._is_whole else own), *super()._list_features()})

    def _attribute_names(self) -> list[str]:
        """The bundle's. Another would move every new item, and one epoch is too short to learn where to."""
        return [name for name in self._catalog.fields if name in self._start.content.attribute_names]

    def _tail_start_us(self) -> None:
        """Nothing need be kept back, as the bundle has learned from none of the new events."""

    def _ranker(self, early: Trained) -> RankerWeights | None:
        """It learns from the events after the bundle's, which are as new to that as tomorrow's will be to this."""
        own, histories = self._start.ranker, self._histories
        if self._lacks_old_events or not self._settings.live:
            return own
        self._progress.stage("Replaying the new events for the ranker")
        start_us, pipeline = max(tail_start_us(histories, 1), self._since_us), without_rules(self._start)
        examples = cases.tail_examples(
            pipeline, histories, start_us, self._items, self._progress, _RANKER_CASES, _RANKER_CASES_AT_ONCE
        )
        self._progress.stage("Fitting the ranker")
        return update_ranker(own or built_in_weights(), examples, self._settings.seed) or own

    def _hold_out(self, users: int) -> Split:
        return split_for_validation(self._histories, users, self._is_new(self._histories))

    def _run_id(self) -> str:
        return super()._run_id() + self._start.id

    def _spans(self, histories: Histories, rng: np.random.Generator) -> Spans:
        return new_spans(histories, self._is_new(histories), rng)

    def _learn_held_out_events(self, trainer: Trainer, stopping: EarlyStopping) -> None:
        """They get as many epochs as the search had. More passes over the other new events would overfit."""
        histories, is_held_out = self._histories, np.zeros(len(self._histories), bool)
        is_held_out[self.validation.targets] = True
        self._progress.stage("Learning from the validation events")
        for _ in range(len(stopping.curve)):
            trainer.run_epoch(histories, new_spans(histories, is_held_out, trainer.rng), self._progress.advance)

    def _new_trainer(self) -> Trainer:
        torch.manual_seed(self._settings.seed)
        time_encoding = time_encoding_in(self._start.step_graph)
        sizes = (len(self._histories.user_ids), len(self._catalog), len(self._features))
        network = Network(self._settings, time_encoding, *sizes, self._known_types()).to(self._device)
        self._load_weights(network)
        return Trainer(
            network, self._content, self._topical, lambda update: _RATE_SHARE * min(1, update / _WARM_UP_UPDATES)
        )

    def _known_types(self) -> KnownTypes:
        """The bundle's types keep their rows. A bundle that has none starts to learn them here."""
        found, own = super()._known_types(), self._start.runtime.types
        return replace(own, low_ratings=found.low_ratings) if own and self._settings.types else found

    def _neighbors(self, ease: Ease) -> Neighbors:
        return self._old_neighbors() if self._lacks_old_events else super()._neighbors(ease)

    def _log_counts(self) -> LogCounts:
        start = self._start.log_counts if self._lacks_old_events else NO_LOG_COUNTS
        return count_log(self._histories, self._settings.roles.goal_codes, start)

    def _partners(self) -> Neighbors | None:
        old = self._start.partners
        return self._renumbered(old) if old and self._lacks_old_events else super()._partners()

    def _habits(self) -> Habits:
        return self._start.habits if self._lacks_old_events else super()._habits()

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
        items.features.zero_()  # a feature that the bundle lacks says nothing yet
        _copy_rows(items.features, self._features, weights.pop("items.features"), self._start.content.features)
        users, old_users = network.tracker.users, weights.pop("tracker.users")
        users[:] = old_users[0]
        if self._settings.user_vector == "id":
            old_ids = orjson.loads((self._start.folder / bundle.USERS).read_bytes())
            _copy_rows(users[1:], self._histories.user_ids, old_users[1:], old_ids)
        network.load_state_dict(weights, strict=False)

        old_rows, tables = _places(self._catalog.ids, self._start.catalog.ids), self._start.tables
        just_replaced = {item for item, at in self._replaced_us.items() if at == self._since_us}
        old_rows[[item in just_replaced for item in self._catalog.ids]] = -1
        is_old = torch.as_tensor(old_rows >= 0, device=self._device)
        table = torch.as_tensor(np.c_[tables.vectors, tables.terms[:, BIAS]][old_rows], device=self._device)
        table = torch.where(is_old[:, None], table, _mean_of_adjacent(table, is_old, self._histories))
        if self._settings.unit_vectors:
            table[:, :-1] = normalize(table[:, :-1]) * self._lengths(old_rows)[:, None]
        if self._features:
            table += self._moves_by_descriptions(old_rows, items.features)
        # A new item starts from its content or, if it has none, from the items that were had next to it.
        is_placed = is_old | ((self._content.counts == 0) & table.any(1))
        content = self._content.add_up(items.features) if self._features else 0
        items.ids[is_placed] = (table - content)[is_placed]

    def _lengths(self, old_rows: Ints) -> Tensor:
        """A bundle's vectors all have one length. Training goes on from the lengths that they had before."""
        own = self._start.stored_array(bundle.LENGTHS)
        own = np.full(1, _USUAL_LENGTH, np.float32) if own is None else own
        lengths = np.where((old_rows >= 0) & (old_rows < len(own)), own.take(old_rows, mode="clip"), np.median(own))
        return torch.as_tensor(lengths, device=self._device)

    def _moves_by_descriptions(self, old_rows: Ints, embeddings: Tensor) -> Tensor:
        """An item follows a change to its description, and the less so the more events it has."""
        old, new, names = self._start.catalog, self._catalog, self._start.content.attribute_names

        def description(catalog: Catalog, row: int) -> tuple[object, ...]:
            attributes = (catalog.fields[name][row] if name in catalog.fields else None for name in names)
            return catalog.titles[row], catalog.categories[row], *attributes

        rows = [row for row, at in enumerate(old_rows) if at >= 0 and description(old, at) != description(new, row)]
        moves = embeddings.new_zeros(len(new), embeddings.shape[1])
        if rows:
            changed = (replace(describe([new.ids[row] for row in rows], own), embeddings={}) for own in (old, new))
            before, after = (content_of(own, self._features, self._device).add_up(embeddings) for own in changed)
            shares = 1 / (1 + self._histories.counts[rows] / _EVENTS_LIKE_A_DESCRIPTION)
            moves[rows] = (after - before) * embeddings.new_tensor(shares)[:, None]
        return moves

    def _trained_items(self) -> list[str]:
        """The bundle's items, less those that it knows by their content alone."""
        catalog, features = self._start.catalog, self._start.content.features
        if not features:
            return catalog.ids
        by_content = content_of(catalog, features, torch.device("cpu")).add_up(self._weights["items.features"])
        cosines = cosine_similarity(by_content[:, :-1], torch.tensor(self._start.tables.vectors))
        return [item for item, cosine in zip(catalog.ids, cosines.tolist(), strict=True) if cosine < 0.9999]


def _merged(old: Catalog, items: Catalog | None) -> Catalog:
    """The items file, and the bundle's descriptions of the items that it leaves out.

    An unavailable item stays so until a file says otherwise.
    """
    if not items:
        return old
    merged = items.extended(describe([item for item in old.ids if item not in items.index], old))
    return replace(merged, unavailable=merged.unavailable | (old.unavailable - items.available))


def _places(names: Sequence[str], among: Sequence[str]) -> Ints:
    index = {name: at for at, name in enumerate(among)}
    return np.array([index.get(name, -1) for name in names], np.int64)


def _copy_rows(table: Tensor, names: list[str], old_table: Tensor, old_names: Sequence[str]) -> None:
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
