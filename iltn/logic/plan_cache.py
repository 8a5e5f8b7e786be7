"""Keeping plans between calls, where a compiler can find them too."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import torch

from .engine.inputs import Inputs
from .engine.layout import Layout, Setting, Spec
from .engine.plans import Plan
from .groundings import Facts, Reading
from .modes import ordinary_tensors, run_while_compiling
from .query import Query, QueryPlan
from .semantics import Semantics
from .syntax.formulas import Formula
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    from .knowledge import KnowledgeBase

MAX_PLANS, MAX_PLAN_BYTES = 256, 2**28


class PlanCache:
    """The plans of one knowledge base, each as an attribute, where a compiler can guard it."""

    def __init__(self) -> None:
        self._attributes: dict[Hashable, str] = {}
        self._queries: dict[str | int, Query] = {}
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
        return self._attributes.get(key) or self._make(
            key, specs, lambda: Plan(kb, Layout(kb.vocabulary, specs, setting), exact)
        )

    def query(self, formula: Formula | str, vocabulary: Vocabulary) -> Query:
        """The query of some text, or of this very formula."""
        key = formula if isinstance(formula, str) else id(formula)  # The query keeps it alive.
        if key not in self._queries:
            if len(self._queries) >= MAX_PLANS:
                del self._queries[next(iter(self._queries))]
            self._queries[key] = Query(formula, vocabulary)
        return self._queries[key]

    def of_query(self, query: Query, inputs: Inputs, semantics: Semantics, p: float) -> QueryPlan:
        """The plan of a query for these inputs."""
        key = inputs.specs, inputs.setting, query, p
        attribute = self._attributes.get(key) or self._make(
            key, inputs.specs, lambda: QueryPlan(query, inputs, semantics, p)
        )
        plan: QueryPlan = getattr(self, attribute)
        return plan

    def _make(
        self, key: Hashable, specs: tuple[Spec, ...], build: Callable[[], Plan | QueryPlan]
    ) -> str:
        with ordinary_tensors():
            plan = build()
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
