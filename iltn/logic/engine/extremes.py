"""The mean of a minimum or a maximum, with no backward pass over the tuples.

At each tuple the extreme equals one of its operands. So its mean is a mean of the operands' own
entries, each weighted by how often it is the extreme, and those weights need no gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..algebra.means import Axes, power_mean
from ..algebra.min_max import extreme_and_hits
from ..modes import is_transformed
from .chunks import Assembly, chunk_size, spans
from .values import common_shape

#: The weight that one tuple shares among its tied operands. Every number of them up to 6
#: divides 60, so sums of shares stay exact.
WHOLE_SHARE, MAX_OPERANDS = 60, 6
#: The most entries of a slice one position wide.
MAX_SLICE = 2**24


class Extreme(NamedTuple):
    """The minimum or maximum of so many operands, averaged over ``dims`` (from the end)."""

    lowest: bool
    operands: int
    dims: tuple[int, ...]
    p: float
    tuples: float


class _Weighted:
    """Reduce the last axis, counting each entry as often as its weight says."""

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self.last = Axes((-1,))

    def sum(self, values: Tensor) -> Tensor:
        return self.last.sum(values * self.weights)

    def max(self, values: Tensor, empty: float) -> Tensor:
        return self.last.max(values, empty)

    def spread(self, reduced: Tensor) -> Tensor:
        return self.last.spread(reduced)


def extreme_mean(extreme: Extreme, *leaves: Tensor) -> Tensor:
    """The power mean of the extreme of aligned operands, where the masks that follow them hold."""
    opaque = torch.compiler.is_compiling() and not is_transformed()
    count_hits: Callable[..., list[Tensor]] = _opaque_weights if opaque else _weights
    detached = [leaf.detach() for leaf in leaves]
    weights = count_hits(detached, extreme.operands, extreme.lowest, list(extreme.dims))
    # Multiplying, unlike selecting, lets a NaN through.
    values = [leaves[place] * (weight > 0) for place, weight in enumerate(weights)]
    last = tuple(range(-len(extreme.dims), 0))
    flat_values, flat_weights = (
        torch.cat([table.movedim(extreme.dims, last).flatten(last[0]) for table in tables], -1)
        for tables in (values, weights)
    )
    count = extreme.tuples * WHOLE_SHARE
    return power_mean(flat_values, _Weighted(flat_weights), extreme.p, count)


def _weights(leaves: list[Tensor], operands: int, lowest: bool, dims: list[int]) -> list[Tensor]:
    """For each operand's entry, the shares that it gets of the tuples along ``dims``."""
    shape = common_shape(leaves)
    dim = shape.index(max(shape)) - len(shape)
    width = max(1, chunk_size(leaves[0]) * shape[dim] // math.prod(shape))
    if torch.compiler.is_compiling():  # It would otherwise compile every slice.
        width = shape[dim]
    whole_share = leaves[0].new_full((), WHOLE_SHARE)
    parts = [
        Assembly(dim, leaf.shape[dim] if dim in dims else shape[dim]) for leaf in leaves[:operands]
    ]
    for span in spans(shape[dim], width):
        slices = [leaf.narrow(dim, *span) if leaf.shape[dim] > 1 else leaf for leaf in leaves]
        hits = extreme_and_hits(slices[:operands], lowest)[1]
        share = whole_share / sum(hits[1:], hits[0])
        for mask in slices[operands:]:
            share = share * mask
        for leaf, hit, found in zip(leaves, hits, parts, strict=False):
            lacks = [other for other in dims if leaf.shape[other] == 1]
            weight = (hit * share).sum(lacks, keepdim=True) if lacks else hit * share
            found.add(span, weight)
    return [found.whole for found in parts]


# Compiled, the weights take a table of all tuples and five times as long, so they stay eager.
_opaque_weights = torch.library.custom_op("iltn::extreme_weights", _weights, mutates_args=())


@_opaque_weights.register_fake
def _weight_shapes(
    leaves: list[Tensor], operands: int, lowest: bool, dims: list[int]
) -> list[Tensor]:
    table = sum(leaves[1:operands], leaves[0])
    shapes = [
        [leaf.shape[dim] if dim in dims else table.shape[dim] for dim in range(-table.dim(), 0)]
        for leaf in leaves[:operands]
    ]
    return [table.new_empty(shape) for shape in shapes]
