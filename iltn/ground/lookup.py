"""What the given facts say at some bindings. The loss's own engine reads and joins them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from ..logic import Product, Quantified, Term, Variable
from ..logic.constraints.literals import Indices
from ..logic.engine import calls
from ..logic.engine.frames import Frame
from ..logic.engine.layout import Sort
from ..logic.engine.numeric import number
from ..logic.engine.padding import guarded_predicates
from ..logic.engine.planner import Planner
from ..logic.engine.program import Ref
from ..logic.engine.scene import Scene
from ..logic.engine.selection import join_facts, solve_for_variable
from ..logic.engine.values import Axis, Value, union
from ..logic.modes import on_host
from ..logic.syntax.normal_form import Signed
from ..logic.vocabulary import Slot
from .bindings import Binder, Bindings, Matches, Scope


class _MinMaxPlanner(Planner):
    """Its quantifiers are the minimum and the maximum, so certain facts give certain truths."""

    @override
    def exponent(self, formula: Quantified) -> float:
        return math.inf


class Lookup:
    """Reads the formulas and terms of one rule that have no open predicate.

    Results are ``[rows, B]``, or ``[rows, 1]`` if nothing that they read has a batch.
    """

    def __init__(
        self, scene: Scene, sorts: Mapping[str, Sort], origins: dict[int, tuple[Tensor, Any]] | None
    ) -> None:
        self._scene, self._reader, self.sorts = scene, scene.reader, sorts
        self._origins = origins
        #: Whether it is known where the guards hold. If not, finding the padding checks positions.
        self.knows_guards = True

    def truths(
        self, signed: Signed, scope: Scope, rows: Bindings, new: Sequence[Binder], crisp: bool
    ) -> Tensor:
        """A formula's truth at each row, with each binding of the new binders in turn."""
        frame, axes = self._frame(scope, rows, new)
        planner = self._scene.planner.crisp if crisp else _MinMaxPlanner(self._reader, Product(), 1)
        return self._table(planner.signed(signed, frame), axes)

    def joined(
        self, signed: Signed, scope: Scope, rows: Bindings, new: Sequence[Binder]
    ) -> Matches | None:
        """Where a fact or an equation holds, if that can be found without trying every tuple."""
        reader, (frame, axes) = self._reader, self._frame(scope, rows, new)
        joined = join_facts(reader, signed, frame) or solve_for_variable(reader, signed, frame)
        if joined is None or any(axis in joined.moves for axis in reader.batch):
            return None
        positions = [joined.at(axis) for axis in axes]
        tables = [reader.expand(position, union(positions)).data for position in positions]
        keys, *columns = (known(table.flatten()) for table in self._computed(tables))
        order = keys.argsort(kind="stable")
        found = {b: b.column(column[order]) for b, column in zip(new, columns, strict=True)}
        return Matches(rows, keys[order], found)

    def numbers(
        self, term: Term, what: str, scope: Scope, rows: Bindings, finite: bool = False
    ) -> Tensor:
        """A bound or a cost, with 0 wherever the guards exclude it."""
        frame, axes = self._frame(scope, rows)
        return self._table(number(self._reader, term, what, frame, finite), axes)

    def positions(self, slot: Slot, term: Term, scope: Scope, rows: Bindings) -> Indices:
        """An argument's position, or -1 where it has none and the guards exclude the row."""
        layout = self._scene.layout
        if isinstance(term, Variable) and not self.sorts[term.name].holds_indices:
            return rows.columns[scope[term.name]][:, None]
        if (fixed := layout.fixed_position(slot, term)) is not None:
            return np.full((rows.count, 1), fixed, dtype=np.int32)
        keys, which = rows.distinct(binders_of(term.free_variables, scope))
        frame, axes = self._frame(scope, keys)
        what, size = f"{term}, as an argument of {slot.symbol},", layout.slot_size(slot) or 0
        table = self._table(self._reader.value(term, frame, rows=False), axes)
        found = known(calls.as_index(table, 2, what, None, False))
        outside = (found < 0) | (found >= size)
        needed = outside if keys.active is None else outside & keys.active
        is_checked = not self.knows_guards and slot.symbol in guarded_predicates(self._scene.rules)
        for position in () if is_checked else np.broadcast_to(found, needed.shape)[needed][:1]:
            calls.require_position(int(position), what, size)
        return np.where(outside, -1, found).astype(np.int32)[which]

    def _frame(
        self, scope: Scope, rows: Bindings, new: Sequence[Binder] = ()
    ) -> tuple[Frame, list[Axis]]:
        """The engine's form of the rows, and the axes of the rows and of the new binders."""
        reader = self._reader
        axes = {binder: reader.axis(binder.size) for binder in (*rows.columns, *new)}
        frame = Frame(self.sorts, {name: axes[b] for name, b in scope.items() if b in axes})
        columns = {axes[b]: column.astype(np.int64) for b, column in rows.columns.items()}
        row_axis = next(iter(columns), None) or reader.axis(rows.count)
        # A whole axis needs no gathering, and a network is then run on the very rows it was given.
        if len(columns) > 1 or (
            columns and not np.array_equal(columns[row_axis], np.arange(row_axis.about))
        ):
            frame = frame.moved(reader, {axis: torch.from_numpy(c) for axis, c in columns.items()})
            row_axis = frame.at(row_axis).axes[0]
        if rows.active is not None:
            frame = frame.masked(Value(torch.from_numpy(rows.active.T), (*reader.batch, row_axis)))
        return frame, [row_axis, *[axes[binder] for binder in new]]

    def _table(self, value: Value, axes: Sequence[Axis]) -> Tensor:
        batch = [axis for axis in self._reader.batch if axis in value.axes]
        step = self._reader.expand(value, [*axes, *batch]).data
        (table,) = self._computed([step])
        table = (table if batch else table.unsqueeze(len(axes))).flatten(0, len(axes) - 1)
        if self._origins is not None:
            self._origins[id(table)] = table, step
        return table

    def _computed(self, steps: list[Any]) -> list[Tensor]:
        """Constants stay on the CPU, where they can be read whatever the device."""
        return self._scene.compute(steps) if any(isinstance(s, Ref) for s in steps) else steps


def known(table: Tensor) -> NDArray[Any]:
    """Numbers that decide which atoms and bounds the ground program has."""
    if (numbers := on_host(table)) is None:
        raise ValueError(
            "an open atom's argument, or a bound, depends on a tensor that cannot be read here, as "
            "under vmap. Give that tensor a batch axis instead"
        )
    return numbers


def binders_of(names: Iterable[str], scope: Scope) -> list[Binder]:
    return list(dict.fromkeys(scope[name] for name in names))
