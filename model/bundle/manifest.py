"""A bundle's manifest, which lists its files with their checksums."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, Field, ValidationError

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.settings import Settings

FORMAT = 3  # it rises when an older release would misread a bundle. Bundles of formats 1 and 2 both say 1
MANIFEST = "manifest.json"
TYPES = "types.json"
MODEL_ID = "^[0-9a-f]{12}$"

_FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class _Listing(BaseModel):
    """The fields by which any release's manifest is told from another program's."""

    format: int
    id: Annotated[str, Field(pattern=MODEL_ID)]
    sha256: dict[_FileName, str]


class Manifest(_Listing):
    settings: Settings
    training: dict[str, Any]  # the log's size, the epochs and the validation figures


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        problem = f"it has no {MANIFEST}" if folder.exists() else "there is no such folder"
        raise SplitrecError(f"{folder} is not a bundle: {problem}. `splitrec train` makes one")
    try:
        fields = orjson.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise _newer(folder, f"has format {fields['format']}, and this splitrec reads up to format {FORMAT}")
        is_as_written = fields["id"] == _model_id(fields["settings"], fields["sha256"])
        _check_settings(folder, fields["settings"], is_as_written)
        manifest = Manifest.model_validate(fields)
    except (orjson.JSONDecodeError, ValidationError, KeyError, TypeError):
        raise damaged(folder, f"{MANIFEST} cannot be read") from None
    if not is_as_written:
        raise damaged(folder, f"{MANIFEST} does not match its model id")
    return manifest


def write_manifest(folder: Path, files: list[str], settings: Settings, training: dict[str, Any]) -> None:
    sha256 = {name: checksum(folder / name) for name in sorted(files)}
    model_id = _model_id(settings.model_dump(mode="json"), sha256)
    manifest = Manifest(format=FORMAT, id=model_id, settings=settings, training=training, sha256=sha256)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")


def lone_bundle_id(folder: Path) -> str | None:
    """The id in a folder's manifest, if that is splitrec's and lists all that the folder holds.

    Only such a folder may be replaced or removed. Its files may be damaged, or a newer release's.
    """
    try:
        listing = _Listing.model_validate_json((folder / MANIFEST).read_bytes())
        return listing.id if holds_only(folder, {MANIFEST, *listing.sha256}) else None
    except (OSError, ValidationError):
        return None


def listed_files(manifest: bytes, model: str) -> list[str]:
    """The files that a manifest lists, if it is splitrec's and of this model."""
    try:
        listing = _Listing.model_validate_json(manifest)
    except ValidationError:
        return []
    return list(listing.sha256) if listing.id == model else []


def holds_only(folder: Path, files: set[str]) -> bool:
    """Whether this is a folder, with nothing in it but some of these files."""
    return folder.is_dir() and all(name in files and not (folder / name).is_dir() for name in os.listdir(folder))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_checked(path: Path, sha256: str) -> bytes:
    """Reads one of a bundle's files. The bytes that are returned are checked, as the file may be being overwritten."""
    content = path.read_bytes()
    check(path, hashlib.sha256(content).hexdigest(), sha256)
    return content


def check(path: Path, found_sha256: str, listed_sha256: str | None) -> None:
    if found_sha256 != listed_sha256:
        raise damaged(path.parent, f"{path.name} does not match its checksum")


def damaged(folder: Path, problem: str) -> SplitrecError:
    return SplitrecError(f"the bundle {folder} is damaged: {problem}. Copy or train it again")


def _check_settings(folder: Path, settings: Any, is_as_written: bool) -> None:
    """A setting may change what the graphs mean, so a bundle with an unknown one is refused, but not as damaged."""
    try:
        Settings.model_validate(settings)
    except ValidationError as error:
        problems = error.errors()
        if not is_as_written and any(each["type"] not in ("extra_forbidden", "literal_error") for each in problems):
            raise
        names = {quoted(each["loc"][0]): None for each in problems if each["loc"]}
        raise _newer(folder, f"has settings that this splitrec does not know ({', '.join(names)})") from None


def _newer(folder: Path, problem: str) -> SplitrecError:
    return SplitrecError(f"a newer splitrec wrote this bundle: {folder} {problem}. Upgrade splitrec")


def _model_id(settings: dict[str, Any], sha256: dict[str, str]) -> str:
    return hashlib.sha256(orjson.dumps([settings, sha256], option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]
