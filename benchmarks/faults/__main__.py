"""Runs every fault whose result is not saved. docs/operations.md has the method. It needs redis-server and wrk.

python -m benchmarks.faults BUNDLE [--results FOLDER]
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from benchmarks.faults.cases import CASES, complaints, run_case
from benchmarks.results import add_results_flags, results_from
from splitrec.model.bundle.bundle import open_bundle

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("bundle", type=Path)
parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
add_results_flags(parser)
flags = parser.parse_args()
bundle, failed = open_bundle(flags.bundle), False
for name in flags.cases:
    result = results_from(flags).get_or_run("faults", name, partial(run_case, name, bundle))
    print(result, *complaints(name, result), sep="\nFAILED: ")
    failed |= bool(complaints(name, result))
sys.exit(failed)
