"""Finding what a title's product is, such as "hot water bottle", among the words that only describe it.

The *head* is the word for the thing itself. It mostly ends a clause, and which words are heads is learned from the
catalog's titles. Only some English words that end a clause are known in advance, besides punctuation and numbers.
"""

import html
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

READABLE = re.compile(r"[^\W\d_]{3}|[^\W\d\x00-\x7f]")  # a code such as "c10" or "4756" is not
_TITLE_LENGTH, _PHRASE_WORDS = 200, 3
_TITLES_KEPT = 16_384
_TOKEN = re.compile(r"\w+(?:['’-]\w+)*|[^\w\s]")
_PLURAL = re.compile(r"(?:(?<=[cs]h)|(?<=ss)|(?<=x))es$|(?<=\w\w[^s])s$")
_PREPOSITIONS = frozenset(["by", "for", "from", "in", "on", "to", "with", "without"])
_FILLER = re.compile(
    r"(and|the|set|pack|piece|pc|inch|ounce|fluid|count|assorted|design|finish|lb|new|small|medium|large|mini"
    r"|black|blue|brown|gold|green|grey|ivory|pink|purple|red|silver|white|yellow)s?|.*\d.*"
)
# The odds that a word is the head: within a clause, for each clause or comma before it, and after a preposition.
_WITHIN_CLAUSE, _LATER_CLAUSE, _AFTER_PREPOSITION = 0.35, 0.9, 0.1
_PATTERNS = ("design", "finish")  # the clause before one only describes
_ROUNDS, _SHARPNESS = 6, 2
_SURE = 0.8  # the chance that a head must have, to name a thread
_PRIOR_HEADS, _PRIOR_TITLES = 0.4, 2  # for a word that few titles have


class Title(NamedTuple):
    """Each sequence has an entry for each of its telling words."""

    words: list[str]  # as they are written
    keys: tuple[str, ...]  # without letter case and plurals
    clause_starts: list[int]
    odds: list[float]  # of being the head, by its place alone


class Phrase(NamedTuple):
    keys: tuple[str, ...]  # the last is the head
    text: str


class _Words(NamedTuple):
    head: str | None
    keys: frozenset[str]
    length: float  # of the vector of their weights


def parsed(title: str) -> Title:
    words, starts, odds = list[str](), list[int](), list[float]()
    start, weight = 0, 1.0
    for token in _TOKEN.findall(html.unescape(title.lower() if title.isupper() else title)[:_TITLE_LENGTH]):
        folded = token.casefold()
        if folded not in _PREPOSITIONS and READABLE.search(token) and not _FILLER.fullmatch(folded):
            if len(words) > start:
                odds[-1] *= _WITHIN_CLAUSE
            words.append(token)
            starts.append(start)
            odds.append(weight)
            continue
        if len(words) > start:
            odds[-1] *= _AFTER_PREPOSITION if folded in _PATTERNS else 1
            weight *= _LATER_CLAUSE
        start = len(words)
        if words and (folded in _PREPOSITIONS or token in ",(["):
            weight *= _AFTER_PREPOSITION if folded in _PREPOSITIONS else _LATER_CLAUSE
    return Title(words, tuple(map(_key, words)), starts, odds)


def _key(word: str) -> str:
    return sys.intern(_PLURAL.sub("", word.casefold()))


def _phrases_ending_at(title: Title, head: int) -> Iterator[slice]:
    """The shortest first."""
    first = max(title.clause_starts[head], head + 1 - _PHRASE_WORDS)
    return (slice(start, head + 1) for start in range(head, first - 1, -1))


class Lexicon:
    def __init__(self, titles: Sequence[str]) -> None:
        """Takes all of a catalog's titles, or a sample."""
        some = list(map(parsed, titles))
        self._head_shares = _head_shares(some)
        self.counts = Counter(  # how many of the titles each phrase names
            title.keys[span] for title in some if title.keys for span in _phrases_ending_at(title, self._head(title))
        )
        having = Counter(key for title in some for key in set(title.keys))
        self._rarities = {key: math.log(1 + len(some) / count) ** 2 for key, count in having.items()}
        self._rarest = math.log(2 + len(some)) ** 2
        self.phrases = lru_cache(_TITLES_KEPT // 4)(self._find_phrases)
        self._words_of = lru_cache(_TITLES_KEPT)(self._find_words)

    def _find_phrases(self, text: str) -> list[Phrase]:
        """What a title's product could be called, from the head alone to the head with the words before it.

        There are none if another word is nearly as likely to be the head.
        """
        title = parsed(text)
        odds = self._odds(title)
        spans = _phrases_ending_at(title, self._head(title)) if odds and max(odds) > _SURE * sum(odds) else ()
        return [Phrase(title.keys[span], " ".join(title.words[span])) for span in spans]

    def are_named(self, texts: Iterable[str | None], phrase: Phrase) -> list[bool]:
        """Whether each title's product is the phrase's thing, and has the phrase's other words."""
        wanted, keys = phrase.keys[-1], phrase.keys
        return [head == wanted and words.issuperset(keys) for head, words, _ in map(self._words_of, texts)]

    def likeness(self, text: str | None, other: str | None) -> float:
        """The cosine of two titles' words, of which the rare ones weigh more."""
        words, others = self._words_of(text), self._words_of(other)
        shared = words.keys & others.keys
        return self._weight_of(shared) / (words.length * others.length) if shared else 0

    def _weight_of(self, keys: frozenset[str]) -> float:
        return math.fsum([self._rarities.get(key, self._rarest) for key in keys])

    def _find_words(self, text: str | None) -> _Words:
        title = parsed(text or "")
        keys = frozenset(title.keys)
        return _Words(title.keys[self._head(title)] if keys else None, keys, math.sqrt(self._weight_of(keys)))

    def _head(self, title: Title) -> int:
        odds = self._odds(title)
        return odds.index(max(odds))

    def _odds(self, title: Title) -> list[float]:
        shares, unknown = self._head_shares, (_PRIOR_HEADS / _PRIOR_TITLES) ** _SHARPNESS
        return [odds * shares.get(key, unknown) for key, odds in zip(title.keys, title.odds, strict=True)]


def _head_shares(titles: Sequence[Title]) -> dict[str, float]:
    """For each word, the share of its titles whose head it is. It is found by expectation-maximization."""
    numbers: dict[str, int] = {}
    words = np.array([numbers.setdefault(key, len(numbers)) for title in titles for key in title.keys], np.int64)
    owners = np.arange(len(titles)).repeat([len(title.keys) for title in titles])
    odds, shares = np.array([odds for title in titles for odds in title.odds]), np.ones(len(numbers))
    for _ in range(_ROUNDS):
        chances = odds * shares[words]
        chances /= np.bincount(owners, chances)[owners]
        shares = ((np.bincount(words, chances) + _PRIOR_HEADS) / (np.bincount(words) + _PRIOR_TITLES)) ** _SHARPNESS
    return dict(zip(numbers, shares.tolist(), strict=True))
