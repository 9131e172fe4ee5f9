"""Fits the ranker's built-in weights, on the training periods of several logs at once. Run it after changing a feature.

python -m benchmarks.built_in_ranker DATA [--examples FOLDER]
"""

import argparse
import pickle
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import data_sets as sets
from benchmarks.data_sets import DataSet
from splitrec.model.bundle.starter import starter_bundle
from splitrec.model.ranker.weights import Layers
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.settings import Settings
from splitrec.training.data.splits import live_start_us, split_for_test, tail_start_us
from splitrec.training.fit import Fitting
from splitrec.training.ranker import cases
from splitrec.training.ranker.examples import Examples
from splitrec.training.ranker.learning import learn

WEIGHTS = Path(__file__).parents[1] / "model" / "ranker" / "built_in.json"
# With the epochs that each network gets. amazon-garden and amazon-music are left out, as small logs to judge by.
LOGS = {
    sets.REES46: 3,
    sets.VIDEO: 10,
    sets.GLOBO: 3,
    sets.RETAIL: 2,
    sets.DESKDROP: 3,
    sets.YOOCHOOSE: 4,
    sets.BEAUTY: 5,
    sets.FOURSQUARE: 3,
    sets.TRIVAGO: 3,
}
_CASES = 4000, 5000, 2000, 2500  # of a log's validation events, its tail, its earlier events, and with no model
_DIGITS = 4


def examples_of(data_set: DataSet, data: Path) -> list[Examples]:
    """No event that a benchmark tests on is among them."""
    dataset = data_set.read(data)
    histories = dataset.histories
    end_us = live_start_us(histories)
    if data_set in sets.ALL + sets.PUBLISHED:
        histories = split_for_test(histories, "last").early
    histories = histories.where(histories.time_us <= end_us).compacted()
    fitting = Fitting(histories, Settings(epochs=LOGS[data_set]), dataset.items)
    found = fitting.ranker_examples(fitting.search().trained)
    untrained = Pipeline.of(starter_bundle())
    found.append(cases.tail_examples(untrained, histories, tail_start_us(histories), dataset.items, most=_CASES[-1]))
    rng = np.random.default_rng(0)
    return [some.take(rng.permutation(some.size)[:most]) for some, most in zip(found, _CASES, strict=True) if some]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each data set")
    parser.add_argument("--examples", type=Path, help="a folder that keeps each log's examples, to resume from")
    flags = parser.parse_args()
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for data_set in LOGS:
            if not (path := Path(flags.examples or scratch, data_set.name)).exists():
                print(data_set.name, flush=True)
                path.write_bytes(pickle.dumps(examples_of(data_set, flags.data)))
            found += pickle.loads(path.read_bytes())
    # A type's number means something else in each log.
    names = sorted({name for some in found for name in some.names if not re.search(r"(goal|type) \d", name)})
    weights = learn([some.with_features(names) for some in found])
    layers = Layers(*(array.round(_DIGITS) for array in weights.layers))
    # They serve at any traffic.
    WEIGHTS.write_bytes(
        replace(weights, layers=layers, usual_totals=np.zeros_like(weights.usual_totals)).pack() + b"\n"
    )


if __name__ == "__main__":
    main()
