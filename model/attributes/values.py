"""What an attribute may be called and may hold. Files and the service follow the same rules."""

from typing import Any

from splitrec.model.errors import quoted

Value = str | float | bool | tuple[str, ...]

MAX_ATTRIBUTES = 200  # names, in the whole catalog
MAX_NAME_LENGTH = 64
MAX_TEXT_LENGTH = 1024
MAX_LIST_LENGTH = 100
MAX_LIST_TEXT_LENGTH = 256
MAX_NUMBER = 10**15  # every whole number up to here is exact as a float
MAX_URL_LENGTH = 2048

# An item's *fields* are its attributes and these. `added_at` is held as Unix seconds.
GROUP, URL, IMAGE, ADDED_AT = OWN_FIELDS = ("group", "url", "image", "added_at")
ITEM, CATEGORY = "item", "category"
BRAND, PRICE = "brand", "price"  # attributes like any other, which the ranker also reads
RESERVED_NAMES = (*OWN_FIELDS, ITEM, CATEGORY)
PREFIX = "attributes."  # before an attribute's name, in the store and in an exported table


def parse_name(name: str) -> str:
    """Raises ValueError, as `parse_value` does."""
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ValueError(f"an attribute's name has 1 to {MAX_NAME_LENGTH} characters")
    if name in RESERVED_NAMES:
        raise ValueError(f"{quoted(name)} is a field of its own, and cannot be an attribute's name")
    if name.startswith("$") or name == "*" or name != name.strip() or not name.isprintable():
        raise ValueError("an attribute's name cannot be *, start with $, have spaces around it or be unprintable")
    return name


def parse_value(value: Any) -> Value:
    if isinstance(value, list | tuple):
        if len(value) > MAX_LIST_LENGTH:
            raise ValueError(f"a list has at most {MAX_LIST_LENGTH} entries")
        if not all(isinstance(text, str) and len(text) <= MAX_LIST_TEXT_LENGTH for text in value):
            raise ValueError(f"a list holds only text, of up to {MAX_LIST_TEXT_LENGTH} characters each")
        return tuple(value)
    if isinstance(value, str):
        if len(value) > MAX_TEXT_LENGTH:
            raise ValueError(f"is longer than {MAX_TEXT_LENGTH:,} characters")
    elif not isinstance(value, int | float):
        raise ValueError("must be text, a number, true, false or a list of text")
    elif not abs(value) <= MAX_NUMBER:
        raise ValueError("must be a number within ±10^15")
    return value


def is_number(value: object) -> bool:
    """To Python, true and false are numbers too."""
    return type(value) in (int, float)
