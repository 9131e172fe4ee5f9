"""Item vectors: an embedding of the id, plus the item's categories and title words where they are known."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from splitrec.model.arrays import Floats
from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.settings import Settings

_DEVIATION = 0.05  # of an embedding's values, at first
_RANDOM_SHARE = 0.3


def squared_length(vectors: Tensor) -> Tensor:
    """Return each vector's squared length, kept above zero so that dividing by it is safe."""
    return vectors.square().sum(-1).clamp(min=1e-8)


def with_length(vectors: Tensor, length: float) -> Tensor:
    return vectors * (length * squared_length(vectors)[..., None].rsqrt())


def vectors_and_biases(table: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """Split embeddings into item vectors and biases. The bias is the last column."""
    vectors = table[:, :-1]
    return with_length(vectors, ITEM_LENGTH) if settings.unit_vectors else vectors.contiguous(), table[:, -1]


def drop_ids(table: Tensor, feature_counts: Tensor, chances: Tensor, settings: Settings) -> Tensor:
    """Drop some id embeddings, so that the model learns to place a new item by its features alone.

    An item with no features keeps its id.
    """
    return table * ((feature_counts == 0) | (chances >= settings.id_dropout))[:, None]


class Content(NamedTuple):
    """Each item's features, in the form of an `EmbeddingBag`'s input."""

    features: Tensor
    offsets: Tensor  # [V]
    weights: Tensor

    @property
    def counts(self) -> Tensor:
        """The number of features of each item, [V]."""
        return self.offsets.diff(append=self.offsets.new_tensor([len(self.features)]))

    def of(self, items: Tensor) -> "Content":
        """Return the content of only these items."""
        starts, counts = self.offsets[items], self.counts[items]
        offsets = counts.cumsum(0) - counts
        places = (starts - offsets).repeat_interleave(counts)
        places += torch.arange(len(places), device=places.device)
        return Content(self.features[places], offsets, self.weights[places])

    def add_up(self, embeddings: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self.features, embeddings, self.offsets, mode="sum", per_sample_weights=self.weights
        )


class Items(nn.Module):
    def __init__(self, settings: Settings, items: int, features: int) -> None:
        super().__init__()
        self.settings = settings
        self.ids = nn.Parameter(_DEVIATION * torch.randn(items, settings.width + 1))
        self.features = nn.Parameter(_DEVIATION * torch.randn(features, settings.width + 1))

    @torch.no_grad()
    def start_from(self, directions: Tensor) -> None:
        """Give the ids these directions [V, D], at the length of their random vectors, of which a little is kept."""
        vectors = self.ids[:, :-1]
        vectors.mul_(_RANDOM_SHARE).add_(directions, alpha=_DEVIATION * self.settings.width**0.5)

    @torch.no_grad()
    def lengths(self, content: Content) -> Floats:
        """Return the length that each item's vector has before it is normalized."""
        table = self.ids + content.add_up(self.features) if len(content.features) else self.ids
        return table[:, :-1].norm(dim=1).cpu().numpy()

    def forward(self, content: Content) -> tuple[Tensor, Tensor]:
        """Return every item's vector [V, D] and bias [V]."""
        return self.combine(self.ids, self.features, content)

    def combine(self, ids: Tensor, features: Tensor, content: Content) -> tuple[Tensor, Tensor]:
        """Return the vectors and biases of the items that have these id embeddings and this content."""
        if len(content.features):
            if self.training:
                ids = drop_ids(ids, content.counts, torch.rand_like(ids[:, 0]), self.settings)
            ids = ids + content.add_up(features)
        return vectors_and_biases(ids, self.settings)
