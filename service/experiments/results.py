"""An experiment's results, from the store's totals, and a verdict that claims no more than they show."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from splitrec.model.times import format_time
from splitrec.service.experiments.reports import Attributed, Finished, Lift, Results, VariantResult
from splitrec.service.experiments.scenario import Experiment, Scenario
from splitrec.service.experiments.statistics import ERROR_RATE, Sums, is_split_wrong, lift, most_capped
from splitrec.service.experiments.totals import FIGURES, NEGATIVE, SUMS, UNBANDED, bands, total_names
from splitrec.service.stores.base import Store

_FINISHED = TypeAdapter(Finished)


class _Band(NamedTuple):
    """In the order of `SUMS`."""

    amount: float
    users: float
    squares: float


Totals = dict[str, float]  # those of one variant that are not zero, by name
Bands = dict[str, _Band]  # those of one variant's figure that have users, by name


async def read_results(store: Store, experiment: Experiment) -> Results:
    """Most bands have no users, so their other sums are not read."""

    async def read(names: Sequence[str]) -> dict[str, float]:
        found = await store.read_totals(names) if names else []
        return {name: total for name, total in zip(names, found, strict=True) if total}

    totals = await read(total_names(experiment.id, len(experiment.variants), parts=("_users",)))
    used = [name.removesuffix("_users") for name in totals if name.endswith("_users")]
    return results_of(experiment, totals | await read([band + part for band in used for part in SUMS]))


async def read_ended(store: Store, scenario: Scenario) -> list[Finished]:
    """The newest first. That one may have had a single variant."""
    found = []
    for past in scenario.ended:
        if past.imported:
            found.append(_FINISHED.validate_python(past.imported))
        else:
            results = vars(await read_results(store, past))
            found.append(Finished(**results, ended_at=format_time(past.ended_us), kept=past.kept, given=past.given))
    return found


def results_of(experiment: Experiment, totals: Mapping[str, float]) -> Results:
    by_variant: list[Totals] = [{} for _ in experiment.variants]
    for name, total in totals.items():
        if total:
            _, variant, own_name = name.split(":")
            by_variant[int(variant)][own_name] = total
    wholes, capped = {}, {}
    for figure in FIGURES:
        used = [_used_bands(own, figure) for own in by_variant]
        cap = _cap(used, figure)
        wholes[figure] = [sum(band.amount for band in own.values()) for own in used]
        capped[figure] = [_capped(by_variant[at].get("users", 0), own, figure, cap) for at, own in enumerate(used)]
    variants = []
    for at, ((name, share), own) in enumerate(zip(experiment.variants, by_variant, strict=True)):
        clicks, goals, value = (wholes[figure][at] for figure in FIGURES)
        counts = round(own.get("users", 0)), round(own.get("lists", 0)), round(clicks), round(goals)
        lifts = {figure: _lift(sums[0], sums[at], len(sums)) for figure, sums in capped.items()} if at else None
        attributed = Attributed(round(own.get("attributed_goals", 0)), round(own.get("attributed_value", 0), 6))
        variants.append(VariantResult(name, share, *counts, round(value, 6), lifts, attributed))
    started_at = format_time(experiment.started_us)
    if is_split_wrong([variant.users for variant in variants], [variant.share for variant in variants]):
        warning = "the split of users differs from the shares by more than chance. Do some variants' requests fail?"
        return Results(started_at, variants, "No verdict: the split of users differs from the shares.", [warning])
    return Results(started_at, variants, _verdict(variants), [])


def _used_bands(totals: Totals, figure: str) -> Bands:
    """A band that its users have left may still hold what rounding left of their figures."""
    used = (name.removesuffix("_users") for name in totals if name.startswith(figure) and name.endswith("_users"))
    return {name.removeprefix(figure): _Band(*(totals.get(name + part, 0) for part in SUMS)) for name in used}


def _cap(by_variant: Sequence[Bands], figure: str) -> float:
    """The amount that the few highest users' figures are cut down to."""
    users: dict[str, float] = {}
    for own in by_variant:
        for name in own.keys() - {UNBANDED, NEGATIVE}:
            users[name] = users.get(name, 0) + own[name].users
    (highest, cap), *lower = bands(figure).items()
    above, most = users.get(highest, 0), most_capped(sum(users.values()))
    for name, lowest in lower:
        if (above := above + users.get(name, 0)) > most:
            break
        cap = lowest
    return cap


def _capped(users: float, own: Bands, figure: str, cap: float) -> Sums:
    """A negative figure counts as none."""
    nonzero = amounts = squares = 0.0
    for name, band in own.items():
        if name != NEGATIVE:
            is_capped = bands(figure).get(name, 0) >= cap
            nonzero += band.users
            amounts += cap * band.users if is_capped else band.amount
            squares += cap**2 * band.users if is_capped else band.squares
    return Sums(users, nonzero, amounts, squares)


def _lift(first: Sums, other: Sums, variants: int) -> Lift:
    estimate, low, high = lift(first, other, ERROR_RATE / (len(FIGURES) * (variants - 1)))
    if low is None or high is None:
        return Lift(estimate, None, None, "not_enough_data")
    return Lift(estimate, low, high, "better" if low > 0 else "worse" if high < 0 else "unclear")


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
