"""The exact check: which rules fail, where and how badly, and which say nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..algebra.semantics import Boolean, Product, Semantics
from ..constraints.constraint import Constraint
from ..devices import widest_float
from ..engine.batching import RULES
from ..engine.chunks import CPU_CHUNK, require_time, spans
from ..engine.frames import Frame
from ..engine.layout import Sort
from ..engine.one_of import one_of_rules
from ..engine.planner import Planner
from ..engine.program import Program, split_kernel
from ..engine.reduction import Averager, Region
from ..engine.rules import lower_constraint, lower_rules, merged_rules
from ..engine.scene import Scene
from ..engine.selection import apply_guard
from ..engine.values import Axis, Value, common_shape, entries
from ..syntax.formulas import And, Exists, Forall, Formula, Implies, Truth
from ..syntax.normal_form import flatten
from ..vocabulary import naming
from .contradictions import find_contradictions
from .report import Counterexample, Report, RuleReport

#: How many counterexamples are kept for each rule.
WORST = 5
#: The lowest scores of a table, each with its place.
Ranking = list[tuple[float, list[int]]]


def audit(scene: Scene) -> Report:
    """Check every rule of a scene."""
    reader, planner = scene.reader, scene.planner
    rules = {**one_of_rules(planner.crisp, scene.rules), **scene.rules}
    exact, fuzzy = (lower_rules(evaluator, rules) for evaluator in (planner.crisp, planner))
    holds, values = scene.compute([exact.values, fuzzy.values])
    truths = planner.semantics.decode(values)
    if fuzzy.names != exact.names:
        rows = {name: row for row, name in enumerate(fuzzy.names)}
        truths = truths[[rows[name] for name in exact.names]]
    columns = holds, truths, (~holds).long(), torch.zeros_like(holds)
    found = {name: RuleReport(*row) for name, *row in zip(exact.names, *columns, strict=True)}
    # Under Boolean semantics every violation is equally false, so the product ranks them.
    ranker = Planner(reader, Product(), planner.p) if planner is planner.crisp else planner
    formulas = {name: rule for name, rule in scene.rules.items() if isinstance(rule, Formula)}
    sorts: dict[str, dict[str, Sort]] = {}
    for names, formula, group_sorts in merged_rules(reader, formulas):
        reader.rule, reports = names[0], [found[name] for name in names]
        frame = Frame(group_sorts, {RULES: reader.axis(len(names))})
        sorts |= dict.fromkeys(names, group_sorts)
        with naming(names[0]):
            if not torch.stack([report.holds for report in reports]).all():
                _inspect_formulas(scene, ranker, formula, frame, reports)
            if isinstance(formula, Forall | Implies):
                applies = planner.crisp.truth(_applies(formula), frame)
                for report, row in zip(reports, ~_by_rule(scene, applies, frame), strict=True):
                    report.vacuous = row
    for name, rule in rules.items():
        if isinstance(rule, Constraint) and not found[name].holds.all():
            reader.rule = name
            _inspect_constraint(scene, rule, found[name])
    suspects = (name for name in formulas if found[name].verdict != "holds")
    for name, others in find_contradictions(formulas, sorts, suspects).items():
        found[name].contradicts = others
    # A declaration gets a row only if it is broken.
    shown = (name for name in rules if name in scene.rules or not found[name].holds.all())
    return Report(holds.all(0), {name: found[name] for name in shown})


def _by_rule(scene: Scene, value: Value, frame: Frame) -> Tensor:
    """A value of rules of one form, as ``[rules, *batch]``."""
    axes = frame.axes[RULES], *scene.reader.batch
    table: Tensor = scene.compute([scene.reader.expand(value, axes).data])[0]
    return table


def _applies(rule: Formula) -> Formula:
    """The statement that some grounding meets a rule's guards and premises."""
    if isinstance(rule, Forall):
        return Exists(rule.binders, _applies(rule.body), rule.guard)
    if isinstance(rule, Implies):
        return And((rule.premise, _applies(rule.conclusion)))
    return Truth(True)


def _inspect_constraint(scene: Scene, rule: Constraint, report: RuleReport) -> None:
    # A plug-in's fuzzy values need not come one for each exact one, but its product values do.
    both = [lower_constraint(scene.reader, rule, kind) for kind in (Boolean(), Product())]
    holds, truths = scene.compute(both)
    report.violations = (~holds).sum(-1)
    scores = (truths if truths.shape == holds.shape else holds.float()).masked_fill(holds, math.inf)
    for truth, (*sample, ground) in _lowest(scores):
        report.worst.append(Counterexample(rule.describe(ground), {}, tuple(sample), truth))


