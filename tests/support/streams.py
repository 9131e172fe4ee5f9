"""Made-up logs in which time and types matter."""

import csv

import numpy as np

from tests.support.data import T0


def write_log(path, rows, header=("user", "item", "timestamp")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def news_rows(events=5000, seed=0):
    """An article comes out every 25 events, and is read less and less. A minute passes between two events."""
    rng = np.random.default_rng(seed)
    return [(f"u{rng.integers(300)}", f"a{at // 25 - int(rng.exponential(4))}", T0 + 60 * at) for at in range(events)]


def typed_rows(users=500, seed=0):
    """Users look around one of five topics. They buy what they put in the cart, and leave a topic that they skip."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        topic = int(rng.integers(5))
        *items, last = [f"t{topic}-{item}" for item in rng.permutation(8)[:5]]
        kinds = rng.permutation(["cart", "view", "view", "view"]).tolist()
        events = [(f"t{(topic + rng.integers(1, 5)) % 5}-{rng.integers(8)}", "skip", "")] * (user % 2)
        events += [(item, kind, "") for item, kind in zip(items, kinds, strict=True)]
        events += [(items[kinds.index("cart")], "buy", 19.5), (items[0], "rate", 5), (items[1], "rate", 4)]
        events += [(last, "view", "")]  # validation holds this out, so its figure rises as the model learns
        events += [(f"t{(topic + 1) % 5}-{rng.integers(8)}", "rate", 1)]
        rows += [
            (f"u{user}", item, T0 + 1000 * user + 60 * at, kind, value) for at, (item, kind, value) in enumerate(events)
        ]
    return rows
