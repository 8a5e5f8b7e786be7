"""Counting quantifiers, over whole axes or over the tuples that a guard has selected."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from ..algebra.cardinality import Bounds
from ..algebra.semantics import Semantics
from ..syntax.quantifiers import Counting
from . import sparse
from .frames import Frame
from .numeric import number
from .program import Ref
from .reader import Reader
from .reduction import Region
from .values import Axis, Value, union

#: Beyond any count, and exact in every float.
_UNBOUNDED = 2**62


class CountOperator(NamedTuple):
    """A semantics' counting quantifier, or its negation."""

    semantics: Semantics
    negated: bool


def bounds_of(reader: Reader, formula: Counting, frame: Frame) -> list[Value]:
    """The least count that is allowed, and the least above it that is not."""
    found = [number(reader, term, "the bound", frame, finite=False) for term in formula.bounds]
    start, *last = (reader.pointwise(_whole, bound, bool(i)) for i, bound in enumerate(found))
    return [start, last[0] if last else Value(reader.constant(_UNBOUNDED))]


def within(start: Tensor, stop: Tensor, counts: Tensor | int, negated: bool) -> Tensor:
    """Whether exact counts lie within bounds, or if ``negated`` outside them."""
    return Bounds(start, stop, None, negated).contain(counts)


def with_one_list(reader: Reader, outer: Frame, inner: Frame, own: Sequence[Axis]) -> Frame:
    """The same tuples, with all the lists that tie members to outer tuples joined into one."""
    lists = list(Region.between(outer, inner, own).segmented)
    if len(lists) < 2:
        return inner
    grids = {axis: reader.expand(Value(None, (axis,)), lists).data for axis in lists}
    return inner.moved(reader, {a: reader.do(torch.flatten, grid) for a, grid in grids.items()})


def count(
    reader: Reader,
    quantifier: CountOperator,
    body: list[Value],
    bounds: list[Value],
    region: Region,
) -> Value:
    """Count the members of a region, whose ``body`` has each one's value and its negation's."""
    false = Value(reader.constant(False))
    absent = [reader.crisp(false, sign, quantifier.semantics) for sign in (True, False)]
    for mask in region.masks:
        body = [
            reader.pointwise(torch.where, mask, *pair) for pair in zip(body, absent, strict=True)
        ]
    inner = [*region.segmented, *region.whole]
    outer = [*region.segmented, *[axis for axis in union(body) if axis not in inner]]
    tables = [reader.expand(side, outer + region.whole).data for side in body]
    members = [reader.step(outer + region.whole, _one_axis, t, len(outer)).data for t in tables]
    sides = [Value(data, tuple(outer)) for data in members]
    limits = [reader.align(bound, bound.axes) for bound in bounds]
    may_look = reader.host_sync or not any(isinstance(limit, Ref) for limit in limits)
    thresholds = reader.do(_thresholds, *limits) if may_look else None
    if region.segmented:
        return _count_lists(reader, quantifier, sides + absent, bounds, thresholds, region)
    axes = union([*sides, *bounds])
    aligned = [reader.align(value, axes) for value in (*sides, *bounds)]
    return reader.step(axes, count_members, quantifier, thresholds, *aligned)


def _count_lists(
    reader: Reader,
    quantifier: CountOperator,
    sides: list[Value],
    bounds: list[Value],
    thresholds: Any,
    region: Region,
) -> Value:
    """Count the listed members of each outer tuple. One that has none counts 0."""
    ((listed, positions),) = region.segmented.items()
    moved = [reader.move(bound, positions) for bound in bounds]
    rest = [axis for axis in union([*sides, *moved]) if axis is not listed]
    groups = reader.do(_padded_groups, *[at.data for at in positions.values()])
    rows, firsts, shapes = (reader.do(operator.getitem, groups, part) for part in range(3))
    members = [reader.align(side, [listed, *rest]) for side in sides]
    first = {listed: Value(firsts, (reader.axis(reader.do(len, firsts), selected=True),))}
    axes = [*first[listed].axes, *rest]
    limits = [reader.expand(reader.move(bound, first), axes).data for bound in moved]
    counted = reader.do(count_groups, quantifier, thresholds, rows, shapes, *limits, *members)
    allows_none, axes = (
        reader.pointwise(within, *bounds, 0, quantifier.negated),
        [*positions, *rest],
    )
    empty = reader.expand(reader.crisp(allows_none, True, quantifier.semantics), axes).data
    places = [reader.move(at, first).data for at in positions.values()]
    return reader.step(axes, _put, empty, counted, *places)


