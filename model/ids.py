"""What an id is, and how an event without one gets one. Logs and the service follow the same rules."""

from hashlib import blake2b

import orjson

MAX_ID_LENGTH = 256


def parse_id(value: object) -> str:
    """An id is text; an integer means its decimal text. Raises ValueError."""
    if type(value) is int:
        value = str(value)
    if not isinstance(value, str):
        raise ValueError("must be text or an integer")
    if not value:
        raise ValueError("is empty")
    if len(value) > MAX_ID_LENGTH:
        raise ValueError(f"is longer than {MAX_ID_LENGTH} characters")
    return value


def derived_id(*parts: str | int | None) -> str:
    """An event id that the same parts always give. Stored ids depend on it, so it must never change."""
    return blake2b(orjson.dumps(parts), digest_size=8).hexdigest()


def timed_event_id(item: str, event_type: str | None, time_us: int) -> str:
    return derived_id(item, event_type, time_us)
