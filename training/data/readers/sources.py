"""Opening what a user gives, such as an archive, a workbook or a folder of parts, as plain files of a known kind."""

import codecs
import gzip
import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Literal, TextIO, cast
from urllib.parse import unquote

import duckdb
import python_calamine
import zstandard

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.scratch import scratch_folder
from splitrec.training.data.readers import conversions
from splitrec.training.data.readers.faults import Faults

Kind = Literal["separated", "json", "parquet"]

_ERRORS = (SplitrecError, OSError, EOFError, zlib.error, zipfile.BadZipFile, zstandard.ZstdError, duckdb.Error)
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_CHUNK = 2**22


@dataclass(frozen=True)
class FileOptions:
    """How to read a file, for when it cannot be told."""

    separator: str | None = None
    columns: str | None = None  # the names, separated by commas, of a file that has no header
    encoding: str | None = None
    skip_bad_rows: bool = False
    flag_prefix: str = "--"  # what the flags for the first three start with, for messages


@dataclass
class Source:
    """The files have names of our own, as DuckDB reads a path as a glob pattern."""

    text: Path  # all parts, as UTF-8 whose lines end in a line feed
    options: FileOptions
    faults: Faults
    kind: Kind = "separated"
    parquets: list[Path] = field(default_factory=list)
    line_counts: list[int] = field(default_factory=list)  # of each part of the text
    partitions: list[dict[str, str]] = field(default_factory=list)  # each part's, from folders such as `type=view`
    ends_in_line: bool = False  # whether the last line had no line break


@contextmanager
def open_source(path: Path, options: FileOptions, only_start: bool = False) -> Iterator[Source]:
    """Any SplitrecError raised while it is open is prefixed with the file's name."""
    with naming_file(path, options), scratch_folder(Path(tempfile.gettempdir(), "source")) as scratch:
        source = Source(scratch / "text", options, Faults(options.skip_bad_rows))
        parts, starts = _parts_of(path) if path.is_dir() else [path], set[tuple[Kind, str]]()
        for part in parts[:1] if only_start else parts:
            first_line = _add_part(source, _unpacked(part, scratch), only_start)
            starts.add((source.kind, first_line if source.kind == "separated" and not options.columns else ""))
            if len(starts) > 1:
                raise SplitrecError(
                    f"{quoted(parts[0].name)} and {quoted(part.name)} differ in their kind or their first line. Give "
                    f"one file or, for parts that have no header, {options.flag_prefix}columns"
                )
            folders = [name.partition("=") for name in part.relative_to(path).parts[:-1]]
            source.partitions.append({key: unquote(value) for key, _, value in folders if value})
        yield source


@contextmanager
def naming_file(path: Path, options: FileOptions | None = None) -> Iterator[None]:
    """Turn any failure to read a file into a SplitrecError that starts with the file's name."""
    try:
        yield
    except UnicodeError:
        flag, encoding = (f"{options.flag_prefix}encoding", options.encoding) if options else (None, None)
        advice = f"Give its encoding, such as {flag} cp1252 or {flag} utf-16" if flag else "Save it as UTF-8"
        raise SplitrecError(f"{path}: not {encoding or 'UTF-8'} text. {advice}") from None
    except (*_ERRORS, python_calamine.CalamineError) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise SplitrecError(f"{path}: {reason}") from None


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_text(path: Path, encoding: str = "utf-8-sig", mode: Literal["rt", "wt"] = "rt") -> TextIO:
    return (gzip.open if is_gzipped(path) else open)(path, mode, encoding=encoding, newline="")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def known_encoding(options: FileOptions) -> str:
    try:
        "".encode(encoding := options.encoding or "utf-8-sig")
        return codecs.lookup(encoding).name
    except LookupError:
        raise SplitrecError(f"{options.flag_prefix}encoding takes a name such as cp1252, latin-1 or utf-16") from None


