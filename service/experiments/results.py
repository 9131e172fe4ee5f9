"""An experiment's results, from the store's totals, and a verdict that claims no more than they show."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from pydantic import TypeAdapter

from splitrec.model.times import format_time
from splitrec.service.experiments.reports import Attributed, Finished, Lift, Results, VariantResult
from splitrec.service.experiments.scenario import Experiment, Scenario
from splitrec.service.experiments.statistics import ERROR_RATE, Sums, is_split_wrong, lift, most_capped
from splitrec.service.experiments.totals import FIGURES, SUMS, UNBANDED, all_bands, bands, total_name, total_names
from splitrec.service.stores.base import Store

Totals = Callable[[str], float]  # a variant's, by name

_FINISHED = TypeAdapter(Finished)


async def read_results(store: Store, experiment: Experiment) -> Results:
    """Most bands have no users, so their other sums are not read."""

    async def read(names: list[str]) -> dict[str, float]:
        return dict(zip(names, await store.read_totals(names), strict=True)) if names else {}

    totals = await read(total_names(experiment.id, len(experiment.variants), parts=["_users"]))
    used = [name.removesuffix("_users") for name, users in totals.items() if users and name.endswith("_users")]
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
    def total_of(variant: int, name: str) -> float:
        return totals.get(total_name(experiment.id, variant, name), 0)

    by_variant: list[Totals] = [partial(total_of, variant) for variant in range(len(experiment.variants))]
    capped = {figure: _capped(by_variant, figure) for figure in FIGURES}
    variants = []
    for at, ((name, share), total) in enumerate(zip(experiment.variants, by_variant, strict=True)):
        clicks, goals, value = (_whole(total, figure) for figure in FIGURES)
        counts = round(total("users")), round(total("lists")), round(clicks), round(goals)
        lifts = {figure: _lift(sums[0], sums[at], len(sums)) for figure, sums in capped.items()} if at else None
        attributed = Attributed(round(total("attributed_goals")), round(total("attributed_value"), 6))
        variants.append(VariantResult(name, share, *counts, round(value, 6), lifts, attributed))
    started_at = format_time(experiment.started_us)
    if is_split_wrong([variant.users for variant in variants], [variant.share for variant in variants]):
        warning = "the split of users differs from the shares by more than chance. Do some variants' requests fail?"
        return Results(started_at, variants, "No verdict: the split of users differs from the shares.", [warning])
    return Results(started_at, variants, _verdict(variants), [])


def _whole(total: Totals, figure: str) -> float:
    """A band that its users have left may still hold what rounding left of their figures."""
    names = (figure + band for band in all_bands(figure))
    return sum(total(name) for name in names if total(f"{name}_users"))


def _capped(by_variant: Sequence[Totals], figure: str) -> list[Sums]:
    """Each variant's sums, with the few highest users' figures cut down to one cap. Negative ones count as none."""
    users = {band: sum(total(f"{figure}{band}_users") for total in by_variant) for band, _ in bands(figure)}
    (_, cap), *lower = bands(figure)
    above, most = next(iter(users.values())), most_capped(sum(users.values()))
    for band, lowest in lower:
        if (above := above + users[band]) > most:
            break
        cap = lowest

    def sums_of(total: Totals) -> Sums:
        nonzero = amounts = squares = 0.0
        for band, lowest in ((UNBANDED, 0), *bands(figure)):
            if not total(f"{figure}{band}_users"):
                continue
            amount, count, square = (total(figure + band + part) for part in SUMS)
            if lowest >= cap:
                amount, square = cap * count, cap**2 * count
            nonzero += count
            amounts += amount
            squares += square
        return Sums(total("users"), nonzero, amounts, squares)

    return list(map(sums_of, by_variant))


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
