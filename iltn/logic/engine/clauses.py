"""Many small rules over fixed atoms, gathered into one table whatever their forms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch
from typing_extensions import override

from ..algebra.semantics import Semantics
from ..constraints.constraint import Constraint, Signature
from ..constraints.counts import Counts
from ..syntax.formulas import Atom, Formula, Implies
from ..syntax.normal_form import flatten
from ..vocabulary import naming
from .layout import Layout

#: Fewer clauses than this are as quick one form at a time.
LEAST_CLAUSES = 8
#: With more literals than this, a rule's work outweighs its calls to torch.
FEW_LITERALS = 2**11


class FuzzyClauses(Counts):
    """Formulas are fuzzy: unlike a plug-in, they take every occurrence of an atom on its own."""

    @override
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
            literals = fixed_clause(layout, formula, (Implies,) if semantics.residuated else ())
        if literals and len(formula.predicates) == 1:
            signed = [(literal // 2 + 1) * (-1) ** (literal % 2) for _, literal in literals]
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
    layout: Layout, formula: Formula, whole: tuple[type, ...] = ()
) -> list[tuple[str, int]] | None:
    """The predicate and the literal of each operand, if a formula is a clause over fixed atoms."""
    literals = []
    for atom, positive in flatten((formula, True), False, whole):
        if not isinstance(atom, Atom) or (index := layout.fixed_index(atom)) is None:
            return None
        literals.append((atom.predicate, 2 * index + (not positive)))
    return literals
