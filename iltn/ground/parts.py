"""A rule cut into clauses, before any variable is bound."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from ..logic import Atom, Exists, Forall, Formula, Iff, Quantified
from ..logic.engine.frames import require_equal_sizes
from ..logic.engine.layout import Sort
from ..logic.syntax.normal_form import Signed, flatten, split
from .bindings import Binder, Scope
from .lookup import binders_of

# Taken apart, an equivalence would name each side twice, and a chain of them exponentially often.
_WHOLE = (Iff,)


class Part(NamedTuple):
    """A subformula or its negation, with what its variables stand for."""

    formula: Formula
    positive: bool
    scope: Scope
    #: A guard is exactly true or false, and what it excludes may be undefined.
    is_guard: bool = False

    @property
    def signed(self) -> Signed:
        return self.formula, self.positive

    @property
    def binders(self) -> list[Binder]:
        return binders_of(self.formula.free_variables, self.scope)

    @property
    def is_existential(self) -> bool:
        return isinstance(self.formula, Exists if self.positive else Forall)

    @property
    def is_conjunction(self) -> bool:
        return (~self).is_existential or split(self.signed, True, _WHOLE) is not None

    def __invert__(self) -> Part:
        return self._replace(positive=not self.positive)

    def is_open(self, open_predicates: Set[str]) -> bool:
        return not open_predicates.isdisjoint(self.formula.predicates)

    def operands(self, conjunction: bool) -> list[Part]:
        """As a conjunction, or else as a disjunction, of as many parts as it has."""
        found = flatten(self.signed, conjunction, _WHOLE)
        return [Part(*signed, self.scope, self.is_guard) for signed in found]

    def opened(self, sorts: Mapping[str, Sort]) -> tuple[list[Binder], list[Part], Part]:
        """A quantifier's binders, the conditions of its guard, and its body with its own sign."""
        formula = self.formula
        assert isinstance(formula, Quantified)
        groups = [tuple(variable.name for variable in group) for group in formula.binders]
        binders = [Binder(names, require_equal_sizes(names, sorts)) for names in groups]
        scope = {**self.scope, **{name: binder for binder in binders for name in binder.names}}
        guard = (
            [] if formula.guard is None else Part(formula.guard, True, scope, True).operands(True)
        )
        return binders, guard, Part(formula.body, self.positive, scope, self.is_guard)


def disjuncts_of(parts: Iterable[Part]) -> list[Part]:
    return [operand for part in parts for operand in part.operands(False)]


def clauses_of(
    parts: Sequence[Part], sorts: Mapping[str, Sort], open_predicates: Set[str]
) -> Iterator[list[Part]]:
    """Disjunctions, each for all bindings of its variables, that together say what one does.

    A conjunction is multiplied out only beside a single open atom. Beside more, a gate is smaller,
    and sends exact messages where the clauses would form a cycle.
    """
    parts = disjuncts_of(parts)
    compound = [p for p in parts if p.is_open(open_predicates) and not isinstance(p.formula, Atom)]
    others = sum(part.is_open(open_predicates) for part in parts) - 1
    if len(compound) != 1 or others > 1 or not compound[0].is_conjunction:
        yield parts
        return
    part, rest = compound[0], [other for other in parts if other is not compound[0]]
    if (~part).is_existential:
        binders, guard, body = part.opened(sorts)
        if all(binder.size for binder in binders):
            yield from clauses_of([*rest, *[~c for c in guard], body], sorts, open_predicates)
    else:
        for conjunct in part.operands(True):
            yield from clauses_of([*rest, conjunct], sorts, open_predicates)
