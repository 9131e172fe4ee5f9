"""The speed of all that users call, as in docs/performance.md. It needs Linux, two cores, wrk and redis-server.

python -m benchmarks.speed DATA [--parts PART ...] [--work FOLDER] [--peers-python PYTHON]
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import commands
from benchmarks.data_sets import events_in
from benchmarks.load import live_items, ratios, routes
from benchmarks.load.shop import Goods
from benchmarks.results import Result, add_results_flags, results_from
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers.events import read_log

GAMES, GARDEN, RETAIL, SHOP = "amazon-games", "amazon-garden", "online-retail", "rees46-electronics"
TRAINED, GENERATED = (GARDEN, SHOP, RETAIL), (100_000, 1_000_000)
MILLION = 1_000_000


class Bench:
    def __init__(self, data: Path, work: Path, peers_python: Path | None) -> None:
        self._data = data
        self._work = work
        self._peers_python = peers_python

    def parts(self) -> dict[str, Callable[[], Result]]:
        work = self._work
        found: dict[str, Callable[[], Result]] = {f"train {name}": partial(self._train, name) for name in TRAINED}
        found |= {f"train {size}": partial(commands.train_on_generated, size, work) for size in GENERATED}
        return found | {
            "small": lambda: ratios.measure(self._goods(GAMES), with_long_histories=True),
            "large": lambda: ratios.measure(self._goods(GAMES, MILLION), with_long_histories=False),
            "small routes": lambda: routes.measure(self._goods(SHOP)),
            "large routes": lambda: routes.measure(self._goods(SHOP, MILLION)),
            "live items": lambda: live_items.measure(self._bundle(SHOP), work),
            "small commands": lambda: commands.seconds(self._bundle(GARDEN), self._data / GARDEN, work),
            "large commands": lambda: commands.seconds(self._bundle(SHOP), self._data / SHOP, work),
            "bulk": lambda: commands.lists_from_store(self._bundle(GAMES), self._events(GAMES), work),
            **({"sasrec": partial(self._beside_sasrec, self._peers_python)} if self._peers_python else {}),
        }

    def _train(self, name: str) -> Result:
        return commands.train(self._work / name, *commands.files_of(self._data / name))

    def _bundle(self, name: str) -> Path:
        epochs = ["--epochs", 4] if name == GAMES else []
        return commands.trained_bundle(self._work / name, self._data / name, *epochs)

    def _events(self, name: str) -> Path:
        return events_in(self._data / name)

    def _goods(self, name: str, size: int | None = None) -> Goods:
        log = arrange(read_log(self._events(name)))[0]
        return Goods(self._bundle(name), log, size, self._work / f"{name}-{size or 'own'}")

    def _beside_sasrec(self, python: Path) -> Result:
        return commands.beside_sasrec(self._bundle(GAMES), self._events(GAMES), python.absolute())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each data set")
    parser.add_argument("--parts", nargs="+", choices=list(Bench(Path(), Path(), Path()).parts()), metavar="PART")
    parser.add_argument("--work", type=Path, help="a folder that keeps the bundles from one run to the next")
    parser.add_argument("--peers-python", type=Path, help="an interpreter with benchmarks/peers/requirements.txt")
    add_results_flags(parser)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := flags.work or Path(scratch)).mkdir(exist_ok=True)
        for name, measure in Bench(flags.data, work, flags.peers_python).parts().items():
            if name in (flags.parts or [name]):
                print(results_from(flags).get_or_run("speed", name, measure))


if __name__ == "__main__":
    main()
