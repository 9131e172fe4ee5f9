"""Filling in the filters that refer to the request's `item` or its context.

A condition whose value is missing is left out, so a page whose product has no price, or is gone, still gets a list.
"""

import math
from contextlib import suppress

from splitrec.model.attributes.filters import OF_CONTEXT, Filter, Reference, among, within
from splitrec.model.attributes.values import CATEGORY, ITEM, is_number
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.ranking.request import RecommendRequest

Scalar = str | float | bool


def with_values(request: RecommendRequest, catalog: LiveCatalog) -> RecommendRequest:
    if not ((request.filters.where or request.boosts) and any(part.reference for part in request.conditions())):
        return request
    where = request.filters.where and _filled(request.filters.where, request, catalog)
    boosts = [
        boost._replace(filter=filled) for boost in request.boosts if (filled := _filled(boost.filter, request, catalog))
    ]
    return request._replace(filters=request.filters._replace(where=where), boosts=boosts)


def _filled(rule: Filter, request: RecommendRequest, catalog: LiveCatalog) -> Filter | None:
    """None if nothing of it is left."""
    if rule.reference:
        return _compared(rule.field, rule.reference, _values(rule.reference, request, catalog))
    if not rule.parts:
        return rule
    parts = tuple(filter(None, (_filled(part, request, catalog) for part in rule.parts)))
    return rule._replace(parts=parts) if parts else None


def _compared(field: str, reference: Reference, values: list[Scalar]) -> Filter | None:
    """Of several values, any one will do."""
    if reference.operator == "$eq":
        return among(field, values) if values else None
    if not (bounds := [reference.times * float(value) for value in values if is_number(value)]):
        return None
    return within(field, reference.operator, min(bounds) if reference.operator.startswith("$g") else max(bounds))


def _values(reference: Reference, request: RecommendRequest, catalog: LiveCatalog) -> list[Scalar]:
    if reference.source == OF_CONTEXT:
        text = request.context.get(reference.name)
        return [] if text is None else [text] if reference.operator == "$eq" else _as_number(text)
    found: list[Scalar] = []
    for at in map(catalog.find_current, request.items):
        if at is None:
            continue
        if reference.name == ITEM:
            found.append(catalog.ids[at])
        elif reference.name == CATEGORY:
            found += filter(None, [catalog.kind_of(at)])
        elif (value := catalog.fields.get(at, reference.name)) is not None:
            found += value if isinstance(value, tuple) else [value]
    return found


def _as_number(text: str) -> list[Scalar]:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return [number]
    return []
