"""What a user's token may send and ask for. Whoever holds one is a stranger to the shop."""

from collections.abc import Iterator, Sequence

from fastapi import HTTPException

from splitrec.model.attributes.filters import OF_CONTEXT
from splitrec.model.attributes.values import ADDED_AT, CATEGORY, GROUP, ITEM
from splitrec.model.errors import quoted
from splitrec.model.event_types import type_code, usual_role
from splitrec.model.ranking.request import ALL_FIELDS, RecommendRequest
from splitrec.service.engine import Engine
from splitrec.service.events import IncomingEvent, as_strangers, value_of


def checked_events(events: Sequence[IncomingEvent], engine: Engine) -> list[IncomingEvent]:
    """The events, marked as a token's. It refuses those that claim a goal or money."""
    for position, event in enumerate(events):
        if objection := objection_to(event, engine):
            raise HTTPException(403, f"event {position} {objection}")
    return as_strangers(events, engine.pipeline.catalog.find)


def objection_to(event: IncomingEvent, engine: Engine) -> str | None:
    """A purchase is refused even where the shop has named other goals."""
    if engine.settings.token_goals:
        return None
    roles = engine.roles
    if roles.is_goal(event.type) or usual_role(event.type) == "goal" or type_code(event.type) in roles.goal_codes:
        return "is a goal, which a token cannot send. Send it from your server"
    if "negative" in (roles.of(event.type), usual_role(event.type)) and value_of(event.fields) is not None:
        return "is negative, so a token cannot give it a `value`"
    return None


def checked_request(
    asked: RecommendRequest, scenario: RecommendRequest | None, whole: RecommendRequest, token_fields: frozenset[str]
) -> RecommendRequest:
    """`whole` is what the token `asked` for over the `scenario`'s settings. The scenario's rules may use any field."""
    public = token_fields | (set(scenario.fields) - {ALL_FIELDS} if scenario else set())
    if ALL_FIELDS not in public:
        for name in _fields_used(asked):
            if name not in public and name != ITEM:
                raise HTTPException(
                    403, f"a token cannot use the field {quoted(name)}. `serve --token-fields` lists those"
                )
        if ALL_FIELDS in whole.fields:
            whole = whole._replace(fields=sorted(public))
    if scenario:
        caps = {**scenario.caps, **asked.caps}
        caps |= {name: min(caps[name], most) for name, most in {GROUP: 1, **scenario.caps}.items() if name in caps}
        pins = () if whole.in_rows else scenario.pins or asked.pins
        whole = whole._replace(caps=caps, boosts=[*scenario.boosts, *asked.boosts], pins=pins)
        whole = _with_shops_context(asked, scenario, whole, public)
    whole = whole._replace(public_fields=public, searched_fields=None if ALL_FIELDS in token_fields else token_fields)
    # Finding the boost or the power at which two items change places would give away the ratio of their values.
    if whole.weighs_in_secret and (
        asked.boosts
        or asked.candidate_weight
        or asked.rotate
        or asked.variety
        or not scenario
        or whole.weighing != scenario.weighing
    ):
        raise HTTPException(403, "with this scenario, a token cannot send boosts or other parameters that move scores")
    return whole


def _with_shops_context(
    asked: RecommendRequest, scenario: RecommendRequest, whole: RecommendRequest, public: frozenset[str]
) -> RecommendRequest:
    """For a key that a scenario's rule refers to, the scenario's value and the user's stored one win over a token's."""
    keys = []
    for condition in scenario.conditions():
        if (reference := condition.reference) and reference.source == OF_CONTEXT:
            keys.append(key := reference.name)
            is_hidden_bound = reference.operator != "$eq" and public.isdisjoint((condition.field, ALL_FIELDS))
            if is_hidden_bound and key in asked.context:  # trying one bound after another would give the field away
                raise HTTPException(403, f"with this scenario, a token cannot send the context's key {quoted(key)}")
    if not keys:
        return whole
    fixed = {key: scenario.context[key] for key in keys if key in scenario.context}
    return whole._replace(context={**whole.context, **fixed}, stored_keys=[key for key in keys if key not in fixed])


def _fields_used(request: RecommendRequest) -> Iterator[str]:
    """A filter, a boost or a cap gives away a field's values as surely as reading it does."""
    yield from request.field_names()
    if request.filters.categories:
        yield CATEGORY
    if request.strategy == "newest":
        yield ADDED_AT
