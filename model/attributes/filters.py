"""Reading a filter from its JSON form, such as `{"price": {"$lte": 50}}`. A filter is data, and is never run."""

import math
import re
import sys
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

from splitrec.model.attributes.values import (
    ADDED_AT,
    CATEGORY,
    GROUP,
    ITEM,
    MAX_NAME_LENGTH,
    MAX_NUMBER,
    MAX_URL_LENGTH,
    is_number,
)
from splitrec.model.errors import quoted

MAX_DEPTH = 8
MAX_CONDITIONS = 100
MAX_VALUES = 1000

OF_ITEM, OF_CONTEXT = "$item", "$context"

Place = tuple[str | int, ...]

_LOGIC = ("$and", "$or", "$not")
_BOUNDS = ("$gt", "$gte", "$lt", "$lte")
_COMPARISONS = ("$eq", "$ne", "$in", "$nin", *_BOUNDS, "$exists", "$not")
_IDS = (ITEM, GROUP, CATEGORY)
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")


class Reference(NamedTuple):
    """A comparison with a value that only a request has. references.py looks it up."""

    operator: str  # `$eq`, or a bound
    source: str  # `$item` or `$context`
    name: str
    times: float = 1


class Filter(NamedTuple):
    """A condition on one field, or a combination of filters. Filters that read the same are equal."""

    kind: Literal["among", "within", "exists", "reference", "available", "and", "or", "not"]
    field: str = ""
    others: frozenset[str | bool] = frozenset()  # apart from the numbers, because Python takes true for 1
    numbers: tuple[float, ...] = ()  # for `within`, the lowest and the highest that match
    parts: tuple["Filter", ...] = ()
    reference: Reference | None = None

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts) if self.parts else 1

    @property
    def size_bytes(self) -> int:
        """About how much memory it holds."""
        values = sum(map(sys.getsizeof, (self.field, self.others, self.numbers, *self.others, *self.numbers)))
        return sys.getsizeof(self) + values + sum(part.size_bytes for part in self.parts)

    def conditions(self) -> Iterator["Filter"]:
        if self.field:
            yield self
        for part in self.parts:
            yield from part.conditions()


AVAILABLE = Filter("available")


class FilterError(ValueError):
    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


def among(field: str, values: Iterable[str | bool | float]) -> Filter:
    values = list(values)
    others = frozenset(value for value in values if isinstance(value, str | bool))
    return Filter("among", field, others, tuple(value for value in values if not isinstance(value, str | bool)))


def within(field: str, operator: str, bound: float) -> Filter:
    if operator.startswith("$g"):
        return Filter(
            "within", field, numbers=(bound if operator == "$gte" else math.nextafter(bound, math.inf), math.inf)
        )
    return Filter(
        "within", field, numbers=(-math.inf, bound if operator == "$lte" else math.nextafter(bound, -math.inf))
    )


def all_of(*parts: Filter) -> Filter:
    flat = tuple(each for part in parts for each in (part.parts if part.kind == "and" else [part]))
    return flat[0] if len(flat) == 1 else Filter("and", parts=flat)


def negated(part: Filter) -> Filter:
    return Filter("not", parts=(part,))


def parse_filter(source: object) -> Filter:
    """Raises FilterError."""
    return _Parser().filter(source, (), 1)


