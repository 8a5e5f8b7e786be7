"""Power means that are exact at the edges and have finite derivatives there."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from .modes import host_may_look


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

    def counts_all(self, values: Tensor, count: Tensor | float) -> bool:
        """Whether ``count`` is simply the number of entries in a group, and there are some."""
        return not isinstance(count, Tensor) and 0 < count == math.prod(
            [values.shape[dim] for dim in self.dims]
        )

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
        if isinstance(over, Axes) and over.counts_all(values, count):
            return values.mean(over.dims)
        return over.sum(values) / at_least_one(count)
    if p == 2 and (quick := _quick_root_mean_square(values, over, count)) is not None:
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
    if p == 2 and (quick := _quick_root_mean_square(values, over, count)) is not None:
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


def _quick_root_mean_square(values: Tensor, over: Grouping, count: Tensor | float) -> Tensor | None:
    """The default mean in two steps, for small tensors, unless its squares may be out of range."""
    if not (isinstance(over, Axes) and values.is_cpu and host_may_look(values.device)):
        return None
    if not 0 < values.numel() <= 2**15:  # The norm sums a long axis less accurately.
        return None
    norm: Tensor = torch.linalg.vector_norm(values, 2, over.dims)
    bounds = [norm.item()] if norm.numel() == 1 else [b.item() for b in norm.detach().aminmax()]
    if not all(1e-12 < bound < math.inf for bound in bounds):
        return None
    return norm if isinstance(count, int) and count == 1 else norm / at_least_one(count) ** 0.5


def _maximum(values: Tensor, over: Grouping, empty: float) -> Tensor:
    """The maximum, whose gradient tied entries share. At ``empty`` it has none, as for any p."""
    top = over.max(values.detach(), empty)
    spread = over.spread(top)
    hits = (values == spread) & (spread != empty)
    tied = torch.where(hits, values, 0)
    return top + over.sum(tied - tied.detach()) / at_least_one(over.sum(hits.to(values.dtype)))
