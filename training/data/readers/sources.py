"""Opening what a user gives, such as an archive, a workbook or a folder of parts, as one plain file of a known kind."""

import codecs
import csv
import gzip
import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, TextIO, cast

import duckdb
import python_calamine
import zstandard

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.scratch import scratch_folder
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.faults import Faults

Kind = Literal["separated", "json", "parquet"]

# What reading a missing, damaged or malformed file raises.
READ_ERRORS = (SplitrecError, UnicodeError, OSError, EOFError, zlib.error)
_LIBRARY_ERRORS = (duckdb.Error, zipfile.BadZipFile, zstandard.ZstdError, python_calamine.CalamineError)
_WORKBOOKS, _PARQUET, _JSON = (
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    (".parquet", ".pq"),
    (".jsonl", ".ndjson", ".json"),
)
_PARQUET_MAGIC = b"PAR1"


@dataclass(frozen=True)
class FileOptions:
    """How to read a file, for when it cannot be told."""

    separator: str | None = None
    columns: str | None = None  # the names, separated by commas, of a file that has no header
    encoding: str | None = None
    skip_bad_rows: bool = False
    flag_prefix: str = "--"  # what the flags for the first three start with, for messages


@dataclass(frozen=True)
class Source:
    path: Path  # a regular file, gzipped or not. Text is UTF-8, and JSON has one value on each line
    kind: Kind
    options: FileOptions
    faults: Faults

    def open(self) -> IO[bytes]:
        return _open(self.path)

    def open_text(self) -> TextIO:
        return open_text(self.path)


@contextmanager
def open_source(path: Path, options: FileOptions | None = None) -> Iterator[Source]:
    """Any SplitrecError raised while it is open is prefixed with the file's name."""
    options = options or FileOptions()
    with naming_file(path, options), scratch_folder(Path(tempfile.gettempdir(), "source")) as scratch:
        plain, kind = _of_folder(path, scratch, options) if path.is_dir() else _of_file(path, scratch, options)
        yield Source(plain, kind, options, Faults(options.skip_bad_rows))


@contextmanager
def naming_file(path: Path, options: FileOptions | None = None) -> Iterator[None]:
    """Turn any failure to read a file into a SplitrecError that starts with the file's name."""
    try:
        yield
    except UnicodeError:
        flag, encoding = (f"{options.flag_prefix}encoding", options.encoding) if options else (None, None)
        advice = f"Give its encoding, such as {flag} cp1252 or {flag} utf-16" if flag else "Save it as UTF-8"
        raise SplitrecError(f"{path}: not {encoding or 'UTF-8'} text. {advice}") from None
    except (*READ_ERRORS, *_LIBRARY_ERRORS) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise SplitrecError(f"{path}: {reason}") from None


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_text(path: Path, encoding: str = "utf-8-sig", mode: Literal["rt", "wt"] = "rt") -> TextIO:
    return (gzip.open if is_gzipped(path) else open)(path, mode, encoding=encoding, newline="")


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzipped(path) else path.open("rb")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _of_file(path: Path, scratch: Path, options: FileOptions) -> tuple[Path, Kind]:
    path = _unpacked(path, scratch)
    if (suffix := suffix_of(path)) in _WORKBOOKS:
        return _from_workbook(path, scratch / "sheet.csv"), "separated"
    with _open(path) as file:
        if suffix in _PARQUET or file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC:
            file.seek(0)
            return _copied(file, scratch / "table.parquet"), "parquet"  # DuckDB reads a path as a glob pattern
    if options.encoding:
        path = _as_utf8(path, scratch / "text", options)
    with open_text(path) as text:
        start = text.read(4096).lstrip()
    if suffix in _JSON and start.startswith("[") and start[1:].lstrip().startswith(("{", "]")):
        return _from_array(path, scratch / "lines.jsonl"), "json"
    return path, "json" if suffix in _JSON or start.startswith('{"') else "separated"


