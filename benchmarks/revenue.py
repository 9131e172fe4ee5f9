"""What `weigh_by=price` gains in value and costs in hits, in a live replay: `python -m benchmarks.revenue DATA`."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data_sets import REES46
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from splitrec.model.attributes.values import PRICE
from splitrec.model.attributes.weighing import Weighing
from splitrec.model.errors import NotFoundError
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.settings import Settings
from splitrec.training.data.splits import split_for_test
from splitrec.training.evaluation.live_replay import LiveReplay
from splitrec.training.export.onnx_export import exported_pipeline
from splitrec.training.fit import Fitting
from splitrec.training.train import known_by_then

NAME = "weighed by price"
POWERS = (0, 0.25, 0.5, 1)


def measure(data: Path) -> Result:
    dataset = REES46.read(data)
    split = split_for_test(dataset.histories, "live")
    pipeline = exported_pipeline(Fitting(split.early, Settings(), known_by_then(split.early, dataset.items)).run())
    catalog, hits, values = pipeline.catalog, np.zeros(len(POWERS)), np.zeros(len(POWERS))
    for cases in LiveReplay(pipeline, split, dataset.items).cases(RecommendRequest(None, 0)):
        for at, power in enumerate(POWERS):
            requests = [request._replace(weighing=Weighing(PRICE, power)) for request in cases.requests]
            rankings = pipeline.recommend(requests, cases.states, cases.histories)
            for target, rows in zip(cases.targets.tolist(), rankings, strict=True):
                assert not isinstance(rows, NotFoundError)
                if any(entry.item == catalog.ids[target] for entry in rows[0].items):
                    hits[at] += 1
                    values[at] += catalog.fields.columns[PRICE].numbers[target]
    return {"cases": len(split.targets), "hits": hits.tolist(), "values": values.tolist()}


def tables(results: Results) -> dict[str, str]:
    found = results.of(REES46.name)[NAME]
    rows = (
        [REES46.name, f"{power:g}", *(f"{found[name][at] / found[name][0]:.2f}" for name in ("hits", "values"))]
        for at, power in enumerate(POWERS)
        if power
    )
    return {"revenue": table(["Log", "`weigh_power`", "Hits", "Their value"], rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    add_results_flags(parser)
    flags = parser.parse_args()
    print(results_from(flags).get_or_run(REES46.name, NAME, partial(measure, flags.data)))


if __name__ == "__main__":
    main()
