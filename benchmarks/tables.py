"""Writes the saved results into the docs: `python -m benchmarks.tables`."""

from benchmarks import accuracy_tables, speed_tables
from benchmarks.faults import tables as fault_tables
from benchmarks.pages import DOCS, rewrite
from benchmarks.results import SAVED, Results

PAGES = {
    DOCS / "accuracy.md": accuracy_tables.tables,
    DOCS / "performance.md": speed_tables.tables,
    DOCS / "operations.md": fault_tables.tables,
}

if __name__ == "__main__":
    for page, tables in PAGES.items():
        rewrite(page, tables(Results(SAVED)))
