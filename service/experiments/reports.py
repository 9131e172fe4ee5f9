"""The shapes of an experiment's results, and of each day's figures."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

Finding = Literal["not_enough_data", "unclear", "better", "worse"]


@dataclass
class Lift:
    estimate: Annotated[float | None, Field(description="0.1 is 10% more for a user than in the first variant")]
    low: Annotated[float | None, Field(description="Null, as is `high`, until there is enough data")]
    high: float | None
    finding: Finding


@dataclass
class Attributed:
    """The goals on products that the user had last clicked in these lists. No verdict rests on them."""

    goals: int = 0
    value: Annotated[float, Field(description="Net of returns")] = 0


@dataclass
class VariantResult:
    name: str
    share: float
    users: int
    lists: int
    clicks: int
    goals: Annotated[int, Field(description="All of its users' goals, whatever led to them")]
    value: Annotated[float, Field(description="Of those, net of returns")]
    lift: Annotated[dict[str, Lift] | None, Field(description="Of `clicks`, `goals` and `value`; null in the first")]
    attributed: Attributed = field(default_factory=Attributed)


@dataclass
class Results:
    started_at: str
    variants: list[VariantResult]
    verdict: Annotated[str, Field(description="For a person to read")]
    warnings: list[str]


@dataclass
class Finished(Results):
    ended_at: str
    kept: Annotated[str | None, Field(description="The variant that was kept, if it was finished with one")]
    given: Annotated[dict[str, Any] | None, Field(description="The scenario's `settings` and `variants` at the end")]


@dataclass
class Day:
    date: Annotated[str, Field(description="In UTC")]
    users: int
    lists: int
    clicks: int
    goals: int
    value: float
    attributed: Attributed


@dataclass
class DeploymentDay(Day):
    events: Annotated[dict[str, int], Field(description="Those that arrived on that day, by their status")]
    refused: Annotated[dict[str, int], Field(description="Segment's messages that could not be used, by their cause")]
    unknown_items: Annotated[int, Field(description="Of the `stored` events, those whose item was not in the catalog")]
    failed_requests: Annotated[dict[str, int], Field(description="Those that brought events or impressions, by cause")]


@dataclass
class ResultsReply(Results):
    scenario: str = ""
    previous: Annotated[Finished | None, Field(description="Those from before the variants last changed")] = None
    finished: Annotated[list[Finished], Field(description="The newest first")] = field(default_factory=list)
    days: Annotated[list[Day], Field(description="The whole scenario's, the oldest first")] = field(
        default_factory=list
    )
