"""An experiment's results, from the store's totals, and a verdict that claims no more than they show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from splitrec.model.times import format_time
from splitrec.service.experiments.activity import FIGURES, total_name, total_names
from splitrec.service.experiments.scenario import Experiment
from splitrec.service.experiments.statistics import ERROR_RATE, Sums, is_split_wrong, lift
from splitrec.service.stores.base import Store

Finding = Literal["not_enough_data", "unclear", "better", "worse"]


@dataclass
class Lift:
    estimate: Annotated[float | None, Field(description="0.1 is 10% more for a user than in the first variant")]
    low: Annotated[float | None, Field(description="Null, as is `high`, until there is enough data")]
    high: float | None
    finding: Finding


@dataclass
class VariantResult:
    name: str
    share: float
    users: int
    lists: int
    clicks: int
    goals: int
    value: float
    lift: Annotated[dict[str, Lift] | None, Field(description="Of `clicks`, `goals` and `value`; null in the first")]


@dataclass
class Results:
    started_at: str
    variants: list[VariantResult]
    verdict: Annotated[str, Field(description="For a person to read")]
    warnings: list[str]


@dataclass
class ResultsReply(Results):
    scenario: str = ""
    previous: Annotated[Results | None, Field(description="Those from before the variants last changed")] = field(
        default=None
    )


async def read_results(store: Store, experiment: Experiment) -> Results:
    names = total_names(experiment)
    return results_of(experiment, dict(zip(names, await store.read_totals(names), strict=True)))


def results_of(experiment: Experiment, totals: Mapping[str, float]) -> Results:
    def total(variant: int, name: str) -> float:
        return totals.get(total_name(experiment.id, variant, name), 0)

    def sums(variant: int, figure: str) -> Sums:
        return Sums(*(total(variant, name) for name in ("users", f"{figure}_users", figure, f"{figure}_squares")))

    def lift_of(variant: int, figure: str) -> Lift:
        error_rate = ERROR_RATE / (len(FIGURES) * (len(experiment.variants) - 1))
        estimate, low, high = lift(sums(0, figure), sums(variant, figure), error_rate)
        if low is None or high is None:
            return Lift(estimate, None, None, "not_enough_data")
        return Lift(estimate, low, high, "better" if low > 0 else "worse" if high < 0 else "unclear")

    variants = []
    for at, (name, share) in enumerate(experiment.variants):
        users, lists, clicks, goals = (round(total(at, own)) for own in ("users", "lists", "clicks", "goals"))
        lifts = {figure: lift_of(at, figure) for figure in FIGURES} if at else None
        variants.append(VariantResult(name, share, users, lists, clicks, goals, round(total(at, "value"), 6), lifts))
    started_at = format_time(experiment.started_us)
    if is_split_wrong([own.users for own in variants], [own.share for own in variants]):
        warning = "the split of users differs from the shares by more than chance. Do some variants' requests fail?"
        return Results(started_at, variants, "No verdict: the split of users differs from the shares.", [warning])
    return Results(started_at, variants, _verdict(variants), [])


def _verdict(variants: Sequence[VariantResult]) -> str:
    first, *others = variants
    if not others:
        return "There is one variant, so there is nothing to compare."
    lifts = [(own.name, figure, found) for own in others for figure, found in (own.lift or {}).items()]
    if all(found.finding == "not_enough_data" for *_, found in lifts):
        return "There is not enough data yet."
    clear = [
        f"{name} is {found.finding} than {first.name} in {figure} for a user: {found.estimate:+.1%}, "
        f"and probably between {found.low:+.1%} and {found.high:+.1%}."
        for name, figure, found in lifts
        if found.finding in ("better", "worse")
    ]
    if len(clear) == len(lifts):
        return " ".join(clear)
    if clear:
        return " ".join([*clear, "For the other figures there is not enough data yet."])
    return "No difference is beyond chance. Either there is none, or there is not enough data yet to see it."
