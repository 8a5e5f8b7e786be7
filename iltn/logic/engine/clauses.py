"""Many small rules over fixed atoms, gathered into one table whatever their forms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch

from ..constraint import Constraint, Signature
from ..counts import Counts
from ..semantics import Semantics
from ..syntax.formulas import And, Atom, Formula, Implies, Not, Or
from ..vocabulary import naming
from .layout import Layout

#: Fewer clauses than this are as quick one form at a time.
LEAST_CLAUSES = 8
#: With more literals than this, a rule's work outweighs its calls to torch.
FEW_LITERALS = 2**11

#: A predicate, the flat index of one of its atoms, and whether that is not negated.
Literal = tuple[str, int, bool]


class FuzzyClauses(Counts):
    """Formulas are fuzzy: unlike a plug-in, they take every occurrence of an atom on its own."""

    def _finds_repeats(self) -> bool:
        return False


def clause_tables(
    layout: Layout, formulas: Mapping[str, Formula], semantics: Semantics
) -> Iterator[tuple[list[str], Counts]]:
    """For each predicate with many clauses, a table and the rule behind each of its groups."""
    if not semantics.laws >= {"product", "de_morgan"} or len(formulas) < LEAST_CLAUSES:
        return
    found: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for name, formula in formulas.items():
        with naming(name):
            literals = fixed_clause(layout, formula, classical=not semantics.residuated)
        if literals and len(formula.predicates) == 1:
            signed = [index + 1 if positive else -index - 1 for _, index, positive in literals]
            found[min(formula.predicates)][name] = signed
    for predicate, clauses in found.items():
        if len(clauses) >= LEAST_CLAUSES:
            signature = Signature(predicate, layout.sample_shape(predicate))
            table, names = FuzzyClauses(signature, clauses.values(), at_least=1), list(clauses)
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


def fixed_clause(
    layout: Layout, formula: Formula, positive: bool = True, *, classical: bool = True
) -> list[Literal] | None:
    """The literals of which the formula, or its negation, is the disjunction, if there are such.

    An implication counts as a disjunction only if it is ``classical``.
    """
    match formula:
        case Atom() if (index := layout.fixed_index(formula)) is not None:
            return [(formula.predicate, index, positive)]
        case Not(operand):
            parts = [(operand, not positive)]
        case Or(operands) | And(operands) if isinstance(formula, Or) == positive:
            parts = [(operand, positive) for operand in operands]
        case Implies(premise, conclusion) if positive and classical:
            parts = [(premise, False), (conclusion, True)]
        case _:
            return None
    joined: list[Literal] = []
    for part, sign in parts:
        if (literals := fixed_clause(layout, part, sign, classical=classical)) is None:
            return None
        joined += literals
    return joined
