"""A simulated shop that is retrained on its own lists: `python -m benchmarks.position_bias`.

Shoppers click an item by its true appeal, times a chance of looking that falls with its position. The real service and
the real `retrain` see only the impressions and the clicks. One arm reports no positions, so nothing can be corrected.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import commands
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from harness.servers import Server, serving, wait_until

DATA_SET = "position-bias"
ARMS = {"With positions": True, "Without": False}
SEEDS = (2, 3)
ROUNDS = 20
_CATEGORIES, _FIRST_ITEMS, _NEW_ITEMS = 4, 160, 8  # the last is for each round
_WAVES, _SHOPPERS = 3, 200  # in a round, and in a wave. The counts catch up between waves
_LOOKED_AT = 1 / np.arange(1, 11)
_OTHER_CATEGORY = 0.1  # what is left of an item's appeal to someone who came for another
_GOOD = 0.5  # about a tenth of the items have more appeal
_DAY_S = 86_400


class Shop:
    def __init__(self, server: Server, seed: int, reports_positions: bool) -> None:
        self._server = server
        self._reports_positions = reports_positions
        self._rng = np.random.default_rng(seed)
        self.appeals = self._rng.beta(1.2, 4, _FIRST_ITEMS + ROUNDS * _NEW_ITEMS)
        self._size = 0

    def round(self, number: int, start_s: int) -> Result:
        """Its true rate of clicks, and the items that were listed for their own sake."""
        added = range(self._size, _FIRST_ITEMS + number * _NEW_ITEMS)
        items = [{"item": item, "categories": [f"aisle {item % _CATEGORIES}"], "added_at": start_s} for item in added]
        self._server.put("/items", json=items).raise_for_status()
        self._size, rates, listed = added.stop, [], np.zeros(len(self.appeals))
        for wave in range(_WAVES):
            for rate, chosen in self._wave(f"{number}-{wave}", start_s + wave * _DAY_S // _WAVES):
                rates.append(rate)
                listed[chosen] += 1
            time.sleep(0.8)
        is_listed = listed >= len(rates) / _CATEGORIES / 2  # for half of its category's shoppers
        return {"clicks": float(np.mean(rates)), "listed": np.flatnonzero(is_listed).tolist()}

    def _wave(self, name: str, start_s: int) -> Iterator[tuple[float, list[int]]]:
        """Each shopper comes by two items of one category, whatever their appeal, and is then shown a list."""
        users = {f"{name}-{at}": start_s + 100 * at for at in range(_SHOPPERS)}
        wanted = dict(zip(users, self._rng.integers(_CATEGORIES, size=len(users)).tolist(), strict=True))
        arrivals = [
            {"user": user, "item": item, "timestamp": time_s + 20 * step}
            for user, time_s in users.items()
            for step, item in enumerate(
                self._rng.permutation(range(wanted[user], self._size, _CATEGORIES))[:2].tolist()
            )
        ]
        self._server.post("/events", json=arrivals).raise_for_status()
        shown, clicks = [], list[dict[str, Any]]()
        for user, time_s in users.items():
            reply = self._server.get(f"/recommend/{user}", params={"explore": 0.2, "at": time_s + 50}).json()
            items = np.array([int(entry["item"]) for entry in reply["items"]])
            chances = (
                _LOOKED_AT * self.appeals[items] * np.where(items % _CATEGORIES == wanted[user], 1, _OTHER_CATEGORY)
            )
            positions = None if self._reports_positions else [0] * len(items)
            report = {"items": items.tolist(), "positions": positions, "recommendation": reply["id"]}
            shown.append({"user": user, "timestamp": time_s + 50, **report})
            clicked = self._rng.permutation(items[self._rng.random(len(items)) < chances]).tolist()
            clicks += [{"user": user, "item": item, "timestamp": time_s + 60 + at} for at, item in enumerate(clicked)]
            yield (
                chances.sum(),
                [int(entry["item"]) for entry in reply["items"] if entry["reason"] not in ("explore", "new")],
            )
        self._server.post("/impressions", json=shown).raise_for_status()
        self._server.post("/events", json=clicks).raise_for_status()


def simulate(seed: int, reports_positions: bool) -> Result:
    start_s, rounds = int(time.time()) - (ROUNDS + 1) * _DAY_S, []
    with tempfile.TemporaryDirectory() as scratch:
        (models := Path(scratch, "models")).mkdir()
        with serving(models, f"sqlite:///{scratch}/store.db") as server:
            shop = Shop(server, seed, reports_positions)
            for number in range(ROUNDS):
                rounds.append(shop.round(number, start_s + number * _DAY_S))
                rounds[-1]["status"] = _retrain(models, server)
                print(number, rounds[-1]["clicks"], rounds[-1]["status"], flush=True)
    new = np.arange(_FIRST_ITEMS, _FIRST_ITEMS + (ROUNDS - 5) * _NEW_ITEMS)  # each has had five rounds or more
    is_good, is_listed = shop.appeals[new] > _GOOD, np.isin(new, rounds[-1]["listed"])
    return {
        "clicks": [played["clicks"] for played in rounds],
        "published": sum(played["status"] == 0 for played in rounds),
        "good_found": float(is_listed[is_good].mean()),
        "others_listed": float(is_listed[~is_good].mean()),
    }


def _retrain(models: Path, server: Server) -> int:
    before = server.get("/model").json()["id"]
    done = commands.retrain(models, server.store_url)
    wait_until(lambda: done.returncode or server.get("/model").json()["id"] != before, "the new model")
    return done.returncode


def tables(results: Results) -> dict[str, str]:
    def row(arm: str) -> list[str]:
        runs = [results.of(DATA_SET)[f"{arm}, seed {seed}"] for seed in SEEDS]
        clicks = np.mean([run["clicks"] for run in runs], 0)
        shares = (np.mean([run[name] for run in runs]) for name in ("good_found", "others_listed"))
        return [
            arm,
            *(f"{clicks[some].mean():.3f}" for some in ([0], slice(1, 5), slice(-5, None))),
            *map("{:.0%}".format, shares),
        ]

    header = [
        "Impressions",
        "Clicks, round 1",
        "Rounds 2 to 5",
        "Rounds 16 to 20",
        "Good new items listed",
        "Other new items listed",
    ]
    return {"position bias": table(header, map(row, ARMS))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_results_flags(parser)
    results = results_from(parser.parse_args())
    for seed in SEEDS:
        for arm, reports_positions in ARMS.items():
            results.get_or_run(DATA_SET, f"{arm}, seed {seed}", partial(simulate, seed, reports_positions))


if __name__ == "__main__":
    main()
