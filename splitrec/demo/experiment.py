"""An experiment on simulated shoppers, who click what suits their interests. It shows the tools, and proves nothing."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from splitrec.client import Client, ClientError, Event
from splitrec.demo.catalog import DEPARTMENTS, offers, products
from splitrec.service.settings import ServiceSettings

SCENARIO = "simulated-home"
_VARIANTS: list[Any] = [
    {"name": "trending", "share": 0.5, "settings": {"strategy": "trending"}},
    {"name": "personal", "share": 0.5},
]
_CLICKING, _STRAYING, _BUYING = 0.2, 0.02, 0.3  # each is a probability
_FIGURES = ("users", "lists", "clicks", "goals", "value")
_SHOPPERS, _STORED_WITHIN_S = 600, 1.5

Offers = Mapping[str, tuple[str, float]]  # each item's department and price


def simulate(client: Client, catalog: Offers, shoppers: int, seed: int = 0) -> dict[str, Counter[str]]:
    """Runs the experiment afresh, and gives the simulator's own record of each variant. Value is in cents."""
    client.delete_scenario(SCENARIO)
    client.put_scenario(SCENARIO, settings={"k": 6}, variants=_VARIANTS)
    rng, record = np.random.default_rng(seed), {own["name"]: Counter[str]() for own in _VARIANTS}
    departments = sorted({department for department, _ in catalog.values()})
    for number in range(1, shoppers + 1):
        user, interest = f"simulated-{number}", rng.choice(departments)
        first = rng.choice([item for item, (department, _) in catalog.items() if department == interest])
        client.send_events([{"user": user, "item": str(first), "type": "view"}])
        for visit in range(rng.integers(1, 4)):
            listed, events = client.recommend(user, scenario=SCENARIO), list[Event]()
            counts = record[listed["variant"] or ""]
            counts.update(users=int(visit == 0), lists=1)
            for item in (entry["item"] for entry in listed["items"] if entry["item"] in catalog):
                department, price = catalog[item]
                if rng.random() < (_CLICKING if department == interest else _STRAYING):
                    events.append({"user": user, "item": item, "type": "view", "recommendation": listed["id"]})
                    counts.update(clicks=1)
                    if rng.random() < _BUYING:
                        events.append({"user": user, "item": item, "type": "purchase", "value": price})
                        counts.update(goals=1, cents=round(100 * price))
            if events:
                client.send_events(events)
    return record


def run_experiment(settings: ServiceSettings) -> None:
    """Waits for the demo's service, runs the experiment on it and prints the results."""
    catalog = {
        item.item: (name, item.price)
        for name in DEPARTMENTS
        for product in products(name)
        for variants in offers(name, product)
        for item in variants
    }
    key = next((key for key, scope in settings.scoped_keys if scope == "admin"), None)
    print(f"\nSimulating {_SHOPPERS} shoppers in the scenario {SCENARIO} ...", flush=True)
    try:
        with Client(settings.url, key=key, retries=8) as client:
            record = simulate(client, catalog, _SHOPPERS)
            time.sleep(_STORED_WITHIN_S)
            results: Any = client.results(SCENARIO)
    except ClientError as error:
        print(f"The simulation stopped: {error}", flush=True)
        return
    lines = ["\nSIMULATED shoppers, so this says nothing of a real shop. In brackets is the simulator's own count."]
    for variant in results["variants"]:
        own = {**record[variant["name"]], "value": record[variant["name"]]["cents"] / 100}
        figures = (f"{name} {round(variant[name], 2):,} ({own.get(name, 0):,})" for name in _FIGURES)
        lines.append(f"{variant['name']:>9}: {', '.join(figures)}")
    print(*lines, results["verdict"], f"curl '{settings.url}/scenarios/{SCENARIO}/results'", sep="\n", flush=True)
