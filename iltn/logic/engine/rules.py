"""Lowering whole rules, formulas and plug-ins alike, to one program."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..algebra.means import SMALL, Axes, Mean
from ..algebra.semantics import Semantics
from ..constraints.constraint import Constraint, Instance, Signature, flat_batch
from ..constraints.counts import Counts
from ..devices import full_precision
from ..groundings import GroundingError
from ..syntax.formulas import Formula
from ..syntax.terms import Term
from ..vocabulary import naming
from . import scales
from .batching import Batcher
from .clauses import clause_tables, merged_counts
from .frames import RULES, Frame
from .layout import Sort
from .one_of import OneValue, one_of_rules
from .padding import instance_of, without_padding
from .planner import Planner
from .program import Ref
from .reader import Reader
from .reduction import WholeMean, reduce
from .soft import Costs, as_vector, cost_of, soften_grounds, softened
from .values import Axis, Value, entries, stack

#: Merged rules cover at most this many tuples together, and larger rules stay apart.
MAX_MERGED_TUPLES = 2**20


class Lowered(NamedTuple):
    """Each rule's error and value, ``[rules, *batch]``, in the order of ``names``."""

    names: list[str]
    errors: Any
    values: Any


def lower_rules(
    planner: Planner, rules: Mapping[str, Formula | Constraint], costs: Costs
) -> Lowered:
    """Record the steps that evaluate every rule. In two-valued logic costs excuse nothing."""
    reader, semantics = planner.reader, planner.semantics
    formulas = {name: rule for name, rule in rules.items() if isinstance(rule, Formula)}
    soft = {} if semantics.carrier == "boolean" else costs
    for name in soft.keys() & formulas.keys():
        formulas[name] = softened(formulas[name], soft[name], reader.layout.setting.negative_costs)
    blocks = []
    for names, table in clause_tables(reader.layout, formulas, semantics):
        reader.rule = f"{names[0]} (or another clause)"
        grounds = lower_constraint(reader, table.to(reader.device), semantics)
        values = reader.do(torch.movedim, grounds, -1, 0)
        blocks.append(Lowered(names, reader.do(semantics.error, values), values))
        for name in names:
            del formulas[name]
    blocks += _lower_formulas(planner, formulas, {} if soft else costs)
    for name, rule in rules.items():
        if isinstance(rule, Constraint):
            reader.rule = name
            with naming(name):
                grounds = lower_constraint(reader, rule, semantics)
                if name in soft:
                    cost = reader.align(cost_of(reader, soft[name], Frame({})), reader.batch)
                    grounds = reader.do(soften_grounds, semantics, reader.dtype, grounds, cost)
            value = reader.do(_all_grounds, semantics, planner.p, grounds)
            both = reader.do(semantics.error, value), value
            blocks.append(Lowered([name], *[reader.do(_as_row, part) for part in both]))
    reader.rule = ""
    if not blocks:
        zero = reader.do(semantics.encode, reader.constant(0.0))
        empty = reader.expand(Value(zero), (reader.axis(0), *reader.batch)).data
        return Lowered([], empty, empty)
    return Lowered(
        [name for block in blocks for name in block.names],
        _joined(reader, [block.errors for block in blocks]),
        _joined(reader, [block.values for block in blocks]),
    )


def _lower_formulas(
    planner: Planner, formulas: Mapping[str, Formula], costs: Costs
) -> list[Lowered]:
    reader, semantics = planner.reader, planner.semantics
    blocks = []
    # Universal rules of different forms still share their last step, if it is the same mean.
    bodies: dict[WholeMean, list[tuple[list[str], Any]]] = defaultdict(list)
    for names, formula, sorts in merged_rules(reader, formulas, costs):
        reader.rule = names[0] if len(names) == 1 else f"{names[0]} (or one of its form)"
        axes = reader.axis(len(names)), *reader.batch
        with naming(names[0]):
            error, value = planner.error_and_truth(formula, Frame(sorts, {RULES: axes[0]}))
        full = error.axes == (axes if len(names) > 1 else axes[1:])
        if full and len(formulas) > 1 and _is_trailing_mean(error.data):
            whole, body = error.data.arguments
            bodies[whole].append((names, body if len(names) > 1 else reader.do(_as_row, body)))
        else:
            rows = [_rows(reader, part, axes) for part in (error, value)]
            blocks.append(Lowered(names, *rows))
    reader.rule = ""
    for whole, parts in bodies.items():
        errors = reader.do(reduce, whole, _joined(reader, [body for _, body in parts]))
        names = [name for group, _ in parts for name in group]
        blocks.append(Lowered(names, errors, reader.do(semantics.from_error, errors)))
    return blocks


def _rows(reader: Reader, value: Value, axes: tuple[Axis, ...]) -> Any:
    """A value as ``[rules, *batch]``."""
    if axes[0].size == 1 and axes[0] not in value.axes:
        return reader.do(_as_row, reader.expand(value, axes[1:]).data)
    return reader.expand(value, axes).data


