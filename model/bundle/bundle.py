"""The bundle: a folder of graphs and arrays under a manifest. docs/formats.md describes it."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
from numpy.typing import NDArray

from splitrec.model.bundle.manifest import (
    MANIFEST,
    MODEL_ID,
    TYPES,
    Manifest,
    check,
    checksum,
    damaged,
    holds_only,
    lone_bundle_id,
    read_checked,
    read_manifest,
    write_manifest,
)
from splitrec.model.bundle.shared_arrays import load_array
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import ContentModel
from splitrec.model.catalog.habits import NO_HABITS, Habits
from splitrec.model.catalog.tables import LogEnd, Neighbors, Tables
from splitrec.model.counts.live_counts import NO_LOG_COUNTS, LogCounts
from splitrec.model.errors import SplitrecError
from splitrec.model.inference.event_inputs import NO_TYPES, KnownTypes
from splitrec.model.inference.graphs import GRAPH_INPUTS, load_graphs
from splitrec.model.inference.runtime import Runtime
from splitrec.model.policy import DEFAULT_POLICY, Policy
from splitrec.model.ranker.weights import RankerWeights
from splitrec.model.retrieval.index import Index, IndexArrays
from splitrec.model.scratch import remove_abandoned, replace_folder, scratch_folder
from splitrec.model.settings import Settings

CATALOG = "catalog.json"
USERS = "users.json"
FEATURES = "features.json"
WEIGHTS = "weights.safetensors"
FILES = sorted(
    [CATALOG, USERS, FEATURES, WEIGHTS]
    + [f"{name}.onnx" for name in GRAPH_INPUTS]
    + [f"{name}.npy" for name in Tables._fields]
)
TYPE_POPULARITY = "type_popularity"  # an array
LEARNED, LENGTHS = "learned", "lengths"  # arrays that only a warm start reads
RANKER = "ranker.json"
POLICY = "policy.json"
HABITS = "habits.json"
LOG_END = ("blend.end_us", "blend.half_life_s")  # the stored names of `LogEnd`'s fields, among the weights
PARTNERS = tuple(f"partner_{name}" for name in Neighbors._fields)  # arrays
LOG_COUNTS = tuple(f"{name}.npz" for name in LogCounts._fields)
INDEX = "index.json"
# Formats 1 and 2 have a graph beside the index, which is not read.
RETRIEVAL_FILES = ["scan.onnx", INDEX, *(f"{name}.npy" for name in IndexArrays._fields)]
PUBLISHED = "published.json"  # it lies beside the bundles of a registry


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    runtime: Runtime
    index: Index | None  # only a large catalog has one
    size_bytes: int
    content: ContentModel
    ranker: RankerWeights | None  # None where the built-in weights serve
    partners: Neighbors | None = None  # None if its log had no baskets
    # From these two, a GPU builds the network in torch.
    weights: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    step_graph: bytes = b""
    log_counts: LogCounts = NO_LOG_COUNTS
    habits: Habits = NO_HABITS

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def tables(self) -> Tables:
        return self.runtime.tables

    @property
    def catalog(self) -> Catalog:
        return self.runtime.catalog

    def stored_array(self, name: str) -> NDArray[Any] | None:
        """Reads an array that serving has no use for, if the bundle has it."""
        if sha256 := self.manifest.sha256.get(f"{name}.npy"):
            return np.load(io.BytesIO(read_checked(self.folder / f"{name}.npy", sha256)), allow_pickle=False)
        return None


def open_bundle(folder: Path) -> Bundle:
    """Loads a bundle. The model does not depend on the folder afterwards."""
    manifest = verify(folder)

    def read(name: str) -> bytes:
        return read_checked(folder / name, manifest.sha256[name])

    def arrays(names: tuple[str, ...]) -> list[NDArray[Any]]:
        return [load_array(folder / f"{name}.npy", manifest.sha256[f"{name}.npy"]) for name in names]

    tables, catalog = Tables(*arrays(Tables._fields)), Catalog.from_stored(orjson.loads(read(CATALOG)))
    types = KnownTypes(**orjson.loads(read(TYPES))) if TYPES in manifest.sha256 else NO_TYPES
    weights = safetensors.numpy.load(read(WEIGHTS))
    graphs, users = load_graphs(read, manifest.sha256), orjson.loads(read(USERS))
    log_end = LogEnd(*(weights[name].item() for name in LOG_END))
    policy = Policy.model_validate_json(read(POLICY)) if POLICY in manifest.sha256 else DEFAULT_POLICY
    by_type = arrays((TYPE_POPULARITY,)) if f"{TYPE_POPULARITY}.npy" in manifest.sha256 else []
    runtime = Runtime(graphs, tables, catalog, manifest.settings, users, types, weights, log_end, policy, *by_type)
    content = ContentModel(orjson.loads(read(FEATURES)), weights["items.features"])
    ranker = RankerWeights.unpack(read(RANKER)) if RANKER in manifest.sha256 else None
    index = None
    if INDEX in manifest.sha256:
        stored = orjson.loads(read(INDEX))
        index = Index(IndexArrays(*arrays(IndexArrays._fields)), stored["step"], stored["depth"])
    size_bytes = sum((folder / name).stat().st_size for name in [MANIFEST, *manifest.sha256])
    partners = Neighbors(*arrays(PARTNERS)) if f"{PARTNERS[0]}.npy" in manifest.sha256 else None
    log_counts = LogCounts(*(read(name) if name in manifest.sha256 else b"" for name in LOG_COUNTS))
    habits = Habits.model_validate_json(read(HABITS)) if HABITS in manifest.sha256 else NO_HABITS
    network = weights, read("step.onnx")
    return Bundle(folder, manifest, runtime, index, size_bytes, content, ranker, partners, *network, log_counts, habits)


def verify(folder: Path) -> Manifest:
    """Checks that a bundle is whole and of a format that this release reads, and gives its manifest."""
    manifest = read_manifest(folder)
    if _is_in_registry(folder) and folder.name != manifest.id:
        raise damaged(folder, f"it holds the model {manifest.id}")
    for name in sorted({*FILES, *manifest.sha256}):
        if not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        check(folder / name, checksum(folder / name), manifest.sha256.get(name))
    return manifest


def check_destination(folder: Path) -> None:
    """Checks that a bundle may be written here. Only an empty folder, or a bundle and nothing else, is replaced."""
    place = folder.resolve()
    remove_abandoned(place.parent)  # a killed command may have set aside what belongs here
    if place.exists() and not (holds_only(place, set()) or lone_bundle_id(place)):
        raise SplitrecError(f"{folder} exists and holds something other than a bundle. Choose another --out")
    if _is_in_registry(place):
        raise SplitrecError(f"{folder} is a published bundle. Choose another --out, and publish that")
    parent = next(path for path in place.parents if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise SplitrecError(f"cannot write {folder}: {parent} is not a writable folder")


@contextmanager
def new_bundle(folder: Path, settings: Settings, training: dict[str, Any]) -> Iterator[Path]:
    """Yields a draft folder to fill. It then gets its manifest, and is renamed to `folder`."""
    check_destination(folder)
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as scratch:
            draft = scratch / "new"
            draft.mkdir()
            yield draft
            write_manifest(draft, list({*FILES, *os.listdir(draft)}), settings, training)
            flush(draft)
            check_destination(folder)  # building an index takes minutes, in which the folder may have changed
            replace_folder(folder, draft)
    except OSError as error:
        raise SplitrecError(f"cannot write {folder}: {error.strerror or error}") from error


def flush(draft: Path) -> None:
    """Writes a draft's files to the disk, so that a power cut after its rename does not leave them empty."""
    for path in draft.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def write_items(draft: Path, catalog: Catalog, tables: Tables) -> None:
    (draft / CATALOG).write_bytes(orjson.dumps(catalog.stored()))
    write_arrays(draft, tables._asdict())


def write_partners(draft: Path, partners: Neighbors) -> None:
    write_arrays(draft, dict(zip(PARTNERS, partners, strict=True)))


def write_index(draft: Path, index: Index) -> None:
    (draft / INDEX).write_bytes(orjson.dumps({name: n for name, n in vars(index).items() if name != "arrays"}))
    write_arrays(draft, index.arrays._asdict())


def write_arrays(draft: Path, arrays: dict[str, NDArray[Any]]) -> None:
    for name, array in arrays.items():
        np.save(draft / f"{name}.npy", np.ascontiguousarray(array), allow_pickle=False)


def _is_in_registry(folder: Path) -> bool:
    return bool(re.match(MODEL_ID, folder.name)) and (folder.parent / PUBLISHED).exists()
