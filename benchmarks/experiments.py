"""Simulated experiments, looked at all the while, to measure the error rate and the users that a verdict takes.

python -m benchmarks.experiments [--results FOLDER]
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from splitrec.model.arrays import Ints
from splitrec.service.experiments.reports import Lift
from splitrec.service.experiments.results import results_of
from splitrec.service.experiments.scenario import Experiment
from splitrec.service.experiments.totals import FIGURES, SUMS, bands, total_name

Numbers = NDArray[np.float64]

_VISITS_FOR_A_USER, _CLICKS, _PURCHASES = 2, 0.3, 0.03  # the last two are for a visit
_FIRST_LOOK = 60  # visits
_BROKEN = "A variant that gets no clicks"


class Shop(NamedTuple):
    shares: Sequence[float] = (0.5, 0.5)
    sigma: float = 1.5  # of the logarithm of a purchase's value
    lift: float = 0  # the later variants get so much more of everything
    is_dirty: bool = False  # whether it has bots, barcodes for values, and erasures


_NULLS = {
    "Halves": Shop(),
    "Halves, wilder values": Shop(sigma=2.5),
    "Halves, with bots, barcodes and erasures": Shop(is_dirty=True),
    "Nine to one, with those": Shop((0.9, 0.1), is_dirty=True),
    "One to nine, wilder values": Shop((0.1, 0.9), 2.5),
    "Four variants": Shop((0.25,) * 4),
}


def simulate(seed: int, shop: Shop, users: int, looks: int) -> Iterator[tuple[int, list[dict[str, Lift]]]]:
    """At each look, the users so far and each later variant's lifts. The looks are spaced geometrically, by visits.

    Some users come far more often than others.
    """
    rng, visits = np.random.default_rng(seed), _VISITS_FOR_A_USER * users
    rates = rng.lognormal(0, 1, users)
    rates *= _VISITS_FOR_A_USER / rates.mean()
    variants, who = rng.choice(len(shop.shares), users, p=shop.shares), rng.choice(users, visits, p=rates / rates.sum())
    scale = 1 + shop.lift * (variants[who] > 0)
    goals = rng.random(visits) < _PURCHASES * scale
    figures: list[Any] = [rng.poisson(_CLICKS * scale), goals, goals * rng.lognormal(3, shop.sigma, visits)]
    erased_at = np.full(users, visits)
    if shop.is_dirty:
        is_bot = (rng.random(users) < 0.003)[who]
        figures[0] = figures[0] + is_bot * rng.integers(3000, size=visits)
        figures[2] = np.where(goals & (rng.random(visits) < 0.005), 4e12, figures[2])
        erased_at = rng.integers(20 * visits, size=users)
    experiment = Experiment("", 0, [(str(at), share) for at, share in enumerate(shop.shares)])
    for end in np.geomspace(_FIRST_LOOK, visits, looks).astype(int).tolist():
        (joined,) = ((np.bincount(who[:end], minlength=users) > 0) & (erased_at >= end)).nonzero()
        sums = [np.bincount(who[:end], amounts[:end], users)[joined].astype(float) for amounts in figures]
        found = results_of(experiment, _totals(variants[joined], sums, len(shop.shares))).variants
        yield len(joined), [variant.lift for variant in found if variant.lift]


def _totals(variants: Ints, figures: Sequence[Numbers], count: int) -> dict[str, float]:
    """What the store would hold for these users."""
    users = np.bincount(variants, minlength=count).tolist()
    totals = {total_name("", variant, "users"): total for variant, total in enumerate(users)}
    for figure, by_user in zip(FIGURES, figures, strict=True):
        (some,) = by_user.nonzero()
        amounts, (names, lowest) = by_user[some], zip(*reversed(list(bands(figure).items())), strict=True)
        cells = (np.searchsorted(lowest, amounts, "right") - 1).clip(min=0) * count + variants[some]
        for part, added in zip(SUMS, (amounts, None, amounts**2), strict=True):
            for cell, total in enumerate(np.bincount(cells, added).tolist()):
                if total:
                    totals[total_name("", cell % count, figure + names[cell // count] + part)] = total
    return totals


def false_verdicts(shop: Shop, runs: int, users: int, looks: int) -> Result:
    """The share of A/A experiments in which any figure is ever called better or worse."""

    def is_wrong(seed: int) -> bool:
        by_figure = (lifts for _, by_variant in simulate(seed, shop, users, looks) for lifts in by_variant)
        return any(found.finding in ("better", "worse") for lifts in by_figure for found in lifts.values())

    return {"share": sum(map(is_wrong, range(runs))) / runs}


def planted(shop: Shop, runs: int, users: int, looks: int) -> Result:
    """For each figure: how often its interval always held the lift, and the users by which it was found."""
    needed, missed = {name: [users] * runs for name in FIGURES}, dict[str, set[int]]()
    for seed in range(runs):
        for so_far, (lifts,) in simulate(seed, shop, users, looks):
            for name, found in lifts.items():
                if found.low is not None and found.high is not None and not found.low <= shop.lift <= found.high:
                    missed.setdefault(name, set()).add(seed)
                if found.finding == ("better" if shop.lift > 0 else "worse"):
                    needed[name][seed] = min(needed[name][seed], so_far)
    return {
        name: {"covered": 1 - len(missed.get(name, ())) / runs}
        | {key: sorted(counts)[int(share * runs)] for key, share in (("half", 0.5), ("most", 0.8))}
        for name, counts in needed.items()
    }


def tables(results: Results) -> dict[str, str]:
    saved = results.of("experiments")

    def row(name: str, found: Result, digits: int) -> list[str]:
        users = (f"{round(found[key], digits):,.0f}" for key in ("half", "most"))
        return [name, f"{found['covered']:.0%}", *users]

    rows = [row(f"10% more {name}", saved["planted"][name], -3) for name in FIGURES]
    header = ["The variant has", "Always covered", "Users, for half of the runs", "… for four in five"]
    return {
        "false verdicts": table(
            ["Shares", "Ever a verdict"], ([name, f"{saved[name]['share']:.1%}"] for name in _NULLS)
        ),
        "planted": table(header, [*rows, row("No clicks", saved[_BROKEN]["clicks"], -1)]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_results_flags(parser)
    run = partial(results_from(parser.parse_args()).get_or_run, "experiments")
    print(run(_BROKEN, partial(planted, Shop(lift=-1), 100, 2000, 60)))
    print(run("planted", partial(planted, Shop(sigma=1, lift=0.1), 40, 700_000, 150)))
    for name, shop in _NULLS.items():
        print(run(name, partial(false_verdicts, shop, 500, 25_000, 60)))


if __name__ == "__main__":
    main()
