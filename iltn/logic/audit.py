"""The exact check: which rules fail, where and how badly, and which say nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .constraint import Constraint
from .contradictions import find_contradictions
from .engine.chunks import CPU_CHUNK, require_time, spans
from .engine.frames import Frame
from .engine.layout import Sort
from .engine.planner import Planner
from .engine.program import Program, split_kernel
from .engine.reduction import Averager, Region
from .engine.rules import lower_constraint, lower_rules
from .engine.selection import apply_guard
from .engine.values import Axis, Value, common_shape, entries
from .report import Counterexample, Report, RuleReport
from .scene import Scene
from .semantics import Boolean, Product, Semantics
from .syntax.formulas import And, Exists, Forall, Formula, Implies, Truth
from .vocabulary import naming

#: How many counterexamples are kept for each rule.
WORST = 5


def audit(scene: Scene) -> Report:
    """Check every rule of a scene."""
    reader, planner = scene.reader, scene.planner
    exact, fuzzy = (lower_rules(evaluator, scene.rules) for evaluator in (planner.crisp, planner))
    holds, values = scene.compute([exact.values, fuzzy.values])
    truths = planner.semantics.decode(values)
    found = {
        name: RuleReport(
            holds[row], truths[row], (~holds[row]).long(), torch.zeros_like(holds[row])
        )
        for row, name in enumerate(exact.names)
    }
    # Under Boolean semantics every violation is equally false, so the product ranks them.
    ranker = Planner(reader, Product(), planner.p) if planner is planner.crisp else planner
    for name, rule in scene.rules.items():
        report, reader.rule = found[name], name
        if isinstance(rule, Constraint):
            if not report.holds.all():
                _inspect_constraint(scene, rule, report)
            continue
        frame = Frame(scene.rule(name).sorts)
        with naming(name):
            if not report.holds.all():
                _inspect_formula(scene, ranker, rule, frame, report)
            if report.holds.any() and isinstance(rule, Forall | Implies):
                applies = reader.expand(planner.crisp.truth(_applies(rule), frame), reader.batch)
                report.vacuous = ~scene.compute([applies.data])[0]
    suspects = [name for name in scene.rules if found[name].verdict != "holds"]
    for name, others in find_contradictions(scene, suspects).items():
        found[name].contradicts = others
    return Report(holds.all(0), {name: found[name] for name in scene.rules})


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


def _inspect_formula(
    scene: Scene, ranker: Planner, rule: Formula, outer: Frame, report: RuleReport
) -> None:
    reader, crisp = scene.reader, ranker.crisp
    own: list[Axis] = []
    frame, body = outer, rule
    while isinstance(body, Forall):
        frame, axes = ranker.bind(body, frame)
        frame, own, body = apply_guard(ranker, body, frame), own + axes, body.body
    frame = ranker.support((body, False), frame)
    broken = crisp.literal((body, False), frame)
    if own:
        factors = [
            reader.pointwise(Tensor.double, crisp.literal(part, frame))
            for part in crisp.conjuncts((body, False))
        ]
        ones = reader.pointwise(Tensor.double, broken)
        count = Averager(reader, "linear", 1).total(
            ones, factors, Region.between(outer, frame, own), 1
        )
        report.violations = (
            scene.compute([reader.expand(count, reader.batch).data])[0].round().long()
        )
    truth = ranker.truth(body, frame)
    score = reader.pointwise(_score, ranker.semantics, truth, broken, *frame.masks)
    require_time(entries(score.axes))
    kernel, leaves = split_kernel(score.data, reader.device)
    positions = [frame.at(axis) for axis in (*reader.batch, *frame.axes.values())]
    results = scene.compute([*leaves, *[position.data for position in positions]])
    columns = list(zip(positions, results[len(leaves) :], strict=True))
    for value, place in _lowest_in_slices(kernel, results[: len(leaves)]):
        at = dict(zip(score.axes, place, strict=True))
        numbers = [_position(position, column, at) for position, column in columns]
        members = {
            name: _member(scene, frame.sorts[name], number)
            for name, number in zip(frame.axes, numbers[len(reader.batch) :], strict=True)
        }
        where = ", ".join(f"{name}={member}" for name, member in members.items())
        report.worst.append(
            Counterexample(where, members, tuple(numbers[: len(reader.batch)]), value)
        )


def _score(semantics: Semantics, truth: Tensor, *conditions: Tensor) -> Tensor:
    """The truth of the groundings that meet all the conditions, and infinity for the others."""
    return torch.where(Boolean().conjoin_all(*conditions), semantics.decode(truth), math.inf)


def _position(position: Value, column: Any, at: dict[Axis, int]) -> int:
    place = at.get(position.axes[0], 0)
    return place if column is None else int(column[place])


def _member(scene: Scene, sort: Sort, position: int) -> int | str:
    domain = scene.layout.vocabulary.domains.get(sort.name or "")
    return domain.members[position] if domain and domain.members else position


def _lowest(scores: Tensor) -> list[tuple[float, list[int]]]:
    """The lowest finite scores, with their places. Of equal ones the first come first."""
    flat = scores.flatten()
    if not len(flat):
        return []
    bound = flat.topk(min(WORST, len(flat)), largest=False).values[-1]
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


def _lowest_in_slices(kernel: Program, leaves: Sequence[Tensor]) -> list[tuple[float, list[int]]]:
    shape = common_shape(leaves)
    if math.prod(shape) <= CPU_CHUNK:
        return _lowest(kernel.run(leaves)[0])
    dim = shape.index(max(shape))
    width = max(1, CPU_CHUNK * shape[dim] // math.prod(shape))
    best: list[tuple[float, list[int]]] = []
    for start, length in spans(shape[dim], width):
        slices = [x.narrow(dim, start, length) if x.shape[dim] > 1 else x for x in leaves]
        scores = kernel.run(slices)[0]
        if scores.min() < (best[-1][0] if len(best) == WORST else math.inf):
            for score, place in _lowest(scores):
                place[dim] += start
                best.append((score, place))
            best = sorted(best)[:WORST]
    return best
