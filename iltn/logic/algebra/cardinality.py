"""How true it is that the number of true members lies within bounds."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..groundings import GroundingError
from .means import at_least_one
from .semiring import Semiring
from .tally import Tally

#: The limit on members times bound, over all the tuples and samples of one counting quantifier.
MAX_WORK = 2**28


class Bounds(NamedTuple):
    """The counts from ``start`` up to, but without, ``stop``. Both are whole numbers ``[...]``."""

    start: Tensor
    stop: Tensor
    #: Every value that either of them takes, or ``None`` if the host may not look.
    thresholds: tuple[int, ...] | None

    def contain(self, counts: Tensor | int) -> Tensor:
        """Whether each count lies within them."""
        return (self.start <= counts) & (self.stop > counts)

    def extremes(self, members: int) -> tuple[int, int]:
        """The least and the greatest threshold that tell two counts of so many members apart."""
        if self.thresholds is None:
            return 1, members
        useful = [threshold for threshold in self.thresholds if 0 < threshold <= members]
        return (min(useful), max(useful)) if useful else (0, 0)


def probabilities(
    true: Tensor, false: Tensor, bounds: Bounds, ring: Semiring
) -> tuple[Tensor, Tensor]:
    """The weights ``[...]`` of the counts within the bounds and of the others.

    ``true`` and ``false``, both ``[..., n]``, are the weights of independent members.
    """
    if not true.shape[-1]:
        true, false = _with_last(true, ring.zero), _with_last(false, ring.one)
    members = true.shape[-1]
    least, top = bounds.extremes(members)
    # "At least 98 of 100" is "at most 2 fail", which needs far fewer sums.
    counts_failures = members + 1 - least < top
    if counts_failures:
        true, false, top = false, true, members + 1 - least
    if true.numel() * top > MAX_WORK:
        raise GroundingError(
            f"counting {true.numel():,} members up to {top:,} takes {true.numel() * top:,} "
            f"products, and the limit is {MAX_WORK:,}; use a smaller batch, or Facts as a guard"
        )
    weights = torch.stack([false.movedim(-1, 0), true.movedim(-1, 0)], 1)
    sums = Tally(weights, top, True, ring).sums
    counts = torch.arange(top + 1, device=true.device).view(-1, *[1] * (true.dim() - 1))
    within = bounds.contain(members - counts if counts_failures else counts)
    return (
        ring.total(torch.where(within, sums, ring.zero), 0),
        ring.total(torch.where(within, ring.zero, sums), 0),
    )


def kth_greatest(truths: Tensor, k: Tensor, most: int) -> Tensor:
    """The ``k [...]``-th greatest of ``truths [..., n]``: 1 before the first, 0 past ``most``.

    Tied members share the gradient. At 0 there is none, so that padding changes nothing.
    """
    fixed = truths.detach()
    ranked = torch.nn.functional.pad(_with_last(fixed.topk(most).values, 0.0), (1, 0), value=1.0)
    value = ranked.take_along_dim(k.clamp(0, most + 1)[..., None], -1)
    ties = ((fixed == value) & (value > 0) & (k[..., None] > 0)).to(truths.dtype)
    return value[..., 0] + (ties * (truths - fixed)).sum(-1) / at_least_one(ties.sum(-1))


def _with_last(values: Tensor, last: float) -> Tensor:
    return torch.nn.functional.pad(values, (0, 1), value=last)
