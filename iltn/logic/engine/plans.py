"""Plans: made once for each set of shapes, kept, and shown."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..groundings import Facts, Reading
from ..modes import ordinary_tensors, run_while_compiling
from ..vocabulary import naming
from .contraction import Contraction
from .inputs import Inputs
from .layout import Layout, Setting, Spec
from .planner import Planner
from .program import Program, Ref, steps_behind
from .reader import Reader
from .rules import lower_holds, lower_satisfaction
from .scales import convert
from .values import arrange, expand, require_room

if TYPE_CHECKING:
    from ..knowledge import KnowledgeBase

MAX_PLANS, MAX_PLAN_BYTES = 256, 2**28


def program_for(inputs: Sequence[Ref], outputs: Sequence[Any], device: torch.device) -> Program:
    """A program, unless one of its steps is too large."""
    largest = max(steps_behind(outputs, inputs), key=lambda step: step.entries, default=None)
    if largest is not None:
        with naming(largest.rule):
            require_room(largest.entries)
    return Program(inputs, outputs, device)


class Plan:
    """The program that gives a knowledge base's satisfaction, or with ``exact`` its check."""

    def __init__(self, kb: KnowledgeBase, layout: Layout, exact: bool) -> None:
        reader = Reader(layout)
        planner = Planner(reader, kb.semantics, kb.p)
        learned = {
            name: reader.input() for name, w in kb.weights.items() if not isinstance(w, float)
        }
        if exact:
            names, self.outputs = list(kb.rules), [lower_holds(planner, kb.rules)]
        else:
            names, self.outputs = lower_satisfaction(planner, kb.rules, {**kb.weights, **learned})
        rows = {name: row for row, name in enumerate(names)}
        self.rows = RuleRows({name: rows[name] for name in kb.rules}, -1 - len(layout.batch_shape))
        self.inputs = {**reader.inputs, **{f"the weight of {n}": r for n, r in learned.items()}}
        self.program = program_for(list(self.inputs.values()), self.outputs, reader.device)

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


class PlanCache:
    """The plans of one knowledge base, each as an attribute, where a compiler can guard it."""

    def __init__(self) -> None:
        self._attributes: dict[Hashable, str] = {}
        self._made = 0
        self._bytes: dict[str, int] = {}

    def __reduce__(self) -> tuple[type[PlanCache], tuple[()]]:
        return PlanCache, ()  # Plans refer to the original's modules, so a copy makes its own.

    def find(self, kb: KnowledgeBase, inputs: Inputs, exact: bool) -> Plan:
        """The plan for these inputs."""
        if torch.compiler.is_compiling():
            specs = [_as_constants(spec) for spec in inputs.specs]
            facts = [spec.value for spec in inputs.specs if spec.kind == "facts"]
            settings = _pinned(kb.p), exact, tuple(inputs.setting)
            attribute = _plan_while_compiling(self, kb, settings, specs, *facts)
        else:
            attribute = self.attribute(kb, inputs.specs, inputs.setting, exact)
        plan: Plan = getattr(self, attribute)
        return plan

    def attribute(
        self, kb: KnowledgeBase, specs: tuple[Spec, ...], setting: Setting, exact: bool
    ) -> str:
        """The attribute that holds a plan, which is made if need be."""
        key = specs, setting, exact, kb.p
        attribute = self._attributes.get(key)
        if attribute is None:
            with ordinary_tensors():
                plan = Plan(kb, Layout(kb.vocabulary, specs, setting), exact)
            while len(self._bytes) >= MAX_PLANS or sum(self._bytes.values()) > MAX_PLAN_BYTES:
                oldest = self._attributes.pop(next(iter(self._attributes)))
                del self._bytes[oldest], vars(self)[oldest]
            self._made += 1
            attribute = f"plan{self._made}"
            setattr(self, attribute, plan)
            facts = sum(len(spec.value) for spec in specs if spec.kind == "facts")
            self._bytes[attribute] = plan.program.constant_bytes + 64 * facts
            self._attributes[key] = attribute
        return attribute


def _pinned(number: Any) -> Any:
    """A number that the compiler may have made symbolic, as the constant that it now is."""
    return torch.fx.experimental.symbolic_shapes.guard_scalar(number)


def _as_constants(spec: Spec) -> tuple[Any, ...]:
    value = _pinned(spec.value) if spec.kind == "number" else None
    shape = tuple(_pinned(size) for size in spec.shape)
    return spec.name, spec.kind, tuple(spec.reading), shape, spec.dtype, value


@run_while_compiling
def _plan_while_compiling(
    cache: PlanCache,
    kb: KnowledgeBase,
    settings: tuple[Any, ...],
    constants: list[tuple[Any, ...]],
    *facts: Facts,
) -> str:
    remaining = iter(facts)
    specs = tuple(
        Spec(
            name,
            kind,
            Reading(*reading),
            shape,
            dtype,
            next(remaining) if kind == "facts" else value,
        )
        for name, kind, reading, shape, dtype, value in constants
    )
    return cache.attribute(kb, specs, Setting(*settings[2]), settings[1])
