"""The saved results as tables, by the names under which `python -m docs.generate` places them."""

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
from benchmarks.results import Results

_ACCURACY = (accuracy_tables, audiences, live_tables, nights, reason_tables, revenue, search, shop_pages, shown_lists)
_SIMULATIONS = (experiments, position_bias)
_SPEED = (connectors, context, faults, probes, speed_tables)


def measured_tables(results: Results) -> dict[str, str]:
    modules = (*_ACCURACY, *_SIMULATIONS, *_SPEED)
    return {name: table for module in modules for name, table in module.tables(results).items()}
