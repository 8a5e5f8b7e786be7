"""Which entries of a table the rules read. Those that the guards exclude may hold anything."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ..constraints.constraint import Constraint
from ..syntax.formulas import Atom, Formula, Quantified
from ..vocabulary import naming, slots
from .frames import Frame
from .planner import Planner
from .selection import conditions_of, narrow
from .values import Value, union


def guarded_predicates(rules: Mapping[str, Formula | Constraint]) -> set[str]:
    """The predicates of which a guard may exclude some entries. A plug-in reads all of its own."""
    whole = {rule.signature.name for rule in rules.values() if isinstance(rule, Constraint)}
    formulas = [rule for rule in rules.values() if isinstance(rule, Formula)]
    return {name for formula in formulas for name in formula.guarded_predicates} - whole


def variables_read(
    crisp: Planner,
    rules: Mapping[str, Formula | Constraint],
    name: str,
    unknown: Collection[str] = (),
) -> Any:
    """Record Booleans ``[*batch, *shape]``, without the last axis if the predicate is one-of.

    A condition on one of the ``unknown`` predicates excludes nothing.
    """
    reader, layout = crisp.reader, crisp.reader.layout
    shape = layout.sample_shape(name)[: -1 if layout.reading(name).exclusive else None]
    sizes = [*[axis.size for axis in reader.batch], *map(reader.actual, shape)]
    read = None
    for rule_name, rule in rules.items():
        if not (isinstance(rule, Formula) and name in rule.predicates):
            continue
        with naming(rule_name):
            for atom, frame in _occurrences(crisp, rule, name, unknown, Frame(layout.sorts(rule))):
                found = [reader.index(*slot, frame) for slot in list(slots(atom))[: len(shape)]]
                places = [frame.at(axis) for axis in reader.batch] + [
                    Value(reader.constant(at)) if isinstance(at, int) else at for at in found
                ]
                axes = union(places)
                needed = reader.needed(axes, frame) if frame.masks else Value(reader.constant(True))
                aligned = [reader.align(value, axes) for value in (needed, *places)]
                marks = reader.do(_mark, *aligned, *sizes)
                read = marks if read is None else reader.do(torch.logical_or, read, marks)
    return read


def _occurrences(
    crisp: Planner, formula: Formula, name: str, unknown: Collection[str], frame: Frame
) -> Iterator[tuple[Atom, Frame]]:
    if name not in formula.predicates:
        return
    if isinstance(formula, Atom):
        yield formula, frame
    elif isinstance(formula, Quantified):
        frame, _ = crisp.bind(formula, frame)
        for condition in () if formula.guard is None else conditions_of(crisp, formula.guard):
            yield from _occurrences(crisp, condition[0], name, unknown, frame)
            if condition[0].predicates.isdisjoint(unknown):
                frame = narrow(crisp, formula, [condition], frame)
        yield from _occurrences(crisp, formula.body, name, unknown, frame)
    else:
        for part in formula.children:
            assert isinstance(part, Formula)
            yield from _occurrences(crisp, part, name, unknown, frame)


def _mark(needed: Tensor, *places_then_sizes: Any) -> Tensor:
    rank = len(places_then_sizes) // 2
    flat, sizes = needed.new_zeros((), dtype=torch.long), places_then_sizes[rank:]
    for place, size in zip(places_then_sizes, sizes, strict=False):
        flat = flat * size + place
    flat, hits = torch.broadcast_tensors(flat, needed.float())
    return (
        hits.new_zeros(math.prod(sizes)).index_add(0, flat.flatten(), hits.flatten()).view(sizes)
        > 0
    )
