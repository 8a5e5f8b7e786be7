"""The distribution of a sum of independent counts, in a tree of truncated convolutions.

``n`` members and a bound ``k`` cost about ``n * k``, in ``log n`` steps.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .semiring import PROBABILITY, Semiring

#: With so few counts, one product with a matrix of zeros and ones beats shifting and adding.
_NARROW = 12


class Tally:
    """Adds up ``members [n, counts, ...]``: each member's weight of counting 0, 1 and so on.

    Sums run up to ``top``. If it ``saturates``, that one stands for all greater sums too, and
    otherwise those are dropped.
    """

    def __init__(self, members: Tensor, top: int, saturates: bool, ring: Semiring) -> None:
        self._top, self._saturates, self._ring = top, saturates, ring
        self._counts = members.shape[1]
        self._levels = [self._capped(members)]
        while (level := self._levels[-1]).shape[0] > 1:
            first, second, odd = _halves(level)
            pairs = self._added(first, second)
            if odd.shape[0]:
                pairs = torch.cat([pairs, self._padded(odd, 1, pairs.shape[1])])
            self._levels.append(pairs)

    @property
    def sums(self) -> Tensor:
        """The weight ``[top + 1, ...]`` of each sum."""
        return self._padded(self._levels[-1], 1, self._top + 1)[0]

    def conditionals(self, worth: Tensor) -> Tensor:
        """The expected ``worth [top + 1, ...]`` of the sum, if each member takes each count."""
        ring, outside = self._ring, worth.expand_as(self.sums)[None]
        for level in reversed(self._levels[:-1]):
            first, second, odd = _halves(level)
            half, width = first.shape[:2]
            shifts = self._reaching(outside[:half], 2 * width - 1).unfold(1, width, 1)
            parts = [
                ring.total(ring.times(shifts.movedim(-1, 2), other[:, None]), 2)
                for other in (second, first)
            ]
            outside = torch.cat([*parts, outside[half : half + odd.shape[0], :width]])
        return self._reaching(outside, self._counts)

    def _added(self, first: Tensor, second: Tensor) -> Tensor:
        """The weights of the sum of each pair."""
        width = first.shape[1]
        # A GPU may round a product of matrices to TF32.
        if self._ring is not PROBABILITY or width > _NARROW or not first.is_cpu:
            return self._capped(self._convolved(first, second))
        products = first[:, :, None] * second[:, None]
        counts = torch.arange(width, device=first.device)
        sums = (counts[:, None] + counts).flatten()
        bins = torch.arange(min(2 * width - 1, self._top + 1), device=first.device)[:, None]
        hits = bins == (sums.clamp(max=self._top) if self._saturates else sums)
        found = hits.to(first.dtype) @ products.reshape(
            len(first), width**2, math.prod(first.shape[2:])
        )
        return found.view(len(first), len(bins), *first.shape[2:])

    def _convolved(self, first: Tensor, second: Tensor) -> Tensor:
        ring, width = self._ring, first.shape[1]
        # Read with rows one shorter, each row of the padded products moves one place further.
        products = self._padded(ring.times(first[:, :, None], second[:, None]), 2, 2 * width)
        skewed = products.flatten(1, 2)[:, :-width].unflatten(1, (width, 2 * width - 1))
        return ring.total(skewed if self._saturates else skewed[:, :, : self._top + 1], 1)

    def _capped(self, sums: Tensor) -> Tensor:
        if sums.shape[1] <= self._top + 1:
            return sums
        if not self._saturates:
            return sums[:, : self._top + 1]
        rest = self._ring.total(sums[:, self._top :], 1)
        return torch.cat([sums[:, : self._top], rest[:, None]], 1)

    def _reaching(self, worth: Tensor, length: int) -> Tensor:
        """The worth of the sums below ``length``, which may lie past the top."""
        missing = length - worth.shape[1]
        if missing <= 0:
            return worth[:, :length]
        if not self._saturates:
            return self._padded(worth, 1, length)
        return torch.cat([worth, *[worth[:, -1:]] * missing], 1)

    def _padded(self, weights: Tensor, axis: int, length: int) -> Tensor:
        if weights.shape[axis] == length:
            return weights
        amounts = [0, 0] * (weights.dim() - axis - 1) + [0, length - weights.shape[axis]]
        return torch.nn.functional.pad(weights, amounts, value=self._ring.zero)


def _halves(level: Tensor) -> tuple[Tensor, ...]:
    half, odd = divmod(level.shape[0], 2)
    return tuple(level.split([half, half, odd]))
