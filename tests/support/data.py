"""Small made-up logs."""

import csv

import numpy as np

from splitrec.demo.catalog import item_id
from splitrec.training.data.histories import Histories
from tests.support.small_shop import TITLES, write_shop

T0 = 1_767_607_200  # 2026-01-05T10:00:00Z
ODD_ITEMS = ["a+b", "x&y", "007", "7", "NA", "1e3", "größe 42"]
FILLERS = [f"filler-{number}" for number in range(300)]
SHOP_ITEMS = [item_id(title) for titles in TITLES for title in titles]
ALL_ITEMS = SHOP_ITEMS + ODD_ITEMS + FILLERS


def write_test_shop(folder):
    """The small shop, with awkward ids and enough items for a long history."""
    shop = write_shop(folder, end_s=T0, shoppers=300)
    runs = [ODD_ITEMS[n:] + ODD_ITEMS[:n] for n in range(5)] + [
        FILLERS[start : start + 10] for start in range(0, 300, 10)
    ]
    with shop.events.open("a", newline="", encoding="utf-8") as file:
        for number, run in enumerate(runs):
            csv.writer(file).writerows(
                (f"extra-{number}", item, T0 - 9000 + at, "", "0") for at, item in enumerate(run)
            )
    return shop


def histories_from(sequences, gap_s=3600):
    """Histories from each user's list of item numbers."""
    users = np.repeat(np.arange(len(sequences)), [len(sequence) for sequence in sequences])
    items = np.concatenate(sequences)
    time_us = np.concatenate([(T0 + gap_s * np.arange(len(sequence))) * 10**6 for sequence in sequences])
    user_ids, item_ids = (
        [f"{kind}{n}" for n in range(values.max() + 1)] for kind, values in (("u", users), ("i", items))
    )
    return Histories(user_ids, item_ids, users, items, time_us, np.arange(len(items)))
