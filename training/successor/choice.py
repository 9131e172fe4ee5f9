"""Choosing between going on from the serving model's weights, which is quick, and starting afresh."""

from collections.abc import Iterator
from dataclasses import replace

from splitrec.model.bundle.bundle import LEARNED, Bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import quoted
from splitrec.model.network.time_scales import time_encoding_in
from splitrec.model.settings import Settings
from splitrec.training.auto_settings import time_encoding_of
from splitrec.training.config import FIXED_BY_WEIGHTS
from splitrec.training.data.dataset import Dataset
from splitrec.training.data.histories import Histories
from splitrec.training.data.learned import unseen_events
from splitrec.training.features.attributes import informative_attributes
from splitrec.training.features.content import describe, embedding_features
from splitrec.training.features.event_types import known_types
from splitrec.training.successor.warm_start import lineage_of

_MOST_GROWTH = 8  # of the log, since the last fresh start. Sharpness and dropout were chosen for its size then
_MOST_UNSEEN_SHARE = 2 / 3
_MOST_WARM_STARTS = 90  # in a row. Each may be worse by less than the gate can see
_MOST_GAP_RATIO = 8
_WORTH_LEARNING = 1000  # shown lists, or events with a context
_MOST_REDESCRIBED_SHARE = 0.5


def why_afresh(serving: Bundle, dataset: Dataset, settings: Settings) -> str | None:
    """The first reason that the serving model's weights will not do. `settings` are those of a fresh start."""
    reasons = (
        _of_settings(serving, dataset, settings),
        _of_events(serving, dataset.histories, settings),
        _of_items(serving, dataset.histories, dataset.items) if settings.content and dataset.items else (),
    )
    return next((reason for found in reasons for reason in found), None)


def _of_settings(serving: Bundle, dataset: Dataset, settings: Settings) -> Iterator[str]:
    old, types = serving.manifest.settings, dataset.log.types.values
    if f"{LEARNED}.npy" not in serving.manifest.sha256:
        yield "an earlier release trained the serving model"
    for name in (*FIXED_BY_WEIGHTS, "types"):
        if getattr(old, name) != getattr(settings, name):
            yield f"the setting {name} has changed"
    if old.roles.among(types) != settings.roles.among(types) or {*old.ignore_types} != {*settings.ignore_types}:
        yield "the roles of the event types have changed"


def _of_events(serving: Bundle, histories: Histories, settings: Settings) -> Iterator[str]:
    old, new = serving.runtime.types, known_types(histories, settings)
    if names := [name for name in new.names if name not in old.names]:
        yield f"the serving model has not learned the event type {quoted(names[-1])}"
    for name, deviation in zip(new.names, new.deviations, strict=True):
        if deviation and not old.deviations[old.names.index(name)]:
            yield f"events of the type {quoted(name)} have values now"
    lineage, unseen = lineage_of(serving), int(unseen_events(serving, histories).sum())
    if unseen > _MOST_UNSEEN_SHARE * len(histories):
        yield f"{unseen:,} of the {len(histories):,} events are new to the serving model"
    if len(histories) > _MOST_GROWTH * lineage.fresh_events:
        yield f"the log has grown from {lineage.fresh_events:,} events to {len(histories):,} since the last fresh start"
    for noun, now, then in (
        ("lists that were shown", len(histories.shown_by_then()), lineage.fresh_lists),
        ("events with a context", int(histories.has_context.sum()), lineage.fresh_with_context),
    ):
        if now > max(_MOST_GROWTH * then, _WORTH_LEARNING):
            yield f"there are {now:,} {noun}, and the last fresh start had {then:,}"
    if time_encoding_of(histories).cap_s > _MOST_GAP_RATIO * time_encoding_in(serving.step_graph).cap_s:
        yield "users now return after far longer gaps than the serving model can tell apart"
    if lineage.warm_starts >= _MOST_WARM_STARTS:
        yield f"the last {lineage.warm_starts} models each went on from the one before"


def _of_items(serving: Bundle, histories: Histories, items: Catalog) -> Iterator[str]:
    old, new = serving.catalog, describe(histories.item_ids, items)
    described = [row for row in range(len(new)) if new.titles[row] or new.categories[row]]
    shared = [(old.index[new.ids[row]], row) for row in described if new.ids[row] in old.index]
    changed = sum((old.titles[a], old.categories[a]) != (new.titles[b], new.categories[b]) for a, b in shared)
    if changed > _MOST_REDESCRIBED_SHARE * len(shared):
        yield f"{changed:,} of the items have new titles or categories"
    new_fields = {name: values for name, values in new.fields.items() if name not in old.fields}
    if names := informative_attributes(replace(new, fields=new_fields), histories):
        yield f"the new attribute {quoted(names[0])} says much of what users want"
    if not {*embedding_features(new)} <= {*serving.content.features}:
        yield "the items have new embeddings"
