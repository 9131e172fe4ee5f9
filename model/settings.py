"""Everything that shapes a model and its training. docs/configuration.md describes each setting."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from splitrec.model.errors import SplitrecError, explain
from splitrec.model.event_types import NamedTypes, Roles

Preset = Literal["default", "paper"]
Device = Literal["auto", "cpu", "cuda"]
# Before it builds a network, training replaces "auto" by a value that it reads off the log.
Auto = Literal["auto"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Encoders
    width: int = Field(64, ge=8, le=1024, multiple_of=2)
    encoder: Literal["gru", "lstm", "transformer"] = "gru"
    attention_events: int = Field(8, ge=1, le=64)
    thread_vector: Literal["last", "mean"] = "last"
    memory_events: int = Field(20, ge=1)
    user_vector: Literal["history", "id"] = "history"

    # Allocator
    max_threads: int = Field(6, ge=1, le=32)
    fixed_threads: bool = False
    cosine_prior: bool = True
    epsilon: float = Field(0.5, ge=0, le=1)
    zeta: float = Field(0.1, gt=0)
    tau: Literal["exponential", "linear", "none"] = "exponential"
    kappa1: Annotated[float, Field(gt=0)] | Auto = "auto"
    kappa2: float = Field(1.0, gt=0)
    kappa3: Annotated[float, Field(gt=0)] | Auto = "auto"

    # Rewards
    fit_reward: float = Field(1.0, ge=0)
    coherence_reward: float = Field(1.0, ge=0)
    orthogonality_reward: float = Field(1.0, ge=0)
    curriculum: Literal["threads", "step", "constant", "none"] = "threads"
    w1: float = Field(-0.1, le=0)
    w2: float = 0.3
    gamma: float = Field(0.5, ge=0, le=1)
    alpha: float = Field(0.5, ge=0, lt=1)
    responsibility: float = Field(1.0, ge=0)
    opening_margin: float = 2.0
    retiring_margin: float | Auto = "auto"
    topicality: float = Field(6.0, ge=0)

    # Scoring
    scoring: Literal["softmax", "paper"] = "softmax"
    unit_vectors: bool = True
    sharpness: Annotated[float, Field(gt=0, le=64)] | Auto = "auto"
    negatives: int = Field(512, ge=1)
    repeats: bool = True
    neighbors: int = Field(100, ge=0, le=1000)
    neighbor_ridge: float = Field(100.0, gt=0)
    ranker: bool = True
    trend: bool = True
    live: bool = True
    types: bool = True
    content: bool = True
    id_dropout: float = Field(0.1, ge=0, lt=1)

    # Training
    epochs: int = Field(60, ge=1)
    patience: int = Field(2, ge=1)
    learning_rate: float = Field(0.007, gt=0, le=1)
    weight_decay: float = Field(0.05, ge=0)
    dropout: Annotated[float, Field(ge=0, lt=1)] | Auto = "auto"
    sparse_updates: bool | Auto = "auto"
    lanes: Annotated[int, Field(ge=1)] | Auto = "auto"
    window_events: int = Field(12, ge=2)
    ignore_types: tuple[str, ...] = ()
    goal_types: tuple[str, ...] = ()
    negative_types: tuple[str, ...] = ()
    impression_types: tuple[str, ...] = ()
    low_ratings: bool = True
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.repeats and self.scoring == "paper":
            raise ValueError("the paper's loss does not train the repeat term: with scoring=paper, set repeats=false")
        self.roles.named.check()
        return self

    @property
    def roles(self) -> Roles:
        return Roles(NamedTypes(self.goal_types, self.negative_types, self.impression_types), self.ignore_types)

    @property
    def fades(self) -> bool:
        """Whether interests that a user left long ago are faded. The paper's head applies τ itself."""
        return self.tau != "none" and self.scoring == "softmax" and self.user_vector == "history"

    @property
    def has_ranker(self) -> bool:
        """Whether the learned ranker scores items. If not, the network's own score does."""
        return self.ranker and self.scoring == "softmax"

    @property
    def has_bounded_products(self) -> bool:
        """Whether an affinity is an inner product of vectors of fixed length, which the fast scans rely on."""
        return self.scoring == "softmax" and self.unit_vectors


PRESETS: dict[Preset, dict[str, Any]] = {
    "default": {},
    "paper": {
        "user_vector": "id",
        "thread_vector": "mean",
        "cosine_prior": False,
        "kappa1": 0.2,
        "kappa3": 0.2,
        "scoring": "paper",
        "unit_vectors": False,
        "negatives": 64,
        "responsibility": 0,
        "repeats": False,
        "neighbors": 0,
        "ranker": False,
        "trend": False,
        "live": False,
        "types": False,
        "content": False,
        "curriculum": "step",
        "patience": 25,  # it first learns popularity, and then does worse for ten or twenty epochs
    },
}


def make_settings(preset: Preset = "default", /, **changes: Any) -> Settings:
    try:
        return Settings.model_validate(PRESETS[preset] | changes)
    except ValidationError as error:
        message = explain(error).replace("Extra inputs are not permitted", "there is no such setting")
        raise SplitrecError(f"bad setting: {message}") from None
