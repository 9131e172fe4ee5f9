"""`fit`, `load` and `evaluate`."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, get_args

from splitrec.api.model import Model, progress_of
from splitrec.api.options import flags_among, split_options
from splitrec.api.tables import as_file, events_file, like
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.settings import Device, Settings, make_settings
from splitrec.training import train as training
from splitrec.training.data.dataset import DataFiles
from splitrec.training.data.histories import Histories, Ties
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.splits import SplitKind
from splitrec.training.evaluation.given_lists import Given, read_lists


def fit(
    events: object,
    items: object = None,
    *,
    impressions: object = None,
    device: Device = "cpu",
    progress: bool = True,
    **options: Any,
) -> Model:
    """Trains as `splitrec train` does. The events, items and impressions are paths, or pandas, polars or Arrow tables.

    `options` are flags for reading, such as `user_col="customer"`, and the model's settings, such as `epochs=5`.
    """
    folder = tempfile.TemporaryDirectory(prefix="splitrec-model-")
    with _inputs(events, items, impressions, options) as (files, settings), progress_of(progress) as shown:
        training.train(files, out := Path(folder.name, "bundle"), settings, device=device, progress=shown)
    # The events that it is later given need not have the context's columns.
    return Model(open_bundle(out), folder, flags_among(options) | {"context_col": None})


def load(path: str | os.PathLike[str]) -> Model:
    """Opens a bundle, or the current one of a folder or s3://BUCKET/PREFIX of published ones. It needs no torch."""
    models, kept = registry_at(path), ExitStack()
    model = Model(models.open_newest(open_bundle, kept))
    weakref.finalize(model, kept.close)  # `save` copies from the bundle's folder
    return model


def evaluate(
    events: object,
    items: object = None,
    *,
    impressions: object = None,
    model: Model | None = None,
    lists: object = None,
    split: SplitKind | None = None,
    keep_seen: bool = False,
    hours: float | None = None,
    goal: str | None = None,
    ties: Ties = "file",
    device: Device = "cpu",
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Gives what `splitrec evaluate --json` prints, such as `["models"]["splitrec"]["figures"]["ndcg@10"]`.

    A fitted `model` is judged on the events that it has not learned from, and nothing is trained.
    `lists` are another recommender's, to judge beside it: a table of `user`, `item` and `rank`, or a function that
    makes one from the training events, or a dict of those by name.
    """
    if split not in (None, *get_args(SplitKind)) or ties not in get_args(Ties):
        raise SplitrecError("split is last, time or live, and ties is file or shuffle")
    if model and (split not in (None, "live") or split_options(options, {})[1]):
        raise SplitrecError("a fitted model takes no settings, and is judged by a replay: its split is live")
    options = {**model.reading, **options} if model else options
    with _inputs(events, items, impressions, options, ties) as (files, settings), progress_of(progress) as shown:
        make_given = None if lists is None else partial(_given, lists, events, files)
        how: dict[str, Any] = {"keep_seen": keep_seen, "hours": hours, "goal": goal, "make_given": make_given}
        if model:
            return training.evaluate_fitted(model.bundle, files, progress=shown, **how)
        return training.train_and_evaluate(files, settings, split=split, device=device, progress=shown, **how).as_json(
            ties
        )


def _given(lists: object, events: object, files: DataFiles, early: Histories) -> Given:
    found = {}
    for name, source in (lists if isinstance(lists, Mapping) else {"given": lists}).items():
        with scratch_database() as database:
            if callable(source):
                source = source(like(events, files.events, files.options, events_file(early, database), database))
            found[str(name)] = read_lists(as_file(source, "lists", database), files.options)
        if found[str(name)].keys().isdisjoint(early.user_ids):
            raise SplitrecError(f"the lists {quoted(str(name))} are for none of the log's users")
    return found


@contextmanager
def _inputs(
    events: object, items: object, impressions: object, options: Mapping[str, Any], ties: Ties = "file"
) -> Iterator[tuple[DataFiles, Settings]]:
    flags, settings = split_options(options, {})
    chosen = make_settings(**settings)
    with scratch_database() as database:
        items_file = None if items is None else as_file(items, "items", database)
        shown = None if impressions is None else as_file(impressions, "impressions", database)
        yield flags.data_files(as_file(events, "events", database), items_file, ties, impressions=shown), chosen
