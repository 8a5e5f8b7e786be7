"""The planner: the plain evaluator's values, by cheaper steps.

Formulas that are logically equivalent can differ in fuzzy value, so each rewrite here rests on a
law that the semantics declares.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from torch import Tensor
from typing_extensions import override

from ..algebra.semantics import Semantics
from ..devices import widest_float
from ..syntax.formulas import (
    Atom,
    Compare,
    Exists,
    Forall,
    Formula,
    Implies,
    Quantified,
)
from ..syntax.normal_form import Signed, flatten, split
from ..syntax.quantifiers import Counting
from .counting import CountOperator, bounds_of, count, with_one_list, within
from .frames import Frame
from .numeric import graded
from .plain import Evaluator
from .reader import Reader
from .reduction import Averager, Region
from .selection import apply_guard, join_facts
from .soft import Excuse, excused
from .values import Axis, Value


class Planner(Evaluator):
    """Pushes negation down to the atoms, and picks the cheapest exact form of each quantifier."""

    def __init__(self, reader: Reader, semantics: Semantics, p: float) -> None:
        super().__init__(reader, semantics, p)
        self.crisp = cast(Planner, self.exact)
        self.de_morgan = "de_morgan" in semantics.laws
        self.power_means = "power_means" in semantics.laws
        self.multiplies = self.de_morgan and "product" in semantics.laws
        self.duality = semantics.laws >= {"de_morgan", "power_means", "duality"}
        self._whole = (Implies,) if semantics.residuated else ()

    @override
    def truth(self, formula: Formula, frame: Frame) -> Value:
        return self.signed((formula, True), frame)

    def signed(self, signed: Signed, frame: Frame) -> Value:
        """The value of a formula or of its negation."""
        key = id(signed[0]), signed[1], id(self)
        if key not in frame.known:
            # The formula is kept, so that its id stays its own.
            frame.known[key] = self._lower(signed, frame), signed
        value: Value = frame.known[key][0]
        return value

    def _lower(self, signed: Signed, frame: Frame) -> Value:
        formula, positive = signed
        reader, semantics = self.reader, self.semantics
        if isinstance(formula, Atom) and (positive or "complement" in semantics.laws):
            return reader.atom(formula, positive, semantics, frame)
        if self.de_morgan:
            if isinstance(formula, Compare):
                return graded(reader, formula, positive, semantics, frame)
            if isinstance(formula, Excuse):
                return excused(reader, formula, positive, semantics, frame)
            if isinstance(formula, Counting):
                return self.counting(formula, positive, frame)
            for conjunction in (True, False):
                if split(signed, conjunction, self._whole) is not None:
                    operands = flatten(signed, conjunction, self._whole)
                    parts = [self.signed(part, frame) for part in operands]
                    return self.junction(conjunction, parts, frame)
            if isinstance(formula, Forall) and not positive and self.duality:
                return self.mean(formula, frame)
        if positive:
            return super().truth(formula, frame)
        return reader.pointwise(semantics.negate, self.truth(formula, frame))

    @override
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
        formula = self._unnested(formula)
        inner, own = self.bind(formula, frame)
        inner = apply_guard(self, formula, inner)
        counted = Region.between(frame, inner, own)
        signed = formula.body, not universal
        inner = self.support(signed, inner)
        factors: list[Value] = []
        carrier: str = self.semantics.carrier
        if universal and not self.duality:
            body = reader.pointwise(self.semantics.error, self.truth(formula.body, inner))
            carrier = "unbounded" if carrier == "log" else carrier
        else:
            body = self.signed(signed, inner)
            if self.multiplies:
                factors = [self.signed(part, inner) for part in flatten(signed, True, self._whole)]
        min_max = self.semantics if self.de_morgan and "min_max" in self.semantics.laws else None
        averager = Averager(reader, carrier, self.exponent(formula), min_max)
        return averager.average(body, factors, Region.between(frame, inner, own), counted)

    def _unnested(self, outer: Quantified) -> Quantified:
        """``∀x ∀y`` as ``∀x, y``, so that facts are joined. A mean of like means is one mean."""
        while (
            isinstance(inner := outer.body, type(outer))
            and inner.guard is None
            and self.exponent(inner) == self.exponent(outer)
            and not {*inner.variables} & {*outer.variables, *outer.free_variables}
        ):
            outer = replace(outer, binders=outer.binders + inner.binders, body=inner.body)
        return outer

    @override
    def counting(self, formula: Counting, positive: bool, frame: Frame) -> Value:
        # Both signs share their members, or nested counts would double in number at each level.
        reader, member, key = self.reader, (formula.body, True), (id(formula), id(self))
        if key not in frame.known:
            inner, own = self.bind(formula, frame)
            inner = self.support(member, apply_guard(self, formula, inner))
            inner = inner if self is self.crisp else with_one_list(reader, frame, inner, own)
            frame.known[key] = inner, own, formula
        (inner, own, _), bounds = frame.known[key], bounds_of(reader, formula, frame)
        if self is self.crisp:
            counts = self.tally(member, frame, inner, own)
            return reader.pointwise(within, *bounds, counts, not positive)
        body = [self.signed((formula.body, sign), inner) for sign in (True, False)]
        quantifier = CountOperator(self.semantics, not positive)
        return count(reader, quantifier, body, bounds, Region.between(frame, inner, own))

    def tally(
        self, signed: Signed, outer: Frame, inner: Frame, own: Sequence[Axis], *worth: Value
    ) -> Value:
        """At how many tuples of a quantifier a formula holds exactly, or the sum of their worth."""
        reader, wide = self.reader, widest_float(self.reader.device)
        parts = [self.crisp.signed(part, inner) for part in (signed, *flatten(signed, True))]
        body, *factors = (reader.pointwise(Tensor.to, part, wide) for part in (*parts, *worth))
        body = reader.pointwise(Tensor.mul, body, factors[-1]) if worth else body
        if not own:
            return body
        region = Region.between(outer, inner, own)
        total = Averager(reader, "linear", 1).total(body, factors, region, 1)
        return total if worth else reader.pointwise(Tensor.round, total)

    def support(self, signed: Signed, frame: Frame) -> Frame:
        """Leave out the tuples at which a sparse relation makes a formula exactly false."""
        for condition in flatten(signed, True) if self.de_morgan else ():
            frame = join_facts(self.reader, condition, frame) or frame
        return frame

    def error_and_truth(self, formula: Formula, frame: Frame) -> tuple[Value, Value]:
        """A rule's error and its value, with no round trip from the one that is computed."""
        if isinstance(formula, Forall) and self.power_means:
            error = self.mean(formula, frame)
            return error, self.reader.pointwise(self.semantics.from_error, error)
        truth = self.truth(formula, frame)
        return self.reader.pointwise(self.semantics.error, truth), truth
