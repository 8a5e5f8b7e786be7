"""Many small rules over fixed atoms, gathered into one table whatever their forms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch

from ..constraint import Constraint, Signature
from ..counts import Counts
from ..semantics import Boolean, Log, Product, Semantics
from ..syntax.formulas import And, Atom, Formula, Implies, Not, Or
from ..vocabulary import naming
from .layout import Layout

#: Fewer clauses than this are as quick one form at a time.
LEAST_CLAUSES = 8
#: With more literals than this, a rule's work outweighs its calls to torch.
FEW_LITERALS = 2**11


def clause_tables(
    layout: Layout, formulas: Mapping[str, Formula], semantics: Semantics
) -> Iterator[tuple[list[str], Counts]]:
    """For each predicate with many clauses, a table and the rule behind each of its groups."""
    if type(semantics) not in (Product, Log, Boolean) or len(formulas) < LEAST_CLAUSES:
        return
    found: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for name, formula in formulas.items():
        with naming(name):
            literals = _literals(layout, formula, True, semantics)
        if literals and len(formula.predicates) == 1:
            found[min(formula.predicates)][name] = literals
    for predicate, clauses in found.items():
        if len(clauses) >= LEAST_CLAUSES:
            signature = Signature(predicate, layout.sample_shape(predicate))
            table, names = Counts(signature, clauses.values(), at_least=1), list(clauses)
            yield [names[group] for group in table.order], table


def merged_counts(
    rules: Mapping[str, Formula | Constraint], device: torch.device
) -> dict[str, Formula | Constraint]:
    """Rules that hold just when these do, with small counting rules of one kind made one."""
    merged = dict(rules)
    kinds: dict[tuple[Signature, int, int | None], dict[str, Counts]] = defaultdict(dict)
    for name, rule in rules.items():
        if type(rule) is Counts and len(rule.literals) <= FEW_LITERALS:
            kinds[rule.signature, rule.at_least, rule.at_most][name] = rule
    for (signature, at_least, at_most), parts in kinds.items():
        if len(parts) > 1:
            groups = [group for part in parts.values() for group in part.groups]
            for name in parts:
                del merged[name]
            merged[min(parts)] = Counts(signature, groups, at_least, at_most).to(device)
    return merged


def _literals(
    layout: Layout, formula: Formula, positive: bool, semantics: Semantics
) -> list[int] | None:
    """The formula or its negation as DIMACS literals, if its value is their disjunction."""
    match formula:
        case Atom() if (index := layout.fixed_index(formula)) is not None:
            return [index + 1 if positive else -index - 1]
        case Not(operand):
            return _literals(layout, operand, not positive, semantics)
        case Or(operands) | And(operands) if isinstance(formula, Or) == positive:
            parts = [(operand, positive) for operand in operands]
        case Implies(premise, conclusion) if positive and not semantics.residuated:
            parts = [(premise, False), (conclusion, True)]
        case _:
            return None
    joined: list[int] = []
    for part, sign in parts:
        if (literals := _literals(layout, part, sign, semantics)) is None:
            return None
        joined += literals
    return joined
