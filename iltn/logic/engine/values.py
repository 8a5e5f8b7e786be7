"""Tensors whose leading axes are named, so that they line up without copies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .program import Ref, Tape, TensorProgram, steps_behind

#: The most entries that one tensor of a plan may have.
MAX_ENTRIES = 2**29


@dataclass(frozen=True, eq=False)
class Axis:
    """An axis of the batch, of a variable, or of the tuples that a guard has ``selected``."""

    order: int
    size: int | Ref
    selected: bool
    #: Its size, or an estimate if that comes only when the plan runs.
    about: int


class Value(NamedTuple):
    """A tensor ``[*axes, *features]``, or a :class:`Ref` to one.

    With no data it stands for the positions along its one axis, which need not be made.
    """

    data: Any
    axes: tuple[Axis, ...] = ()


def union(values: Iterable[Value]) -> tuple[Axis, ...]:
    """The axes of all these values, oldest first."""
    return tuple(sorted({a for value in values for a in value.axes}, key=lambda a: a.order))


def entries(axes: Iterable[Axis]) -> int:
    """The product of their sizes or estimates, leaving out those that a guard selects."""
    return math.prod(a.about for a in axes if isinstance(a.size, int) or not a.selected)


def require_room(count: int) -> None:
    """Refuse a tensor that is too large to make."""
    if count > MAX_ENTRIES:
        raise ValueError(
            f"it needs a tensor of {count:,} entries, and the limit is {MAX_ENTRIES:,}; "
            "use fewer variables, smaller domains, or Facts as a premise"
        )


class ValueTape(Tape):
    """A tape that records steps on values."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self._orders = itertools.count()
        #: For each stand-in of a size, the step that reads the size, and an estimate of it.
        self.varying: dict[int | None, tuple[Ref, int]] = {}
        #: The entries of the largest value so far, whether or not it is ever made whole.
        self.most_entries = 0

    def axis(self, size: int | Ref, selected: bool = False) -> Axis:
        """A new axis."""
        if isinstance(size, Ref):
            return Axis(next(self._orders), size, selected, 64)
        actual, about = self.varying.get(size, (size, size))
        return Axis(next(self._orders), actual, selected, about)

    def actual(self, size: int | None) -> Any:
        """A size as a step takes it: one that varies is read when the plan runs."""
        return self.varying[size][0] if size in self.varying else size

    def foreseen(self, data: Any) -> Tensor | None:
        """A constant, or what a step that reads only sizes gives at their estimates."""
        if not isinstance(data, Ref):
            return data  # type: ignore[no-any-return]
        sizes = dict(self.varying.values())
        if not sizes or any(step.function is None for step in steps_behind([data], sizes)):
            return None
        estimate: Tensor = TensorProgram(list(sizes), [data], self.device).run(
            list(sizes.values())
        )[0]
        return estimate

    def step(self, axes: Sequence[Axis], function: Callable[..., Any], *arguments: Any) -> Value:
        """Record a step whose result has these axes."""
        self.most_entries = max(self.most_entries, entries(axes))
        if not any(isinstance(argument, Ref) for argument in arguments):
            require_room(entries(axes))
        return self._noting_shape(self.do(function, *arguments), axes)

    def _noting_shape(self, data: Any, axes: Sequence[Axis]) -> Value:
        if isinstance(data, Ref):
            data.shape = tuple(a.size if isinstance(a.size, int) else None for a in axes)
        return Value(data, tuple(axes))

    def pointwise(self, function: Callable[..., Any], *operands: Any) -> Value:
        """Apply an elementwise function. Operands that are not values are passed as they are."""
        axes = union(operand for operand in operands if isinstance(operand, Value))
        aligned = [self.align(a, axes) if isinstance(a, Value) else a for a in operands]
        value = self.step(axes, function, *aligned)
        if isinstance(value.data, Ref):
            value.data.pointwise = True
        return value

    def align(self, value: Value, axes: Sequence[Axis]) -> Any:
        """A view of the data with these axes, of size 1 along those that it lacks."""
        data = value.data
        if data is None:
            size = value.axes[0].size
            data = self.do(_positions, size, self.device if isinstance(size, Ref) else "cpu")
        if value.axes == tuple(axes):
            return data
        return self.do(arrange, data, tuple(_index(value.axes, axis) for axis in axes))

    def expand(self, value: Value, axes: Sequence[Axis]) -> Value:
        """A view that has all these axes at their full size."""
        data = self.align(value, axes)
        if any(axis not in value.axes and axis.size != 1 for axis in axes):
            data = self.do(expand, data, *[axis.size for axis in axes])
        return Value(data, tuple(axes))

    def lookup(self, table: Any, indices: Sequence[Value | int]) -> Value:
        """Index the leading axes of a tensor. Whole axes are only renamed, which costs nothing."""
        fixed = tuple((dim, index) for dim, index in enumerate(indices) if isinstance(index, int))
        if fixed:
            table = self.do(pick, table, fixed)
        varying = [index for index in indices if isinstance(index, Value)]
        uses = [axis for index in varying for axis in index.axes]
        dims = tuple(
            dim
            for dim, index in enumerate(varying)
            if index.data is not None or uses.count(index.axes[0]) > 1
        )
        whole = tuple(index.axes[0] for dim, index in enumerate(varying) if dim not in dims)
        if not dims:
            return self._noting_shape(table, whole)
        axes = union(varying[dim] for dim in dims)
        aligned = [self.align(varying[dim], axes) for dim in dims]
        return self.step(axes + whole, gather, table, dims, *aligned)

    def move(self, value: Value, moves: Mapping[Axis, Value]) -> Value:
        """The value at the given positions along some of its axes."""
        if value.data is None:
            return moves.get(value.axes[0], value)
        return self.lookup(value.data, [moves.get(a, Value(None, (a,))) for a in value.axes])


