"""Everything that shapes a model and its training."""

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
    width: int = Field(64, ge=8, le=1024, multiple_of=2, description="The size of every vector")
    encoder: Literal["gru", "lstm", "transformer"] = Field(
        "gru", description="g_s and g_x: `gru`, `lstm` or `transformer`"
    )
    attention_events: int = Field(8, ge=1, le=64, description="How far back in a thread the Transformer looks")
    thread_vector: Literal["last", "mean"] = Field("last", description="g_x's last output, or their mean")
    memory_events: int = Field(20, ge=1, description="Means forget beyond this many events")
    user_vector: Literal["history", "id"] = Field("history", description="Where the user's vector comes from")

    # Allocator
    max_threads: int = Field(6, ge=1, le=32, description="Active threads for a user")
    fixed_threads: bool = Field(False, description="Choose among exactly `max_threads` by an ordinary softmax")
    cosine_prior: bool = Field(True, description="Add the cosine to the allocator's similarity")
    epsilon: float = Field(
        0.5, ge=0, le=1, description="ε: the coherence below which a thread is opened. Raise it for narrower threads"
    )
    zeta: float = Field(0.1, gt=0, description="ζ: the allocator's temperature")
    tau: Literal["exponential", "linear", "none"] = Field(
        "exponential", description="Time decay: `exponential`, `linear` or `none`, which also turns off fading"
    )
    kappa1: Annotated[float, Field(gt=0)] | Auto = Field(
        "auto", description="Linear τ's slope. `auto` makes τ a half after a year"
    )
    kappa2: float = Field(1.0, gt=0, description="Linear τ's start")
    kappa3: Annotated[float, Field(gt=0)] | Auto = Field(
        "auto", description="Exponential τ's rate. `auto` does the same"
    )

    # Rewards
    fit_reward: float = Field(1.0, ge=0, description="The weight of r1")
    coherence_reward: float = Field(1.0, ge=0, description="The weight of r2")
    orthogonality_reward: float = Field(1.0, ge=0, description="The weight of r3")
    curriculum: Literal["threads", "step", "constant", "none"] = Field(
        "threads", description="What λ falls with; or `constant`, or `none`"
    )
    w1: float = Field(-0.1, le=0, description="λ's slope")
    w2: float = Field(0.3, description="λ's start")
    gamma: float = Field(0.5, ge=0, le=1, description="The discount")
    alpha: float = Field(0.5, ge=0, lt=1, description="REINFORCE's share of the loss")
    responsibility: float = Field(1.0, ge=0, description="The weight of the responsibility loss")
    opening_margin: float = Field(
        2.0, description="In that loss, the log-likelihood by which a thread must beat the base rate"
    )
    retiring_margin: float | Auto = Field(
        "auto", description="The same, where a thread would retire. `auto` is 3, or −4 if most events are repeats"
    )
    topicality: float = Field(6.0, ge=0, description="In that loss, the weight of shared categories and words")

    # Scoring
    scoring: Literal["softmax", "paper"] = Field("softmax", description="The loss and the score")
    unit_vectors: bool = Field(True, description="Give items and queries fixed lengths")
    sharpness: Annotated[float, Field(gt=0, le=64)] | Auto = Field(
        "auto", description="Their product. `auto` is 6 to 16, rising with the events for each item"
    )
    negatives: int = Field(
        512, ge=1, description="A batch draws twice as many items. With `scoring=paper`, each event draws so many"
    )
    repeats: bool = Field(True, description="The repeat term")
    neighbors: int = Field(100, ge=0, le=1000, description="EASE neighbors kept for an item")
    neighbor_ridge: float = Field(100.0, gt=0, description="EASE's regularisation")
    ranker: bool = Field(True, description="Score by the learned ranker, and not by the network alone")
    trend: bool = Field(True, description="Give the ranker each item's trend at the end of the training log")
    live: bool = Field(True, description="Give it the live counts")
    types: bool = Field(True, description="Learn from events' types and values")
    content: bool = Field(True, description="Learn from `--items`")
    id_dropout: float = Field(
        0.1, ge=0, lt=1, description="How often an item is known by its content alone in training"
    )

    # Training
    epochs: int = Field(60, ge=1, description="The most epochs; also `--epochs`. With `--from` the default is 1")
    patience: int = Field(
        2, ge=1, description="Epochs without a gain before stopping. From 10, only every fifth of that is validated"
    )
    learning_rate: float = Field(0.007, gt=0, le=1, description="AdamW's")
    weight_decay: float = Field(0.05, ge=0, description="AdamW's")
    dropout: Annotated[float, Field(ge=0, lt=1)] | Auto = Field(
        "auto", description="`auto` is 0.5 to 0.2, falling with the events for each item"
    )
    sparse_updates: bool | Auto = Field(
        "auto", description="Update only the item embeddings that a batch used. `auto` does so from 40,000 items"
    )
    lanes: Annotated[int, Field(ge=1)] | Auto = Field(
        "auto", description="Histories side by side in a batch. `auto` is 64, and up to 1,024 on a GPU"
    )
    window_events: int = Field(12, ge=2, description="Events of each in a batch")
    ignore_types: tuple[str, ...] = Field((), description="Event types not to learn from; also `--ignore-type`")
    goal_types: tuple[str, ...] = Field((), description="Goal types, in place of the usual; also `--goal-type`")
    negative_types: tuple[str, ...] = Field((), description="Negative types, likewise")
    impression_types: tuple[str, ...] = Field((), description="Impression types, likewise")
    low_ratings: bool = Field(True, description="Take low ratings for negative events")
    seed: int = Field(0, ge=0, lt=2**32, description="A seed gives one model on one machine with one number of threads")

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
