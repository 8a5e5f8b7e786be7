"""Which entries of a table the rules read. Those that the guards exclude may hold anything."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ..constraints.constraint import Constraint, Instance, flat_batch
from ..syntax.formulas import Atom, Formula, Quantified
from ..vocabulary import naming, slots
from .frames import Frame
from .planner import Planner
from .reader import Reader
from .selection import conditions_of, narrow
from .values import Value, union


def guarded_predicates(rules: Mapping[str, Formula | Constraint]) -> set[str]:
    """The predicates of which a guard, or a plug-in's length or mask, may exclude some entries."""
    plugins = [rule for rule in rules.values() if isinstance(rule, Constraint)]
    whole = {rule.signature.name for rule in plugins if not rule.skips_padding}
    formulas = [rule for rule in rules.values() if isinstance(rule, Formula)]
    guarded = {name for formula in formulas for name in formula.guarded_predicates}
    return (guarded | {rule.signature.name for rule in plugins}) - whole


def instance_of(reader: Reader, plugin: Constraint) -> Any:
    """Record what a plug-in prepares from its given tensors."""
    return reader.do(_prepare, plugin, reader.batch_shape, *map(reader.source, plugin.given))


def without_padding(reader: Reader, plugin: Constraint) -> Any:
    """Record a plug-in's table with zeros, which every scale allows, in place of its padding."""
    table = reader.source(plugin.signature.name)
    return reader.do(_zeroed, table, _read_by(reader, plugin), plugin.signature.one_of)


def _read_by(reader: Reader, plugin: Constraint) -> Any:
    table = reader.source(plugin.signature.name)
    return reader.do(_plugin_reads, plugin, instance_of(reader, plugin), table, reader.batch_shape)


def _prepare(plugin: Constraint, batch_shape: tuple[int, ...], *given: Tensor) -> Instance:
    ranks = zip(plugin.given.items(), given, strict=True)
    return plugin.prepare({name: flat_batch(t, batch_shape, rank) for (name, rank), t in ranks})


def _plugin_reads(
    plugin: Constraint, instance: Instance, table: Tensor, batch_shape: tuple[int, ...]
) -> Tensor:
    read = plugin.variables_read(instance, table.shape[table.dim() - len(plugin.signature.shape) :])
    return read.reshape((*batch_shape, *read.shape[1:]))


def _zeroed(table: Tensor, read: Tensor, one_of: bool) -> Tensor:
    return torch.where(read[..., None] if one_of else read, table, table.new_zeros(()))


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
    read = []
    for rule_name, rule in rules.items():
        if isinstance(rule, Constraint) and rule.signature.name == name:
            read.append(_read_by(reader, rule))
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
                read.append(reader.do(_mark, *aligned, *sizes))
    return functools.reduce(functools.partial(reader.do, torch.logical_or), read)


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
    for place, size in zip(places_then_sizes[:rank], sizes, strict=True):
        flat = flat * size + place
    flat, hits = torch.broadcast_tensors(flat, needed.float())
    counts: Tensor = hits.new_zeros(math.prod(sizes)).index_add(0, flat.flatten(), hits.flatten())
    return counts.view(sizes) > 0