def count_members(
    quantifier: CountOperator,
    thresholds: tuple[int, ...] | None,
    true: Tensor,
    false: Tensor,
    start: Tensor,
    stop: Tensor,
) -> Tensor:
    """Count the members ``[..., n]`` within bounds ``[...]``."""
    return quantifier.semantics.count(
        true, false, Bounds(start, stop, thresholds, quantifier.negated)
    )


def count_groups(
    quantifier: CountOperator,
    thresholds: tuple[int, ...] | None,
    rows: Tensor,
    shapes: tuple[tuple[int, int], ...],
    start: Tensor,
    stop: Tensor,
    *members_then_padding: Tensor,
) -> Tensor:
    """Count members ``[listed, ..., n]`` in the tables that :func:`_padded_groups` gives."""
    true, false, *padding = members_then_padding
    sizes, heights = [math.prod(shape) for shape in shapes], [shape[0] for shape in shapes]
    gathered = [
        torch.cat([side, fill.expand(1, *side.shape[1:])]).index_select(0, rows).split(sizes)
        for side, fill in zip((true, false), padding, strict=True)
    ]
    found = []
    tables = zip(shapes, start.split(heights), stop.split(heights), *gathered, strict=True)
    for shape, low, high, *sides in tables:
        lists = [rearrange(s.unflatten(0, shape), "g slot ... n -> g ... (slot n)") for s in sides]
        found.append(count_members(quantifier, thresholds, lists[0], lists[1], low, high))
    return torch.cat(found)


def _padded_groups(*columns: Tensor) -> tuple[Tensor, Tensor, tuple[tuple[int, int], ...]]:
    """The rows with equal columns, in flattened tables ``[groups, slots]``; each group's first
    row; and the tables' shapes. The row past the last is padding.

    Groups of like length share a table, so that one long group does not widen all the others.
    """
    group = sparse.distinct(*columns)[1]
    if not len(group):
        return group, group, ((0, 1),)
    lengths = group.bincount()
    starts, kinds = lengths.cumsum(0) - lengths, (lengths.float().log2() / 2).ceil()
    rows = torch.cat([group.argsort(stable=True), group.new_full((1,), len(group))])
    tables = []
    for kind in kinds.unique():
        start, length = starts[kinds == kind, None], lengths[kinds == kind, None]
        slots = torch.arange(int(length.max()), device=group.device)
        tables.append(rows[torch.where(slots < length, start + slots, len(group))])
    shapes = tuple((table.shape[0], table.shape[1]) for table in tables)
    return torch.cat([t.flatten() for t in tables]), torch.cat([t[:, 0] for t in tables]), shapes


def _put(table: Tensor, values: Tensor, *places: Tensor) -> Tensor:
    return table.to(values.dtype).index_put(places, values)


def _one_axis(table: Tensor, rank: int) -> Tensor:
    return table.flatten(rank) if table.dim() > rank else table.unsqueeze(-1)


def _whole(bound: Tensor, upper: bool) -> Tensor:
    """A lower bound as the first count within it, or an upper one as the first count past it."""
    if bound.is_floating_point():
        wide = bound.detach().to(torch.promote_types(bound.dtype, torch.float32))
        bound = wide.floor() if upper else wide.ceil()
    return bound.clamp(-1, _UNBOUNDED).long() + upper


def _thresholds(start: Tensor, stop: Tensor) -> tuple[int, ...]:
    return tuple(torch.cat([start.flatten().cpu(), stop.flatten().cpu()]).unique().tolist())