def _index(axes: Sequence[Axis], axis: Axis) -> int | None:
    return axes.index(axis) if axis in axes else None


def _positions(size: int, device: torch.device | str) -> Tensor:
    return torch.arange(size, device=device)


def common_shape(aligned: Sequence[Tensor], rank: int | None = None) -> tuple[int, ...]:
    """The shape that aligned tensors broadcast to, or its first ``rank`` sizes."""
    shape = [1] * (aligned[0].dim() if rank is None else rank)
    for tensor in aligned:
        sizes = tensor.shape[: len(shape)]
        shape = [old if new == 1 else new for old, new in zip(shape, sizes, strict=True)]
    return tuple(shape)


def arrange(data: Tensor, sources: tuple[int | None, ...]) -> Tensor:
    """Reorder the leading axes, with a new one wherever ``sources`` has ``None``."""
    order = [source for source in sources if source is not None]
    if order != sorted(order):
        data = data.permute(*order, *range(len(order), data.dim()))
    for dim, source in enumerate(sources):
        if source is None:
            data = data.unsqueeze(dim)
    return data


def expand(data: Tensor, *sizes: int) -> Tensor:
    """Broadcast the leading axes."""
    return data.expand((*sizes, *data.shape[len(sizes) :]))


def stack(*tables: Tensor) -> Tensor:
    """Tensors of one shape along a new first axis."""
    return torch.stack(tables)


def pick(table: Tensor, fixed: tuple[tuple[int, int], ...]) -> Tensor:
    """Take one position along each of some axes."""
    for dim, position in reversed(fixed):
        table = table.select(dim, position)
    return table


def gather(table: Tensor, dims: tuple[int, ...], *indices: Tensor) -> Tensor:
    """Index ``dims`` together; the indices' axes come first. Its backward is deterministic."""
    flat = indices[0]
    for dim, index in zip(dims[1:], indices[1:], strict=True):
        flat = index.add(flat, alpha=table.shape[dim])
    require_room(flat.numel() * math.prod([n for d, n in enumerate(table.shape) if d not in dims]))
    front = tuple(range(len(dims)))
    rows = (table if dims == front else table.movedim(dims, front)).flatten(0, len(dims) - 1)
    if flat.dim() == 1:
        return rows.index_select(0, flat)
    return rows.index_select(0, flat.flatten()).view((*flat.shape, *rows.shape[1:]))
