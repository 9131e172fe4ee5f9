"""Naming a thread for a shopper, from its items' categories or titles."""

import re
from collections.abc import Iterable
from itertools import compress, islice
from textwrap import shorten
from typing import NamedTuple

from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.catalog.phrases import READABLE, Phrase

MAX_NAME_LENGTH = 60
_DOTTED = re.compile(r"[a-z0-9_]+(\.[a-z][a-z0-9_]+)+")
_NEWEST_ITEMS = 20
_ENOUGH_ITEMS = 4  # of the catalog must have a name, for it to be worth a row
_ENOUGH_TO_NARROW = 5  # and so many a longer phrase, for it to be taken in place of a shorter


class Name(NamedTuple):
    """An item belongs under it if it has the category, or if its title has the phrase. One of the two is set."""

    text: str
    category: str | None = None
    phrase: Phrase | None = None


def thread_name(items: Iterable[int], catalog: LiveCatalog, by_category: bool = True) -> Name | None:
    """What a thread's latest item is: one of its categories, or else the thing that its title names.

    The items are those of the thread's events, newest first. It takes the narrowest name that most of them have.
    """
    described = (
        at for at in dict.fromkeys(items) if at < len(catalog.ids) and (catalog.titles[at] or catalog.categories[at])
    )
    if not (distinct := list(islice(described, _NEWEST_ITEMS))):
        return None
    sizes, readable = catalog.category_sizes, filter(READABLE.search, catalog.categories[distinct[0]])
    categories = sorted(readable, key=sizes.__getitem__) if by_category else []
    if categories := [name for name in categories if sizes[name] >= _ENOUGH_ITEMS] or categories:
        shared = (
            name for name in categories if 2 * sum(name in catalog.categories[at] for at in distinct) > len(distinct)
        )
        category = next(shared, categories[0])
        return Name(_spoken(category), category)
    if phrase := _phrase([catalog.titles[at] for at in distinct], catalog):
        return Name(_shortened(phrase.text[0].upper() + phrase.text[1:]), phrase=phrase)
    return None


def _phrase(titles: list[str | None], catalog: LiveCatalog) -> Phrase | None:
    if not titles[0]:
        return None
    lexicon = catalog.lexicon()
    phrases = lexicon.phrases(titles[0])
    if not (phrases and lexicon.counts[phrases[0].keys] >= _ENOUGH_ITEMS):
        return None
    alike = list(compress(titles, lexicon.are_named(titles, phrases[0])))
    for phrase in reversed(phrases[1:]):
        is_shared = 2 * sum(lexicon.are_named(alike, phrase)) > len(alike)
        if is_shared and lexicon.counts[phrase.keys] >= _ENOUGH_TO_NARROW:
            return phrase
    return phrases[0]


def _spoken(category: str) -> str:
    """A path, such as `computers.power_supply` or "Home > Lamps", is called by its last step."""
    if is_code := _DOTTED.fullmatch(category):
        category = category.rpartition(".")[2].replace("_", " ")
    category = category.rpartition(" > ")[2]
    return category.capitalize() if is_code else category


def _shortened(name: str) -> str:
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return (shorten(name, MAX_NAME_LENGTH - 1, placeholder="") or name[: MAX_NAME_LENGTH - 1]) + "…"
