"""An evaluation as text."""

from collections.abc import Iterable, Sequence

from splitrec.training.evaluation.evaluate import MODEL, Evaluation
from splitrec.training.evaluation.judge import NEAREST
from splitrec.training.evaluation.metrics import HEADLINE
from splitrec.training.evaluation.reason_metrics import ABSENCE_DAYS, ENOUGH, LENGTH, ReasonMetrics
from splitrec.training.evaluation.shown_and_first import Comparison
from splitrec.training.evaluation.thread_metrics import LONG_HISTORY, ThreadMetrics

_NAMES = {"precision": "Precision", "recall": "Recall", "ndcg": "NDCG", "mrr": "MRR"}
_SPLITS = {
    "last": "each user's last event is held out",
    "time": "the newest tenth of the log is held out, and one event of each user in it is judged",
    "live": "the end of the log is replayed in time order",
}


def print_evaluation(result: Evaluation) -> None:
    print(heading(result), end="\n\n")
    _print_table(figure_rows(result))
    print("", *thread_lines(result.threads), *reason_lines(result.reasons), *remarks(result), sep="\n")


def heading(result: Evaluation) -> str:
    seen = "kept" if result.keep_seen else "removed"
    if live := result.live:
        kind = f" of the type {live.goal!r}" if live.goal else ""
        replayed = f"{live.events:,} events replayed, over {live.hours:,.1f} hours"
        return f"{replayed}: {result.cases:,}{kind} judged, whole catalog ranked, seen items {seen}"
    return f"{result.cases:,} held-out events, whole catalog ranked, seen items {seen}"


def figure_rows(result: Evaluation) -> list[list[str]]:
    models = result.models
    rows = [
        [f"{label}@{k}", *(f"{scored.figures[f'{name}@{k}']:.4f}" for scored in models.values())]
        for k in (5, 10)
        for name, label in _NAMES.items()
    ]
    rows.append(["95% interval of NDCG@10", *(f"+/-{scored.margins[HEADLINE]:.4f}" for scored in models.values())])
    rows.append(["Catalog coverage", *(f"{scored.coverage:.1%}" for scored in models.values())])
    rows.append(["NDCG@10 by group (events)"])
    rows += [
        [f"  {group} ({size:,})", *(f"{scored.groups[group]:.4f}" for scored in models.values())]
        for group, size in result.groups.items()
    ]
    return [["", *models], *rows]


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    for label, *cells in rows:
        print("  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())


def thread_lines(threads: ThreadMetrics) -> Iterable[str]:
    yield f"A user has {threads.per_user:.1f} threads on average."
    if threads.with_several_items is not None:
        share = threads.with_several_items
        yield f"In histories of {LONG_HISTORY} events or more, {share:.0%} of threads hold several items."
    if threads.same_category_within is not None and threads.same_category_across is not None:
        yield (
            f"Two items share a category {threads.same_category_within:.1%} of the time within a thread, "
            f"and {threads.same_category_across:.1%} across threads."
        )
    if threads.adjusted_rand_index is not None:
        yield f"Agreement with the known threads (adjusted Rand index): {threads.adjusted_rand_index:.3f}"


def reason_lines(reasons: ReasonMetrics | None) -> Iterable[str]:
    if not reasons:
        return
    yield (
        f"Reasons, for {reasons.users:,} users who come back after {ABSENCE_DAYS} days. An item fits another if it is "
        f"among its {NEAREST} nearest by words or by users, as {reasons.fit_by_chance:.0%} are by chance:"
    )
    shares = {
        f"of rows have at least {ENOUGH} of {LENGTH} items that fit the row's `because`": reasons.rows_that_fit,
        "of recommended items have a `because`": reasons.with_because,
        "of those fit it": reasons.because_fits,
        "of those fall when its event is removed": reasons.falls_without,
        "of held-out events on items new to the user are in one of their rows": reasons.rows_recall,
    }
    yield from (f"{share:>6.0%} {text}" for text, share in shares.items() if share is not None)


def _compared(start: str, found: Comparison) -> str:
    baselines = ", ".join(f"{figure:.4f} for {name}" for name, figure in found.baselines.items())
    return f"{start} {found.model:.4f} +/-{found.margin:.4f}, against {baselines}."


def remarks(result: Evaluation) -> Iterable[str]:
    yield f"The split is '{result.split}': {_SPLITS[result.split]}."
    for name, lead in result.leads.items():
        finding = "beyond noise" if lead.beyond_noise else "within noise"
        yield f"Against '{name}', NDCG@10 differs by {lead.difference:+.4f} +/-{lead.margin:.4f}: {finding}."
    if found := result.reranking:
        yield _compared(f"Re-ranking {found.cases:,} lists that were shown and clicked gives an MRR of", found)
    if found := result.first_lists:
        yield _compared(f"Given their context, {found.cases:,} users' first lists have an NDCG@10 of", found)
    for name, half_life in result.live.half_lives.items() if result.live else ():
        yield f"The best half-life for '{name}' was {half_life}."
    if result.unknown_targets:
        yield f"{result.unknown_targets:,} held-out items are new to the model, and count as misses."
    if result.repeated_targets and not result.keep_seen:
        yield f"{result.repeated_targets:,} held-out items were had before, and count as misses without --keep-seen."
    leader = max(result.models, key=lambda name: result.models[name].figures[HEADLINE])
    if leader != MODEL:
        yield f"On this log, the baseline '{leader}' has a higher NDCG@10 than the model."
