"""A scenario as a worker uses it: the settings of each variant, which variant a user gets, and its past experiments."""

import secrets
from dataclasses import dataclass
from typing import Any, NamedTuple

from splitrec.model.errors import NotFoundError, quoted
from splitrec.model.times import LATEST_US
from splitrec.service.experiments.notes import ListSource
from splitrec.service.experiments.schemas import ScenarioBody
from splitrec.service.experiments.split import Split
from splitrec.service.requests.list_requests import ScenarioSettings
from splitrec.service.requests.merchandising import without_json_text

DEFAULT_VARIANT = "default"  # the one variant of a scenario that has none
_ID_LENGTH = 10

Stored = dict[str, Any]


class Experiment(NamedTuple):
    """One set of variants, from when it was saved. Results are kept by experiment."""

    id: str
    started_us: int
    variants: list[tuple[str, float]]  # their names and shares
    # The rest are set once it has ended.
    ended_us: int = LATEST_US
    kept: str | None = None  # the variant whose settings became the scenario's
    given: Stored | None = None  # the scenario's settings and variants, as they were
    imported: Stored | None = None  # its results, if its totals are in another store

    @staticmethod
    def of(body: ScenarioBody, now_us: int) -> "Experiment":
        return Experiment(secrets.token_hex(_ID_LENGTH // 2), now_us, names_and_shares(body))


def names_and_shares(body: ScenarioBody) -> list[tuple[str, float]]:
    return [(variant.name, variant.share) for variant in body.variants] or [(DEFAULT_VARIANT, 1.0)]


def as_given(body: Stored) -> Stored:
    """A valid scenario's settings and variants, in one form however they were written."""
    variants = [own | {"settings": without_json_text(own.get("settings", {}))} for own in body.get("variants", [])]
    return {"settings": without_json_text(body.get("settings", {})), "variants": variants}


class Period(NamedTuple):
    """What counting needs to know of an experiment."""

    series: str  # of its scenario's days
    variants: int
    ended_us: int


@dataclass(frozen=True, eq=False)
class Variant:
    scenario: str
    source: ListSource
    name: str | None  # None if the scenario has no variants
    settings: ScenarioSettings  # the scenario's and its own together


class Scenario:
    def __init__(self, name: str, stored: Stored) -> None:
        """Raises ValueError, KeyError or TypeError if what is stored cannot be read."""
        self.name, self.version = name, stored["version"]
        self.experiment = experiment = Experiment(*stored["experiment"])
        self.ended = [Experiment(*fields) for fields in stored.get("ended", ())]  # the newest first
        if stored.get("previous"):  # as format 2 has it
            self.ended = [Experiment(*stored["previous"])._replace(ended_us=experiment.started_us)]
        self.series: str = stored.get("series", experiment.id)
        self.created_us: int = stored.get("created_us", experiment.started_us)
        shares = [share for _, share in experiment.variants]
        self.split = Split(*stored["split"]) if "split" in stored else Split.of(0, shares)
        self.body = ScenarioBody.model_validate(stored["given"])
        self.given = as_given(stored["given"])
        self.variants = [
            Variant(name, ListSource(experiment.id, number), variant_name, settings)
            for number, (variant_name, settings) in enumerate(self.body.settings_by_variant())
        ]

    @property
    def periods(self) -> dict[str, Period]:
        experiments = (self.experiment, *self.ended)
        return {one.id: Period(self.series, len(one.variants), one.ended_us) for one in experiments if not one.imported}

    def variant_for(self, user: str | None) -> Variant:
        """Without a user, it is the first."""
        is_first = user is None or len(self.variants) == 1
        return self.variants[0 if is_first else self.split.variant_of(self.name, user or "")]

    def variant_named(self, name: str) -> Variant:
        for variant in self.variants:
            if (variant.name or DEFAULT_VARIANT) == name:
                return variant
        raise NotFoundError(f"the scenario has no variant {quoted(name)}")


def new_list_id(variant: Variant | None) -> str:
    """It names the experiment and the variant, so that a click can be counted with no record of the list."""
    unique = secrets.token_hex(8)
    return f"{variant.source.experiment}-{unique}-{variant.source.variant}" if variant else unique


def source_of(list_id: str) -> ListSource:
    experiment, dash, rest = list_id.partition("-")
    if not (dash and len(experiment) == _ID_LENGTH):
        return ListSource()
    number = rest.partition("-")[2]
    return ListSource(experiment, int(number) if len(number) == 1 and number in "0123456789" else None)
