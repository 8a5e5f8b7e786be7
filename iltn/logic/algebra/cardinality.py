"""How true it is that the number of true members lies within bounds."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from ..devices import full_precision
from ..groundings import GroundingError
from ..modes import looking_is_free
from .means import at_least_one
from .scalars import one_minus
from .semiring import LOG, PROBABILITY, Semiring
from .tally import Tally

#: The limit on members times bound, over all the tuples and samples of one counting quantifier.
MAX_WORK = 2**28
#: Below this, a probability is taken in logarithms, or its second derivative might overflow.
_LEAST_PROBABILITY = 1e-15


class Bounds(NamedTuple):
    """The counts from ``start`` up to, but without, ``stop``. Both are whole numbers ``[...]``."""

    start: Tensor
    stop: Tensor
    #: Every value that either of them takes, or ``None`` if the host may not look.
    thresholds: tuple[int, ...] | None = None
    #: Whether they stand for all the other counts instead.
    negated: bool = False

    def contain(self, counts: Tensor | int) -> Tensor:
        """Whether each count lies within them."""
        within = (self.start <= counts) & (self.stop > counts)
        return ~within if self.negated else within

    def signed(self, truth: Tensor) -> Tensor:
        """Their truth, given that of the counts from ``start`` to ``stop``."""
        return one_minus(truth) if self.negated else truth

    def extremes(self, members: int) -> tuple[int, int]:
        """The least and the greatest threshold that tell two counts of so many members apart."""
        if self.thresholds is None:
            return 1, members
        useful = [threshold for threshold in self.thresholds if 0 < threshold <= members]
        return (min(useful), max(useful)) if useful else (0, 0)


def probability(true: Tensor, false: Tensor, bounds: Bounds) -> Tensor:
    """The probability ``[...]`` that the count of independent members ``[..., n]`` is allowed."""
    inside, outside = _weights(true, false, bounds, PROBABILITY)
    return inside / (inside + outside)  # The sum is 1, but for rounding.


def log_probability(true: Tensor, false: Tensor, bounds: Bounds) -> Tensor:
    """The same in logarithms. Through the odds, it is as accurate near 1 as near 0."""
    if looking_is_free(true):  # Sums of plain products take a third of the time.
        inside, outside = _weights(true.exp(), false.exp(), bounds, PROBABILITY)
        if inside.numel() and inside.detach().amin() > _LEAST_PROBABILITY:
            return -(outside / inside).log1p()
    inside, outside = _weights(true, false, bounds, LOG)
    return logsigmoid(inside - outside)


def min_max_count(truths: Tensor, bounds: Bounds) -> Tensor:
    """Gödel's count of ``truths [..., n]``, in which "at least k" is the k-th greatest of them."""
    fixed, most = truths.detach(), bounds.extremes(truths.shape[-1])[1]
    ranked = pad(_with_last(fixed.topk(most).values, 0.0), (1, 0), value=1.0)
    enough, too_many = (
        ranked.take_along_dim(k.clamp(0, most + 1)[..., None], -1)[..., 0] for k in bounds[:2]
    )
    lacking = enough <= 1 - too_many
    kth = torch.where(lacking, enough, too_many)
    # Tied members share the gradient. At 0 there is none, so that padding changes nothing.
    is_member = (kth > 0) & (torch.where(lacking, bounds.start, bounds.stop) > 0)
    ties = (fixed == torch.where(is_member, kth, -1)[..., None]).to(truths.dtype)
    kth = kth + (ties * (truths - fixed)).sum(-1) / at_least_one(ties.sum(-1))
    return bounds.signed(torch.where(lacking, kth, one_minus(kth)) * (bounds.start < bounds.stop))


def _weights(true: Tensor, false: Tensor, bounds: Bounds, ring: Semiring) -> tuple[Tensor, Tensor]:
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
    with full_precision(true.device):
        sums = Tally(weights, top, True, ring).sums
    counts = torch.arange(top + 1, device=true.device).view(-1, *[1] * (true.dim() - 1))
    within = bounds.contain(members - counts if counts_failures else counts)
    return (
        ring.total(torch.where(within, sums, ring.zero), 0),
        ring.total(torch.where(within, ring.zero, sums), 0),
    )


def _with_last(values: Tensor, last: float) -> Tensor:
    return pad(values, (0, 1), value=last)
