"""A knowledge base together with all its groundings, for asking about parts of rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..algebra.semantics import Semantics
from ..constraints.constraint import Constraint
from ..syntax.formulas import Formula
from ..syntax.names import suggestion
from ..vocabulary import Vocabulary, naming
from . import calls
from .frames import Frame
from .inputs import Inputs
from .layout import Layout
from .plain import Evaluator
from .planner import Planner
from .plans import program_for
from .program import Ref, steps_behind
from .reader import Reader
from .values import Axis


class TruthTable(NamedTuple):
    """The values of an open formula: ``values [*batch, *sizes]`` has an axis for each variable."""

    variables: tuple[str, ...]
    values: Tensor


class Scene:
    """Rules with their groundings fixed. :meth:`KnowledgeBase.scene` makes one.

    A network is called once for the same arguments, however many questions are asked.

    Attributes:
        batch_shape: The batch axes of the groundings, broadcast together.
    """

    def __init__(
        self,
        rules: Mapping[str, Formula | Constraint],
        vocabulary: Vocabulary,
        inputs: Inputs,
        semantics: Semantics,
        p: float,
    ) -> None:
        self.rules = rules
        self.layout = Layout(vocabulary, inputs.specs, inputs.setting)
        self.batch_shape = torch.Size(self.layout.batch_shape)
        self.reader = Reader(self.layout)
        self.planner = Planner(self.reader, semantics, p)
        self._known: dict[Ref, Any] = dict(
            zip(self.reader.inputs.values(), inputs.sources, strict=True)
        )

    def rule(self, name: str) -> RuleScene:
        """One of the rules, which must be a formula."""
        rule = self.rules.get(name)
        if not isinstance(rule, Formula):
            raise KeyError(f"no formula is called {name!r}{suggestion(name, self.rules)}")
        return RuleScene(self, name, rule)

    def compute(self, outputs: Sequence[Any]) -> list[Any]:
        """Run recorded steps, and keep what the groundings' own code has returned."""
        steps = steps_behind(outputs)
        known = [step for step in steps if step in self._known]
        called = [
            step
            for step in steps
            if step.function in (calls.call, calls.call_broadcasting) and step not in self._known
        ]
        program = program_for(known, [*called, *outputs], self.reader.device)
        results = program.run([self._known[step] for step in known])
        self._known.update(zip(called, results, strict=False))
        return results[len(called) :]


class RuleScene:
    """One rule of a :class:`Scene`.

    Attributes:
        sizes: How many values each of its variables takes.
    """

    def __init__(self, scene: Scene, name: str, formula: Formula) -> None:
        self.scene, self.name = scene, name
        with naming(name):
            self.sorts = scene.layout.sorts(formula)
        self.sizes = {variable: sort.size for variable, sort in self.sorts.items()}

    def truth(self, formula: Formula, *, crisp: bool = False, planned: bool = True) -> TruthTable:
        """The truth of a part of the rule, for every value of its free variables.

        Args:
            formula: A subformula or a guard, or any formula over the rule's variables.
            crisp: Give Booleans, from exact two-valued logic.
            planned: If false, use the plain evaluator, which defines the meaning.
        """
        (table,) = self.scene.compute([self.record(formula, crisp=crisp, planned=planned)])
        return TruthTable(formula.free_variables, table)

    def record(self, formula: Formula, *, crisp: bool = False, planned: bool = True) -> Any:
        """Record the steps of :meth:`truth`, without running them."""
        reader, planner = self.scene.reader, self.scene.planner
        evaluator = planner if planned else Evaluator(reader, planner.semantics, planner.p)
        frame, axes = self._open(formula)
        with naming(self.name):
            value = (evaluator.exact if crisp else evaluator).truth(formula, frame)
        table = reader.expand(value, [*reader.batch, *axes]).data
        table = table if crisp else reader.do(planner.semantics.decode, table)
        return reader.unless_undefined(table, len(axes))

    def _open(self, formula: Formula) -> tuple[Frame, list[Axis]]:
        self.scene.reader.rule = self.name
        return Frame(self.sorts).bind(self.scene.reader, [[v] for v in formula.free_variables])
