"""A scenario as a worker uses it: the settings of each variant, and which variant a user gets."""

import secrets
from bisect import bisect_right
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate
from typing import Any, NamedTuple

from splitrec.service.requests.list_requests import ScenarioSettings
from splitrec.service.requests.scenario_schemas import ScenarioBody

DEFAULT_VARIANT = "default"  # the one variant of a scenario that has none


class Experiment(NamedTuple):
    """One set of variants, from when it was saved. Results are kept by experiment."""

    id: str
    started_us: int
    variants: list[tuple[str, float]]  # their names and shares

    @staticmethod
    def of(body: ScenarioBody, now_us: int) -> "Experiment":
        variants = [(own.name, own.share) for own in body.variants] or [(DEFAULT_VARIANT, 1.0)]
        return Experiment(secrets.token_hex(5), now_us, variants)


@dataclass(frozen=True, eq=False)
class Variant:
    scenario: str
    experiment: str
    number: int
    name: str | None  # None if the scenario has no variants
    settings: ScenarioSettings  # the scenario's and its own together


class Scenario:
    def __init__(self, name: str, stored: dict[str, Any]) -> None:
        """Raises ValueError, KeyError or TypeError if what is stored cannot be read."""
        self.name, self.version, self.given = name, stored["version"], stored["given"]
        self.experiment = Experiment(*stored["experiment"])
        self.previous = Experiment(*stored["previous"]) if stored.get("previous") else None
        body = ScenarioBody.model_validate(self.given)
        self.variants = [
            Variant(name, self.experiment.id, number, own_name, settings)
            for number, (own_name, settings) in enumerate(body.settings_by_variant())
        ]
        self._bounds = list(accumulate(share for _, share in self.experiment.variants))

    def variant_for(self, user: str | None) -> Variant:
        """Users' assignments depend on this hash, so it must never change. Without a user, it is the first variant."""
        if user is None or len(self.variants) == 1:
            return self.variants[0]
        digest = blake2b(user.encode(), digest_size=6, key=self.name.encode()).digest()
        return self.variants[bisect_right(self._bounds, int.from_bytes(digest) / 2**48 * self._bounds[-1])]


def new_list_id(variant: Variant | None) -> str:
    """It names the experiment, so that a click can be counted with no record of the list."""
    return f"{variant.experiment}-{secrets.token_hex(8)}" if variant else secrets.token_hex(8)


def experiment_of(list_id: str) -> str | None:
    experiment, dash, _ = list_id.partition("-")
    return experiment if dash and len(experiment) == 10 else None