def _is_trailing_mean(step: Any) -> bool:
    if not (isinstance(step, Ref) and step.function is reduce) or isinstance(
        step.arguments[0], Ref
    ):
        return False
    dims: tuple[int, ...] = step.arguments[0].dims
    return dims == tuple(range(-len(dims), 0))


def _joined(reader: Reader, blocks: Sequence[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if all(isinstance(block, Ref) and block.function is _as_row for block in blocks):
        return reader.do(stack, *[block.arguments[0] for block in blocks])
    return reader.do(_concatenate, *blocks)


def merged_rules(
    reader: Reader, formulas: Mapping[str, Formula], costs: Costs
) -> Iterator[tuple[list[str], Formula, dict[str, Sort]]]:
    """Groups of rules, each as one formula, with what its variables range over."""
    layout = reader.layout
    alone = {name: [name] for name in formulas if isinstance(costs.get(name), Term)}
    batcher = Batcher(layout, {name: formulas[name] for name in formulas if name not in alone})
    groups = []
    for names in [*batcher.groups, *alone.values()]:
        with naming(names[0]):
            sorts = layout.sorts(formulas[names[0]], costs.get(names[0]))
        tuples = layout.about([*layout.batch_shape, *[sort.size for sort in sorts.values()]])
        tables = [layout.about(layout.spec(name).shape) for name in formulas[names[0]].predicates]
        width = MAX_MERGED_TUPLES // max(tuples, 1)
        if width < 8 or (
            len({formulas[name].predicates for name in names}) > 1
            and max(tables, default=0) > MAX_MERGED_TUPLES
        ):
            width = 1
        groups += [(names[start : start + width], sorts) for start in range(0, len(names), width)]
    batcher.reserve([formulas[name] for names, _ in groups if len(names) > 1 for name in names])
    for names, sorts in groups:
        rules = [formulas[name] for name in names]
        yield names, batcher.merge(rules) if len(rules) > 1 else rules[0], sorts


def lower_constraint(reader: Reader, constraint: Constraint, semantics: Semantics) -> Any:
    """Record the values ``[*batch, ground]`` of a plug-in's ground constraints."""
    name, layout = constraint.signature.name, reader.layout
    if layout.spec(name).kind != "tensor":
        raise GroundingError(f"{name} must be a tensor for a plug-in's rule")
    constraint = as_declared(constraint, layout.reading(name).exclusive, layout.sample_shape(name))
    constraint = _on_device(constraint, layout.setting.device)
    source = constraint.table if isinstance(constraint, OneValue) else reader.source(name)
    if constraint.skips_padding:
        source = without_padding(reader, constraint)
    in_logs = semantics.carrier == "log"
    # A clause takes the complement of its literals' product. That needs the distance of a nearly
    # certain class from 1, which a log-softmax rounds away and the table for negations keeps.
    complements = in_logs and isinstance(constraint, Counts) and constraint.is_clauses
    tables = []
    for positive in (True, False) if in_logs and constraint.needs_log_false else (True,):
        table, scale = reader.normalised(source, name, positive and not complements, semantics)
        tables.append(reader.encoded(table, scale, (name,), positive, semantics))
    instance = instance_of(reader, constraint)
    return reader.do(_ground_values, constraint, semantics, reader.batch_shape, instance, *tables)


def _on_device(constraint: Constraint, device: torch.device) -> Constraint:
    """Counting rules follow their inputs, as other rule text does. Other plug-ins must be moved."""
    here = next(constraint.buffers(), None)
    if here is None or here.device == device:
        return constraint
    if isinstance(constraint, Counts):
        return copy.deepcopy(constraint).to(device)
    raise GroundingError(
        f"the plug-in is on {here.device} and {constraint.signature.name} on {device}; "
        "move the knowledge base with .to(), like any module"
    )


def as_declared(constraint: Constraint, one_of: bool, shape: tuple[int, ...]) -> Constraint:
    """A counting rule that knows its predicate to be one-of, if only another part has said so."""
    if type(constraint) is not Counts or constraint.signature.one_of or not one_of:
        return constraint
    signature = Signature(constraint.signature.name, shape, one_of=True)
    counts = Counts(signature, constraint.groups, constraint.at_least, constraint.at_most)
    return counts.to(next(constraint.buffers()).device)


def _ground_values(
    constraint: Constraint,
    semantics: Semantics,
    batch_shape: tuple[int, ...],
    instance: Instance,
    *tables: Tensor,
) -> Tensor:
    shape = constraint.signature.shape
    flat = [flat_batch(table, batch_shape, len(shape)) for table in tables]
    if constraint.signature.extensible and flat[0].shape[1] != shape[0]:
        flat = [table[:, : shape[0]] for table in flat]
    with full_precision(flat[0].device):
        if semantics.carrier == "boolean":
            grounds = constraint.holds(flat[0], instance)
        elif semantics.carrier == "log":
            grounds = constraint.log_truth(flat[0], flat[-1], instance)
        else:
            grounds = constraint.truth(flat[0], instance, semantics)
    return grounds if len(batch_shape) == 1 else grounds.reshape((*batch_shape, grounds.shape[-1]))


def _all_grounds(semantics: Semantics, p: float, grounds: Tensor) -> Tensor:
    """The value ``[*batch]`` of "every ground constraint holds"."""
    if grounds.shape[-1] == 1:
        return grounds[..., 0]
    if semantics.carrier == "boolean":
        return grounds.all(-1)
    if "power_means" not in semantics.laws:
        return semantics.forall(grounds, p)
    # Plug-ins keep the batch last in memory, and this way so do their gradients.
    errors = semantics.error(grounds.movedim(-1, 0))
    return semantics.from_error(_mean(semantics.error_mean, errors, p))


def _as_row(values: Tensor) -> Tensor:
    return values.unsqueeze(0)


def _only_row(reader: Reader, rows: Any) -> Any:
    """The inverse of :func:`_as_row`. Undoing that step spares the backward pass two."""
    if isinstance(rows, Ref) and rows.function is _as_row:
        return rows.arguments[0]
    return reader.do(torch.squeeze, rows, 0)


def _concatenate(*blocks: Tensor) -> Tensor:
    return torch.cat(blocks)


def lower_satisfaction(
    planner: Planner,
    rules: Mapping[str, Formula | Constraint],
    weights: Mapping[str, Any],
    costs: Costs,
) -> tuple[list[str], list[Any]]:
    """Record the value, the loss, and each rule's value and error. A weight may be an input.

    The last two are ``[rules, *batch]``, without the first axis if there is one rule.
    """
    reader, semantics, p = planner.reader, planner.semantics, planner.p
    names, errors, values = lower_rules(planner, rules, costs)
    if semantics.carrier == "boolean":  # The exact answer speaks of the hard rules alone.
        weights = {**weights, **dict.fromkeys(costs, 0.0)}
    each = [_only_row(reader, rows) if len(names) == 1 else rows for rows in (values, errors)]
    if weights:
        vector = as_vector(reader, [weights.get(name, 1.0) for name in names])
        loss = reader.do(_weighted_mean, semantics.error_mean, errors, vector, p)
        value = reader.do(semantics.from_error, loss)
    elif len(names) == 1:
        value, loss = each
    else:
        loss = _mean_of_rules(planner, errors, len(names))
        value = reader.do(semantics.from_error, loss)
    outputs = [value, loss, *each]
    if semantics.carrier == "boolean":
        outputs = [reader.do(scales.widened, output, reader.dtype) for output in outputs]
    elif semantics.carrier == "log" or "power_means" not in semantics.laws:
        outputs[::2] = [reader.do(semantics.decode, output) for output in outputs[::2]]
    return names, [reader.unless_undefined(output) for output in outputs]


def _mean_of_rules(planner: Planner, errors: Any, rules: int) -> Any:
    """A mean of like means is one mean of all their entries, with a shorter backward pass."""
    reader, mean, batch = planner.reader, planner.semantics.error_mean, planner.reader.batch
    if _is_trailing_mean(errors) and planner.p < math.inf:
        whole, bodies = errors.arguments
        size = rules * entries(batch) * whole.tuples
        if (whole.mean, whole.p) == (mean, planner.p) and size <= SMALL:
            dims = (-1 - len(batch) - len(whole.dims), *whole.dims)
            joint = WholeMean(mean, dims, (rules, *whole.sizes), whole.p, rules * whole.tuples)
            return reader.do(reduce, joint, bodies)
    return reader.do(_mean, mean, errors, planner.p)


def lower_holds(
    planner: Planner, rules: Mapping[str, Formula | Constraint], soft: Collection[str] = ()
) -> Any:
    """Record whether every rule but the ``soft`` ones holds exactly."""
    reader = planner.reader
    hard = {name: rule for name, rule in rules.items() if name not in soft}
    checked = {**one_of_rules(planner.crisp, rules), **merged_counts(hard, reader.device)}
    return reader.unless_undefined(
        reader.do(torch.all, lower_rules(planner.crisp, checked, {}).values, 0)
    )


def _mean(mean: Mean, errors: Tensor, p: float) -> Tensor:
    return mean(errors, Axes((-errors.dim(),)), p, errors.shape[0])


def _weighted_mean(mean: Mean, errors: Tensor, weights: Tensor, p: float) -> Tensor:
    weights = weights.view(-1, *[1] * (errors.dim() - 1))
    ignored = weights == 0
    errors = errors.masked_fill(ignored, 0)
    if errors.is_floating_point():
        errors = errors * (weights + ignored).pow(1 / p)
    return mean(errors, Axes((-errors.dim(),)), p, weights.sum())