class _Parser:
    def __init__(self) -> None:
        self._conditions = self._values = 0

    def filter(self, source: object, place: Place, depth: int) -> Filter:
        parts = []
        for key, operand in self._entries(source, place, depth, 'an object, such as {"price": {"$lte": 50}}'):
            own = (*place, key)
            if key == "$not":
                parts.append(negated(self.filter(operand, own, depth + 1)))
            elif key in _LOGIC:
                if not (isinstance(operand, list) and 0 < len(operand) <= MAX_CONDITIONS):
                    raise FilterError(own, f"takes a list of 1 to {MAX_CONDITIONS} filters")
                inner = [self.filter(each, (*own, at), depth + 1) for at, each in enumerate(operand)]
                parts.append(all_of(*inner) if key == "$and" else Filter("or", parts=tuple(inner)))
            elif key in _COMPARISONS:
                raise FilterError(own, f'goes under a field, as in {{"price": {{"{key}": ...}}}}')
            elif key.startswith("$"):
                raise _unknown_operator(own, key, _LOGIC)
            elif not 0 < len(key) <= MAX_NAME_LENGTH:
                raise FilterError(own, f"a field's name has 1 to {MAX_NAME_LENGTH} characters")
            elif isinstance(operand, dict):
                parts.append(self._comparisons(key, operand, own, depth))
            else:
                self._count(own)
                parts.append(among(key, [self._value(key, operand, own)]))
        if not parts:
            self._count(place)
        return all_of(*parts)

    def _comparisons(self, field: str, source: object, place: Place, depth: int) -> Filter:
        parts, low, high = [], -math.inf, math.inf
        if not (entries := self._entries(source, place, depth, 'an object, such as {"$lte": 50}')):
            raise FilterError(place, f"needs an operator: {', '.join(_COMPARISONS)}")
        for operator, operand in entries:
            self._count(own := (*place, operator))
            if operator in _BOUNDS and field in _IDS:
                raise FilterError(own, f"compares numbers, and `{field}` is text")
            if operator in (*_BOUNDS, "$eq", "$ne") and isinstance(operand, dict):
                parts.append(_referring(field, operator, operand, own))
            elif operator in _BOUNDS:
                if not is_number(operand):
                    is_date = _DATE.match(str(operand)) or field == ADDED_AT
                    advice = "Give a date as Unix seconds" if is_date else "Write it as in 19.99"
                    raise FilterError(own, f"takes a number. {advice}")
                lowest, highest = within(field, operator, float(self._value(field, operand, own))).numbers
                low, high = max(low, lowest), min(high, highest)
            else:
                parts.append(self._comparison(field, operator, operand, own, depth))
        if (low, high) != (-math.inf, math.inf):
            parts.append(Filter("within", field, numbers=(low, high)))
        return all_of(*parts)

    def _comparison(self, field: str, operator: str, operand: object, place: Place, depth: int) -> Filter:
        if operator == "$not":
            return negated(self._comparisons(field, operand, place, depth + 1))
        if operator == "$exists":
            if not isinstance(operand, bool):
                raise FilterError(place, "takes true or false")
            return Filter("exists", field) if operand else negated(Filter("exists", field))
        if operator in ("$eq", "$ne"):
            found = among(field, [self._value(field, operand, place)])
        elif operator in ("$in", "$nin"):
            if not isinstance(operand, list):
                raise FilterError(place, "takes a list")
            found = among(field, (self._value(field, each, (*place, at)) for at, each in enumerate(operand)))
        else:
            raise _unknown_operator(place, operator, _COMPARISONS)
        return negated(found) if operator.startswith("$n") else found

    def _value(self, field: str, value: Any, place: Place) -> str | bool | float:
        self._values += 1
        if self._values > MAX_VALUES:
            raise FilterError(place, f"a filter has at most {MAX_VALUES:,} values")
        if field in _IDS and type(value) is int:
            value = str(value)
        if isinstance(value, str):
            if len(value) > MAX_URL_LENGTH:
                raise FilterError(place, f"is longer than {MAX_URL_LENGTH:,} characters")
            return value
        if isinstance(value, list):
            raise FilterError(place, 'takes one value. For any of several, write {"$in": [...]}')
        if value is None:
            raise FilterError(place, 'cannot be null. For a missing field, write {"$exists": false}')
        if field in _IDS or not isinstance(value, int | float):
            raise FilterError(place, "takes text" if field in _IDS else "takes text, a number, true or false")
        if not abs(value) <= MAX_NUMBER:
            raise FilterError(place, "must be a number within ±10^15")
        return value

    def _entries(self, source: object, place: Place, depth: int, expected: str) -> list[tuple[str, Any]]:
        if not isinstance(source, dict):
            raise FilterError(place, f"must be {expected}")
        if depth > MAX_DEPTH:
            raise FilterError(place, f"a filter is nested at most {MAX_DEPTH} deep")
        return list(source.items())

    def _count(self, place: Place) -> None:
        self._conditions += 1
        if self._conditions > MAX_CONDITIONS:
            raise FilterError(place, f"a filter has at most {MAX_CONDITIONS} conditions")


def _referring(field: str, operator: str, operand: dict[str, Any], place: Place) -> Filter:
    sources = operand.keys() - {"$times"}
    if len(sources) != 1 or (source := min(sources)) not in (OF_ITEM, OF_CONTEXT):
        raise FilterError(place, 'takes a value, or refers to one, as {"$item": "price"} or {"$context": "country"} do')
    name, times = operand[source], operand.get("$times", 1)
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH):
        raise FilterError((*place, source), f"takes a name of 1 to {MAX_NAME_LENGTH} characters")
    if "$times" in operand and not (operator in _BOUNDS and is_number(times) and abs(times) <= MAX_NUMBER):
        raise FilterError((*place, "$times"), "takes a number, and goes with a bound such as $lte")
    found = Filter(
        "reference", field, reference=Reference("$eq" if operator == "$ne" else operator, source, name, times)
    )
    return negated(found) if operator == "$ne" else found


def _unknown_operator(place: Place, operator: str, known: tuple[str, ...]) -> FilterError:
    nearest = get_close_matches("$" + operator[:MAX_NAME_LENGTH].lower().removeprefix("$"), known, 1, 0.7)
    hint = f"Did you mean {nearest[0]}?" if nearest else f"Here there can be: {', '.join(known)}"
    return FilterError(place, f"{quoted(operator)} is no operator. {hint}")
