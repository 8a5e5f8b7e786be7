"""Soft rules in the loss: an instance holds, or else it is excused with truth ``exp(-cost)``.

Under product semantics that is the expectation of ``exp(-cost)`` if the instance is broken and 1
if not. A negative cost is a cost on the instance's negation.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from ..algebra.semantics import Semantics
from ..options import Cost
from ..syntax.formulas import And, Formula, Not, Or
from ..syntax.node import Node
from ..syntax.normal_form import leading_foralls
from ..syntax.terms import Apply, Arithmetic, Constant, Number, Term
from . import scales
from .frames import RULES, Frame
from .inputs import Inputs
from .numeric import number
from .reader import Reader
from .values import Value

#: Each soft rule's cost: a number, a term, or the input that brings a learned one.
Costs = Mapping[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Excuse(Formula):
    """A truth of ``exp(-cost)``, where the cost has this sign, and elsewhere 1.

    It has one cost for each of the rules that are merged into its own.
    """

    costs: tuple[Any, ...]
    negative: bool

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return tuple(cost for cost in self.costs if isinstance(cost, Term))

    @override
    def _text(self) -> str:
        return f"excuse[{'-' if self.negative else '+'}]({', '.join(map(str, self.children))})"


def with_signs_of(costs: Mapping[str, Cost], inputs: Inputs) -> Inputs:
    """The inputs, with a note if no cost that varies is negative now.

    Instances that hold then cost nothing, so a rule keeps its einsum and its sparse joins.
    """
    varying = [cost for cost in costs.values() if not isinstance(cost, float)]
    if not varying or not inputs.setting.host_sync:
        return inputs
    sources = {spec.name: source for spec, source in zip(inputs.specs, inputs.sources, strict=True)}
    learned = [cost() for cost in varying if not isinstance(cost, Term)]
    numbers: list[object] = [torch.stack(learned)] if learned else []
    tables = [t for cost in varying if isinstance(cost, Term) for t in _factors(cost, sources)]
    if all(isinstance(t, Tensor) and not (t < 0).any() for t in numbers + tables):
        return inputs._replace(setting=inputs.setting._replace(negative_costs=False))
    return inputs


def _factors(cost: Node, sources: Mapping[str, object]) -> list[object]:
    """The groundings of which a cost is a sum of products, with ``None`` for any other part."""
    if isinstance(cost, Arithmetic) and cost.operator != "-":
        return [table for side in cost.children for table in _factors(side, sources)]
    if isinstance(cost, Apply | Constant):
        return [sources.get(cost.function if isinstance(cost, Apply) else cost.name)]
    return [] if isinstance(cost, Number) and cost.value >= 0 else [None]


def softened(rule: Formula, cost: Any, may_be_negative: bool) -> Formula:
    """A soft rule as a formula. ``may_be_negative`` speaks of a cost that is no fixed number."""
    quantifiers, body = leading_foralls(rule)
    signs = [cost < 0] if isinstance(cost, float) else [False, True][: 1 + may_be_negative]
    body = And(tuple(Or((Not(body) if sign else body, Excuse((cost,), sign))) for sign in signs))
    body = body.operands[0] if len(signs) == 1 else body
    for quantifier in reversed(quantifiers):
        body = replace(quantifier, body=body)
    return body


def cost_of(reader: Reader, cost: Any, frame: Frame) -> Value:
    """What each tuple of a frame costs if it is broken."""
    if isinstance(cost, Term):
        return number(reader, cost, "the cost", frame, finite=True)
    return Value(reader.constant(cost) if isinstance(cost, float) else cost)


def excused(
    reader: Reader, excuse: Excuse, positive: bool, semantics: Semantics, frame: Frame
) -> Value:
    """The value of an excuse, or of its negation."""
    if len(excuse.costs) == 1:
        cost = cost_of(reader, excuse.costs[0], frame)
    else:
        cost = Value(as_vector(reader, excuse.costs), (frame.axes[RULES],))
    settings = excuse.negative, positive, semantics, reader.dtype
    return reader.step(cost.axes, _excuse, cost.data, *settings)


def soften_grounds(
    semantics: Semantics, dtype: torch.dtype, grounds: Tensor, cost: Tensor
) -> Tensor:
    """The same for a plug-in's ``grounds [*batch, ground]``, with a ``cost [*batch]``."""
    sides = grounds, semantics.negate(grounds)
    excuses = [_excuse(cost[..., None], sign, True, semantics, dtype) for sign in (False, True)]
    return semantics.conjoin(*map(semantics.disjoin, sides, excuses))


def as_vector(reader: Reader, numbers: Sequence[Any]) -> Any:
    """Fixed numbers and the inputs that bring learned ones, as one tensor."""
    fixed = reader.constant(
        tuple(n if isinstance(n, float) else 0.0 for n in numbers), reader.dtype
    )
    places = tuple(place for place, n in enumerate(numbers) if not isinstance(n, float))
    if not places:
        return fixed
    return reader.do(_with_learned, fixed, reader.constant(places), *[numbers[i] for i in places])


def _with_learned(fixed: Tensor, places: Tensor, *learned: Tensor) -> Tensor:
    return fixed.index_copy(0, places, torch.stack(learned).to(fixed))


def _excuse(
    cost: Tensor, negative: bool, positive: bool, semantics: Semantics, dtype: torch.dtype
) -> Tensor:
    # A cost of 0 counts as positive, so that it has that side's gradient and only that.
    logs = torch.where(cost < 0, cost, 0) if negative else torch.where(cost < 0, 0, -cost)
    return scales.convert(logs, "log_probs", positive, semantics, dtype)