def _unpacked(path: Path, scratch: Path) -> Path:
    """A copy is named by its suffixes alone, so no name in an archive can lead out of the folder."""

    def copy_name(name: str) -> Path:
        return scratch / f"unpacked{suffix_of(Path(name))}{'.gz' * is_gzipped(Path(name))}"

    if not path.is_file():  # a pipe can be read only once
        with path.open("rb") as pipe:
            return _copied(pipe, copy_name(path.name))
    if path.suffix.lower() == ".zst":
        with (
            path.open("rb") as file,
            zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) as plain,
        ):
            return _copied(plain, copy_name(path.stem))
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and _is_data(Path(name))]
            if len(names) != 1:
                listed = ", ".join(map(quoted, names[:5]))
                raise SplitrecError(f"it holds {len(names)} files ({listed}). Unzip it, and give the one to read")
            if archive.getinfo(names[0]).flag_bits & 1:
                raise SplitrecError("it has a password. Unzip it, and give the file in it")
            with archive.open(names[0]) as member:
                return _copied(member, copy_name(names[0]))
    return path


def _is_data(path: Path) -> bool:
    """Spark leaves `_SUCCESS` and `.crc` files beside its parts, and macOS puts `__MACOSX` in an archive."""
    return not any(part.startswith(("_", ".")) for part in path.parts)


def _of_folder(folder: Path, scratch: Path, options: FileOptions) -> tuple[Path, Kind]:
    """Joins a warehouse's parts, in the order of their names. Folders such as `day=5` add no column."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and _is_data(path.relative_to(folder)))
    if not (paths := [path for path in paths if path.stat().st_size]):
        raise SplitrecError("the folder has no files to read")
    parts, first_lines = [], set[object]()
    for number, path in enumerate(paths):
        (own := scratch / str(number)).mkdir()
        parts.append(part := _of_file(path, own, options))
        with _open(part[0]) as file:
            first_lines.add(file.readline(2**16).strip() if part[1] == "separated" and not options.columns else part[1])
        if len(first_lines) > 1:
            names = f"{quoted(paths[0].name)} and {quoted(path.name)}"
            raise SplitrecError(
                f"{names} differ in their kind or their first line. Give one file or, for parts that have no header, "
                f"{options.flag_prefix}columns"
            )
    whole, kind = scratch / "whole", parts[0][1]
    if kind == "parquet":
        with scratch_database() as database:
            table = database.connection.read_parquet([str(path) for path, _ in parts], union_by_name=True)
            table.write_parquet(str(whole))
        return whole, kind
    with whole.open("w", encoding="utf-8", newline="") as out:
        for path, _ in parts:
            with open_text(path) as text:
                shutil.copyfileobj(text, out)
            out.write("\n")
    return whole, kind


def _copied(source: IO[bytes], target: Path) -> Path:
    with target.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return target


def known_encoding(options: FileOptions) -> str:
    try:
        "".encode(encoding := options.encoding or "utf-8-sig")
        return codecs.lookup(encoding).name
    except LookupError:
        raise SplitrecError(f"{options.flag_prefix}encoding takes a name such as cp1252, latin-1 or utf-16") from None


def _as_utf8(path: Path, target: Path, options: FileOptions) -> Path:
    with open_text(path, known_encoding(options)) as text, target.open("w", encoding="utf-8", newline="") as copy:
        shutil.copyfileobj(text, copy)
    return target


def _from_array(path: Path, target: Path) -> Path:
    """An element's place in the array becomes its line."""
    with open_text(path) as text, target.open("w", encoding="utf-8") as lines:
        try:
            lines.writelines(json.dumps(record) + "\n" for record in json.load(text))
        except (json.JSONDecodeError, RecursionError) as error:
            raise SplitrecError(f"it is not valid JSON: {error}. Export it again") from None
    return target


def _from_workbook(path: Path, target: Path) -> Path:
    with path.open("rb") as file, target.open("w", encoding="utf-8", newline="") as out:
        try:
            workbook = python_calamine.load_workbook(file)
        except python_calamine.CalamineError:
            raise SplitrecError("not a workbook, or a damaged or locked one. If it is text, name it .csv") from None
        sheets = {name: sheet for name in workbook.sheet_names if (sheet := workbook.get_sheet_by_name(name)).height}
        if len(sheets) > 1:
            raise SplitrecError(
                f"it has several sheets ({', '.join(map(quoted, sheets))}). Save the one to read as CSV"
            )
        for sheet in sheets.values():
            for row in sheet.iter_rows():
                csv.writer(out).writerow(
                    int(cell) if isinstance(cell, float) and cell % 1 == 0 else cell for cell in row
                )
    return target
