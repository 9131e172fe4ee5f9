"""Writes the saved results into the docs: `python -m benchmarks.tables`."""

from benchmarks import accuracy_tables
from benchmarks.pages import DOCS, rewrite
from benchmarks.results import SAVED, Results

PAGES = {DOCS / "accuracy.md": accuracy_tables.tables}

if __name__ == "__main__":
    for page, tables in PAGES.items():
        rewrite(page, tables(Results(SAVED)))
