"""Why an item is where it is in a list, or is not in it."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from splitrec.model.errors import quoted
from splitrec.model.ranking.placing import Listing, Placer
from splitrec.model.ranking.rules import rule_against
from splitrec.model.retrieval.base import MAX_RANK

_DEEPEST = 10_000


@dataclass
class Verdict:
    item: str
    rank: Annotated[int | None, Field(description=f"From 1. Null if a rule removed it, or it is below {_DEEPEST:,}")]
    listed: Annotated[bool, Field(description="Whether it is on the request's page")]
    removed_by: Annotated[str | None, Field(description="The rule that keeps it out of the list, at any depth")]
    explanation: Annotated[str, Field(description="The same, for a person to read")]
    score: float | None = None
    parts: Annotated[dict[str, float], Field(description="They add up to the score")] = field(default_factory=dict)


def unknown_item(item: str) -> Verdict:
    return Verdict(item, None, False, "unknown", "The item has been deleted, or has never been trained on or sent")


def verdict(item: int, listing: Listing) -> Verdict:
    context, params, source = listing[:3]
    request, name, items = context.request, context.catalog.ids[item], np.array([item])
    boost = float(params.boosts.of(items)[0]) if params.boosts else 0
    score = float(source.scored(items).scores[0]) + boost
    parts = {part: round(value, 5) for part, value in (source.parts(item) | {"boosts": boost}).items()}

    def found(rank: int | None, rule: str | None, explanation: str) -> Verdict:
        is_listed = rank is not None and 0 < rank - request.offset <= request.k
        return Verdict(name, rank, is_listed, rule, explanation, round(score, 5), parts)

    whole = request._replace(offset=0, k=max(MAX_RANK, request.offset + request.k))
    placer = Placer(listing._replace(context=context._replace(request=whole)))
    if item in (listed := placer.fill().items.tolist()):
        rank = listed.index(item) + 1
        return found(rank, None, f"It is at rank {rank}")
    if rule := rule_against(item, context):
        return found(None, *rule)
    if cap := placer.tally.cap_against(item):
        return found(None, "caps", f"Items before it have used up the cap on {quoted(cap)}")
    if item in (deeper := source.top(params._replace(length=_DEEPEST)).items.tolist()):
        rank = max(deeper.index(item), len(listed)) + 1
        return found(rank, None, f"By its score it is at rank {rank:,}, and no list goes deeper than {MAX_RANK}")
    return found(None, None, "No rule removes it, but its score is far too low for a list")
