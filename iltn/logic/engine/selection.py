"""Narrowing a frame to the tuples that a condition keeps, at a cost in step with their number."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..syntax.formulas import Atom, Compare, Formula, Quantified
from ..syntax.normal_form import Signed, flatten
from ..syntax.terms import Apply, Arithmetic, Number, Variable
from ..vocabulary import slots
from . import sparse
from .frames import Frame
from .program import Ref
from .reader import Reader
from .values import Axis, Value, entries, union

if TYPE_CHECKING:
    from .planner import Planner

#: A mask is cheaper than a list of tuples if it keeps more than this share of them,
DENSE = 0.25
#: or if there are no more tuples than this.
FEW = 2**14


def conditions_of(planner: Planner, guard: Formula) -> list[Signed]:
    """A guard's conjuncts in the order in which they narrow, so each protects those after it."""
    conditions = flatten((guard, True), True)
    reader = planner.reader
    return sorted(conditions, key=lambda c: (may_be_undefined(c[0]), not is_sparse(reader, c)))


def may_be_undefined(condition: Formula) -> bool:
    """Whether it divides by, or looks something up at, a computed value."""
    for node in condition.walk():
        divides = isinstance(node, Arithmetic) and node.operator in ("//", "%")
        if divides and not isinstance(node.children[1], Number):
            return True
        if any(isinstance(term, Arithmetic | Apply) for _, term in slots(node)):
            return True
    return False


def apply_guard(planner: Planner, formula: Quantified, frame: Frame) -> Frame:
    """Narrow a frame to the tuples that a quantifier's guard keeps."""
    if formula.guard is None:
        return frame
    return narrow(planner, formula, conditions_of(planner, formula.guard), frame)


def narrow(planner: Planner, formula: Quantified, conditions: list[Signed], frame: Frame) -> Frame:
    """Narrow a frame by some conditions of a quantifier's guard."""
    assert formula.guard is not None
    reader = planner.reader
    costly = _calls_by_row(reader, formula.body)
    # An einsum over the other variables beats gathering a row of them for every selected tuple.
    contracts = planner.multiplies and not {*formula.variables} <= {*formula.guard.free_variables}
    for condition in conditions:
        if joined := join_facts(reader, condition, frame) or solve_for_variable(
            reader, condition, frame
        ):
            frame = joined
            continue
        mask = planner.crisp.signed(condition, frame)
        may_foresee = not isinstance(mask.data, Ref) or (reader.host_sync and not costly)
        if (known := reader.foreseen(mask.data) if may_foresee else None) is None:
            many = entries(frame.axes.values()) > FEW
            selects = reader.host_sync and (costly or (many and not contracts))
        else:
            selects = costly or int(known.count_nonzero()) < DENSE * known.numel()
        if selects and mask.axes:
            frame = frame.moved(
                reader, _columns(reader, reader.do(sparse.select, mask.data), mask.axes)
            )
        else:
            frame = frame.masked(mask)
    return frame


def is_sparse(reader: Reader, signed: Signed) -> bool:
    """Whether a formula says that some tuple is among a relation's facts."""
    formula, positive = signed
    return (
        positive
        and isinstance(formula, Atom)
        and reader.layout.spec(formula.predicate).kind == "facts"
    )


def join_facts(reader: Reader, signed: Signed, frame: Frame) -> Frame | None:
    """Narrow a frame to the tuples that are facts, without looking at any other tuple."""
    atom = signed[0]
    if not (is_sparse(reader, signed) and isinstance(atom, Atom)):
        return None
    columns = reader.fact_columns(atom, frame)
    uses = [axis for column in columns for axis in column.axes]
    if not uses:
        return None
    free = {
        place: column.axes[0]
        for place, column in enumerate(columns)
        if column.data is None and uses.count(column.axes[0]) == 1
    }
    bound = {place: column for place, column in enumerate(columns) if place not in free}
    table, axes = reader.facts(atom.predicate), union(bound.values())
    aligned = [reader.align(column, axes) for column in bound.values()]
    if not reader.host_sync and any(isinstance(column, Ref) for column in aligned):
        return None
    matches = reader.do(sparse.join, *reader.do(sparse.sorted_keys, table, tuple(bound)), *aligned)
    moves = _columns(reader, matches, axes)
    rows = Value(reader.do(torch.select, matches, 1, len(axes)))
    for place, axis in free.items():
        moves[axis] = reader.lookup(table, [rows, place]).data
    return frame.moved(reader, moves)


def solve_for_variable(reader: Reader, signed: Signed, frame: Frame) -> Frame | None:
    """Narrow a frame by ``variable = term``: the term is computed, and no other value is tried."""
    formula, positive = signed
    if not isinstance(formula, Compare) or formula.operator != ("=" if positive else "!="):
        return None
    for variable, term in [(formula.left, formula.right), (formula.right, formula.left)]:
        if not isinstance(variable, Variable) or frame.sorts[variable.name].rows:
            continue
        axis, value = frame.axes[variable.name], reader.value(term, frame)
        data = reader.align(value, value.axes)
        if (
            axis not in frame.moves
            and axis not in value.axes
            and entries([axis, *value.axes]) > FEW
            and (reader.host_sync or not (isinstance(data, Ref) or isinstance(axis.size, Ref)))
        ):
            found = reader.do(sparse.solutions, data, len(value.axes), axis.size)
            return frame.moved(reader, _columns(reader, found, (*value.axes, axis)))
    return None


def _columns(reader: Reader, places: Any, axes: tuple[Axis, ...]) -> dict[Axis, Any]:
    return {axis: reader.do(torch.select, places, 1, dim) for dim, axis in enumerate(axes)}


def _calls_by_row(reader: Reader, body: Formula) -> bool:
    """Whether it calls something that should see the selected tuples only."""
    names = body.predicates | {node.function for node in body.walk() if isinstance(node, Apply)}
    return any(reader.layout.spec(name).kind == "callable" for name in sorted(names))
