"""The exact check: which rules fail, where and how badly, and which say nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..algebra.semantics import Boolean, Product, Semantics
from ..constraints.constraint import Constraint
from ..engine.chunks import require_time
from ..engine.frames import RULES, Frame
from ..engine.layout import Sort
from ..engine.one_of import one_of_rules
from ..engine.planner import Planner
from ..engine.program import split_kernel
from ..engine.rules import lower_constraint, lower_rules, merged_rules
from ..engine.scene import Scene
from ..engine.selection import apply_guard
from ..engine.soft import cost_of
from ..engine.values import Axis, Value, arrange, entries, union
from ..networks import LearnedCost
from ..options import Cost
from ..syntax.formulas import And, Exists, Forall, Formula, Implies, Truth
from ..syntax.normal_form import leading_foralls
from ..syntax.terms import Term
from ..vocabulary import naming
from .contradictions import find_contradictions
from .report import Report, RuleReport
from .violations import Coordinate, Violations


def audit(scene: Scene, soft: Mapping[str, Cost]) -> Report:
    """Check every rule of a scene, of which those with a cost are soft."""
    reader, planner = scene.reader, scene.planner
    costs = {name: c().item() if isinstance(c, LearnedCost) else c for name, c in soft.items()}
    rules = {**one_of_rules(planner.crisp, scene.rules), **scene.rules}
    exact, fuzzy = (lower_rules(evaluator, rules, costs) for evaluator in (planner.crisp, planner))
    holds, values = scene.compute([exact.values, fuzzy.values])
    truths = planner.semantics.decode(values)
    if fuzzy.names != exact.names:
        rows = {name: row for row, name in enumerate(fuzzy.names)}
        truths = truths[[rows[name] for name in exact.names]]
    columns = holds, truths, (~holds).long(), torch.zeros_like(holds)
    found = {name: RuleReport(*row) for name, *row in zip(exact.names, *columns, strict=True)}
    terms = {name: cost for name, cost in costs.items() if isinstance(cost, Term)}
    formulas = {name: rule for name, rule in scene.rules.items() if isinstance(rule, Formula)}
    sorts: dict[str, dict[str, Sort]] = {}
    for names, formula, group_sorts in merged_rules(reader, formulas, costs):
        reader.rule, reports = names[0], [found[name] for name in names]
        frame = Frame(group_sorts, {RULES: reader.axis(len(names))})
        sorts |= dict.fromkeys(names, group_sorts)
        with naming(names[0]):
            if not torch.stack([report.holds for report in reports]).all():
                _inspect_formulas(scene, formula, terms.get(names[0]), frame, reports)
            if isinstance(formula, Forall | Implies):
                applies = planner.crisp.truth(_applies(formula), frame)
                for report, row in zip(reports, ~_by_rule(scene, applies, frame), strict=True):
                    report.vacuous = row
    for name, rule in rules.items():
        if isinstance(rule, Constraint) and not found[name].holds.all():
            reader.rule = name
            _inspect_constraint(scene, rule, terms.get(name), found[name])
    for name, cost in costs.items():
        if found[name].cost is None:
            _charge(found[name], 0.0 if isinstance(cost, Term) else cost, reader.dtype)
    # Soft rules may well pull against each other.
    hard = {name: formula for name, formula in formulas.items() if name not in costs}
    suspects = (name for name in hard if found[name].verdict != "holds")
    for name, others in find_contradictions(hard, sorts, suspects).items():
        found[name].contradicts = others
    # A declaration gets a row only if it is broken.
    shown = (name for name in rules if name in scene.rules or not found[name].holds.all())
    if costs:
        holds = holds[[row for row, name in enumerate(exact.names) if name not in costs]]
    return Report(holds.all(0), {name: found[name] for name in shown})


def _charge(report: RuleReport, each: float | Tensor, dtype: torch.dtype) -> None:
    """Give all the broken instances of a sample one cost."""
    each = torch.as_tensor(each, dtype=dtype, device=report.holds.device)
    report.cost = report.violations * each + 0.0  # Adding zero turns -0 into 0.
    if report._broken is not None:
        report._broken.costs = each[..., None] if each.dim() else each


def _by_rule(scene: Scene, value: Value, frame: Frame) -> Tensor:
    """A value of rules of one form, as ``[rules, *batch]``."""
    axes = frame.axes[RULES], *scene.reader.batch
    table: Tensor = scene.compute([scene.reader.expand(value, axes).data])[0]
    return table


def _applies(rule: Formula) -> Formula:
    """The statement that some instance meets a rule's guards and premises."""
    if isinstance(rule, Forall):
        return Exists(rule.binders, _applies(rule.body), rule.guard)
    if isinstance(rule, Implies):
        return And((rule.premise, _applies(rule.conclusion)))
    return Truth(True)


