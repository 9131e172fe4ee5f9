"""Events' types and values, in the compact forms that histories hold, and the roles that a shop gives to types."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import combinations
from typing import Literal, NamedTuple

from splitrec.model.errors import quoted

MAX_VALUE = 1e15

Role = Literal["goal", "negative", "impression"]

# In any letter case, these have their role unless the shop names other types for it.
USUAL_TYPES: dict[Role, tuple[str, ...]] = {
    "goal": ("purchase", "buy", "order", "transaction", "Order Completed"),
    "negative": ("return", "refund", "dislike", "Order Refunded"),
    "impression": ("impression", "view_item_list", "Product List Viewed"),
}
USUAL, NONE = "usual", "none"  # in a list of types, they stand for the role's usual ones and for no type
_USUAL_ROLES = {name.lower(): role for role, names in USUAL_TYPES.items() for name in names}
_NOUNS: dict[Role, str] = {"goal": "a goal", "negative": "negative", "impression": "an impression"}


@lru_cache(1024)
def type_code(name: str | None) -> int:
    """A 32-bit hash of a type, and 0 for none. Types are free text, so no list of them could be complete."""
    return int.from_bytes(blake2b(name.encode(), digest_size=4).digest()) or 1 if name else 0


def usual_role(name: str | None) -> Role | None:
    return _USUAL_ROLES.get(name.lower()) if name else None


def value_level(value: float | None) -> float:
    """A value on a logarithmic scale, which suits prices and ratings alike and fits half precision. NaN is none."""
    return math.nan if value is None else math.copysign(math.log1p(abs(value)), value)


class NamedTypes(NamedTuple):
    """The types that a shop has named for each role. A role with none has its usual ones."""

    goal_types: tuple[str, ...] = ()
    negative_types: tuple[str, ...] = ()
    impression_types: tuple[str, ...] = ()

    def by_role(self) -> dict[Role, tuple[str, ...]]:
        return dict(zip(USUAL_TYPES, self, strict=True))

    def check(self) -> None:
        for (role, names), (other_role, others) in combinations(self.by_role().items(), 2):
            if both := set(names) & set(others) - {USUAL, NONE}:
                raise ValueError(f"the type {quoted(min(both))} cannot be both {_NOUNS[role]} and {_NOUNS[other_role]}")

    def extended(self, newer: "NamedTypes") -> "NamedTypes":
        """The types of both. One that they give different roles has the newer's."""
        kept = self._without_types_of(newer)
        return NamedTypes(*(tuple(dict.fromkeys(old + new)) for old, new in zip(kept, newer, strict=True)))

    def replaced(self, newer: "NamedTypes") -> "NamedTypes":
        """The newer's types for each role that it names any for."""
        return NamedTypes(*(new or old for old, new in zip(self._without_types_of(newer), newer, strict=True)))

    def _without_types_of(self, other: "NamedTypes") -> list[tuple[str, ...]]:
        taken = {name for names in other for name in names} - {USUAL, NONE}
        return [tuple(name for name in names if name not in taken) for names in self]


@dataclass(frozen=True)
class Roles:
    named: NamedTypes = field(default_factory=NamedTypes)
    ignored: Collection[str] = ()
    # For each type whose values are ratings, the highest that means a dislike. Events with no type are under "".
    low_ratings: Mapping[str, float] = field(default_factory=dict)

    def of(self, kind: str | None) -> Role | None:
        if not kind:
            return None
        if role := self._roles_by_name.get(kind):
            return role
        role = usual_role(kind)
        # Being told to ignore a type overrides what its name suggests, but an ignored goal still counts in results.
        return role if role in self._usual_roles and (role == "goal" or kind not in self.ignored) else None

    def is_goal(self, kind: str | None) -> bool:
        return self.of(kind) == "goal"

    def is_negative(self, kind: str | None, value: float | None) -> bool:
        if value is not None and value <= self.low_ratings.get(kind or "", -math.inf):
            return True
        return self.of(kind) == "negative"

    def is_ignored(self, kind: str | None) -> bool:
        return kind in self.ignored or self.of(kind) == "impression"

    def listed(self) -> dict[Role, list[str]]:
        """Each role's types, with the usual ones spelled out."""
        return self.among([*self._roles_by_name, *(name for names in USUAL_TYPES.values() for name in names)])

    def among(self, types: Iterable[str]) -> dict[Role, list[str]]:
        """Those of these types that have each role."""
        names = dict.fromkeys(types)
        return {role: [name for name in names if self.of(name) == role] for role in USUAL_TYPES}

    @cached_property
    def goal_codes(self) -> set[int]:
        return set(map(type_code, self.listed()["goal"]))

    @cached_property
    def _roles_by_name(self) -> dict[str, Role]:
        named = self.named.by_role().items()
        return {name: role for role, names in named for name in names if name not in (USUAL, NONE)}

    @cached_property
    def _usual_roles(self) -> set[Role]:
        return {role for role, names in self.named.by_role().items() if not names or USUAL in names}


def describe_roles(types: Mapping[Role, Collection[str]]) -> str:
    """Such as "Roles: goal 'purchase'; negative none; impression none"."""
    return "Roles: " + "; ".join(f"{role} {', '.join(map(quoted, names)) or NONE}" for role, names in types.items())
