"""What context and impressions cost a service: `python -m benchmarks.load.context`. It needs what `speed` does.

The model is trained on a generated log whose users have a country and are shown lists, so its ranker uses both.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.generated import write_log
from benchmarks.load.shop import EVENT, EVENTS, USERS, Goods, in_batches, open_shop
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from harness.catalogs import item_id
from harness.rig import in_turn
from splitrec.model.counts.live_counts import NO_LOG_COUNTS
from splitrec.model.impressions import Impression
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.data.histories import Histories
from splitrec.training.data.readers.contexts import RowContexts
from splitrec.training.data.readers.impressions import ShownTo
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.fit import Fitting

NAME = "context and impressions"
_COUNTRIES, _LISTS = 100, 10
_ROUNDS, _SECONDS = 3, 2
_CONTEXT = "?context=%7B%22country%22:%22<percent>%22,%22device%22:%22phone%22%7D"
_IMPRESSION = '{"user": "user-<user>", "items": [["item-<item>"]]}'


def measure(scratch: Path) -> Result:
    write_log(scratch / "events.csv", 80_000)
    histories = _with_both(read_dataset(DataFiles(scratch / "events.csv")).histories)
    write_bundle(replace(Fitting(histories, Settings(epochs=2)).run(), log_counts=NO_LOG_COUNTS), scratch / "trained")
    with open_shop(goods := Goods(scratch / "trained", histories, None, scratch / "shop")) as shop:
        shop.fill()
        events = [
            {"user": f"tourist-{user}", "item": item_id(item), "context": _context(item)}
            for user, items in enumerate(goods.histories(USERS, EVENTS).tolist())
            for item in items
        ]
        in_batches(shop.service, "POST", "/events", events)
        lists = [
            {"user": f"shopper-{user % USERS}", "items": list(map(item_id, items))}
            for user, items in enumerate(goods.histories(_LISTS * USERS, 10).tolist())
        ]
        shop.send("shopper-", goods.histories(USERS, EVENTS))
        reads = {
            "plain": shop.lists(),
            "context": shop.lists(_CONTEXT),
            "first": shop.load(f"/recommend/new{_CONTEXT}"),
        }
        event = in_turn({"event": shop.load("/events", "POST", EVENT.replace("user-", "tourist-"))}, _ROUNDS, _SECONDS)
        in_batches(shop.service, "POST", "/impressions", lists)
        time.sleep(1)  # for the counts
        found = in_turn(reads | {"shown": shop.load("/recommend/shopper-<user>")}, _ROUNDS, _SECONDS) | event
        writes = {
            "impression": shop.load("/impressions", "POST", _IMPRESSION.replace("user-", "shopper-"), repeats=10),
            "event after": shop.load("/events", "POST", EVENT.replace("user-", "shopper-")),
        }
        found |= in_turn(writes, _ROUNDS, _SECONDS)
    return {name: figures["per_s"] for name, figures in found.items()}


def _context(item: int) -> dict[str, str]:
    return {"country": str(item % _COUNTRIES), "device": "phone"}


def _with_both(histories: Histories) -> Histories:
    """An event's country follows from its item, and every tenth event is a click on a list."""
    places, rng = np.zeros(histories.rows.max() + 1, np.int64), np.random.default_rng(0)
    places[histories.rows] = histories.items % _COUNTRIES
    shown = []
    for event in histories.time_us.argsort()[::10].tolist():
        items = [
            histories.item_ids[item]
            for item in rng.permutation([histories.items[event], *rng.choice(histories.items, 9)])
        ]
        listed = Impression(str(event), histories.time_us.item(event), items).in_order()
        shown.append(ShownTo(histories.user_ids[histories.users.item(event)], listed, 0))
    return replace(histories, contexts=RowContexts(list(map(_context, range(_COUNTRIES))), places), shown=shown)


def tables(results: Results) -> dict[str, str]:
    found = results.of("speed")[NAME]
    rows = {
        "context": ("A list with a telling context", "plain"),
        "first": ("… for a new user", "plain"),
        "shown": ("A list for a user with ten impressions", "plain"),
        "impression": ("Reporting ten shown items", "event"),
        "event after": ("An event of a user with impressions", "event"),
    }
    beside = {"plain": "A plain list", "event": "An event, with no impressions"}
    cells = (
        [label, f"{found[name]:,.0f}", beside[other], f"{found[name] / found[other]:.2f}"]
        for name, (label, other) in rows.items()
    )
    return {"cost": table(["Request", "Each second", "Beside", "Ratio of rates"], cells)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_results_flags(parser)
    with tempfile.TemporaryDirectory() as scratch:
        print(results_from(parser.parse_args()).get_or_run("speed", NAME, partial(measure, Path(scratch))))


if __name__ == "__main__":
    main()
