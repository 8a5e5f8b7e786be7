"""The planner: the plain evaluator's values, by cheaper steps.

Formulas that are logically equivalent can differ in fuzzy value, so each rewrite here rests on a
law that the semantics declares.
"""

from __future__ import annotations

from typing import TypeAlias, cast

from ..semantics import Semantics
from ..syntax.formulas import (
    And,
    Atom,
    Compare,
    Exists,
    Forall,
    Formula,
    Iff,
    Implies,
    Junction,
    Not,
    Quantified,
)
from .frames import Frame
from .plain import Evaluator
from .reader import Reader
from .reduction import Averager, Region
from .selection import apply_guard, join_facts
from .values import Value

#: A formula, or with ``False`` its negation.
Literal: TypeAlias = tuple[Formula, bool]


class Planner(Evaluator):
    """Pushes negation down to the atoms, and picks the cheapest exact form of each quantifier."""

    def __init__(self, reader: Reader, semantics: Semantics, p: float) -> None:
        super().__init__(reader, semantics, p)
        self.crisp = cast(Planner, self.exact)
        self.de_morgan = "de_morgan" in semantics.laws
        self.power_means = "power_means" in semantics.laws
        self.multiplies = self.de_morgan and "product" in semantics.laws
        self.kind: str = semantics.carrier

    def truth(self, formula: Formula, frame: Frame) -> Value:
        return self.literal((formula, True), frame)

    def literal(self, literal: Literal, frame: Frame) -> Value:
        """The value of a formula or of its negation."""
        key = id(literal[0]), literal[1], id(self)
        if key not in frame.known:
            frame.known[key] = (
                self._lower(literal, frame),
                literal,
            )  # Kept, so its id stays its own.
        value: Value = frame.known[key][0]
        return value

    def _lower(self, literal: Literal, frame: Frame) -> Value:
        formula, positive = literal
        reader, semantics = self.reader, self.semantics
        if isinstance(formula, Atom) and (positive or "complement" in semantics.laws):
            return reader.atom(formula, positive, semantics, frame)
        if self.de_morgan:
            if isinstance(formula, Compare):
                return reader.crisp(reader.comparison(formula, frame), positive, semantics)
            if isinstance(formula, Not):
                return self.literal((formula.operand, not positive), frame)
            for conjunction in (True, False):
                if self._split(literal, conjunction) is not None:
                    parts = [
                        self.literal(part, frame) for part in self.flatten(literal, conjunction)
                    ]
                    return self.junction(conjunction, parts, frame)
            if (
                isinstance(formula, Forall)
                and not positive
                and self.power_means
                and self.kind != "log"
            ):
                return self.mean(formula, frame)
        if positive:
            return super().truth(formula, frame)
        return reader.pointwise(semantics.negate, self.truth(formula, frame))

    def _split(self, literal: Literal, conjunction: bool) -> list[Literal] | None:
        """The parts of a literal that is a conjunction (or a disjunction), by De Morgan's laws."""
        formula, positive = literal
        if isinstance(formula, Not):
            return [(formula.operand, not positive)]
        if isinstance(formula, Junction) and (isinstance(formula, And) == positive) == conjunction:
            return [(operand, positive) for operand in formula.operands]
        if isinstance(formula, Iff) and positive == conjunction:
            left, right = formula.left, formula.right
            return [(Implies(left, right), positive), (Implies(right, left), positive)]
        if (
            isinstance(formula, Implies)
            and positive != conjunction
            and not self.semantics.residuated
        ):
            return [(formula.premise, not positive), (formula.conclusion, positive)]
        return None

    def flatten(self, literal: Literal, conjunction: bool) -> list[Literal]:
        """A literal as a conjunction (or a disjunction) of as many parts as it has."""
        parts = self._split(literal, conjunction)
        if parts is None:
            return [literal]
        return [leaf for part in parts for leaf in self.flatten(part, conjunction)]

    def conjuncts(self, literal: Literal) -> list[Literal]:
        """What must all hold, in two-valued logic, for a literal to hold."""
        return self.crisp.flatten(literal, True)

    def quantified(self, formula: Quantified, frame: Frame) -> Value:
        if not self.power_means:
            return super().quantified(formula, frame)
        mean = self.mean(formula, frame)
        if isinstance(formula, Exists):
            return mean
        return self.reader.pointwise(self.semantics.from_error, mean)

    def mean(self, formula: Quantified, frame: Frame) -> Value:
        """The power mean of the body's truths for ``exists``, or of its errors for ``forall``."""
        reader, universal = self.reader, isinstance(formula, Forall)
        inner, own = self.bind(formula, frame)
        inner = apply_guard(self, formula, inner)
        counted = Region.between(frame, inner, own)
        literal = formula.body, not universal
        inner = self.support(literal, inner)
        kind, factors = self.kind, []
        if universal and (kind == "log" or not self.de_morgan):
            body = reader.pointwise(self.semantics.error, self.truth(formula.body, inner))
            kind = "unbounded" if kind == "log" else kind
        else:
            body = self.literal(literal, inner)
            if self.multiplies:
                factors = [self.literal(part, inner) for part in self.flatten(literal, True)]
        godel = self.semantics if self.de_morgan and "min_max" in self.semantics.laws else None
        averager = Averager(reader, kind, self.exponent(formula), godel)
        return averager.average(body, factors, Region.between(frame, inner, own), counted)

    def support(self, literal: Literal, frame: Frame) -> Frame:
        """Leave out the tuples at which a sparse relation makes a literal exactly false."""
        for condition in self.conjuncts(literal) if self.de_morgan else ():
            frame = join_facts(self.reader, condition, frame) or frame
        return frame

    def error_and_truth(self, formula: Formula, frame: Frame) -> tuple[Value, Value]:
        """A rule's error and its value, with no round trip from the one that is computed."""
        if isinstance(formula, Forall) and self.power_means:
            error = self.mean(formula, frame)
            return error, self.reader.pointwise(self.semantics.from_error, error)
        truth = self.truth(formula, frame)
        return self.reader.pointwise(self.semantics.error, truth), truth
