"""The items that a model knows. An *id* is the user's text; an *index* is a row of the model's arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from splitrec.model.arrays import Floats
from splitrec.model.attributes.values import ADDED_AT, BRAND, OWN_FIELDS, PRICE

_FIELDS = "item_fields"


@dataclass(frozen=True)
class Catalog:
    ids: list[str]
    titles: list[str | None]
    categories: list[list[str]]
    # For each attribute, and for `group`, `url`, `image` and `added_at`: every item's value, or None.
    fields: dict[str, list[Any]] = field(default_factory=dict)
    unavailable: frozenset[str] = frozenset()  # ids
    available: frozenset[str] = frozenset()  # the ids that an items file says so of, which a bundle does not keep
    embeddings: Mapping[str, Floats] = field(default_factory=dict)  # a shop's own, by id. Nor does it keep these

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def index(self) -> dict[str, int]:
        return {item: at for at, item in enumerate(self.ids)}

    @cached_property
    def sorted_ids(self) -> list[str]:
        return sorted(self.ids)

    def fields_of(self, row: int) -> dict[str, Any]:
        return {name: values[row] for name, values in self.fields.items() if values[row] is not None}

    def attributes_of(self, row: int) -> dict[str, Any]:
        return {name: value for name, value in self.fields_of(row).items() if name not in OWN_FIELDS}

    def with_fields(self, by_item: Sequence[Mapping[str, Any]]) -> "Catalog":
        """This catalog with these fields for each of its items, in place of its own."""
        names = {name: None for own in by_item for name, value in own.items() if value is not None}
        return replace(self, fields={name: [own.get(name) for own in by_item] for name in names})

    def with_availability(self, answers: Sequence[bool | None]) -> "Catalog":
        """`answers` has one for each item, and None where nothing is said of it."""
        pairs = list(zip(self.ids, answers, strict=True))
        available = frozenset(item for item, answer in pairs if answer)
        return replace(self, available=available, unavailable=frozenset(item for item, said in pairs if said is False))

    def without_fields(self) -> "Catalog":
        return replace(self, fields={}, embeddings={})

    def without_rules(self, learned: Iterable[str]) -> "Catalog":
        """For judging a model, which would otherwise be marked down for each item that a shop's rule hides.

        It keeps the fields that the ranker reads, given those that the network has learned from.
        """
        fields = {name: self.fields[name] for name in (ADDED_AT, BRAND, PRICE, *learned) if name in self.fields}
        return replace(self, fields=fields, unavailable=frozenset())

    def with_added_at(self, times_s: Iterable[float]) -> "Catalog":
        """This catalog with a time for each item that has none."""
        known = self.fields.get(ADDED_AT) or [None] * len(self)
        return replace(self, fields=self.fields | {ADDED_AT: [a or b for a, b in zip(known, times_s, strict=True)]})

    def extended(self, new: "Catalog") -> "Catalog":
        """This catalog with more items at its end."""
        fields = {
            name: self.fields.get(name, [None] * len(self)) + new.fields.get(name, [None] * len(new))
            for name in self.fields | new.fields
        }
        descriptions = self.ids + new.ids, self.titles + new.titles, self.categories + new.categories
        return Catalog(
            *descriptions, fields, self.unavailable | new.unavailable, embeddings={**self.embeddings, **new.embeddings}
        )

    def stored(self) -> dict[str, Any]:
        """The form in catalog.json. Each distinct list of categories is written once, and so shared when it is read."""
        kinds: dict[tuple[str, ...], int] = {}
        item_kinds = [kinds.setdefault(tuple(names), len(kinds)) for names in self.categories]
        return {
            "ids": self.ids,
            "titles": self.titles,
            "kinds": item_kinds,
            "categories": list(kinds),
            **({_FIELDS: {name: _stored_field(own) for name, own in self.fields.items()}} if self.fields else {}),
            "unavailable": sorted(self.unavailable),
        }

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> "Catalog":
        ids = stored["ids"]
        categories = [stored["categories"][kind] for kind in stored["kinds"]]
        fields = {name: _read_field(column, len(ids)) for name, column in stored.get(_FIELDS, {}).items()}
        return Catalog(ids, stored["titles"], categories, fields, frozenset(stored.get("unavailable", ())))


def _stored_field(values: list[Any]) -> dict[str, Any]:
    places: dict[tuple[bool, Any], int] = {}  # to Python, true is 1
    kinds = [places.setdefault((isinstance(value, bool), value), len(places)) for value in values]
    return {"values": [value for _, value in places], "kinds": kinds}


def _read_field(column: dict[str, Any], length: int) -> list[Any]:
    """A column is short in a bundle of format 2 that was refreshed by a release of format 1."""
    values = [tuple(value) if isinstance(value, list) else value for value in column["values"]]
    return [values[kind] for kind in column["kinds"]] + [None] * (length - len(column["kinds"]))
