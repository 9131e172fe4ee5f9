"""Simulated experiments, looked at all the while, to measure the error rate and the users that a verdict takes.

python -m benchmarks.experiments [--results FOLDER]
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from splitrec.model.arrays import Ints
from splitrec.service.experiments.activity import total_name
from splitrec.service.experiments.results import Lift, results_of
from splitrec.service.experiments.scenario import Experiment

_VISITS_FOR_A_USER = 2
_NULLS = {
    "Halves": ([0.5, 0.5], 1.5),
    "Halves, wilder values": ([0.5, 0.5], 2.5),
    "Nine to one": ([0.9, 0.1], 1.5),
    "One to nine, wilder values": ([0.1, 0.9], 2.5),
    "Four variants": ([0.25] * 4, 1.5),
}


def simulate(
    seed: int, shares: Sequence[float], users: int, looks: int, lift: float = 0, sigma: float = 1.5
) -> Iterator[tuple[int, list[dict[str, Lift]]]]:
    """At each look, the users so far and each later variant's lifts. Those variants get `lift` more of everything.

    Some users come far more often than others. A visit has 0.3 clicks and 0.03 purchases, of log-normal value.
    """
    rng, visits = np.random.default_rng(seed), _VISITS_FOR_A_USER * users
    activity = rng.lognormal(0, 1, users).cumsum()
    who = activity.searchsorted(rng.random(visits) * activity[-1])
    variants = rng.choice(len(shares), users, p=shares)[who]
    scale = 1 + lift * (variants > 0)
    goals = rng.random(visits) < 0.03 * scale
    figures = {"clicks": rng.poisson(0.3 * scale), "goals": goals, "value": goals * rng.lognormal(3, sigma, visits)}
    order, ends = who.argsort(kind="stable"), np.linspace(0, visits - 1, looks + 1, dtype=np.int64)[1:]
    steps = {"users": _running(np.ones(visits), who, order) == 1}
    for name, amounts in figures.items():
        after = _running(amounts, who, order)
        before = after - amounts
        is_first = (amounts > 0) & (_running(amounts > 0, who, order) == 1)
        steps |= {name: amounts, f"{name}_users": is_first, f"{name}_squares": after**2 - before**2}
    totals = {
        total_name("", variant, name): (step * (variants == variant)).cumsum()[ends].tolist()
        for variant in range(len(shares))
        for name, step in steps.items()
    }
    experiment = Experiment("", 0, [(str(at), share) for at, share in enumerate(shares)])
    for look in range(looks):
        found = results_of(experiment, {name: own[look] for name, own in totals.items()}).variants
        yield sum(own.users for own in found), [own.lift for own in found if own.lift]


def _running(amounts: NDArray[np.generic], who: Ints, order: Ints) -> NDArray[np.float64]:
    """Each visit's user's total, with that visit."""
    own, users = amounts[order].astype(np.float64), who[order]
    totals, found = own.cumsum(), np.empty(len(own))
    found[order] = totals - (totals - own)[users.searchsorted(users)]
    return found


def false_verdicts(shares: Sequence[float], sigma: float, runs: int, users: int, looks: int) -> Result:
    """The share of A/A experiments in which any figure is ever called better or worse."""

    def is_wrong(seed: int) -> bool:
        lifts = (own for _, by_variant in simulate(seed, shares, users, looks, 0, sigma) for own in by_variant)
        return any(found.finding in ("better", "worse") for own in lifts for found in own.values())

    return {"share": sum(map(is_wrong, range(runs))) / runs}


def planted(runs: int, users: int, looks: int, lift: float = 0.1) -> Result:
    """For each figure: how often its interval always held the lift, and the users by which it was found."""
    needed, missed = {name: [np.inf] * runs for name in ("clicks", "goals", "value")}, dict[str, set[int]]()
    for seed in range(runs):
        for so_far, (lifts,) in simulate(seed, [0.5, 0.5], users, looks, lift, sigma=1):
            for name, found in lifts.items():
                if found.low is not None and found.high is not None and not found.low <= lift <= found.high:
                    missed.setdefault(name, set()).add(seed)
                if found.finding == "better":
                    needed[name][seed] = min(needed[name][seed], so_far)
    return {
        name: {"covered": 1 - len(missed.get(name, ())) / runs}
        | {key: min(sorted(own)[int(share * runs)], users) for key, share in (("half", 0.5), ("most", 0.8))}
        for name, own in needed.items()
    }


def tables(results: Results) -> dict[str, str]:
    saved = results.of("experiments")
    found = {name: saved["planted"][name] for name in ("clicks", "goals", "value")}
    return {
        "false verdicts": table(
            ["Shares", "Ever a verdict"], ([name, f"{saved[name]['share']:.1%}"] for name in _NULLS)
        ),
        "planted": table(
            ["Figure", "Always covered", "Users, for half of the runs", "… for four in five"],
            (
                [name, f"{own['covered']:.0%}", *(f"{round(own[key], -3):,.0f}" for key in ("half", "most"))]
                for name, own in found.items()
            ),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_results_flags(parser)
    results = results_from(parser.parse_args())
    for name, (shares, sigma) in _NULLS.items():
        print(results.get_or_run("experiments", name, partial(false_verdicts, shares, sigma, 1000, 25_000, 200)))
    print(results.get_or_run("experiments", "planted", partial(planted, 100, 700_000, 400)))


if __name__ == "__main__":
    main()
