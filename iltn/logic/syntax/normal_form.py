"""Negation pushed inward by De Morgan's laws, one level of a formula at a time."""

from __future__ import annotations

from .formulas import And, Forall, Formula, Iff, Implies, Junction, Not

#: A formula, or with ``False`` its negation.
type Signed = tuple[Formula, bool]


def leading_foralls(rule: Formula) -> tuple[list[Forall], Formula]:
    """The ``forall`` quantifiers that a rule starts with, and their body.

    Each binding of their variables that their guards keep is one *instance* of the rule.
    """
    quantifiers = []
    while isinstance(rule, Forall):
        quantifiers.append(rule)
        rule = rule.body
    return quantifiers, rule


def split(signed: Signed, conjunction: bool, whole: tuple[type, ...] = ()) -> list[Signed] | None:
    """The operands of a signed formula, if it is a conjunction (or, if not asked, a disjunction).

    Formulas of the types in ``whole`` are never taken apart.
    """
    formula, positive = signed
    if isinstance(formula, whole):
        return None
    if isinstance(formula, Not):
        return [(formula.operand, not positive)]
    if isinstance(formula, Junction) and (isinstance(formula, And) == positive) == conjunction:
        return [(operand, positive) for operand in formula.operands]
    if isinstance(formula, Iff) and positive == conjunction:
        left, right = formula.left, formula.right
        return [(Implies(left, right), positive), (Implies(right, left), positive)]
    if isinstance(formula, Implies) and positive != conjunction:
        return [(formula.premise, not positive), (formula.conclusion, positive)]
    return None


def flatten(signed: Signed, conjunction: bool, whole: tuple[type, ...] = ()) -> list[Signed]:
    """A signed formula as a conjunction (or a disjunction) of as many operands as it has."""
    parts = split(signed, conjunction, whole)
    if parts is None:
        return [signed]
    return [leaf for part in parts for leaf in flatten(part, conjunction, whole)]
