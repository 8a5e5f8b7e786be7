"""Plans: made once for each set of shapes, and shown."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..networks import LearnedCost
from ..vocabulary import naming
from .contraction import Contraction
from .layout import Layout
from .planner import Planner
from .program import Ref, TensorProgram, steps_behind
from .reader import Reader
from .rules import lower_holds, lower_satisfaction
from .scales import convert
from .values import arrange, expand, require_room

if TYPE_CHECKING:
    from ..knowledge import KnowledgeBase


def program_for(
    inputs: Sequence[Ref], outputs: Sequence[Any], device: torch.device
) -> TensorProgram:
    """A program, unless one of its steps is too large."""
    largest = max(steps_behind(outputs, inputs), key=lambda step: step.entries, default=None)
    if largest is not None:
        with naming(largest.rule):
            require_room(largest.entries)
    return TensorProgram(inputs, outputs, device)


class Plan:
    """The program that gives a knowledge base's satisfaction, or with ``exact`` its check."""

    def __init__(self, kb: KnowledgeBase, layout: Layout, exact: bool) -> None:
        reader = Reader(layout)
        planner = Planner(reader, kb.semantics, kb.p)
        learned = {
            name: reader.input() for name, w in kb.weights.items() if not isinstance(w, float)
        }
        costs = {name: reader.input() for name, c in kb.costs.items() if isinstance(c, LearnedCost)}
        if exact:
            names, self.outputs = list(kb.rules), [lower_holds(planner, kb.rules, kb.costs)]
        else:
            names, self.outputs = lower_satisfaction(
                planner, kb.rules, {**kb.weights, **learned}, {**kb.costs, **costs}
            )
        rows = {name: row for row, name in enumerate(names)}
        self.rows = RuleRows({name: rows[name] for name in kb.rules}, -1 - len(layout.batch_shape))
        self.inputs = {**reader.inputs, **{f"the weight of {n}": r for n, r in learned.items()}}
        self.inputs |= {f"the cost of {name}": cost for name, cost in costs.items()}
        self.program = program_for(list(self.inputs.values()), self.outputs, reader.device)
        self.tuples = reader.most_entries

    def __str__(self) -> str:
        steps = steps_behind(self.outputs, self.inputs.values())
        labels = {ref: name for name, ref in self.inputs.items()}
        lines, rule, largest = [], None, (0, "")
        numbers = itertools.count()
        for step in steps:
            if step.function in (arrange, expand):  # Views cost nothing, and would only distract.
                labels[step] = _label(step.arguments[0], labels)
                continue
            if step.rule != rule:
                lines.append(f"rule {step.rule}" if step.rule else "all rules")
            rule, labels[step] = step.rule, f"t{next(numbers)}"
            sizes = ", ".join("selected" if size is None else str(size) for size in step.shape)
            shown = [text for argument in step.arguments if (text := _label(argument, labels))]
            name = getattr(step.function, "__name__", "step").strip("_")
            if step.function is convert:
                name = "truth" if step.arguments[2] else "falsity"
            lines.append(
                f"  {labels[step]} = {name}({', '.join(shown)})" + (f"  [{sizes}]" if sizes else "")
            )
            within = [a.largest for a in step.arguments if isinstance(a, Contraction)]
            largest = max(largest, (max([step.entries, *within]), step.rule), key=lambda x: x[0])
        where = f", in rule {largest[1]}" if largest[1] else ""
        return "\n".join([*lines, f"largest tensor: {largest[0]:,} entries{where}"])


class RuleRows:
    """Which row of a plan's outputs each rule has. A compiler treats it as one constant."""

    def __init__(self, rows: Mapping[str, int], axis: int) -> None:
        self.by_name = rows
        self.axis = axis


def _label(argument: object, labels: Mapping[Ref, str]) -> str:
    if isinstance(argument, Ref):
        return labels[argument]
    if isinstance(argument, Contraction):
        return repr(" ".join(equation for _, equation in argument.steps))
    return f"constant{list(argument.shape)}" if isinstance(argument, Tensor) else ""
