"""The plain evaluator, which defines what a formula means. It broadcasts over all tuples."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..algebra.semantics import Boolean, Semantics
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
    Truth,
    as_exponent,
)
from ..syntax.quantifiers import Counting
from .counting import CountOperator, bounds_of, count
from .frames import Frame
from .numeric import graded
from .reader import Reader
from .reduction import Region
from .soft import Excuse, excused
from .values import Axis, Value, union


class Evaluator:
    """Applies each operator of a semantics as it is written."""

    def __init__(self, reader: Reader, semantics: Semantics, p: float) -> None:
        self.reader = reader
        self.semantics = semantics
        self.p = p
        #: Guards are evaluated exactly, whatever the semantics.
        self.exact = self if "exact" in semantics.laws else type(self)(reader, Boolean(), p)

    def truth(self, formula: Formula, frame: Frame) -> Value:
        """The value of a formula for each tuple of a frame."""
        reader, semantics = self.reader, self.semantics
        below = [] if isinstance(formula, Atom | Compare | Quantified) else formula.children
        parts = [self.truth(part, frame) for part in below if isinstance(part, Formula)]
        match formula:
            case Atom():
                return reader.atom(formula, True, semantics, frame)
            case Compare():
                return graded(reader, formula, True, semantics, frame)
            case Excuse():
                return excused(reader, formula, True, semantics, frame)
            case Truth(value):
                return reader.crisp(Value(reader.constant(value)), True, semantics)
            case Not():
                return reader.pointwise(semantics.negate, *parts)
            case Junction():
                return self.junction(isinstance(formula, And), parts, frame)
            case Implies():
                return reader.pointwise(semantics.implies, *parts)
            case Iff():
                ways = [reader.pointwise(semantics.implies, *way) for way in (parts, parts[::-1])]
                return self.junction(True, ways, frame)
            case Forall() | Exists():
                return self.quantified(formula, frame)
            case Counting():
                return self.counting(formula, True, frame)
        raise TypeError(f"{type(formula).__name__} is no formula of this library")

    def junction(self, conjunction: bool, parts: list[Value], frame: Frame) -> Value:
        """The conjunction or disjunction of any number of values."""
        if len(parts) < 2:
            return parts[0] if parts else self.truth(Truth(conjunction), frame)
        operator = self.semantics.conjoin_all if conjunction else self.semantics.disjoin_all
        return self.reader.pointwise(operator, *parts)

    def quantified(self, formula: Quantified, frame: Frame) -> Value:
        """Evaluate the body for all tuples, and average over those that the guard keeps."""
        reader = self.reader
        inner, own = self.masked_by_guard(formula, frame)
        masks = list(inner.masks[len(frame.masks) :])
        masks = [self.exact.junction(True, masks, inner)] if masks else []
        values = [self.truth(formula.body, inner), *masks]
        kept = [axis for axis in union(values) if axis not in own]
        tables = [reader.expand(value, kept + own) for value in values]
        flat = [reader.step(kept + own, torch.flatten, table.data, len(kept)) for table in tables]
        operator = self.semantics.forall if isinstance(formula, Forall) else self.semantics.exists
        p = self.exponent(formula)
        return reader.step(kept, quantify, operator, p, *[table.data for table in flat])

    def counting(self, formula: Counting, positive: bool, frame: Frame) -> Value:
        """Evaluate the body for all tuples, and count those that the guard keeps."""
        inner, own = self.masked_by_guard(formula, frame)
        true = self.truth(formula.body, inner)
        body = [true, self.reader.pointwise(self.semantics.negate, true)]
        bounds, region = bounds_of(self.reader, formula, frame), Region.between(frame, inner, own)
        return count(self.reader, CountOperator(self.semantics, not positive), body, bounds, region)

    def masked_by_guard(self, formula: Quantified, frame: Frame) -> tuple[Frame, list[Axis]]:
        """The frame of a quantifier's body, and the axes that it adds."""
        (inner, own), guard = self.bind(formula, frame), formula.guard
        conditions = () if guard is None else guard.operands if isinstance(guard, And) else [guard]
        for condition in conditions:  # Each protects those after it.
            inner = inner.masked(self.exact.truth(condition, inner))
        return inner, own

    def bind(self, formula: Quantified, frame: Frame) -> tuple[Frame, list[Axis]]:
        """The frame of a quantifier's body before its guard, and the axes that it adds."""
        return frame.bind(self.reader, [[v.name for v in group] for group in formula.binders])

    def exponent(self, formula: Quantified) -> float:
        """A quantifier's own ``p``, the one given under its name, or else the default."""
        if isinstance(formula.p, str):
            return as_exponent(self.reader.layout.spec(formula.p).value)
        return self.p if formula.p is None else formula.p


def quantify(operator: Callable[..., Tensor], p: float, truths: Tensor, *mask: Tensor) -> Tensor:
    """Apply a semantics' own quantifier."""
    return operator(truths, p, *mask)
