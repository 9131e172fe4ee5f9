"""Writing workbooks, XML feeds, JSON arrays and packed files again in the forms that the table readers take."""

import csv
import json
import re
from functools import partial
from pathlib import Path
from typing import IO, TextIO
from xml.etree import ElementTree

import python_calamine
import zstandard

from splitrec.model.errors import SplitrecError, quoted
from splitrec.training.data.readers.cells import float_text

_GOOGLE = "{http://base.google.com/ns/1.0"
_PRODUCTS = {"item", "entry", "{http://www.w3.org/2005/Atom}entry", "{http://purl.org/rss/1.0/}item"}

single_spaced = partial(re.compile(" {2,}").sub, " ")


def workbook_to_csv(file: IO[bytes], target: Path) -> None:
    try:
        workbook = python_calamine.load_workbook(file)
    except python_calamine.CalamineError:
        raise SplitrecError("not a workbook, or a damaged or locked one. If it is text, name it .csv") from None
    shown = [info.name for info in workbook.sheets_metadata if info.visible == python_calamine.SheetVisibleEnum.Visible]
    sheets = {name: sheet for name in shown if (sheet := workbook.get_sheet_by_name(name)).height}
    if len(sheets) > 1:
        raise SplitrecError(f"it has several sheets ({', '.join(map(quoted, sheets))}). Save the one to read as CSV")
    with target.open("w", encoding="utf-8", newline="") as out:
        rows = (row for sheet in sheets.values() for row in sheet.iter_rows())
        texts = ([float_text(cell) if isinstance(cell, float) else cell for cell in row] for row in rows)
        csv.writer(out).writerows(texts)


def feed_to_csv(file: IO[bytes], target: Path) -> str:
    """A line for each product of an RSS or Atom feed. Gives the columns' names. A repeated tag gives a list."""
    names: dict[str, str] = {}
    with target.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        try:
            for _, element in ElementTree.iterparse(file):
                if element.tag in _PRODUCTS:
                    fields = _fields_of(element)
                    names |= fields
                    writer.writerow(map(fields.get, names))
                    element.clear()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise SplitrecError(f"it is cut short, or is not valid XML ({error}). Export it again") from None
    if not names:
        raise SplitrecError("it is XML with no products. A feed has each in an `item` or an `entry`")
    return ",".join(names)


def _fields_of(product: ElementTree.Element) -> dict[str, str]:
    """Google's tags win over the feed's own of the same name."""
    googles, others = dict[str, str](), dict[str, str]()
    for child in product:
        if text := (child.text or child.get("href", "")).strip().replace("\n", " "):
            space, _, name = child.tag.rpartition("}")
            fields = googles if space == _GOOGLE else others
            fields[name] = f"{fields[name]}|{text}" if name in fields else text
    return others | googles


def array_to_lines(text: TextIO, target: Path) -> None:
    """An element's place in the array becomes its line."""
    with target.open("w", encoding="utf-8") as lines:
        try:
            lines.writelines(json.dumps(record) + "\n" for record in json.load(text))
        except (json.JSONDecodeError, RecursionError) as error:
            raise SplitrecError(f"it is not valid JSON: {error}. Export it again") from None


def unpack_zstandard(path: Path, target: Path) -> Path:
    """The library's own file reader ends quietly in a frame that was cut short."""
    frame = None
    with path.open("rb") as file, target.open("wb") as out:
        while packed := (frame and frame.unused_data) or file.read(2**16):
            frame = frame if frame and not frame.eof else zstandard.ZstdDecompressor().decompressobj()
            out.write(frame.decompress(packed))
    if frame and not frame.eof:
        raise SplitrecError("it is cut short. Copy or export it again")
    return target