def _inspect_constraint(
    scene: Scene, rule: Constraint, cost: Term | None, report: RuleReport
) -> None:
    reader = scene.reader
    # A plug-in's fuzzy values need not come one for each exact one, but its product values do.
    both = [lower_constraint(reader, rule, kind) for kind in (Boolean(), Product())]
    holds, truths = scene.compute(both)
    report.violations = (~holds).sum(-1)
    scores = (truths if truths.shape == holds.shape else holds.float()).masked_fill(holds, math.inf)
    batch = [Coordinate(dim) for dim in range(len(reader.batch))]
    report._broken = Violations(holds.shape, [scores], batch, describe=rule.describe)
    if cost is not None:
        each = scene.compute([reader.align(cost_of(reader, cost, Frame({})), reader.batch)])[0]
        _charge(report, each.clone(), reader.dtype)


def _inspect_formulas(
    scene: Scene, rule: Formula, cost: Term | None, outer: Frame, reports: Sequence[RuleReport]
) -> None:
    """Count and list the violations of one rule, or of several that are merged into one."""
    reader, planner, crisp = scene.reader, scene.planner, scene.planner.crisp
    # In two-valued logic every violation is equally false, so the product ranks them.
    ranker = Planner(reader, Product(), planner.p) if planner is crisp else planner
    (quantifiers, body), frame = leading_foralls(rule), outer
    own: list[Axis] = []
    for quantifier in quantifiers:
        frame, axes = ranker.bind(quantifier, frame)
        frame, own = apply_guard(ranker, quantifier, frame), own + axes
    frame = ranker.support((body, False), frame)
    counts = _by_rule(scene, crisp.tally((body, False), outer, frame, own), outer)
    conditions = crisp.signed((body, False), frame), *frame.masks
    score = reader.pointwise(_score, ranker.semantics, ranker.truth(body, frame), *conditions)
    each = None if cost is None else cost_of(reader, cost, frame)
    tables = _violations(scene, score, each, frame)
    for report, count, table in zip(reports, counts.long(), tables, strict=True):
        report.violations, report._broken = count, table
    if each is not None:
        total = crisp.tally((body, False), outer, frame, own, each)
        reports[0].cost = _by_rule(scene, total, outer)[0].to(reader.dtype)


def _violations(scene: Scene, score: Value, cost: Value | None, frame: Frame) -> list[Violations]:
    """For each of the merged rules, what is needed to list its violations later."""
    reader, rules = scene.reader, frame.axes[RULES]
    names = [name for name in frame.axes if name != RULES]
    positions = [frame.at(axis) for axis in (*reader.batch, *map(frame.axes.__getitem__, names))]
    axes = union(positions)
    if rules in score.axes:  # Only small rules are merged, so their table fits.
        kernel, leaves = None, [reader.align(score, (rules, *axes))]
    else:
        require_time(entries(score.axes))
        kernel, leaves = split_kernel(score.data, reader.device)
        order = tuple(score.axes.index(axis) if axis in score.axes else None for axis in axes)
        leaves = [reader.do(arrange, leaf, order) for leaf in leaves]
    steps = [cost and reader.align(cost, axes), *leaves, *[position.data for position in positions]]
    results = scene.compute([*[axis.size for axis in axes], *steps])
    shape = tuple(results[: len(axes)])
    # Copies, because the caller's tensors may have changed by the time that the rows are read.
    copies: list[Any] = [x if x is None else x.clone() for x in results[len(axes) :]]
    costs, *tensors = copies
    members = [()] * len(reader.batch) + [_members(scene, frame.sorts[name]) for name in names]
    columns = [
        Coordinate(axes.index(position.axes[0]), column, named)
        for position, column, named in zip(positions, tensors[len(leaves) :], members, strict=True)
    ]
    batch, variables = columns[: len(reader.batch)], columns[len(reader.batch) :]
    by_name = dict(zip(names, variables, strict=True))
    table = Violations(shape, tensors[: len(leaves)], batch, by_name, kernel, costs=costs)
    if kernel is None:
        return [replace(table, leaves=[row]) for row in tensors[0]]
    return [replace(table) for _ in range(rules.about)]


def _score(semantics: Semantics, truth: Tensor, *conditions: Tensor) -> Tensor:
    """The truth of the instances that meet all the conditions, and infinity for the others."""
    return torch.where(Boolean().conjoin_all(*conditions), semantics.decode(truth), math.inf)


def _members(scene: Scene, sort: Sort) -> tuple[str, ...]:
    domain = scene.layout.vocabulary.domains.get(sort.name or "")
    return domain.members if domain else ()
