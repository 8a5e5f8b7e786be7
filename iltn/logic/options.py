"""What a rule may carry besides its formula: a weight in the loss, and a cost if it is soft."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping

from .constraints.constraint import Constraint
from .constraints.counts import Counts
from .networks import LearnedCost, LearnedWeight
from .syntax.formulas import Formula
from .syntax.names import suggestion
from .syntax.normal_form import leading_foralls
from .syntax.terms import Number, Term

type Weight = float | LearnedWeight
type Cost = float | Term | LearnedCost


def as_weight(name: str, weight: object, rules: Mapping[str, Formula | Constraint]) -> Weight:
    """Check the weight of a rule."""
    _require_rule(name, "weight", rules)
    if isinstance(weight, LearnedWeight):
        return weight
    if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
        raise ValueError(
            f"rule {name!r}: a weight is a finite number from 0 up, "
            f"or a LearnedWeight; got {weight!r}"
        )
    return float(weight)


def as_cost(name: str, cost: object, rules: Mapping[str, Formula | Constraint]) -> Cost:
    """Check the cost of a rule."""
    _require_rule(name, "cost", rules)
    rule = rules[name]
    if isinstance(rule, Constraint) and type(rule) is not Counts:
        raise ValueError(
            f"rule {name!r}: only a formula or a Counts rule can be soft, "
            f"and this is a {type(rule).__name__}"
        )
    cost = cost.value if isinstance(cost, Number) else cost
    if isinstance(cost, Term):
        cost.require_within_limits()
        leading = leading_foralls(rule)[0] if isinstance(rule, Formula) else []
        bound = {variable for quantifier in leading for variable in quantifier.variables}
        if loose := [variable for variable in cost.free_variables if variable not in bound]:
            raise ValueError(
                f"rule {name!r}: its cost uses {', '.join(loose)}, "
                "but may use only the variables of the rule's leading forall"
            )
    if isinstance(cost, Term | LearnedCost):
        return cost
    if not isinstance(cost, numbers.Real) or not math.isfinite(cost):
        raise ValueError(
            f"rule {name!r}: a cost is a finite number, a term or a LearnedCost; got {cost!r}"
        )
    return float(cost)


def _require_rule(name: str, what: str, rules: Mapping[str, object]) -> None:
    if name not in rules:
        raise ValueError(
            f"there is a {what} for {name!r}, but no such rule{suggestion(name, rules)}"
        )
