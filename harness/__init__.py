"""What the tests and the benchmarks share: real servers on loopback, load, grown catalogs and faults."""

from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]

Result = dict[str, Any]  # what a run has measured, as JSON
