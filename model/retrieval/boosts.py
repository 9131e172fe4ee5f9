"""What a request's boosts add to items' scores, as retrievers are given it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.retrieval.selection import MaskedSelection


class Boosts:
    """Requests share one, and a retriever caches what it derives from one for as long as it lives."""

    def __init__(self, masks: Sequence[Bools], gains: Sequence[float], trained: int) -> None:
        """Each mask is by row. A gain is the logarithm of a factor."""
        self._boosts, self._trained = list(zip(masks, np.array(gains, np.float32), strict=True)), trained
        self.most = sum(map(abs, gains))

    def of(self, items: Ints) -> Floats:
        """An item past the masks' end is never listed, so its gain does not matter."""
        (mask, gain), *rest = self._boosts
        gains = gain * mask.take(items, mode="clip")
        for mask, gain in rest:
            gains += gain * mask.take(items, mode="clip")
        return gains

    def of_trained(self) -> Floats:
        return np.sum([gain * mask[: self._trained] for mask, gain in self._boosts], 0)

    @cached_property
    def factors(self) -> Floats:
        """[V] the bundle's items' factors, relative to the largest."""
        gains = self.of_trained()
        return np.exp(gains - gains.max())

    @cached_property
    def favored(self) -> list[tuple[MaskedSelection, float]]:
        """Sets of the bundle's items, each with its lead over the others: one for each boost, and one for them all."""
        masks = [mask[: self._trained] if gain > 0 else ~mask[: self._trained] for mask, gain in self._boosts]
        found = [(MaskedSelection(mask), abs(float(gain))) for mask, (_, gain) in zip(masks, self._boosts, strict=True)]
        if len(masks) > 1:
            gains = self.of_trained()
            found.append((MaskedSelection(gains == gains.max()), float(gains.max() - gains.mean())))
        return found
