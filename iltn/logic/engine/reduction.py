"""A quantifier's mean, taken by einsum, in chunks, or over the segments of selected tuples."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..algebra.means import (
    Axes,
    Mean,
    Segments,
    at_least_one,
    log_power_mean,
    power_mean,
    unbounded_power_mean,
)
from ..algebra.semantics import Semantics
from ..devices import widest_float
from .chunks import CPU_CHUNK, Reduction, reduce_in_chunks, require_time
from .contraction import (
    MAX_P,
    MAX_P_FLOAT32,
    einsum_any,
    einsum_log_mean,
    einsum_mean,
    plan_contraction,
)
from .extremes import MAX_OPERANDS, MAX_SLICE, Extreme, extreme_mean
from .frames import Frame
from .program import Ref, split_kernel
from .reader import Reader, exclude
from .values import MAX_ENTRIES, Axis, Value, arrange, entries, union

#: With fewer tuples than this, an einsum's extra steps cost more than they save.
MIN_EINSUM = 2**13

#: How many tuples a mean is over, or the step that tells.
Count = float | Ref


class Region(NamedTuple):
    """The tuples that one quantifier runs over."""

    #: The axes that are reduced whole.
    whole: list[Axis]
    #: Each axis of selected tuples that also lists outer axes, with its positions along those.
    segmented: dict[Axis, dict[Axis, Value]]
    masks: Sequence[Value]

    @classmethod
    def between(cls, outer: Frame, inner: Frame, own: Sequence[Axis]) -> Region:
        """What a quantifier with these axes of its own has added to the outer frame."""
        segmented: dict[Axis, dict[Axis, Value]] = {}
        for axis, position in inner.moves.items():
            if axis.order < own[0].order and axis not in outer.moves:
                segmented.setdefault(position.axes[0], {})[axis] = position
        whole = [axis for axis in union(map(inner.at, own)) if axis not in segmented]
        return cls(whole, segmented, inner.masks[len(outer.masks) :])


class WholeMean(NamedTuple):
    """A mean over the axes ``dims`` (from the end), of these sizes, counting so many tuples."""

    mean: Mean
    dims: tuple[int, ...]
    sizes: tuple[int | Ref, ...]
    p: float
    tuples: float


class Averager(NamedTuple):
    """Records the steps of power means."""

    reader: Reader
    #: What is averaged: a semantics' carrier, or ``unbounded`` for errors that may be infinite.
    kind: str
    p: float
    #: The semantics, if it declares that its connectives are the minimum and the maximum.
    min_max: Semantics | None = None

    @property
    def mean(self) -> Mean:
        return {"log": log_power_mean, "unbounded": unbounded_power_mean}.get(self.kind, power_mean)

    def average(
        self, body: Value, factors: Sequence[Value], summed: Region, counted: Region
    ) -> Value:
        """The mean of a body over the counted tuples, given that it is zero outside the summed.

        ``factors``, if there are any, multiply to the body.
        """
        sizes = [axis.size for axis in counted.whole]
        if not (counted.masks or counted.segmented or summed.segmented):
            # In eager mode a size that comes at run time is still a plain number, which is quicker.
            plain = self.reader.host_sync and summed.whole == counted.whole
            if plain or all(isinstance(size, int) for size in sizes):
                return self.total(body, factors, summed, self.reader.do(_tuples, *sizes))
        total = self.total(body, factors, summed, 1)
        if self.kind == "boolean" or self.p == math.inf:
            return total
        return self.reader.pointwise(divide, total, self._count(counted), self.p, self.kind)

    def _count(self, region: Region) -> Value:
        """How many tuples a region has, for each outer tuple."""
        reader, masks = self.reader, region.masks
        if len(masks) == 1:  # The count is the sum of the mask.
            ones = reader.pointwise(_weight, masks[0], "linear", reader.dtype)
            region = region._replace(masks=())
            return Averager(reader, "linear", 1).total(ones, [ones], region, 1)
        # Several masks are counted by products of matrices, which TF32 would round.
        ones = Value(reader.constant(1.0, widest_float(reader.device) if masks else None))
        count = Averager(reader, "linear", 1).total(ones, [ones], region, 1)
        return reader.pointwise(_weight, count, "linear", reader.dtype) if masks else count

    def total(self, body: Value, factors: Sequence[Value], region: Region, count: Count) -> Value:
        """The mean of a body over a region, as if that had ``count`` tuples."""
        reader = self.reader
        # Along an axis that nothing depends on, every entry is the same.
        used = union([body, *region.masks])
        idle = [a for a in region.whole if a not in used and isinstance(a.size, int) and a.size]
        axes = [axis for axis in region.whole if axis not in idle]
        count = reader.do(operator.truediv, count, entries(idle)) if idle else count
        total = self._einsum(body, factors, region.masks, axes, count)
        total = total or self._extreme(body, region.masks, axes, count)
        total = total or self._reduce(self._masked(body, region.masks), axes, count)
        for axis, positions in region.segmented.items():
            rest = [other for other in total.axes if other is not axis]
            data = reader.expand(total, [axis, *rest]).data
            groups = [part for outer, at in positions.items() for part in (at.data, outer.size)]
            total = reader.step(
                [*positions, *rest], reduce_segments, self.mean, self.p, data, *groups
            )
        return total

    def _masked(self, body: Value, masks: Sequence[Value]) -> Value:
        zero = -math.inf if self.kind == "log" else 0.0
        for mask in masks:
            body = self.reader.pointwise(exclude, body, mask, zero)
        return body

    def _einsum(
        self,
        body: Value,
        factors: Sequence[Value],
        masks: Sequence[Value],
        axes: Sequence[Axis],
        count: Count,
    ) -> Value | None:
        reader, parts = self.reader, [*factors, *masks]
        every = union([body, *masks])
        kept = [axis for axis in every if axis not in axes]
        size = math.prod(axis.about for axis in every)
        has_float64 = widest_float(reader.device) == torch.float64
        if (
            not factors
            or not axes
            or size < MIN_EINSUM
            or not set(axes) <= set(every)
            or any(len(part.axes) == len(every) for part in parts)
            or (self.kind != "boolean" and self.p > (MAX_P if has_float64 else MAX_P_FLOAT32))
            or (self.kind == "log" and not reader.host_sync)
        ):
            return None
        plan = plan_contraction(parts, kept)
        if plan.largest > min(MAX_ENTRIES // 4, max(size // 2, 1)):
            return None
        if self.kind == "boolean":
            return reader.step(kept, einsum_any, plan, *[part.data for part in parts])
        weights = [reader.do(_weight, mask.data, self.kind, reader.dtype) for mask in masks]
        data = [*[factor.data for factor in factors], *weights]
        if self.kind == "linear":
            return reader.step(kept, einsum_mean, plan, self.p, count, *data)
        quick = reader.step(kept, einsum_log_mean, plan, self.p, count, *data)
        reduction, leaves = self._kernel(self._masked(body, masks), axes, count)
        return reader.step(kept, redo_underflow, quick.data, reduction, *leaves)

    def _extreme(
        self, body: Value, masks: Sequence[Value], axes: Sequence[Axis], count: Count
    ) -> Value | None:
        """The mean of a Gödel conjunction or disjunction whose operands are each much smaller."""
        reader, step = self.reader, body.data
        if not (isinstance(step, Ref) and self.min_max and self.p < math.inf):
            return None
        junctions = {self.min_max.conjoin_all: True, self.min_max.disjoin_all: False}
        sizes = [
            axis.about
            for axis in body.axes
            if isinstance(axis.size, int) or (reader.host_sync and not axis.selected)
        ]
        # An operand that lacks an axis has been aligned, which tells which axes it lacks.
        lacking = [
            [
                axis
                for axis, source in zip(body.axes, view.arguments[1], strict=True)
                if source is None
            ]
            for view in step.arguments
            if step.function in junctions and isinstance(view, Ref) and view.function is arrange
        ]
        if (
            step.function not in junctions
            or not len(step.arguments) == len(lacking) <= MAX_OPERANDS
            or not all(set(missing) & set(axes) for missing in lacking)
            or not {*axes, *union(masks)} <= set(body.axes)
            or len(sizes) < len(body.axes)
            or not 4 * CPU_CHUNK < math.prod(sizes) <= MAX_SLICE * max(sizes)
        ):
            return None
        require_time(math.prod(sizes))
        extreme = reader.do(
            Extreme, junctions[step.function], len(lacking), _dims(body, axes), self.p, count
        )
        leaves = [*step.arguments, *[reader.align(mask, body.axes) for mask in masks]]
        return reader.step([a for a in body.axes if a not in axes], extreme_mean, extreme, *leaves)

    def _reduce(self, body: Value, axes: Sequence[Axis], count: Count) -> Value:
        reader = self.reader
        if not axes:
            if count == 1 or self.kind == "boolean":
                return body
            return reader.step(body.axes, divide, body.data, count, self.p, self.kind)
        if not set(axes) <= set(body.axes):
            body = reader.expand(body, union([body, Value(None, tuple(axes))]))
        kept = [axis for axis in body.axes if axis not in axes]
        small = entries(body.axes) <= 4 * CPU_CHUNK and not any(a.selected for a in body.axes)
        if small or not (isinstance(body.data, Ref) and body.data.pointwise):
            sizes = tuple(axis.size for axis in body.axes if axis in axes)
            whole = reader.do(WholeMean, self.mean, _dims(body, axes), sizes, self.p, count)
            return reader.step(kept, reduce, whole, body.data)
        require_time(entries(body.axes))
        reduction, leaves = self._kernel(body, axes, count)
        return reader.step(kept, reduce_in_chunks, reduction, *leaves)

    def _kernel(self, body: Value, axes: Sequence[Axis], count: Count) -> tuple[Any, list[Any]]:
        kernel, leaves = split_kernel(body.data, self.reader.device)
        return self.reader.do(
            Reduction, kernel, self.mean, _dims(body, axes), self.p, count
        ), leaves


def _tuples(*sizes: int) -> float:
    return float(max(math.prod(sizes), 1))


def _dims(value: Value, axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(dim - len(value.axes) for dim, axis in enumerate(value.axes) if axis in axes)


def _weight(mask: Tensor, kind: str, dtype: torch.dtype) -> Tensor:
    return mask.to(dtype).log() if kind == "log" else mask.to(dtype)


def reduce(whole: WholeMean, values: Tensor) -> Tensor:
    """The mean over whole axes."""
    return whole.mean(values, Axes(whole.dims), whole.p, whole.tuples)


def reduce_segments(mean: Callable[..., Tensor], p: float, values: Tensor, *groups: Any) -> Tensor:
    """Reduce selected tuples onto outer axes. ``groups`` has each one's positions, then size."""
    flat, sizes = groups[0], groups[1::2]
    for positions, size in zip(groups[2::2], sizes[1:], strict=True):
        flat = flat * size + positions
    total = mean(values, Segments(flat, math.prod(sizes)), p, 1)
    return total.reshape((*sizes, *total.shape[1:]))


def divide(total: Tensor, count: Tensor | float, p: float, kind: str) -> Tensor:
    """Turn the root of a sum of powers into the root of their mean."""
    divisor = at_least_one(count)
    if kind != "log":
        return total / divisor ** (1 / p)
    return total - (divisor.log() if isinstance(divisor, Tensor) else math.log(divisor)) / p


def redo_underflow(quick: Tensor, reduction: Reduction, *leaves: Tensor) -> Tensor:
    """An einsum's result, or the tuple-by-tuple one in the rare case that it has underflowed."""
    return reduce_in_chunks(reduction, *leaves) if quick.isnan().any() else quick
