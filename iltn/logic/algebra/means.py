"""Power means that are exact at the edges and have finite derivatives there."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from ..modes import looking_is_free
from .scalars import scalar

#: Up to this many entries, a call to torch costs more than the work that it does.
SMALL = 2**12
#: A sum of powers outside this range is taken again with scaling, or derivatives might overflow.
_LEAST_TOTAL, _MOST_TOTAL = 1e-12, 1e12


class Grouping(Protocol):
    """Which entries of a tensor are reduced together."""

    def sum(self, values: Tensor) -> Tensor:
        """The sum of each group."""

    def max(self, values: Tensor, empty: float) -> Tensor:
        """The maximum of each group, or ``empty`` where it has no entry."""

    def spread(self, reduced: Tensor) -> Tensor:
        """One result a group, in a shape that broadcasts with the entries."""


Mean = Callable[[Tensor, Grouping, float, Tensor | float], Tensor]


class Axes:
    """Reduce whole axes, counted from the end."""

    def __init__(self, dims: tuple[int, ...]) -> None:
        self.dims = dims

    def sum(self, values: Tensor) -> Tensor:
        return values.sum(self.dims)

    def max(self, values: Tensor, empty: float) -> Tensor:
        return values.amax(self.dims) if values.numel() else self.sum(values) + empty

    def spread(self, reduced: Tensor) -> Tensor:
        for dim in sorted(self.dims, reverse=True) if reduced.dim() else ():
            reduced = reduced.unsqueeze(dim)
        return reduced


class Segments:
    """Reduce the first axis into ``size`` groups; ``group [n]`` says where each entry goes."""

    def __init__(self, group: Tensor, size: int) -> None:
        self.group = group
        self.size = size

    def sum(self, values: Tensor) -> Tensor:
        return values.new_zeros((self.size, *values.shape[1:])).index_add(0, self.group, values)

    def max(self, values: Tensor, empty: float) -> Tensor:
        index = self.group.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        start = values.new_full((self.size, *values.shape[1:]), empty)
        return start.scatter_reduce(0, index, values, "amax")

    def spread(self, reduced: Tensor) -> Tensor:
        return reduced.index_select(0, self.group)


def power_mean(values: Tensor, over: Grouping, p: float, count: Tensor | float) -> Tensor:
    """``(sum(values ** p) / count) ** (1 / p)`` of values from 0 up; "any" of Boolean ones.

    A zero adds nothing, so entries are left out by zeroing them. The mean of none is 0.
    """
    if values.dtype == torch.bool:
        return over.max(values, False).bool()
    if p == math.inf:
        return _maximum(values, over, 0.0)
    if p == 1:
        return _divided(over.sum(values), count)
    if (quick := _unscaled_mean(values, over, p, count)) is not None:
        return quick
    # Scaling by the maximum keeps the powers in range. Where all is zero the root is taken of
    # one instead, whose derivatives are finite, and the zero maximum then cancels it.
    top = over.max(values.detach(), 0.0)
    dead = top == 0
    total = over.sum(power(values / over.spread(top + dead), p))
    return top * torch.add(dead, total / at_least_one(count)).pow(1 / p)


def unbounded_power_mean(values: Tensor, over: Grouping, p: float, count: Tensor | float) -> Tensor:
    """:func:`power_mean` of values that may be infinite, as minus the logarithm of 0 is."""
    if p == 1:
        return power_mean(values, over, p, count)
    if p < math.inf and (quick := _unscaled_mean(values, over, p, count)) is not None:
        return quick
    infinite = values == math.inf
    mean = power_mean(values.masked_fill(infinite, 0), over, p, count)
    return mean.masked_fill(over.max(infinite, False).bool(), math.inf)


def log_power_mean(logs: Tensor, over: Grouping, p: float, count: Tensor | float) -> Tensor:
    """The logarithm of :func:`power_mean`, from logarithms. ``-inf`` adds nothing."""
    if p == math.inf:
        return _maximum(logs, over, -math.inf)
    top = over.max(logs.detach(), -math.inf)
    dead = top == -math.inf
    total = over.sum(((logs - over.spread(torch.where(dead, 0, top))) * p).exp())
    return top + (total / at_least_one(count) + dead).log() / p


def power(values: Tensor, p: float) -> Tensor:
    """``values ** p``, without the infinite derivatives that a fractional power has at 0."""
    if p == 1:
        return values
    if p % 1 == 0:
        # torch multiplies for a square or a cube, and is ten times slower for any other power.
        factor = 2 if p % 2 == 0 else 3 if p % 3 == 0 else p
        in_steps = p <= 36 and values.numel() > SMALL
        return power(values.pow(factor), p // factor) if in_steps else values.pow(p)
    if looking_is_free(values) and values.numel() and values.detach().amin().item() > 0:
        return values.pow(p)
    zero = values <= 0
    return torch.where(zero, 0, torch.where(zero, 1, values).pow(p))


def log_complement(logs: Tensor) -> Tensor:
    """``log(1 - exp(logs))``, accurate at both ends."""
    certain, likely = logs >= 0, logs > -math.log(2)
    near_one = (-torch.where(likely & ~certain, logs, -1).expm1()).log()
    near_zero = (-torch.where(likely, -1, logs).exp()).log1p()
    return torch.where(certain, -math.inf, torch.where(likely, near_one, near_zero))


def at_least_one(count: Tensor | float) -> Tensor | float:
    """A divisor for a sum of ``count`` entries, which is zero anyway if there are none."""
    return count + (count == 0)


def _unscaled_mean(
    values: Tensor, over: Grouping, p: float, count: Tensor | float
) -> Tensor | None:
    """The mean in the fewest steps, unless the powers turn out to have left the range of floats."""
    if not (isinstance(over, Axes) and (size := values.numel()) and looking_is_free(values)):
        return None
    if p == 2 and size <= SMALL:  # A norm takes fewer calls, but longer for each entry.
        norm: Tensor = torch.linalg.vector_norm(values, 2, over.dims)
        in_range = _lies_between(norm, _LEAST_TOTAL**0.5, _MOST_TOTAL**0.5)
        return _divided(norm, count**0.5) if in_range else None
    total = over.sum(power(values, p))
    in_range = _lies_between(total, _LEAST_TOTAL, _MOST_TOTAL)
    return _divided(total, count).pow(1 / p) if in_range else None


def _divided(total: Tensor, count: Tensor | float) -> Tensor:
    if isinstance(count, Tensor):
        return total / at_least_one(count)
    return total if count in (0, 1) else total / scalar(count, total)


def _lies_between(values: Tensor, low: float, high: float) -> bool:
    """Whether every entry is strictly inside the bounds, which a NaN is not."""
    if values.numel() == 1:
        return low < values.item() < high
    least, most = values.detach().aminmax()
    return low < least.item() and most.item() < high


def _maximum(values: Tensor, over: Grouping, empty: float) -> Tensor:
    """The maximum, whose gradient tied entries share. At ``empty`` it has none, as for any p."""
    if isinstance(over, Axes) and values.numel() and looking_is_free(values):
        top = values.amax(over.dims)
        if _lies_between(top, empty, math.inf):
            return top
    top = over.max(values.detach(), empty)
    spread = over.spread(top)
    hits = (values == spread) & (spread != empty)
    tied = torch.where(hits, values, 0)
    return top + over.sum(tied - tied.detach()) / at_least_one(over.sum(hits.to(values.dtype)))
