"""Turning items' texts and queries into tokens, by the same steps."""

import re
import unicodedata
from functools import cache
from typing import Literal

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

Language = Literal[
    "arabic", "danish", "dutch", "english", "finnish", "french", "german", "greek", "hungarian", "italian",
    "norwegian", "portuguese", "romanian", "russian", "spanish", "swedish", "tamil", "turkish", "none",
]  # fmt: skip

COMPOUNDING = ("danish", "dutch", "finnish", "german", "norwegian", "swedish")  # as in `Campingzelt`
_WITHOUT_STOP_WORDS = ("arabic", "greek", "romanian", "tamil", "turkish", "none")

# A token is a run of letters, a number such as 1/4 or 2.5, or one character of a script that has no spaces.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TOKEN = rf"[{_UNSPACED}]|[0-9]+([./][0-9]+)*|[[\p{{L}}\p{{M}}\p{{N}}]--[0-9{_UNSPACED}]]+"
_LONGEST_TOKEN_BYTES = 80

_ACCENTS = re.compile("[\u0300-\u036f]")
_SIGNS = str.maketrans({"⁄": "/", "’": "'", "‘": "'", "′": "'", "”": '"', "“": '"', "″": '"', "™": " ", "×": "x"})
_UNITS = {
    "inch": ('"', "''", "inches", "inch", "in"),
    "foot": ("'", "feet", "foot", "ft"),
    "ounce": ("ounces", "ounce", "oz"),
    "pound": ("pounds", "pound", "lbs", "lb"),
    **{name: (name,) for name in ("mm", "cm", "ml", "kg", "gb", "tb")},
}
_UNIT_OF = {spelling: unit for unit, spellings in _UNITS.items() for spelling in spellings}
# `2 in 1` has no unit.
_SIZE = re.compile(rf"([0-9])[ -]?({'|'.join(_UNIT_OF)})(?![a-wyz])(?!(?<=in)[ -]?[0-9])")
_DECIMAL_COMMA = re.compile(r",(?<=[0-9],)(?=[0-9]{1,2}(?![0-9,]))")
_DIGIT = re.compile("[0-9]")
# The stemmer knows only regular plurals.
_PLURALS = {"knives": "knife", "wives": "wife", "women": "woman", "womens": "woman", "children": "child"}
_PLURALS |= {"childrens": "child", "teeth": "tooth", "mice": "mouse", "feet": "foot"}
_PLURALS |= {f"{start}ves": f"{start}f" for start in ("cal", "hal", "lea", "loa", "scar", "shel", "bookshel", "wol")}
_LETTERS = re.compile(r"\w+")


def normalized(text: str) -> str:
    """Lower case, with no accents or apostrophes. A size has one spelling: `10 ft` and `10'` are both `10-foot`."""
    if not text.isascii():
        apart = unicodedata.normalize("NFKD", text.translate(_SIGNS)).translate(_SIGNS)
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", apart))
    text = text.casefold()
    if _DIGIT.search(text):
        text = _SIZE.sub(lambda size: f"{size[1]}-{_UNIT_OF[size[2]]} ", _DECIMAL_COMMA.sub(".", text))
    return text.replace("'", "")


class Analyzers:
    def __init__(self, language: Language) -> None:
        self.language = language
        self.words = _builder().build()
        self.stems = self.words if language == "none" else _builder().filter(Filter.stemmer(language)).build()
        has_stop_words = language not in _WITHOUT_STOP_WORDS
        self._telling = _builder().filter(Filter.stopword(language)).build() if has_stop_words else self.words

    def singular(self, text: str) -> str:
        if self.language != "english" or _PLURALS.keys().isdisjoint(_LETTERS.findall(text)):
            return text
        return _LETTERS.sub(lambda word: _PLURALS.get(word[0], word[0]), text)

    def prepared(self, text: str) -> tuple[str, str]:
        """An item's text for the analyzers `words` and `stems`."""
        return (text := normalized(text)), self.singular(text)

    def is_stop_word(self, word: str) -> bool:
        return not self._telling.analyze(word)


def _builder() -> TextAnalyzerBuilder:
    builder = TextAnalyzerBuilder(Tokenizer.regex(_TOKEN))
    return builder.filter(Filter.ascii_fold()).filter(Filter.remove_long(_LONGEST_TOKEN_BYTES))


analyzers_for = cache(Analyzers)
