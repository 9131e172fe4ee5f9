"""Finding items by the words of their ids, titles and categories, for the console."""

import asyncio
import re
import unicodedata

import numpy as np

from splitrec.model.arrays import Floats
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.service.pacer import Pacer

_ITEMS_AT_ONCE = 1000
_PUNCTUATION = re.compile(r"[^\w\s]|_")
_ACCENTS = re.compile("[\u0300-\u036f]")
# A plural's ending, and its singular's. With the first three, the singular is no part of the plural.
_ENDINGS = (
    ("ies", "y"),
    ("ves", "f"),
    ("ves", "fe"),
    ("ches", "ch"),
    ("shes", "sh"),
    ("sses", "ss"),
    ("xes", "x"),
    ("s", ""),
)
_SHORTEST_STEM = 3


async def search(text: str, catalog: LiveCatalog, popularity: Floats, most: int, pacer: Pacer) -> list[int]:
    """Up to `most` items that have every word: the one with this very id, and then the most popular first.

    Letter case, accents, punctuation and plurals make no difference. Unavailable items are found too.
    """
    words = [_forms(word).search for word in _PUNCTUATION.sub(" ", _folded(text)).split()]
    exact = catalog.find_current(text.strip())
    found = [] if exact is None else [exact]
    if text.strip() and not words:
        return found
    order = np.r_[await asyncio.to_thread((-popularity).argsort, kind="stable"), catalog.trained : len(catalog.ids)]
    for start in range(0, len(order), _ITEMS_AT_ONCE):
        for at in order[start : start + _ITEMS_AT_ONCE].tolist():
            described = " ".join([catalog.ids[at], catalog.titles[at] or "", *catalog.categories[at]])
            plain = _PUNCTUATION.sub("", _folded(described))
            if all(word(plain) for word in words) and catalog.find_current(catalog.ids[at]) == at != exact:
                found.append(at)
        if len(found) >= most:
            break
        await pacer.wait()
    return found[:most]


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))


def _forms(word: str) -> re.Pattern[str]:
    """Matches the word as a part of any other, and its singular or plural at the end of one."""
    others = [word.removesuffix(own) + other for own, other in _ENDINGS if word.endswith(own)]
    others += [word.removesuffix(own) + other for other, own in _ENDINGS[:3] if word.endswith(own)]
    return re.compile("|".join([word, *(rf"{other}\b" for other in others if len(other) >= _SHORTEST_STEM)]))
