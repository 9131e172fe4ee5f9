"""Why an item is where it is in a list, or is not in it."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from splitrec.model.errors import quoted
from splitrec.model.ranking.caps import Tally
from splitrec.model.ranking.placing import Listing, Placer
from splitrec.model.ranking.rules import RuleContext, rule_against
from splitrec.model.ranking.top_k import PINNED, TopK
from splitrec.model.retrieval.search import MAX_RANK

_DEEPEST = 10_000


@dataclass
class Verdict:
    item: str
    rank: Annotated[int | None, Field(description=f"From 1. Null if a rule removed it, or it is below {_DEEPEST:,}")]
    listed: Annotated[bool, Field(description="Whether it is on the request's page")]
    removed_by: Annotated[str | None, Field(description="The rule that keeps it off the request's page")]
    explanation: Annotated[str, Field(description="The same, for a person to read")]
    score: float | None = None
    parts: Annotated[dict[str, float], Field(description="They add up to the score")] = field(default_factory=dict)


def unknown_item(item: str) -> Verdict:
    return Verdict(item, None, False, "unknown", "The item has been deleted, or has never been trained on or sent")


def verdict(item: int, listing: Listing) -> Verdict:
    context, search, order = listing[:3]
    request, name, items = context.request, context.catalog.ids[item], np.array([item])
    boost = float(search.boosts.of(items)[0]) if search.boosts else 0
    score = float(order.scored(items).with_gains(search).scores[0])
    gains = {"rotation": -float(search.penalties_of(items)[0]) or 0.0} if len(search.lowered) else {}
    if (matches := request.matches) and len(search.by_match):
        gains["match"] = -float(matches.penalties[matches.items == item].sum()) or 0.0
        gains["rotation"] -= gains["match"]
        if not request.rotate:
            del gains["rotation"]
    if by_kind := context.catalog.matches.boosts(request.by_kind):
        gains["kind"] = by_kind.of(items).item()
        boost -= gains["kind"]
    parts = {part: round(value, 5) for part, value in (order.parts(item) | gains | {"boosts": boost}).items()}

    def found(rank: int | None, rule: str | None, explanation: str) -> Verdict:
        is_listed = rank is not None and 0 < rank - request.offset <= request.k
        return Verdict(name, rank, is_listed, rule, explanation, round(score, 5), parts)

    whole = request._replace(offset=0, k=max(MAX_RANK, request.offset + request.k))
    placer = Placer(listing._replace(context=context._replace(request=whole)))
    placed = placer.fill()
    if item in (listed := placed.items.tolist()):
        rank = listed.index(item) + 1
        return found(rank, None, f"It is at rank {rank}")
    if rule := rule_against(item, context):
        return found(None, *rule)
    deeper = order.top(search._replace(length=_DEEPEST)).items.tolist()
    if cap := placer.tally.cap_against(item):
        better = deeper[: deeper.index(item)] if item in deeper else deeper
        return found(*_held_by_cap(item, cap, placed, better, context))
    if item in deeper:
        rank = max(deeper.index(item), len(listed)) + 1
        return found(rank, None, f"By its score it is at rank {rank:,}, and no list goes deeper than {MAX_RANK}")
    return found(None, None, "No rule removes it, but its score is far too low for a list")


def _held_by_cap(
    item: int, cap: str, placed: TopK, better: list[int], context: RuleContext
) -> tuple[int | None, str | None, str]:
    """The rank, the rule and the explanation for an item that the deepest list has no room for.

    `better` are the items that score higher. A cap is the cause only if it is used up by the end of the
    request's page, or keeps the item off that page.
    """
    end = context.request.offset + context.request.k
    tally = Tally(context.caps, context.catalog.fields)
    for listed in placed.items[:end].tolist():
        tally.add(listed)
    if used_up := tally.cap_against(item):
        return None, "caps", f"Items before it have used up the cap on {quoted(used_up)}"
    is_lower = ~np.isin(placed.items, better) & (placed.causes != PINNED)
    rank = 1 + int(np.append(is_lower, True).argmax())
    if rank <= end:
        return None, "caps", f"Items further down, such as pinned ones, have used up the cap on {quoted(cap)}"
    too_low = f"It would be at rank {rank}, which is too low for these {end}"
    return rank, None, f"{too_low}. In a longer list, the cap on {quoted(cap)} would keep it out"
