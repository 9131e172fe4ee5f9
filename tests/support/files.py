"""One small log, and ways to save it."""

import json
import zipfile
from pathlib import Path

import duckdb

from splitrec.cli.flags import LogFlags
from splitrec.training.data.readers.events import read_log
from tests.support.data import T0

CLEAN = f"user,item,timestamp\n7,café,{T0}\n7,tarp,{T0 + 60}\n8,café,{T0 + 120}\n"
ROWS = [("7", "café", T0), ("7", "tarp", T0 + 60), ("8", "café", T0 + 120)]
RECORDS = [dict(zip(("user", "item", "timestamp"), row, strict=True)) for row in ROWS]


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def parquet(name, select="*", where="true"):
    Path(name).parent.mkdir(exist_ok=True)
    duckdb.read_csv(str(write(".clean.csv", CLEAN))).filter(where).select(select).write_parquet(name)
    return Path(name)


def zipped(name, members):
    with zipfile.ZipFile(name, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return Path(name)


def workbook():
    def cell(value):
        return f"<c><v>{value}</v></c>" if str(value).isdigit() else f'<c t="inlineStr"><is><t>{value}</t></is></c>'

    rows = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in [list(RECORDS[0]), *ROWS])
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="r1" Type="{}/{}" Target="{}"/></Relationships>'.format
    members = {
        "_rels/.rels": link(kind, "officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook xmlns:r="{kind}"><sheets><sheet name="S" r:id="r1"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": link(kind, "worksheet", "worksheets/s.xml"),
        "xl/worksheets/s.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
    }
    return zipped("a.xlsx", members)


def rows_of(path, **flags):
    log = read_log(path, LogFlags(**flags).options())
    return [(log.users[row], log.items[row], log.time_us[row] // 10**6) for row in range(len(log))]
