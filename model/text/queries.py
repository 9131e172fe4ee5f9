"""Turning a shopper's words into tantivy queries. They are built as objects, so no text is ever read as syntax.

A hit's score has two parts. Its *grade* says how well each word was found, in whole multiples of `GRADE_UNIT`.
The rest is BM25, which tells apart the hits of one grade.
"""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tantivy import Occur, Query, Schema, Searcher

from splitrec.model.text.analysis import COMPOUNDING, Analyzers, normalized

MAX_QUERY_LENGTH = 256
MAX_WORDS = 16
GRADE_UNIT = 1024

# The fields. `MAIN` has the title, the categories and short attributes, `WORDS` those unstemmed, `LONG` the rest.
TITLE, CATEGORY, MAIN, WORDS, LONG, ID, ROW = "title", "category", "main", "words", "long", "id", "row"

# What a word adds to the grade, by how it was found. A missing one adds nothing.
_WHOLE, _NEARLY, _ASIDE, _BARELY = 5, 4, 3, 2
_EXACT_ID = _WHOLE * MAX_WORDS + 1
_WEIGHTS = {TITLE: 1.0, CATEGORY: 0.5, MAIN: 0.3, LONG: 0.2}
_AS_TYPED_WEIGHT, _PAIR_WEIGHT = 0.2, 0.4
_BETWEEN_WORDS = re.compile(r'[\s,;:!?*|()\[\]"]+')
_MOST_COMPLETIONS = 100
_SHORTEST_SPLIT, _SHORTEST_MISTYPED, _SHORTEST_MISTYPED_TWICE = 5, 3, 8


class Word(NamedTuple):
    """What stands between two spaces. `DS-1` has two tokens."""

    tokens: list[str]
    stems: list[str]
    is_needed: bool  # a stop word only adds to BM25

    @property
    def text(self) -> str:
        return "".join(self.tokens)


