"""What a change costs, in under five minutes: the main ratios and a small live replay, beside their saved values.

python -m benchmarks.check [DATA] [--save]

With DATA it trains on rees46-electronics, and without it on a generated log. It needs what `benchmarks.speed` does.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rich import print as show
from rich.table import Table

from benchmarks.data_sets import shuffled_files
from benchmarks.generated import write_log
from benchmarks.load.ratios import event_loads, main_loads
from benchmarks.load.shop import Goods, open_shop
from benchmarks.results import SAVED, Result, Results
from benchmarks.speed import SHOP
from harness.rig import in_turn
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.evaluation.evaluate import MODEL
from splitrec.training.evaluation.metrics import HEADLINE
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.progress import SILENT
from splitrec.training.train import evaluate_by_replay

_GENERATED_EVENTS, _GENERATED_EPOCHS = 80_000, 3
_LARGE = 200_000
_ROUNDS, _SECONDS = 3, 1


def measure(data: Path | None, scratch: Path) -> Result:
    if data:
        files, settings = shuffled_files(data), Settings()
    else:
        write_log(scratch / "events.csv", _GENERATED_EVENTS)
        files, settings = DataFiles(scratch / "events.csv"), Settings(epochs=_GENERATED_EPOCHS)
    started_s, dataset = time.process_time(), read_dataset(files, settings, SILENT)
    evaluated = evaluate_by_replay(dataset, settings)
    found = {
        "Live replay, NDCG@10": evaluated.evaluation.models[MODEL].figures[HEADLINE],
        "Training and that replay, CPU seconds": time.process_time() - started_s,
    }
    write_bundle(evaluated.trained, scratch / "trained")
    found |= _small(Goods(scratch / "trained", dataset.histories, None, scratch / "small"))
    with open_shop(Goods(scratch / "trained", dataset.histories, _LARGE, scratch / "large")) as shop:
        shop.fill()
        reads = in_turn({"floor": shop.floor, "recommend": shop.lists()}, _ROUNDS, _SECONDS)
    found[f"Recommend among {_LARGE:,} items, to the floor"] = reads["recommend"]["per_s"] / reads["floor"]["per_s"]
    return {"figures": found}


def _small(goods: Goods) -> Iterator[tuple[str, float]]:
    with open_shop(goods) as shop:
        shop.fill()
        reads = in_turn(main_loads(shop) | {"rows": shop.load("/rows/user-<user>")}, _ROUNDS, _SECONDS)
        events = in_turn(event_loads(shop), _ROUNDS, _SECONDS)
    per_s = {name: own["per_s"] / reads["floor"]["per_s"] for name, own in reads.items()}
    yield "Recommend, to the floor", per_s["recommend"]
    yield "… with a filter, a boost and a cap", per_s["rules"]
    yield "… with a scenario and rotate", per_s["rotate"]
    yield "One event, to the floor", events["event"]["per_s"] / events["floor"]["per_s"]
    yield "Latency on one connection, to the floor's", reads["alone"]["p50_ms"] / reads["floor, alone"]["p50_ms"]
    yield "The cost of rows, in plain lists", per_s["recommend"] / per_s["rows"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a folder with a subfolder for each data set")
    parser.add_argument("--save", action="store_true", help="make these the saved values")
    flags = parser.parse_args()
    name, results = SHOP if flags.data else "generated", Results(SAVED, again=True)
    saved = results.of("check").get(name, {"commit": "none", "figures": {}})
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(flags.data and flags.data / SHOP, Path(scratch))
    shown = Table(name, "Now", f"Saved ({saved['commit']})", "Change")
    for label, figure in found["figures"].items():
        before = saved["figures"].get(label)
        shown.add_row(label, f"{figure:.4g}", *([f"{before:.4g}", f"{figure / before - 1:+.0%}"] if before else []))
    show(shown)
    if flags.save:
        results.get_or_run("check", name, lambda: found)


if __name__ == "__main__":
    main()
