"""Adding items to a model without training: their vectors come from their categories, title words and attributes."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from splitrec.model.attributes.values import ADDED_AT
from splitrec.model.bundle import bundle
from splitrec.model.bundle.manifest import check, checksum
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.tables import BIAS, Tables
from splitrec.model.errors import SplitrecError
from splitrec.model.inference.graphs import REPLAY
from splitrec.model.network.items import vectors_and_biases
from splitrec.model.network.time_scales import time_encoding_in
from splitrec.model.settings import Settings
from splitrec.training.export.indexing import INDEX_FROM_ITEMS, write_index
from splitrec.training.export.replay import can_replay, replay_graph
from splitrec.training.features.content import content_of, describe


def with_new_items(
    catalog: Catalog,
    tables: Tables,
    features: list[str],
    embeddings: torch.Tensor,
    items: Catalog,
    settings: Settings,
) -> tuple[Catalog, Tables]:
    """Append the items that the model lacks and that have a feature it knows. The others keep their vectors."""
    new = describe([item for item in items.ids if item not in catalog.index], items)
    if not len(new):
        return catalog, tables
    content = content_of(new, features, embeddings.device)
    usable = np.flatnonzero(content.counts.cpu().numpy())
    if not len(usable):
        return catalog, tables
    vectors, bias = (part.cpu().numpy()[usable] for part in vectors_and_biases(content.add_up(embeddings), settings))
    old = len(catalog)
    tables = tables._replace(
        vectors=np.concatenate([tables.vectors, vectors]),
        terms=np.pad(tables.terms, ((0, len(usable)), (0, 0))),
        popularity=np.pad(tables.popularity, (0, len(usable))),
        neighbor_rows=np.pad(tables.neighbor_rows, (0, len(usable))),
    )
    tables.terms[old:, BIAS] = bias
    return catalog.extended(describe([new.ids[row] for row in usable], items)), tables


def refresh_bundle(source: Path, items: Catalog, out: Path) -> tuple[int, int]:
    """Write a bundle with the new items. Return how many were added, and how many had no known feature."""
    old = bundle.open_bundle(source)
    features = list(old.content.features)
    if not features and any(item not in old.catalog.index for item in items.ids):
        raise SplitrecError(f"{source} knows no categories or title words to place new items by. Train it with --items")
    embeddings = torch.from_numpy(old.content.embeddings)
    catalog, tables = with_new_items(
        old.catalog, old.runtime.tables, features, embeddings, items, old.manifest.settings
    )
    if newest_s := max(filter(None, old.catalog.fields.get(ADDED_AT, ())), default=None):
        catalog = catalog.with_added_at([newest_s + 1] * len(catalog))
    # The file can withdraw an item that the bundle has, and bring one back.
    unavailable = catalog.unavailable.difference(items.available) | items.unavailable.intersection(catalog.ids)
    write_with_items(old, replace(catalog, unavailable=unavailable), tables, out)
    return len(catalog) - len(old.catalog), sum(item not in catalog.index for item in items.ids)


def write_with_items(
    source: bundle.Bundle, catalog: Catalog, tables: Tables, out: Path, index_from: int = INDEX_FROM_ITEMS
) -> None:
    """Write a copy of a bundle with another catalog and other item tables. One of format 1 gains the `replay` graph."""
    manifest, runtime = source.manifest, source.runtime.with_items(tables, catalog)
    outdated = {bundle.CATALOG, *(f"{name}.npy" for name in Tables._fields), *bundle.RETRIEVAL_FILES}
    if catalog.ids[: len(source.catalog)] != source.catalog.ids:
        outdated.update(f"{name}.npy" for name in (*bundle.PARTNERS, bundle.TYPE_POPULARITY, bundle.LENGTHS))
    with bundle.new_bundle(out, manifest.settings, manifest.training) as draft:
        for name in manifest.sha256.keys() - outdated:
            shutil.copyfile(source.folder / name, draft / name)
            check(source.folder / name, checksum(draft / name), manifest.sha256[name])
        if can_replay(manifest.settings) and REPLAY not in manifest.sha256:
            time_encoding = time_encoding_in((draft / "step.onnx").read_bytes())
            (draft / REPLAY).write_bytes(
                replay_graph(load_file(draft / bundle.WEIGHTS), manifest.settings, time_encoding)
            )
        bundle.write_items(draft, catalog, tables)
        write_index(draft, runtime, index_from)
