"""A rule as alternating "or" and "and" gates, with negation only at the leaves.

Only the two-valued meaning is kept: this form serves the reasoner, never the fuzzy value.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..logic import And, Atom, Exists, Forall, Formula, Iff, Implies, Not, Or

MOST_GATES = 100_000


class Leaf(NamedTuple):
    """An atom of an open predicate, or a whole subformula that has none.

    ``binders`` gives each free variable the number of what binds it. Paired ones share a number.
    """

    formula: Formula
    positive: bool
    binders: Mapping[str, int]
    is_open: bool
    is_guard: bool

    @property
    def free(self) -> frozenset[int]:
        return frozenset(self.binders.values())


class Gate(NamedTuple):
    """It joins its children over every binding of their binders that is not ``free`` in it."""

    is_or: bool
    children: list[Leaf | Gate]
    free: frozenset[int]


def gate(is_or: bool, parts: Iterable[Leaf | Gate], bound: Collection[int] = ()) -> Gate:
    """Join the parts, merging those that are gates of the same kind."""
    children: list[Leaf | Gate] = []
    free: set[int] = set()
    for part in parts:
        free |= part.free
        children += part.children if isinstance(part, Gate) and part.is_or == is_or else [part]
    return Gate(is_or, children, frozenset(free.difference(bound)))


class NormalForm:
    """``root`` is an "and" of "or" gates, and ``sizes`` has the size of each binder's domain."""

    def __init__(
        self, name: str, rule: Formula, open_names: Collection[str], sizes: Mapping[str, int]
    ) -> None:
        self._name, self._open, self._variables = name, frozenset(open_names), sizes
        self._visited = 0
        self.sizes: list[int] = []
        parts = gate(False, [self._convert(rule, True, {})]).children
        self.root = Gate(False, [gate(True, [part]) for part in parts], frozenset())

    def _convert(
        self, formula: Formula, positive: bool, scope: Mapping[str, int], is_guard: bool = False
    ) -> Leaf | Gate:
        self._visited += 1
        if self._visited > MOST_GATES:
            raise ValueError(
                f"rule {self._name!r} is too large to reason with: it has over {MOST_GATES:,} "
                "parts once each '<->' is written out"
            )
        is_open = not self._open.isdisjoint(formula.predicates)
        if isinstance(formula, Atom) or not is_open:
            binders = {name: scope[name] for name in formula.free_variables}
            return Leaf(formula, positive, binders, is_open, is_guard)

        def join(is_or: bool, *parts: tuple[Formula, bool]) -> Gate:
            converted = (
                self._convert(part, sign == positive, scope, is_guard) for part, sign in parts
            )
            return gate(is_or == positive, converted)

        match formula:
            case Not(operand):
                return self._convert(operand, not positive, scope, is_guard)
            case And(operands) | Or(operands):
                return join(isinstance(formula, Or), *((part, True) for part in operands))
            case Implies(premise, conclusion):
                return join(True, (premise, False), (conclusion, True))
            case Iff(left, right):
                ways = [join(True, (left, sign), (right, not sign)) for sign in (False, True)]
                return gate(not positive, ways)
            case Forall() | Exists():
                return self._quantified(formula, positive, scope, is_guard)
        raise TypeError(f"rule {self._name!r}: the reasoner cannot ground {formula}")

    def _quantified(
        self, formula: Forall | Exists, positive: bool, scope: Mapping[str, int], is_guard: bool
    ) -> Gate:
        is_or = isinstance(formula, Exists) == positive
        inner, first = dict(scope), len(self.sizes)
        for paired in formula.binders:
            inner |= {variable.name: len(self.sizes) for variable in paired}
            self.sizes.append(self._variables[paired[0].name])
        bound = range(first, len(self.sizes))
        if 0 in self.sizes[first:]:
            return gate(is_or, [])
        body = self._convert(formula.body, positive, inner, is_guard)
        if formula.guard is not None:
            body = gate(not is_or, [self._convert(formula.guard, is_or, inner, True), body])
        return gate(is_or, [body], bound)
