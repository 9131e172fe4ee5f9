"""The pydantic models of a scenario, which are checked when it is saved."""

from typing import Annotated, Any, Self

from fastapi import Path
from pydantic import Field, model_validator

from splitrec.service.requests.common import StrictBody
from splitrec.service.requests.list_requests import SCENARIO_NAME, ScenarioSettings

MAX_VARIANTS = 10
MAX_SCENARIO_BYTES = 2**15

ScenarioInPath = Annotated[str, Path(pattern=SCENARIO_NAME, examples=["home"])]


class VariantBody(StrictBody):
    name: str = Field(min_length=1, max_length=64)
    share: float = Field(ge=0, le=1, description="Of the users. The shares add up to 1")
    settings: ScenarioSettings = Field(default_factory=ScenarioSettings, description="They win over the scenario's")


class ScenarioBody(StrictBody):
    """What `GET` gives may be edited and sent back."""

    settings: ScenarioSettings = Field(default_factory=ScenarioSettings)
    variants: list[VariantBody] = Field(default_factory=list, max_length=MAX_VARIANTS, fail_fast=True)
    version: str | None = Field(None, max_length=64, description="The one that you read, or empty for a new scenario")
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
        return self

    def settings_by_variant(self) -> list[tuple[str | None, ScenarioSettings]]:
        return [(own.name, own.settings.over(self.settings)) for own in self.variants] or [(None, self.settings)]
