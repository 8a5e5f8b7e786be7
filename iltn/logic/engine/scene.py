"""A knowledge base together with all its groundings, for the audit and the grounder to ask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..algebra.semantics import Semantics
from ..constraints.constraint import Constraint
from ..syntax.formulas import Formula
from ..vocabulary import Vocabulary
from . import calls
from .inputs import Inputs
from .layout import Layout
from .planner import Planner
from .plans import program_for
from .program import Ref, steps_behind
from .reader import Reader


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
        #: What each input holds, and every step whose result has been asked for.
        self.sources, self.computed = inputs.sources, list[Any]()
        self._known: dict[Ref, Any] = dict(
            zip(self.reader.inputs.values(), inputs.sources, strict=True)
        )

    def compute(self, outputs: Sequence[Any]) -> list[Any]:
        """Run recorded steps, and keep what the groundings' own code has returned."""
        self.computed += outputs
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
