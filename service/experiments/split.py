"""Which variant each user gets. A user's hash is a point between 0 and 1, and each variant holds stretches of that."""

from bisect import bisect_right
from collections.abc import Sequence
from hashlib import blake2b
from itertools import accumulate
from typing import NamedTuple

_NEGLIGIBLE = 1e-12


class Split(NamedTuple):
    draw: int  # each of a scenario's experiments has another, so that the last one's effect falls on all variants alike
    ends: Sequence[float]  # of the stretches. The last is 1
    variants: Sequence[int]  # that hold them

    @staticmethod
    def of(draw: int, shares: Sequence[float]) -> "Split":
        return Split(draw, [end / sum(shares) for end in accumulate(shares)], list(range(len(shares))))

    def variant_of(self, scenario: str, user: str) -> int:
        """Stored results depend on this hash, so it must never change."""
        digest = blake2b(user.encode(), digest_size=6, key=scenario.encode(), salt=self.draw.to_bytes(8)).digest()
        return self.variants[min(bisect_right(self.ends, int.from_bytes(digest) / 2**48), len(self.ends) - 1)]

    def with_shares(self, shares: Sequence[float]) -> "Split":
        """Only the users whom a shrinking variant gives up change their variant."""
        wanted = [share / sum(shares) for share in shares]
        stretches: list[tuple[float, int | None]] = []
        for start, end, holder in zip([0.0, *self.ends], self.ends, self.variants, strict=False):
            kept = min(end - start, wanted[holder])
            wanted[holder] -= kept
            stretches += [(kept, holder), (end - start - kept, None)]
        lengths, holders = list[float](), list[int]()
        for length, keeper in stretches:
            for variant in range(len(shares)) if keeper is None else [keeper]:
                taken = min(length, wanted[variant]) if keeper is None else length
                if taken > _NEGLIGIBLE:
                    wanted[variant] -= taken * (keeper is None)
                    length -= taken
                    lengths.append(taken + (lengths.pop() if holders[-1:] == [variant] else 0))
                    holders[len(lengths) - 1 :] = [variant]
        return Split(self.draw, list(accumulate(lengths)), holders)
