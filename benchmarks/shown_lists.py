"""Re-ranking shown lists, and first lists given their context, on trivago: `python -m benchmarks.shown_lists DATA`."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data_sets import TRIVAGO
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.data.splits import split_at
from splitrec.training.evaluation.shown_and_first import judge_first_lists, judge_reranking
from splitrec.training.export.onnx_export import exported_pipeline
from splitrec.training.fit import Fitting
from splitrec.training.train import known_by_then

RERANKING, FIRST_LISTS = "Re-ranking shown lists, MRR", "First lists, NDCG@10"
FIRST_BY_EVENTS = "First lists, with no impressions, NDCG@10"


def measure(data: Path, task: str) -> Result:
    """Training ends before the newest fifth of the lists, or before the newest two fifths of the events."""
    impressions = None if task == FIRST_BY_EVENTS else data / TRIVAGO.name / "impressions.csv.gz"
    options = LogOptions(context_cols=["query", "country"])
    dataset = read_dataset(DataFiles(TRIVAGO.events(data), TRIVAGO.items(data), options, impressions=impressions))
    histories = dataset.histories
    times_us = [shown.impression.time_us for shown in histories.shown] if task == RERANKING else histories.time_us
    split = split_at(histories, int(np.quantile(times_us, 4 / 5 if task == RERANKING else 3 / 5, method="lower")))
    trained = Fitting(split.early, Settings(), known_by_then(split.early, dataset.items)).run()
    judge = judge_reranking if task == RERANKING else judge_first_lists
    found = judge(exported_pipeline(trained), split, dataset.items)
    assert found
    return found.model_dump()


def tables(results: Results) -> dict[str, str]:
    def row(task: str) -> list[str]:
        found = results.of(TRIVAGO.name)[task]
        baseline, figure = max(found["baselines"].items(), key=lambda pair: pair[1])
        return [
            task,
            f"{found['cases']:,}",
            f"{found['model']:.3f}",
            baseline,
            f"{figure:.3f}",
            f"{found['margin']:.3f}",
        ]

    header = ["Task", "Cases", "splitrec", "Best baseline", "Its figure", "95% margin of the difference"]
    return {"shown lists": table(header, map(row, (RERANKING, FIRST_LISTS, FIRST_BY_EVENTS)))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    add_results_flags(parser)
    flags = parser.parse_args()
    for task in (RERANKING, FIRST_LISTS, FIRST_BY_EVENTS):
        print(results_from(flags).get_or_run(TRIVAGO.name, task, partial(measure, flags.data, task)))


if __name__ == "__main__":
    main()
