"""A shop with one item for each of the demo's products, and no types. Shoppers work through a few departments."""

import csv

import numpy as np

from splitrec.demo.catalog import DEPARTMENTS, item_id, products
from splitrec.demo.shop import Shop

TITLES = [[product.name for product in products(department)] for department in DEPARTMENTS]


def write_shop(folder, end_s, shoppers=800, seed=0):
    """Write the events and the items as CSV files. Each shopper's last event is in the days before `end_s`."""
    shop, rng = Shop(folder / "events.csv", folder / "items.csv"), np.random.default_rng(seed)
    with shop.items.open("w", newline="", encoding="utf-8") as file:
        rows = [
            (item_id(title), title, name) for name, titles in zip(DEPARTMENTS, TITLES, strict=True) for title in titles
        ]
        csv.writer(file).writerows([("item", "title", "category"), *rows])
    with shop.events.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["user", "item", "timestamp", "id", "true_thread"])
        for shopper in range(1, shoppers + 1):
            visits = _visits(rng, interests=3 if shopper == 1 else int(rng.integers(1, 5)))
            times = end_s - np.cumsum(1 + rng.exponential(86_400, len(visits)).astype(int))[::-1]
            for number, ((department, title), time_s) in enumerate(zip(visits, times, strict=True), 1):
                writer.writerow([f"shopper-{shopper}", item_id(title), time_s, f"e{number}", department])
    return shop


def _visits(rng, interests):
    runs = {}
    for department in rng.choice(len(TITLES), interests, replace=False).tolist():
        places = rng.integers(12) + np.cumsum(rng.choice([1, 2, 3], rng.integers(3, 7), p=[0.7, 0.2, 0.1]))
        runs[department] = [TITLES[department][place] for place in dict.fromkeys(places % 12)]
    turns = rng.permutation([department for department, run in runs.items() for _ in run]).tolist()
    return [(department, runs[department].pop(0)) for department in turns]
