"""Formats the saved results on reasons, baskets, variety and pauses as tables."""

from benchmarks import data_sets as sets
from benchmarks.diversity import VARIETIES
from benchmarks.pages import table
from benchmarks.results import Results
from benchmarks.time_scale import PAUSES_DAYS
from splitrec.training.evaluation.metrics import HEADLINE

_JUDGED = {
    "rows_that_fit": "Rows that fit",
    "with_because": "Items with a `because`",
    "because_fits": "… that fit it",
    "falls_without": "… that fall without it",
    "rows_recall": "Rows' recall",
    "fit_by_chance": "Fit by chance",
}
_COMPLETERS = {
    "together": "`together`",
    "together, unknown user": "… for an unknown user",
    "similar": "`/similar`",
    "counts": "Counts",
}


def tables(results: Results) -> dict[str, str]:
    saved = {each.name: results.of(each.name)["reasons"] for each in sets.JUDGED}
    judged = ([name, *(f"{own['judged'][key]:.0%}" for key in _JUDGED)] for name, own in saved.items())
    variety, pauses = [], []
    for name in (each.name for each in sets.TITLED):
        levels = [saved[name]["variety"][str(level)] for level in VARIETIES]
        variety.append([f"{name}: NDCG@10", *(f"{level[HEADLINE]:.4f}" for level in levels)])
        variety.append(["… near twins", *(f"{level['twins']:.0%}" for level in levels)])
        by_days = [saved[name]["pauses"][str(days)] for days in PAUSES_DAYS]
        pauses.append([f"{name}: rejoins its thread", *(f"{own['rejoins']:.0%}" for own in by_days)])
        pauses.append(["… the old interests' share", *(f"{own['old_share']:.0%}" for own in by_days)])
    baskets = [
        [size, f"{own['baskets']:,}", *(f"{own[key]:.4f}" for key in _COMPLETERS)]
        for size, own in results.of(sets.RETAIL.name)["together"].items()
        if size.isdigit()
    ]
    return {
        "judged": table(["Set", *_JUDGED.values()], judged),
        "together": table(["Items in the cart", "Baskets", *_COMPLETERS.values()], baskets),
        "variety": table(["`variety`", *map(str, VARIETIES)], variety),
        "pauses": table(["Days of the pause", *map(str, PAUSES_DAYS)], pauses),
    }
