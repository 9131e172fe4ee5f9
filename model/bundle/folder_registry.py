"""A registry in a folder. A lock keeps its publishers apart, and each change is one rename."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from splitrec.model.bundle.bundle import PUBLISHED, Bundle, flush, verify
from splitrec.model.bundle.manifest import MANIFEST, MODEL_ID, holds_only, lone_bundle_id
from splitrec.model.bundle.registry import Registry, packed_list
from splitrec.model.errors import SplitrecError
from splitrec.model.scratch import remove_abandoned, replace_folder, scratch_folder


class FolderRegistry(Registry):
    poll_s = 0.5

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __str__(self) -> str:
        return str(self._folder)

    def exists(self) -> bool:
        return self._folder.exists()

    def is_published(self) -> bool:
        return (self._folder / PUBLISHED).exists()

    def is_unused(self) -> bool:
        """Hidden files, a disk's `lost+found`, and bundles that are still being published do not count."""
        return self._folder.is_dir() and all(
            path.name.startswith(".") or path.name == "lost+found" or re.match(MODEL_ID, path.name)
            for path in self._folder.iterdir()
        )

    @contextmanager
    def fetched(self, model: str | None) -> Iterator[Path]:
        yield self._folder / (model or "")

    def publish(self, bundle: Bundle, keep: int, replacing: str | None = None) -> None:
        folder = self._folder
        if (folder / MANIFEST).exists():
            raise SplitrecError(f"{folder} is a bundle. --to takes a folder to keep bundles in")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with self._lock():
                remove_abandoned(folder)
                before = self.published() if self.is_published() else []
                models = self._with_current(before, bundle.id, keep, replacing)
                _copy_in(bundle, folder, is_listed=bundle.id in before)
                _write_list(folder, models)
                _prune(folder, models)
        except OSError as error:
            raise SplitrecError(f"cannot publish to {folder}: {error.strerror or error}") from error

    def roll_back(self) -> tuple[str, str]:
        self.published()  # before a lock file is left in a folder that is not ours
        with self._lock():
            earlier = self._without_current(before := self.published())
            _write_list(self._folder, earlier)
        return before[-1], earlier[-1]

    def _read_list(self) -> bytes:
        return (self._folder / PUBLISHED).read_bytes()

    def _lock(self) -> FileLock:
        return FileLock(self._folder / ".lock", timeout=600)


def _copy_in(bundle: Bundle, folder: Path, is_listed: bool) -> None:
    place, files = folder / bundle.id, {MANIFEST, *bundle.manifest.sha256}
    with suppress(SplitrecError):
        if verify(place).id == bundle.id:
            return
    # A folder that the list names is ours even if its manifest is what is damaged.
    if place.exists() and not (lone_bundle_id(place) or holds_only(place, files if is_listed else set())):
        raise SplitrecError(f"{place} exists and holds something other than a bundle. Move it away, and publish again")
    with scratch_folder(place) as scratch:
        draft = scratch / "new"
        draft.mkdir()
        for name in files:
            shutil.copyfile(bundle.folder / name, draft / name)
        try:
            is_same = verify(draft).id == bundle.id
        except SplitrecError:
            is_same = False
        if not is_same:
            raise SplitrecError(f"{bundle.folder} changed while it was being copied. Publish it again")
        flush(draft)
        replace_folder(place, draft)


def _prune(folder: Path, models: list[str]) -> None:
    """Removes the bundles that are no longer listed. Each is moved away first, so that none is left half removed."""
    for path in folder.iterdir():
        if path.name not in models and not path.is_symlink() and lone_bundle_id(path) == path.name:
            with suppress(OSError), scratch_folder(path) as scratch:  # the next publish tries again
                path.rename(scratch / path.name)


def _write_list(folder: Path, models: list[str]) -> None:
    with scratch_folder(folder / PUBLISHED) as scratch:
        (scratch / PUBLISHED).write_bytes(packed_list(models))
        flush(scratch)
        (scratch / PUBLISHED).replace(folder / PUBLISHED)