class TextQuery:
    def __init__(
        self, text: str, analyzers: Analyzers, schema: Schema, searcher: Searcher, fields: Container[str]
    ) -> None:
        """`fields` are those that any item has text in."""
        self._analyzers, self._schema, self._searcher, self._fields = analyzers, schema, searcher, fields
        self._words = words = list(self._words_of(text))[:MAX_WORDS]
        is_open = words and not text[-1].isspace() and (len(words) > 1 or len(words[-1].text) > 1)
        self._endings = self._completions(words[-1]) if is_open else []  # of the last word, which may be unfinished
        self._needed = [at for at, word in enumerate(words) if word.is_needed] or list(range(len(words)))
        self._forms = {at: list(self._forms_of(at)) for at in self._needed}
        self._id = Query.const_score_query(self._term(ID, text.strip().casefold()), _EXACT_ID * GRADE_UNIT)
        self._has_id = searcher.doc_freq(ID, text.strip().casefold()) > 0
        self._bm25 = [(Occur.Should, query) for query in self._scoring()]

    def __len__(self) -> int:
        """How many words an item must have, to have them all."""
        return len(self._needed)

    def built(self, fewest: int, forgives_all: bool) -> Query:
        """For the items that have at least so many of the words.

        A word that no item has may be mistyped. With `forgives_all`, any may be mistyped or cut short.
        """
        words = []
        for at, forms in self._forms.items():
            word, is_last = self._words[at], at == len(self._words) - 1
            completions = self._endings if is_last else self._completions(word) if forgives_all else []
            if completions:
                forms = [*forms, (Query.term_set_query(self._schema, WORDS, completions), _NEARLY)]
            if forgives_all or not (completions or self._is_known(word)):
                forms = [*forms, *self._mistyped(word)]
            graded = [Query.const_score_query(query, grade * GRADE_UNIT) for query, grade in forms]
            words.append(graded[0] if len(graded) == 1 else Query.disjunction_max_query(graded))
        if fewest < len(words):
            words = [Query.boolean_query([(Occur.Should, word) for word in words], fewest)]
        found = Query.boolean_query([*((Occur.Must, word) for word in words), *self._bm25])
        return Query.disjunction_max_query([found, self._id]) if self._has_id else found

    def _words_of(self, text: str) -> Iterator[Word]:
        analyzers, seen = self._analyzers, set()
        for word in _BETWEEN_WORDS.split(normalized(text)):
            if (tokens := analyzers.words.analyze(word)) and word not in seen:
                seen.add(word)
                yield Word(tokens, self._stems(word), not analyzers.is_stop_word(word) or len(tokens) > 1)

    def _forms_of(self, at: int) -> Iterator[tuple[Query, int]]:
        """The ways in which an item may have a word, each with its grade."""
        word = self._words[at]
        yield self._phrase(MAIN, word.stems), _WHOLE
        if LONG in self._fields:
            yield self._phrase(LONG, word.stems), _ASIDE
        for query in self._respelled(at):
            yield query, _WHOLE
        if len(word.tokens) > 1:
            if all(len(token) > 1 or not token.isascii() for token in word.tokens):
                yield Query.boolean_query([(Occur.Must, self._term(MAIN, stem)) for stem in word.stems]), _BARELY
        elif word.text.isalpha() and self._analyzers.language in COMPOUNDING and len(word.text) > 3:
            yield Query.regex_query(self._schema, WORDS, f".{{3,}}({word.text}|{word.stems[0]}.{{0,2}})"), _NEARLY

    def _respelled(self, at: int) -> Iterator[Query]:
        """The word joined with its neighbors or with no hyphen, and split in two, where items have those tokens."""
        word, near = self._words[at], self._words[max(0, at - 1) : at + 2]
        spellings = [[first.text + second.text] for first, second in pairwise(near)]
        if len(word.tokens) > 1:
            spellings.append([word.text])
        elif len(word.text) >= _SHORTEST_SPLIT and word.text.isalpha():
            cuts = (cut for cut in range(1, len(word.text) - 1) if self._searcher.doc_freq(WORDS, word.text[:cut]))
            spellings += [[word.text[:cut], word.text[cut:]] for cut in cuts]
        for parts in spellings:
            stems = self._stems(" ".join(parts))
            # The stem of a very short word stands for others too: `A/B` would find `ABS`.
            field, tokens = (WORDS, parts) if len(parts) == 1 and len(parts[0]) < 4 else (MAIN, stems)
            if tokens and stems != word.stems and all(self._searcher.doc_freq(field, token) for token in tokens):
                yield self._phrase(field, tokens)

    def _completions(self, word: Word) -> list[str]:
        """The longer words that start with this one, the most frequent first."""
        if len(word.tokens) > 1 or not word.text.isalpha():
            return []
        found = self._searcher.terms_with_prefix(WORDS, word.text, limit=_MOST_COMPLETIONS)
        return [text for text, _ in found if text != word.text]

    def _mistyped(self, word: Word) -> Iterator[tuple[Query, int]]:
        """A number is never corrected, and a short word only beside others."""
        text = word.text
        if text.isalpha() and len(text) >= _SHORTEST_MISTYPED + (len(self._words) == 1):
            yield Query.fuzzy_term_query(self._schema, WORDS, text, 1), _ASIDE
            if len(text) >= _SHORTEST_MISTYPED_TWICE:
                yield Query.fuzzy_term_query(self._schema, WORDS, text, 2), _BARELY

    def _is_known(self, word: Word) -> bool:
        return all(self._searcher.doc_freq(MAIN, stem) for stem in word.stems)

    def _scoring(self) -> Iterator[Query]:
        words = list(self._words)
        if self._endings and not self._is_known(words[-1]):
            words[-1] = Word(self._endings[:1], self._stems(self._endings[0]), True)
        for word in words:
            for field in filter(self._fields.__contains__, _WEIGHTS):
                yield Query.boost_query(self._phrase(field, word.stems), _WEIGHTS[field])
            yield Query.boost_query(self._term(WORDS, word.tokens[-1]), _AS_TYPED_WEIGHT)
        for first, second in pairwise(words):
            yield Query.boost_query(self._phrase(TITLE, first.stems + second.stems), _PAIR_WEIGHT)

    def _stems(self, text: str) -> list[str]:
        return self._analyzers.stems.analyze(self._analyzers.singular(text))

    def _phrase(self, field: str, stems: Sequence[str]) -> Query:
        return self._term(field, stems[0]) if len(stems) == 1 else Query.phrase_query(self._schema, field, [*stems])

    def _term(self, field: str, token: str) -> Query:
        return Query.term_query(self._schema, field, token, "basic" if field == ID else "freq")
