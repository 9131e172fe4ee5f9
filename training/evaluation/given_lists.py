"""Lists that another recommender has made, to be judged on the same events as the model's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.training.data.histories import Histories
from splitrec.training.data.readers.impressions import read_impressions
from splitrec.training.data.readers.log_columns import IN_ORDER, LogOptions
from splitrec.training.data.splits import Case
from splitrec.training.evaluation.metrics import DEPTH

ByUser = Mapping[str, Sequence[str]]
Given = Mapping[str, ByUser]  # by the recommender's name
MakeGiven = Callable[[Histories], Given]  # it takes the events that a recommender may learn from


def read_lists(path: Path, options: LogOptions) -> ByUser:
    """The columns are `user`, `item` and `rank`. Without the last, the rows' order counts."""
    rows = read_impressions(path, replace(options, time_col="", time_format=IN_ORDER, context_cols=()))
    lists: dict[str, list[str]] = {}
    for row in range(len(rows)) if rows.values is None else rows.values.argsort(kind="stable").tolist():
        lists.setdefault(rows.users[row] or "", []).append(rows.items[row] or "")
    return lists


def for_cases(given: Given, cases: Sequence[Case], vocabulary: Sequence[str], keep_seen: bool) -> dict[str, list[Ints]]:
    """Each recommender's top ten for each case, as indexes of the cases' vocabulary. Other items come after that."""
    index = {item: at for at, item in enumerate(vocabulary)} if given else {}

    def top(listed: Sequence[str], case: Case) -> Ints:
        items = np.array([index.setdefault(item, len(index)) for item in dict.fromkeys(listed)], np.int64)
        return (items if keep_seen else items[~np.isin(items, case.history.items)])[:DEPTH]

    return {name: [top(lists.get(case.user, ()), case) for case in cases] for name, lists in given.items()}
