"""Which of a user's own items an event of some type will be on: what they will buy, of all that they have looked at.

A small network of its own answers this from when and how each item was had. It knows no item, so it serves for new ones
as well as for trained ones.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.history import SAME_VISIT_S

HIDDEN = 16


def feature_count(types: int) -> int:
    return 8 + 2 * types


def own_item_features(items: Ints, age_s: Floats, rows: Ints, values: Floats, types: int) -> tuple[Ints, Floats]:
    """Each distinct item's newest event in a history, newest first, and the item's features [items, features].

    `rows` and `values` are as `KnownTypes.encode` gives them.
    """
    _, events_ago, which = np.unique(items[::-1], return_index=True, return_inverse=True)
    by_type = np.bincount(which * types + rows[::-1], minlength=len(events_ago) * types).reshape(-1, types)
    order = events_ago.argsort()
    events_ago, by_type, ranks = events_ago[order], by_type[order], np.arange(len(order))
    newest = len(items) - 1 - events_ago
    ages = np.log1p(age_s[newest]) / 5
    columns = [np.log1p(ranks) / 2, ranks == 0, np.log1p(events_ago) / 2, ages, ages[0].repeat(len(ages))]
    columns += [age_s[newest] < SAME_VISIT_S, np.log(by_type.sum(1)), values[newest]]
    return newest, np.column_stack([*columns, np.log1p(by_type), np.eye(types)[rows[newest]]]).astype(np.float32)


class OwnItemWeights(NamedTuple):
    """Training gives these as tensors. The first three have a row for each type."""

    linear: Any  # [types, features]
    hidden_bias: Any  # [types, HIDDEN]
    output: Any  # [types, HIDDEN]
    hidden: Any  # [features, HIDDEN]

    def logits(self, features: Any, kind: Any, library: ModuleType = np) -> Any:
        """The log-odds [..., items] that an event of this type is on each item, against on any that the user lacks."""
        hidden = library.tanh(features @ self.hidden + self.hidden_bias[kind][..., None, :])
        return (features @ self.linear[kind][..., None] + hidden @ self.output[kind][..., None])[..., 0]