def _inspect_formulas(
    scene: Scene, ranker: Planner, rule: Formula, outer: Frame, reports: Sequence[RuleReport]
) -> None:
    """Count and rank the violations of one rule, or of several that are merged into one."""
    reader, crisp = scene.reader, ranker.crisp
    own: list[Axis] = []
    frame, body = outer, rule
    while isinstance(body, Forall):
        frame, axes = ranker.bind(body, frame)
        frame, own, body = apply_guard(ranker, body, frame), own + axes, body.body
    frame = ranker.support((body, False), frame)
    broken = crisp.signed((body, False), frame)
    if own:
        parts = [broken, *[crisp.signed(part, frame) for part in flatten((body, False), True)]]
        ones, *factors = (
            reader.pointwise(Tensor.to, part, widest_float(reader.device)) for part in parts
        )
        region = Region.between(outer, frame, own)
        counts = _by_rule(
            scene, Averager(reader, "linear", 1).total(ones, factors, region, 1), outer
        )
        for report, row in zip(reports, counts.round().long(), strict=True):
            report.violations = row
    score = reader.pointwise(
        _score, ranker.semantics, ranker.truth(body, frame), broken, *frame.masks
    )
    variables = {name: axis for name, axis in frame.axes.items() if name != RULES}
    positions = [frame.at(axis) for axis in (*reader.batch, *variables.values())]
    columns = scene.compute([position.data for position in positions])
    lowest = _lowest_by_rule(scene, score, outer.axes[RULES], len(reports))
    for report, worst in zip(reports, lowest, strict=True):
        for value, place in worst:
            at = dict(zip(score.axes, place, strict=True))
            numbers = [_position(*pair, at) for pair in zip(positions, columns, strict=True)]
            sample, places = tuple(numbers[: len(reader.batch)]), numbers[len(reader.batch) :]
            members = {
                name: _member(scene, frame.sorts[name], number)
                for name, number in zip(variables, places, strict=True)
            }
            where = ", ".join(f"{name}={member}" for name, member in members.items())
            report.worst.append(Counterexample(where, members, sample, value))


def _lowest_by_rule(scene: Scene, score: Value, axis: Axis, rules: int) -> list[Ranking]:
    if axis in score.axes:  # Only small rules are merged, so their table fits.
        tables = scene.compute([score.data])[0].split(1, score.axes.index(axis))
        return [_lowest(table) for table in tables]
    require_time(entries(score.axes))
    kernel, leaves = split_kernel(score.data, scene.reader.device)
    return [_lowest_in_slices(kernel, scene.compute(leaves))] * rules


def _score(semantics: Semantics, truth: Tensor, *conditions: Tensor) -> Tensor:
    """The truth of the groundings that meet all the conditions, and infinity for the others."""
    return torch.where(Boolean().conjoin_all(*conditions), semantics.decode(truth), math.inf)


def _position(position: Value, column: Any, at: dict[Axis, int]) -> int:
    place = at.get(position.axes[0], 0)
    return place if column is None else int(column[place])


def _member(scene: Scene, sort: Sort, position: int) -> int | str:
    domain = scene.layout.vocabulary.domains.get(sort.name or "")
    return domain.members[position] if domain and domain.members else position


def _lowest(scores: Tensor) -> Ranking:
    """The lowest finite scores, with their places. Of equal ones the first come first."""
    flat = scores.flatten()
    if len(flat) <= 2**12:
        values, indices = (part[:WORST].tolist() for part in flat.sort(stable=True))
        ranked = list(zip(values, indices, strict=True))
    else:
        bound = flat.topk(WORST, largest=False).values[-1]
        below, tied = (flat < bound).nonzero()[:, 0], (flat == bound).nonzero()[:WORST, 0]
        ranked = sorted((float(flat[i]), i) for i in [*below.tolist(), *tied.tolist()])
    strides = [math.prod(scores.shape[dim + 1 :]) for dim in range(scores.dim())]
    return [
        (
            score,
            [index // stride % size for stride, size in zip(strides, scores.shape, strict=True)],
        )
        for score, index in ranked[:WORST]
        if score < math.inf
    ]


def _lowest_in_slices(kernel: Program, leaves: Sequence[Tensor]) -> Ranking:
    shape = common_shape(leaves)
    if math.prod(shape) <= CPU_CHUNK:
        return _lowest(kernel.run(leaves)[0])
    dim = shape.index(max(shape))
    width = max(1, CPU_CHUNK * shape[dim] // math.prod(shape))
    best: Ranking = []
    for start, length in spans(shape[dim], width):
        slices = [x.narrow(dim, start, length) if x.shape[dim] > 1 else x for x in leaves]
        scores = kernel.run(slices)[0]
        if scores.min() < (best[-1][0] if len(best) == WORST else math.inf):
            for score, place in _lowest(scores):
                place[dim] += start
                best.append((score, place))
            best = sorted(best)[:WORST]
    return best
