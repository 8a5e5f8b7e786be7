"""Keeping plans between calls, where a compiler can find them too."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch

from ..algebra.semantics import Semantics
from ..groundings import Reading
from ..modes import is_symbolic, ordinary_tensors, pinned, referred, run_while_compiling
from ..syntax.formulas import Formula
from ..vocabulary import Vocabulary
from .inputs import Inputs
from .layout import Layout, Setting, Spec
from .plans import Plan
from .query import Query, QueryPlan
from .varying import ShapeHistory, form_and_shapes, free_axes, with_shapes, with_stand_ins

if TYPE_CHECKING:
    from ..knowledge import KnowledgeBase

MAX_PLANS, MAX_PLAN_BYTES = 256, 2**28
#: What the planner takes a size to be that the compiler has left open.
_UNKNOWN_SIZE = 128
#: Past this many tuples, planning costs little beside a run, and memory needs the true sizes.
_MOST_OPEN_TUPLES = 2**23

Build = Callable[[Inputs], Plan | QueryPlan]


class PlanCache:
    """The plans of one knowledge base, each as an attribute, where a compiler can guard it."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, Any] = {}
        self._queries: dict[str | int, Query] = {}
        self._attributes: dict[Hashable, str] = {}
        self._bytes: dict[Hashable, int] = {}
        self._histories: dict[Hashable, ShapeHistory] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type[PlanCache], tuple[()]]:
        return PlanCache, ()  # Plans refer to the original's modules, so a copy makes its own.

    def fixed(self, kb: KnowledgeBase, inputs: Inputs) -> Plan:
        """The plan of the loss for just these shapes."""
        plan: Plan = self.made(inputs, (False, kb.p), _planning(kb, False))
        return plan

    def find(self, kb: KnowledgeBase, inputs: Inputs, exact: bool) -> Plan:
        """The plan for these inputs."""
        if not torch.compiler.is_compiling():
            plan: Plan = self._find(inputs, kb.vocabulary, (exact, kb.p), _planning(kb, exact))
            return plan
        facts = [spec.value.reference() for spec in inputs.specs if spec.kind == "facts"]
        # Sizes that the compiler has left open stay so, as far as the rules allow.
        for level in (0, 1, 2, None):
            shapes, varying = _open_to_compiler(inputs.specs, kb.vocabulary, level)
            specs = [_as_constants(*pair) for pair in zip(inputs.specs, shapes, strict=True)]
            setting = *tuple(inputs.setting)[:3], (_UNKNOWN_SIZE,) * varying
            attribute = self._plan_while_compiling(
                kb.reference(), (pinned(kb.p), exact, setting), specs, facts
            )
            if attribute:
                break
        planned: Plan = getattr(self, attribute)
        return planned

    @run_while_compiling
    def _plan_while_compiling(
        self,
        owner: str,
        settings: tuple[Any, ...],
        constants: list[tuple[Any, ...]],
        facts: list[str],
    ) -> str:
        """The attribute that holds the plan, or nothing if the rules fix a size left open."""
        kb, remaining = referred(owner), map(referred, facts)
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
        p, exact, setting = *settings[:2], Setting(*settings[2])
        try:
            plan = self.made(Inputs(specs, setting, []), (exact, p), _planning(kb, exact))
            return self.attribute(plan)
        except ValueError:
            if setting.estimates:
                return ""
            raise

    def attribute(self, plan: Plan) -> str:
        """The attribute under which a compiler finds a plan, for as long as it is kept."""
        with self._lock:
            if plan not in self._attributes:
                # No other cache has this name, so no other runs what is compiled from it.
                self._attributes[plan] = f"plan_{uuid.uuid4().hex}"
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
        plan: QueryPlan = self._find(
            inputs, query.vocabulary, (query, p), lambda own: QueryPlan(query, own, semantics, p)
        )
        return plan

    def _find(self, inputs: Inputs, vocabulary: Vocabulary, job: Hashable, build: Build) -> Any:
        """A plan for just these shapes, or if shapes keep changing, one that leaves sizes open."""
        specs, setting, _ = inputs
        if (plan := self._plans.get((specs, setting, job))) is not None:
            return plan
        form, shapes = form_and_shapes(specs, vocabulary)
        with self._lock:
            if (history := self._histories.get((form, setting, job))) is None:
                if len(self._histories) >= MAX_PLANS:
                    self._histories.clear()
                history = ShapeHistory(specs, shapes, vocabulary)
                self._histories[form, setting, job] = history
            if (opened := history.opened(shapes)) and opened not in history.refused:
                general = Inputs(
                    with_shapes(specs, opened[0]), setting._replace(estimates=opened[1]), []
                )
                with suppress(ValueError):  # The rules fix a size, or the inputs are wrong.
                    if (plan := self.made(general, job, build)).tuples <= _MOST_OPEN_TUPLES:
                        return plan
                history.refused.add(opened)
            return self.made(inputs, job, build)

    def made(self, inputs: Inputs, job: Hashable, build: Build) -> Any:
        """The plan for these very specs, which is made if need be."""
        key = inputs.specs, inputs.setting, job
        with self._lock:  # Threads that want the same plan wait for the first.
            if (plan := self._plans.get(key)) is not None:
                return plan
            with ordinary_tensors():
                plan = build(inputs)
            while len(self._plans) >= MAX_PLANS or sum(self._bytes.values()) > MAX_PLAN_BYTES:
                oldest = next(iter(self._plans))
                vars(self).pop(self._attributes.pop(self._plans.pop(oldest), ""), None)
                del self._bytes[oldest]
            facts = sum(len(spec.value) for spec in inputs.specs if spec.kind == "facts")
            self._bytes[key] = plan.program.constant_bytes + 64 * facts
            return self._plans.setdefault(key, plan)


def _planning(kb: KnowledgeBase, exact: bool) -> Build:
    return lambda inputs: Plan(kb, Layout(kb.vocabulary, inputs.specs, inputs.setting), exact)


def _open_to_compiler(
    specs: tuple[Spec, ...], vocabulary: Vocabulary, level: int | None
) -> tuple[list[tuple[int, ...]], int]:
    """Each shape with stand-ins for its symbolic sizes, and how many different ones there are."""
    free = [0 if level is None else free_axes(spec, vocabulary, level) for spec in specs]
    shapes, sizes = with_stand_ins(
        [spec.shape for spec in specs],
        lambda number, axis, size: axis < free[number] and is_symbolic(size),
    )
    return [tuple(map(pinned, shape)) for shape in shapes], len(sizes)


def _as_constants(spec: Spec, shape: tuple[int, ...]) -> tuple[Any, ...]:
    value = pinned(spec.value) if spec.kind == "number" else None
    return spec.name, spec.kind, tuple(spec.reading), shape, spec.dtype, value
