"""Who is asking, and from where: the `context` of a request, an event or an impression, and a user's attributes."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from types import MappingProxyType

from splitrec.model.errors import quoted

MAX_KEYS = 10
MAX_KEY_LENGTH = 64
MAX_VALUE_LENGTH = 128

ContextValues = Mapping[str, str]
NO_CONTEXT: ContextValues = MappingProxyType({})


def parse_changes(given: object) -> dict[str, str | None]:
    """An integer means its decimal text. Null and empty text give None. Raises ValueError."""
    if not isinstance(given, dict):
        raise ValueError('must be a flat object of texts, such as {"country": "DE"}')
    if len(given) > MAX_KEYS:
        raise ValueError(f"has more than {MAX_KEYS} keys")
    found = {}
    for key, value in given.items():
        if not 0 < len(key) <= MAX_KEY_LENGTH:
            raise ValueError(f"a key has from 1 to {MAX_KEY_LENGTH} characters")
        text = str(value) if type(value) is int else value
        if text is not None and not isinstance(text, str):
            raise ValueError(f"{quoted(key)} must be text or an integer")
        if text and len(text) > MAX_VALUE_LENGTH:
            raise ValueError(f"{quoted(key)} is longer than {MAX_VALUE_LENGTH} characters")
        found[key] = text or None
    return found


def parse_context(given: object) -> dict[str, str]:
    """Keys with no value are left out. Raises ValueError."""
    return {key: value for key, value in parse_changes(given).items() if value}


def with_defaults(context: ContextValues, defaults: ContextValues) -> ContextValues:
    """The defaults fill the keys that the context lacks, as far as there is room."""
    if not (context and defaults):
        return context or defaults
    further = [pair for pair in defaults.items() if pair[0] not in context]
    return {**context, **dict(further[: MAX_KEYS - len(context)])}


def labels_of(context: ContextValues) -> list[str]:
    """What the counts call each value: its key, `=` and a hash. So they never hold an address that was sent as one."""
    return list(map(_label, context, context.values()))


def key_of_label(label: str) -> str:
    return label.rpartition("=")[0]


@lru_cache(4096)
def _label(key: str, value: str) -> str:
    return f"{key}={blake2b(value.encode(), digest_size=8).hexdigest()}"
