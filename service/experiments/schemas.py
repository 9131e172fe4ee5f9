"""The pydantic models of a scenario, which are checked when it is saved."""

from typing import Annotated, Any, Self

from fastapi import Path, Query
from pydantic import BaseModel, Field, model_validator

from splitrec.model.ranking.request import ITEM_STRATEGIES
from splitrec.model.times import parse_time
from splitrec.service.experiments.reports import Finished
from splitrec.service.experiments.totals import DAYS_KEPT
from splitrec.service.requests.common import StrictBody
from splitrec.service.requests.list_requests import SCENARIO_NAME, ScenarioSettings

MAX_VARIANTS = 10
MAX_SCENARIO_BYTES = 2**15
MAX_FINISHED = 100  # experiments of one scenario

USUAL_DAYS = 30
DayCount = Annotated[int, Query(ge=1, le=DAYS_KEPT, description="How many of the last days")]
ScenarioInPath = Annotated[str, Path(pattern=SCENARIO_NAME, examples=["home"])]


class VariantBody(StrictBody):
    name: str = Field(min_length=1, max_length=64)
    share: float = Field(ge=0, le=1, description="Of the users. The shares add up to 1")
    settings: ScenarioSettings = Field(default_factory=ScenarioSettings, description="They win over the scenario's")


class Past(BaseModel):
    """What `splitrec export` writes of a scenario besides its settings: how it splits users, and its results."""

    draw: int = Field(ge=0, lt=2**32)
    ends: list[Annotated[float, Field(ge=0, le=1.001)]] = Field(min_length=1, max_length=1000)
    holders: list[Annotated[int, Field(ge=0)]] = Field(max_length=1000)
    finished: list[Finished] = Field(default_factory=list, max_length=MAX_FINISHED)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.ends) != len(self.holders) or self.ends != sorted(self.ends):
            raise ValueError("`ends` must ascend, and each needs one of `holders`")
        for results in self.finished:
            parse_time(results.started_at), parse_time(results.ended_at)
        return self


class FinishBody(StrictBody):
    keep: str = Field(max_length=64, description="The variant whose settings become the scenario's")
    version: str | None = Field(None, max_length=64, description="The one that you read")


class ScenarioBody(StrictBody):
    """What `GET` gives may be edited and sent back."""

    settings: ScenarioSettings = Field(default_factory=ScenarioSettings)
    variants: list[VariantBody] = Field(default_factory=list, max_length=MAX_VARIANTS, fail_fast=True)
    version: str | None = Field(None, max_length=64, description="The one that you read, or empty for a new scenario")
    restart: bool = Field(True, description="If false, a change that would end a running experiment gets 409")
    past: Past | None = Field(None, strict=False, description="For `splitrec import`")
    name: Any = Field(None, description="Ignored")
    started_at: Any = Field(None, description="Ignored")
    warnings: Any = Field(None, description="Ignored")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({own.name for own in self.variants}) < len(self.variants):
            raise ValueError("two variants have one name")
        if self.variants and abs((total := sum(own.share for own in self.variants)) - 1) > 0.011:
            raise ValueError(f"the variants' shares add up to {total:g}, and not to 1")
        for _, settings in self.settings_by_variant():
            settings.check()
        if self.past and max(self.past.holders) >= max(1, len(self.variants)):
            raise ValueError("`past` is of a scenario with more variants")
        return self

    def check_for_saving(self) -> None:
        """Raises ValueError. A stored scenario is served though it fails this."""
        by_variant = [settings for _, settings in self.settings_by_variant()]
        needing = [
            settings.strategy for settings in by_variant if settings.strategy in ITEM_STRATEGIES and not settings.item
        ]
        if 0 < len(needing) < len(by_variant) and self.settings.strategy not in ITEM_STRATEGIES:
            raise ValueError(
                f"only some variants have strategy={needing[0]}, so a request with no `item` would fail for some. "
                "If your page sends one, give the scenario that strategy, and the other variants their own"
            )

    def settings_by_variant(self) -> list[tuple[str | None, ScenarioSettings]]:
        def whole(settings: ScenarioSettings) -> ScenarioSettings:
            merged, boosts = settings.over(self.settings), self.settings.boosts + settings.boosts
            return merged.model_copy(update={"boosts": boosts}) if boosts else merged

        return [(variant.name, whole(variant.settings)) for variant in self.variants] or [(None, self.settings)]
