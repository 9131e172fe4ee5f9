"""Naming a thread for a shopper, from its items' categories or titles."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from textwrap import shorten

from splitrec.model.catalog.live_catalog import LiveCatalog

MAX_NAME_LENGTH = 60
_TITLE_LENGTH = 200  # only so much of a title is looked at, which bounds the cache of phrases
_NEWEST_ITEMS, _TITLE_WORDS, _PHRASE_WORDS = 20, 16, 3
_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_READABLE = re.compile(r"[^\W\d_]{3}|[^\W\d\x00-\x7f]")  # a code such as "c10" or "4756" is not
# These say nothing of an interest, so no phrase starts or ends with one. In another language they may be in a name.
_FILLER = re.compile(
    "(and|for|from|the|with|set|pack|piece|pc|inch|ounce|count|assorted|design|colou?r|finish|new|small|medium|large|mini"
    "|black|blue|brown|gold|green|grey|ivory|pink|purple|red|silver|white|yellow)s?",
    re.IGNORECASE,
)


def thread_name(items: Iterable[int], catalog: LiveCatalog, by_category: bool = True) -> str | None:
    """What a thread's latest item shares with the others: a category that most have, or else a phrase of their titles.

    The items are those of the thread's events, newest first. The name always fits the latest, because the thread's row
    is shown under it. If that shares nothing, the name is its category or its title. With neither, there is no name.
    """
    described = (
        at for at in dict.fromkeys(items) if at < len(catalog.ids) and (catalog.titles[at] or catalog.categories[at])
    )
    if not (distinct := list(islice(described, _NEWEST_ITEMS))):
        return None
    title, names = catalog.titles[distinct[0]] or "", filter(_READABLE.search, catalog.categories[distinct[0]])
    categories = sorted(names, key=catalog.category_sizes.__getitem__) if by_category else []  # the narrowest says most
    for name in categories:
        if 2 * sum(name in catalog.categories[at] for at in distinct) > len(distinct):
            return name
    phrase = _shared_phrase(title, [catalog.titles[at] or "" for at in distinct[1:]])
    return phrase or (categories[0] if categories else _shortened(title.capitalize() if title.isupper() else title))


def _shared_phrase(title: str, others: list[str]) -> str | None:
    """Of a title's phrases, the one that the others have most, or a longer one that nearly as many have."""
    own = _phrases(title[:_TITLE_LENGTH]) if others else {}
    counts = Counter(key for other in others for key in own.keys() & _phrases(other[:_TITLE_LENGTH]).keys())
    # Two titles often share one word by chance.
    if not (shared := [key for key in own if counts[key] >= (2 if len(key) == 1 else 1)]):
        return None
    phrase = own[max(shared, key=lambda key: (counts[key] + 0.5) * len(key) ** 0.75)]
    return _shortened(phrase[0].upper() + phrase[1:])


@lru_cache(4096)
def _phrases(title: str) -> dict[tuple[str, ...], str]:
    """A title's runs of a few words as they are written, under keys that ignore letter case and plurals."""
    words, found = _WORD.findall(title.lower() if title.isupper() else title)[:_TITLE_WORDS], {}
    keys = [word.casefold().removesuffix("s") for word in words]
    telling = [at for at, word in enumerate(words) if _READABLE.search(word) and not _FILLER.fullmatch(word)]
    # A title mostly ends with what the thing is, and of phrases that tie the first wins.
    for last in reversed(telling):
        for first in telling:
            if 0 <= last - first < _PHRASE_WORDS:
                found[tuple(keys[first : last + 1])] = " ".join(words[first : last + 1])
    return found


def _shortened(name: str) -> str | None:
    if len(name) > MAX_NAME_LENGTH:
        start = shorten(name, MAX_NAME_LENGTH - 1, placeholder="") or name[: MAX_NAME_LENGTH - 1]
        name = start.rstrip(" ,;:-(") + "…"
    return name.strip() or None