def _parts_of(folder: Path) -> list[Path]:
    """A warehouse's parts, in the order of their names."""
    for pattern, name in _TABLE_FORMATS.items():
        if any(folder.rglob(pattern)):
            raise SplitrecError(f"it is a {name} table, whose files also hold deleted rows. Export it as Parquet")
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and _is_data(path.relative_to(folder)))
    if not (paths := [path for path in paths if path.stat().st_size]):
        raise SplitrecError("the folder has no files to read")
    return paths


def _is_data(path: Path) -> bool:
    """Spark leaves `_SUCCESS` and `.crc` files beside its parts, and macOS puts `__MACOSX` in an archive."""
    return not any(part.startswith(("_", ".")) for part in path.parts)


def _add_part(source: Source, path: Path, only_start: bool) -> str:
    """Gives the first line of a text."""
    suffix, converted = suffix_of(path), source.text.with_name("converted")
    with cast(IO[bytes], gzip.open(path)) if is_gzipped(path) else path.open("rb") as file:
        start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
        file.seek(0)
        if suffix in (".parquet", ".pq") or start.startswith(b"PAR1"):
            source.kind = "parquet"
            source.parquets.append(_copied(file, source.text.with_name(f"{len(source.parquets)}.parquet")))
            return ""
        source.kind = "json" if suffix in _JSON or start.startswith(b'{"') else "separated"
        text = io.TextIOWrapper(file, known_encoding(source.options))
        if suffix in _WORKBOOKS:
            conversions.workbook_to_csv(file, converted)
        elif suffix == ".xml" or start.startswith((b"<?xml", b"<rss", b"<feed", b"<!DOCTYPE", b"<html")):
            source.options = replace(source.options, separator=",", columns=conversions.feed_to_csv(file, converted))
        elif start.startswith(b"[") and start[1:].lstrip().startswith((b"{", b"]")):
            source.kind = "json"
            conversions.array_to_lines(text, converted)
        else:
            return _add_text(source, text, only_start)
    with converted.open(encoding="utf-8") as plain:
        return _add_text(source, plain, only_start)


def _add_text(source: Source, text: TextIO, only_start: bool) -> str:
    chunk = first = text.readline(_CHUNK)
    lines, last = 0, "\n"
    with source.text.open("a", encoding="utf-8", newline="") as out:
        while chunk:
            out.write(conversions.single_spaced(chunk) if source.options.separator in (" ", "space") else chunk)
            lines, last = lines + chunk.count("\n"), chunk[-1]
            chunk = "" if only_start and out.tell() > _CHUNK else text.read(_CHUNK) + text.readline(_CHUNK)
        source.ends_in_line = last != "\n"
        out.write("\n" * source.ends_in_line)
    source.line_counts.append(lines + source.ends_in_line)
    return first.strip()


def _unpacked(path: Path, scratch: Path) -> Path:
    """A copy is named by its suffixes alone, so no name in an archive can lead out of the folder."""

    def copy_name(name: str) -> Path:
        return scratch / f"unpacked{suffix_of(Path(name))}{'.gz' * is_gzipped(Path(name))}"

    if not path.is_file():  # a pipe can be read only once
        with path.open("rb") as pipe:
            return _copied(pipe, copy_name(path.name))
    if path.suffix.lower() == ".zst":
        return conversions.unpack_zstandard(path, copy_name(path.stem))
    if path.suffix.lower() != ".zip":
        return path
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and _is_data(Path(name))]
        if len(names) != 1:
            listed = ", ".join(map(quoted, names[:5]))
            raise SplitrecError(f"it holds {len(names)} files ({listed}). Unzip it, and give the one to read")
        try:
            with archive.open(names[0]) as member:
                return _copied(member, copy_name(names[0]))
        except RuntimeError:
            raise SplitrecError("it has a password, or is packed in a rare way. Unzip it, and give its file") from None


def _copied(source: IO[bytes], target: Path) -> Path:
    with target.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return target
