"""`fit`, `load` and `evaluate`."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, get_args

from splitrec.api.model import Model, progress_of
from splitrec.api.options import split_options
from splitrec.api.tables import as_file
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.errors import SplitrecError
from splitrec.model.settings import Device, Settings, make_settings
from splitrec.training import train as training
from splitrec.training.data.dataset import DataFiles
from splitrec.training.data.histories import Ties
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.splits import SplitKind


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
    return Model(open_bundle(out), folder, options | {"context_col": None})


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
    split: SplitKind | None = None,
    keep_seen: bool = False,
    hours: float | None = None,
    goal: str | None = None,
    ties: Ties = "file",
    device: Device = "cpu",
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Gives what `splitrec evaluate --json` prints, such as `["models"]["splitrec"]["figures"]["ndcg@10"]`."""
    if split not in (None, *get_args(SplitKind)) or ties not in get_args(Ties):
        raise SplitrecError("split is last, time or live, and ties is file or shuffle")
    with _inputs(events, items, impressions, options, ties) as (files, settings), progress_of(progress) as shown:
        model = training.train_and_evaluate(
            files,
            settings,
            split=split,
            keep_seen=keep_seen,
            hours=hours,
            goal=goal,
            device=device,
            progress=shown,
        )
    return model.as_json(ties)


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
