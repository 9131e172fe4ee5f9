"""Reading a URL's parameters, and warning of those that a route does not take."""

from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache
from urllib.parse import parse_qsl

from splitrec.model.errors import quoted

Parameters = tuple[tuple[str, str], ...]

REMEMBERED_BYTES = 2048  # what a query of up to this size means is remembered
_MAX_NAMED = 5
_MAX_COMPARED_LENGTH = 60


def read_query(text: bytes, known: Collection[str]) -> tuple[Parameters, list[str]]:
    """The known parameters with their values, and warnings about the rest."""
    pairs = tuple(map(_short_pair if len(text) <= REMEMBERED_BYTES else _pair, filter(None, text.split(b"&"))))
    unknown = list({name: None for name, _ in pairs if name not in known})
    if not unknown:
        return pairs, []
    warnings = [
        f"the URL's parameter {quoted(name)} was ignored. {_hint(name, known)}" for name in unknown[:_MAX_NAMED]
    ]
    if len(unknown) > _MAX_NAMED:
        warnings.append(f"the URL has {len(unknown):,} unknown parameters in all")
    return tuple(pair for pair in pairs if pair[0] in known), warnings


def _pair(text: bytes) -> tuple[str, str]:
    return parse_qsl(text.decode("latin-1"), keep_blank_values=True)[0]


_short_pair = lru_cache(1024)(_pair)  # a site sends the same few rules again and again


def _hint(name: str, known: Collection[str]) -> str:
    if nearest := get_close_matches(name[:_MAX_COMPARED_LENGTH].lower(), known, 1):
        return f"Did you mean '{nearest[0]}'?"
    return f"This route takes: {', '.join(sorted(known))}" if known else "This route takes none in its URL"
