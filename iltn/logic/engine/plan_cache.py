"""Keeping plans between calls, where a compiler can find them too."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import torch

from ..algebra.semantics import Semantics
from ..groundings import Facts, Reading
from ..modes import is_symbolic, ordinary_tensors, pinned, run_while_compiling
from ..syntax.formulas import Formula
from ..vocabulary import Vocabulary
from .inputs import Inputs
from .layout import VARYING, Layout, Setting, Spec
from .plans import Plan
from .query import Query, QueryPlan

if TYPE_CHECKING:
    from ..knowledge import KnowledgeBase

MAX_PLANS, MAX_PLAN_BYTES = 256, 2**28
#: What the planner takes a size to be that the compiler has left open.
_UNKNOWN_SIZE = 128


class PlanCache:
    """The plans of one knowledge base, each as an attribute, where a compiler can guard it."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, Any] = {}
        self._queries: dict[str | int, Query] = {}
        self._attributes: dict[Hashable, str] = {}
        self._bytes: dict[Hashable, int] = {}
        self._made = 0
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type[PlanCache], tuple[()]]:
        return PlanCache, ()  # Plans refer to the original's modules, so a copy makes its own.

    def find(self, kb: KnowledgeBase, inputs: Inputs, exact: bool) -> Plan:
        """The plan for these inputs."""
        if not torch.compiler.is_compiling():
            return self.plan(kb, inputs.specs, inputs.setting, exact)
        facts = [spec.value for spec in inputs.specs if spec.kind == "facts"]
        # Sizes that the compiler has left open stay so, as far as the rules allow.
        for level in (0, 1, 2, None):
            shapes, varying = _with_stand_ins(inputs.specs, kb.vocabulary, level)
            specs = [_as_constants(*pair) for pair in zip(inputs.specs, shapes, strict=True)]
            setting = *inputs.setting[:3], (_UNKNOWN_SIZE,) * varying
            attribute = _plan_while_compiling(
                self, kb, (pinned(kb.p), exact, setting), specs, *facts
            )
            if attribute:
                break
        plan: Plan = getattr(self, attribute)
        return plan

    def plan(
        self, kb: KnowledgeBase, specs: tuple[Spec, ...], setting: Setting, exact: bool
    ) -> Plan:
        """The plan for these very specs, which is made if need be."""
        key = specs, setting, exact, kb.p
        plan: Plan = self._plans.get(key) or self._make(
            key, specs, lambda: Plan(kb, Layout(kb.vocabulary, specs, setting), exact)
        )
        return plan

    def attribute(self, plan: Plan) -> str:
        """The attribute under which a compiler finds a plan, for as long as it is kept."""
        with self._lock:
            if plan not in self._attributes:
                self._made += 1
                self._attributes[plan] = f"plan{self._made}"
                setattr(self, self._attributes[plan], plan)
            return self._attributes[plan]

    def query(self, formula: Formula | str, vocabulary: Vocabulary) -> Query:
        """The query of some text, or of this very formula."""
        key = formula if isinstance(formula, str) else id(formula)  # The query keeps it alive.
        if (query := self._queries.get(key)) is None:
            query = Query(formula, vocabulary)
            with self._lock:
                if len(self._queries) >= MAX_PLANS:
                    del self._queries[next(iter(self._queries))]
                self._queries[key] = query
        return query

    def of_query(self, query: Query, inputs: Inputs, semantics: Semantics, p: float) -> QueryPlan:
        """The plan of a query for these inputs."""
        key = inputs.specs, inputs.setting, query, p
        plan: QueryPlan = self._plans.get(key) or self._make(
            key, inputs.specs, lambda: QueryPlan(query, inputs, semantics, p)
        )
        return plan

    def _make(
        self, key: Hashable, specs: tuple[Spec, ...], build: Callable[[], Plan | QueryPlan]
    ) -> Any:
        with self._lock:  # Threads that want the same plan wait for the first.
            if (plan := self._plans.get(key)) is not None:
                return plan
            with ordinary_tensors():
                plan = build()
            while len(self._plans) >= MAX_PLANS or sum(self._bytes.values()) > MAX_PLAN_BYTES:
                oldest = next(iter(self._plans))
                vars(self).pop(self._attributes.pop(self._plans.pop(oldest), ""), None)
                del self._bytes[oldest]
            facts = sum(len(spec.value) for spec in specs if spec.kind == "facts")
            self._bytes[key] = plan.program.constant_bytes + 64 * facts
            return self._plans.setdefault(key, plan)


def _with_stand_ins(
    specs: tuple[Spec, ...], vocabulary: Vocabulary, level: int | None
) -> tuple[list[tuple[int, ...]], int]:
    """Each shape with stand-ins for its open sizes, and how many different ones there are.

    Level 0 leaves every axis open but features, 1 the batch and one more, and 2 the batch alone.
    """
    sizes: list[int] = []
    shapes = []
    for spec in specs:
        role, rank = vocabulary.symbols[spec.name]
        rows = role in ("domain", "variable")
        batch = (
            0 if rows or (role == "constant" and not spec.is_integer) else len(spec.shape) - rank
        )
        own = 1 if rows else 0 if role == "given tensor" else rank
        free = 0 if level is None else batch + min(own, (own, 1, 0)[level])
        shape = []
        for dim, size in enumerate(spec.shape):
            if dim < free and is_symbolic(size):
                same = [number for number, other in enumerate(sizes) if other == size]
                shape.append(VARYING + (same[0] if same else len(sizes)))
                sizes += [] if same else [size]
            else:
                shape.append(pinned(size))
        shapes.append(tuple(shape))
    return shapes, len(sizes)


def _as_constants(spec: Spec, shape: tuple[int, ...]) -> tuple[Any, ...]:
    value = pinned(spec.value) if spec.kind == "number" else None
    return spec.name, spec.kind, tuple(spec.reading), shape, spec.dtype, value


@run_while_compiling
def _plan_while_compiling(
    cache: PlanCache,
    kb: KnowledgeBase,
    settings: tuple[Any, ...],
    constants: list[tuple[Any, ...]],
    *facts: Facts,
) -> str:
    """The attribute that holds the plan, or nothing if the rules fix a size that was left open."""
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
    setting = Setting(*settings[2])
    try:
        return cache.attribute(cache.plan(kb, specs, setting, settings[1]))
    except ValueError:
        if setting.estimates:
            return ""
        raise
