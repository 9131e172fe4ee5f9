"""What a caller should know about a request that was answered: the parts of it that had no effect."""

from collections.abc import Iterator
from difflib import get_close_matches

from splitrec.model.attributes.filters import Filter
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.values import ITEM, RESERVED_NAMES
from splitrec.model.errors import quoted
from splitrec.model.ranking.explain import Row
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.presenting import Found
from splitrec.model.ranking.request import ALL_FIELDS, RecommendRequest

_MOST_NAMED = 5


def warnings_for(request: RecommendRequest, rows: list[Row], pipeline: Pipeline) -> list[str]:
    catalog, found = pipeline.catalog, []
    if request.strategy == "bestsellers" and not request.goal:
        if not pipeline.planner.counted_goals(request):
            found.append("no goal events have been counted, so these are the trending items")
    elif request.goal and request.strategy in ("trending", "bestsellers"):
        if not pipeline.planner.counted_goals(request):
            found.append(f"no events of the type {quoted(request.goal)} have been counted, so `goal` has no effect")
    elif request.goal and request.strategy in ("newest", "recent"):
        found.append(f"`goal` has no effect on the {request.strategy} items")
    elif request.goal and not pipeline.runtime.types.goal(request.goal):
        found.append(f"the model has not learned the type {quoted(request.goal)}, so `goal` has no effect")
    if unknown := [item for item in request.items if catalog.find(item) is None]:
        found.append(f"unknown items in `item` have no effect: {len(unknown)}. One is {quoted(min(unknown))}")
    if isinstance(rows, Found) and rows.is_partial:
        found.append("few items have every word of the query, so some that lack a word follow them")
    if request.is_by_token:  # the other warnings name fields and pins that the shop may not have made public
        return found
    if request.filters.where or request.boosts or request.caps or request.fields or request.weighing or request.facet:
        found += _of_fields(request, catalog.fields)
    if request.pins:
        listed = {entry.item for row in rows for entry in row.items if entry.reason == "pinned"}
        due = [pin for pin in request.pins if 0 < pin.position - request.offset <= len(rows[0].items)]
        if missing := [pin.item for pin in due if pin.item not in listed]:
            cause = "unknown, unavailable or ruled out"
            found.append(f"pinned items that are {cause} are not listed: {len(missing)}. One is {quoted(missing[0])}")
    if request.candidate_scores and not request.candidate_weight:
        found.append("the candidates' scores have no effect without `candidate_weight`")
    return found


def _of_fields(request: RecommendRequest, table: FieldTable) -> list[str]:
    names = request.field_names()
    unknown = [name for name in names if name not in (ITEM, ALL_FIELDS) and not len(table.columns.get(name, ()))]
    mismatches = list(dict.fromkeys(_mismatches(request.conditions(), table)))
    if request.weighing and (column := table.columns.get(request.weighing.field)) and not column.number_count:
        mismatches.append(f"no item's {quoted(request.weighing.field)} is a number, so `weigh_by` has no effect")
    return [*(_unknown(name, table) for name in unknown[:_MOST_NAMED]), *mismatches[:_MOST_NAMED]]


def _unknown(name: str, table: FieldTable) -> str:
    known = {own.lower(): own for own in (*table.attribute_names, *RESERVED_NAMES) if own != name}
    nearest = get_close_matches(name.lower(), known, 1, 0.5)
    return f"no item has the attribute {quoted(name)}" + (
        f". Did you mean {quoted(known[nearest[0]])}?" if nearest else ""
    )


def _mismatches(conditions: list[Filter], table: FieldTable) -> Iterator[str]:
    for condition in conditions:
        if column := table.columns.get(condition.field):
            if condition.numbers and not column.number_count:
                yield f"no item's {quoted(condition.field)} is a number, so none matches one"
            if condition.others and not column.other_count:
                yield f"every item's {quoted(condition.field)} is a number, so none matches text, true or false"
