"""Naming a thread for a shopper, from its items' categories or titles."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from textwrap import shorten

from splitrec.model.ranking.live_catalog import LiveCatalog

MAX_NAME_LENGTH = 60
_NEWEST_ITEMS, _TITLE_WORDS, _PHRASE_WORDS = 20, 16, 3
_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_READABLE = re.compile(r"[^\W\d_]{3}|[^\W\d\x00-\x7f]")  # a code such as "c10" or "4756" is not
# These say nothing of an interest, so no phrase starts or ends with one. In another language they may be in a name.
_FILLER = re.compile(
    "(and|for|from|the|with|set|pack|piece|pc|inch|ounce|count|assorted|design|new|small|medium|large|mini"
    "|black|blue|brown|gold|green|grey|ivory|pink|purple|red|silver|white|yellow)s?",
    re.IGNORECASE,
)


def thread_name(items: Iterable[int], catalog: LiveCatalog) -> str | None:
    """The category that most of the items have, or else the phrases that recur in their titles, or else a title.

    The items are those of the thread's events, newest first. With no title or readable category, there is no name.
    """
    distinct = [item for item in dict.fromkeys(items) if item < len(catalog.ids)][:_NEWEST_ITEMS]
    categories = Counter(
        name for at in distinct for name in dict.fromkeys(catalog.categories[at]) if _READABLE.search(name)
    )
    titles = tuple(title for item in distinct if (title := catalog.titles[item]))
    if of_most := [name for name, count in categories.items() if 2 * count > len(distinct)]:
        return min(reversed(of_most), key=catalog.category_size)  # the narrowest says most
    name = _shared_phrases(titles) or ", ".join(name for name, _ in categories.most_common(2))
    return _shortened(name or (_in_sentence_case(titles[0]) if titles else ""))


@lru_cache(4096)
def _shared_phrases(titles: tuple[str, ...]) -> str:
    """The best phrase and, if half of the titles lack it, the best one of those."""
    phrases, chosen = list(map(_phrases, titles)), list[str]()
    while len(chosen) < 2 and 2 * len(phrases) >= len(titles):
        counts = Counter(key for own in phrases for key in own)
        if not (shared := [key for key, count in counts.items() if count > 1]):
            break
        best = max(shared, key=lambda key: (counts[key] - 0.5) * len(key) ** 0.5)
        chosen.append(next(own[best] for own in phrases if best in own))
        phrases = [own for own in phrases if best not in own]
    name = ", ".join(chosen)
    return name[:1].upper() + name[1:]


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


def _in_sentence_case(title: str) -> str:
    return title.capitalize() if title.isupper() else title


def _shortened(name: str) -> str | None:
    if len(name) > MAX_NAME_LENGTH:
        name = (shorten(name, MAX_NAME_LENGTH - 1, placeholder="") or name[: MAX_NAME_LENGTH - 1]).rstrip(
            " ,;:-("
        ) + "…"
    return name.strip() or None
