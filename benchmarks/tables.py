"""Writes the saved results into the docs: `python -m benchmarks.tables`."""

from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    accuracy_tables,
    audiences,
    connectors,
    experiments,
    faults,
    live_tables,
    nights,
    position_bias,
    probes,
    reason_tables,
    revenue,
    search,
    shop_pages,
    shown_lists,
    speed_tables,
)
from benchmarks.load import context
from benchmarks.pages import DOCS, rewrite
from benchmarks.results import SAVED, Results

PAGES: dict[Path, Callable[[Results], dict[str, str]]] = {
    DOCS / "accuracy.md": lambda results: (
        accuracy_tables.tables(results) | live_tables.tables(results) | audiences.tables(results)
    ),
    DOCS / "impressions.md": lambda results: (
        shown_lists.tables(results) | position_bias.tables(results) | context.tables(results)
    ),
    DOCS / "connecting.md": connectors.tables,
    DOCS / "search.md": search.tables,
    DOCS / "pages.md": shop_pages.tables,
    DOCS / "merchandising.md": revenue.tables,
    DOCS / "reasons.md": reason_tables.tables,
    DOCS / "experiments.md": experiments.tables,
    DOCS / "performance.md": speed_tables.tables,
    DOCS / "operations.md": lambda results: faults.tables(results) | probes.tables(results) | nights.tables(results),
}

if __name__ == "__main__":
    for page, tables in PAGES.items():
        rewrite(page, tables(Results(SAVED)))
