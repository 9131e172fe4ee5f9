"""Items that training never met, placed by their titles and categories, against TF-IDF of the same text."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from benchmarks.results import Result
from splitrec.model.arrays import Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import feature_groups
from splitrec.model.ranking.request import Filters
from splitrec.model.topk import best
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import Case, Split
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.ranking import top_lists
from splitrec.training.features.content import describe
from splitrec.training.trained import Trained

_WITHHELD_SHARE, _CASES = 0.1, 3000
_HALF_LIVES = (1, 4, 16, 10**6)  # in events, of a past item's weight in the TF-IDF profile. The best is shown


def withhold(whole: Histories) -> Split:
    """Holds out every event on a tenth of the items. The targets are those that follow an event on another item."""
    rng = np.random.default_rng(0)
    is_withheld = (rng.random(len(whole.item_ids)) < _WITHHELD_SHARE)[whole.items]
    follows_other = (whole.steps > 0) & ~np.roll(is_withheld, 1)
    targets = np.sort(rng.permutation(np.flatnonzero(is_withheld & follows_other & ~whole.is_repeat))[:_CASES])
    return Split(whole, whole.where(~is_withheld).compacted(), targets)


def measure(whole: Histories, items: Catalog, fit: Callable[[Histories, Catalog], Trained]) -> Result:
    split = withhold(whole)
    trained = fit(split.early, describe(split.early.item_ids, items))
    new = describe([item for item in whole.item_ids if item not in trained.catalog.index], items)
    pipeline, both = trained.pipeline, trained.catalog.extended(new)
    for description in zip(new.ids, new.titles, new.categories, strict=True):
        pipeline.catalog.put(*description, available=True)
    targets = pipeline.catalog.indexes([whole.item_ids[item] for item in whole.items[split.targets]]).tolist()
    cases = [replace(case, target=at) for case, at in zip(split.cases, targets, strict=True)]

    def figures(lists: Sequence[Ints]) -> dict[str, float]:
        return metrics.means(metrics.target_ranks(lists, targets))

    rows = _tf_idf(both)
    by_half_life = (figures(_by_tf_idf(rows, len(trained.catalog), cases, events)) for events in _HALF_LIVES)
    return {
        "items": len(new),
        "cases": len(cases),
        "splitrec": figures(top_lists(pipeline, cases, False, Filters(candidates=new.ids))),
        "tf-idf": max(by_half_life, key=lambda own: own[metrics.HEADLINE]),
    }


def _tf_idf(catalog: Catalog) -> sparse.csr_array:
    numbers: dict[str, int] = {}
    cells = [
        (row, numbers.setdefault(feature, len(numbers)))
        for row, description in enumerate(zip(catalog.titles, catalog.categories, strict=True))
        for group in feature_groups(*description)
        for feature in group
    ]
    rows, columns = np.array(cells).T
    weights = np.log(len(catalog) / np.bincount(columns))[columns]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows].clip(min=1e-9)
    return sparse.csr_array((weights, (rows, columns)), shape=(len(catalog), len(numbers)))


def _by_tf_idf(rows: sparse.csr_array, first_new: int, cases: Sequence[Case], half_life: float) -> list[Ints]:
    cosines, lists = (rows[:first_new] @ rows[first_new:].T).toarray(), []
    for case in cases:
        weights = np.exp2(np.arange(-len(case.history), 0) / half_life)
        lists.append(first_new + best(weights @ cosines[case.history.items], metrics.DEPTH))
    return lists
