"""Runs every fault whose result is not saved. README.md has the method. It needs redis-server and wrk.

python -m benchmarks.faults BUNDLE [--results FOLDER]
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from harness.faults.cases import CASES, complaints, run_case
from harness.faults.traffic import BROKEN
from splitrec.model.bundle.bundle import open_bundle


def _case(name: str, result: Result) -> list[str]:
    counts = (result["events"], *(result["answers"].get(answer, 0) for answer in ("200", "503", BROKEN)))
    verdict = ", ".join(complaints(name, result)) or "clean"
    return [name, *(f"{count:,}" for count in counts), f"{result['slowest_write_s']:.1f} s", verdict]


def tables(results: Results) -> dict[str, str]:
    saved = results.of("faults")
    (overload,) = (result for result in saved.values() if "flood" in result)
    served, refused = overload["flood"]["200"], overload["flood"]["503"]
    flood = [
        *(f"{rate:,.0f}" for rate in (overload["capacity_per_s"], served["per_s"], refused["per_s"])),
        *(f"{of['p99_ms']:.0f}" for of in (served, refused)),
        *(f"{overload['memory_mb'][at]:.0f}" for at in (0, -1)),
    ]
    (published,) = (result for result in saved.values() if "published" in result)
    reads = [
        [name, f"{of['p50_ms']:.1f}", f"{of['p99_ms']:.1f}", str(of["answers"].get("503", 0))]
        for name, of in (
            ("Before the publish", published["usual"]),
            ("Each user's first after it", published["published"]),
        )
    ]
    return {
        "publish": table(["Reads", "p50, ms", "p99, ms", "503"], reads),
        "faults": table(
            ["Fault", "Events", "200", "503", "Cut off", "Slowest write", "Audit"],
            (_case(name, saved[name]) for name in CASES),
        ),
        "overload": table(
            ["Capacity/s", "200/s", "503/s", "p99 of 200, ms", "p99 of 503, ms", "MB before", "MB after"], [flood]
        ),
    }


def main() -> None:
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


if __name__ == "__main__":
    main()
