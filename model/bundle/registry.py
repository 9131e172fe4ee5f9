"""The model registry: a folder of published bundles, each under its model id, and a list that says which is current."""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from splitrec.model.bundle.bundle import PUBLISHED, Bundle, flush, verify
from splitrec.model.bundle.manifest import MANIFEST, MODEL_ID, holds_only, lone_bundle_id
from splitrec.model.errors import SplitrecError
from splitrec.model.scratch import remove_abandoned, replace_folder, scratch_folder

T = TypeVar("T")

FORMAT = 1


class _Format(BaseModel):
    format: int = FORMAT


class _Published(_Format):
    models: list[Annotated[str, Field(pattern=MODEL_ID)]] = Field(min_length=1)  # the current one is last


def is_published(folder: Path) -> bool:
    return (folder / PUBLISHED).exists()


def is_unused(folder: Path) -> bool:
    """Whether a folder holds only hidden files, a disk's `lost+found`, and bundles that are still being published."""
    names = (path.name for path in folder.iterdir())
    return all(name.startswith(".") or name == "lost+found" or re.match(MODEL_ID, name) for name in names)


def published_models(folder: Path) -> list[str]:
    return _read_list(folder).models


def _read_list(folder: Path) -> _Published:
    try:
        text = (folder / PUBLISHED).read_bytes()
        if _Format.model_validate_json(text).format > FORMAT:
            raise SplitrecError(f"{folder / PUBLISHED} was written by a newer splitrec. Upgrade splitrec")
        return _Published.model_validate_json(text)
    except FileNotFoundError:
        raise SplitrecError(f"nothing is published in {folder}. `splitrec publish` does that") from None
    except ValidationError:
        raise SplitrecError(f"{folder / PUBLISHED} is damaged. Remove it, and publish a bundle again") from None


def current_bundle(path: Path) -> Path:
    """The current bundle of a registry. Any other path is taken to be a bundle itself."""
    return path / published_models(path)[-1] if is_published(path) else path


def open_newest(path: Path, open_one: Callable[[Path], T]) -> T:
    """Opens the current bundle or, if that is damaged, the newest one before it that is whole."""
    failures = []
    for folder in [path / model for model in reversed(published_models(path))] if is_published(path) else [path]:
        try:
            return open_one(folder)
        except SplitrecError as error:
            failures.append(error)
    raise failures[0]


def publish(bundle: Bundle, folder: Path, keep: int) -> None:
    """Copies a bundle in and makes it current. The newest `keep` stay, for rollbacks."""
    if (folder / MANIFEST).exists():
        raise SplitrecError(f"{folder} is a bundle. --to takes a folder to keep bundles in")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _lock(folder):
            remove_abandoned(folder)
            before = published_models(folder) if is_published(folder) else []
            _copy_in(bundle, folder, is_listed=bundle.id in before)
            models = [*(model for model in before if model != bundle.id), bundle.id][-keep:]
            _write_list(folder, models)
            _prune(folder, models)
    except OSError as error:
        raise SplitrecError(f"cannot publish to {folder}: {error.strerror or error}") from error


def roll_back(folder: Path) -> tuple[str, str]:
    """Makes the model before the current one current. Gives the ids of the withdrawn and the restored one."""
    published_models(folder)  # before a lock file is left in a folder that is not ours
    with _lock(folder):
        *earlier, withdrawn = published_models(folder)
        if not earlier:
            raise SplitrecError(f"{folder} has no model from before {withdrawn}")
        verify(folder / earlier[-1])
        _write_list(folder, earlier)
    return withdrawn, earlier[-1]


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".lock", timeout=600)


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
    published = _Published(models=models)
    with scratch_folder(folder / PUBLISHED) as scratch:
        (scratch / PUBLISHED).write_text(published.model_dump_json(indent=2), encoding="utf-8")
        flush(scratch)
        (scratch / PUBLISHED).replace(folder / PUBLISHED)
