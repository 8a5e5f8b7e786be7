"""The laws of fuzzy logic as property tests, for checking your own operators.

>>> from iltn.logic import Semantics
>>> class Average(Semantics):
...     def conjoin(self, a, b):
...         return (a + b) / 2
>>> check_laws(Average(), ["commutativity"])
>>> check_laws(Average(), ["identity"])  # doctest: +ELLIPSIS
Traceback (most recent call last):
AssertionError: Average() breaks the law of identity...

It needs ``hypothesis``: ``pip install "iltn[testing]"``.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import Tensor

from .logic import (
    And,
    Domain,
    Formula,
    KnowledgeBase,
    Or,
    Predicate,
    Semantics,
    between,
    exists,
    forall,
    parse,
    variables,
)
from .logic.algebra.semantics import as_semantics
from .logic.syntax.names import suggestion

__all__ = ["LAWS", "check_laws", "formulas"]

TOLERANCE = 1e-6
_SIZE = 3
_VARIABLES = variables("x y", Domain("Thing", _SIZE))
_ARITIES = {"a": 0, "b": 1, "r": 2}
# Multiples of 1/1024 are exact in floating point, so rounding cannot cross an operator's jump.
_TRUTHS = st.lists(
    st.sampled_from([0.0, 0.5, 1.0]) | st.integers(0, 1024).map(lambda n: n / 1024),
    min_size=_SIZE**2,
    max_size=_SIZE**2,
)
_BOUNDS = st.integers(0, _SIZE + 1)
_EXPONENTS = st.sampled_from([1.0, 1.5, 2.0, 5.0, 100.0, math.inf])


def formulas() -> st.SearchStrategy[Formula]:
    """A hypothesis strategy for closed formulas over ``a``, ``b(_)`` and ``r(_, _)``."""
    x, y = _VARIABLES
    a, b, r = map(Predicate, _ARITIES)
    quantifiers, guards = st.sampled_from([forall, exists]), st.sampled_from([None, x != y, b(x)])

    def compound(parts: st.SearchStrategy[Formula]) -> st.SearchStrategy[Formula]:
        return st.one_of(
            parts.map(Formula.__invert__),
            st.builds(And, st.lists(parts, min_size=2, max_size=3)),
            st.builds(Or, st.lists(parts, min_size=2, max_size=3)),
            st.builds(Formula.implies, parts, parts),
            st.builds(Formula.iff, parts, parts),
            st.builds(
                lambda quantifier, variable, body, p: quantifier(variable, body, p=p),
                quantifiers,
                st.sampled_from(_VARIABLES),
                parts,
                _EXPONENTS,
            ),
            st.builds(between, _BOUNDS, st.none() | _BOUNDS, st.sampled_from(_VARIABLES), parts),
        )

    atoms: list[Formula] = [a(), b(x), b(y), b(0), r(x, y), r(y, x), r(x, x), x < y]
    bodies = st.recursive(st.sampled_from(atoms), compound, max_leaves=6)
    return st.builds(
        lambda quantifier, body, guard: quantifier(_VARIABLES, body, where=guard),
        quantifiers,
        bodies,
        guards,
    )


@dataclass
class _Trial:
    """Random truths ``[n]`` in the form that a semantics takes, and claims about them."""

    semantics: Semantics
    data: st.DataObject

    def truths(self) -> Tensor:
        return torch.tensor(self.data.draw(_TRUTHS, label="truths"), dtype=torch.float64)

    def values(self, count: int) -> list[Tensor]:
        return [self.semantics.encode(self.truths()) for _ in range(count)]

    def constant(self, truth: float) -> Tensor:
        return self.semantics.encode(torch.tensor(truth, dtype=torch.float64))

    def at_most(self, low: Tensor, high: Tensor) -> None:
        low, high = self.semantics.decode(low), self.semantics.decode(high)
        _require(bool((low <= high + TOLERANCE).all()), f"{low.tolist()} exceeds {high.tolist()}")

    def equal(self, left: Tensor, right: Tensor) -> None:
        self.at_most(left, right)
        self.at_most(right, left)


def _require(claim: bool, otherwise: str) -> None:
    if not claim:
        raise AssertionError(otherwise)


def _commutativity(trial: _Trial) -> None:
    a, b = trial.values(2)
    for operator in (trial.semantics.conjoin, trial.semantics.disjoin):
        trial.equal(operator(a, b), operator(b, a))


def _associativity(trial: _Trial) -> None:
    (a, b, c), s = trial.values(3), trial.semantics
    for operator, of_all in ((s.conjoin, s.conjoin_all), (s.disjoin, s.disjoin_all)):
        trial.equal(operator(operator(a, b), c), operator(a, operator(b, c)))
        trial.equal(operator(operator(a, b), c), of_all(a, b, c))


def _monotonicity(trial: _Trial) -> None:
    (a, b, c), s = trial.values(3), trial.semantics
    low, high, p = a.minimum(b), a.maximum(b), trial.data.draw(_EXPONENTS, label="p")
    for operator in (s.conjoin, s.disjoin, s.implies):
        trial.at_most(operator(c, low), operator(c, high))
    for quantifier in (s.forall, s.exists):
        trial.at_most(quantifier(low, p), quantifier(high, p))
    trial.at_most(s.implies(high, c), s.implies(low, c))
    trial.at_most(s.negate(high), s.negate(low))


def _identity(trial: _Trial) -> None:
    (a,), s = trial.values(1), trial.semantics
    trial.equal(s.conjoin(a, trial.constant(1)), a)
    trial.equal(s.disjoin(a, trial.constant(0)), a)
    trial.equal(s.implies(trial.constant(1), a), a)


def _de_morgan(trial: _Trial) -> None:
    (a, b), s = trial.values(2), trial.semantics
    trial.equal(s.negate(s.conjoin(a, b)), s.disjoin(s.negate(a), s.negate(b)))
    trial.equal(s.negate(s.disjoin(a, b)), s.conjoin(s.negate(a), s.negate(b)))


def _residuation(trial: _Trial) -> None:
    (a, b, c), s = trial.values(3), trial.semantics
    # Together with monotonicity, these say that a & c <= b exactly when c <= residuum(a, b).
    trial.at_most(s.conjoin(a, s.residuum(a, b)), b)
    trial.at_most(c, s.residuum(a, s.conjoin(a, c)))


def _quantifier_duality(trial: _Trial) -> None:
    (a,), s, p = trial.values(1), trial.semantics, trial.data.draw(_EXPONENTS, label="p")
    trial.equal(s.negate(s.forall(a, p)), s.exists(s.negate(a), p))


def _quantifier_bounds(trial: _Trial) -> None:
    (a,), s, p = trial.values(1), trial.semantics, trial.data.draw(_EXPONENTS, label="p")
    for quantifier in (s.forall, s.exists):
        trial.at_most(a.min(), quantifier(a, p))
        trial.at_most(quantifier(a, p), a.max())


def _monotonicity_in_p(trial: _Trial) -> None:
    (a,), s = trial.values(1), trial.semantics
    low, high = sorted(trial.data.draw(_EXPONENTS, label="p") for _ in range(2))
    trial.at_most(s.exists(a, low), s.exists(a, high))
    trial.at_most(s.forall(a, high), s.forall(a, low))


def _crisp_agreement(trial: _Trial) -> None:
    s = trial.semantics
    for left, right in itertools.product([False, True], repeat=2):
        a, b = trial.constant(left), trial.constant(right)
        trial.equal(s.negate(a), trial.constant(not left))
        trial.equal(s.conjoin(a, b), trial.constant(left and right))
        trial.equal(s.disjoin(a, b), trial.constant(left or right))
        trial.equal(s.implies(a, b), trial.constant(right or not left))
    bits = trial.truths() > 0.5
    trial.equal(s.forall(s.encode(bits.double()), math.inf), trial.constant(bool(bits.all())))
    trial.equal(s.exists(s.encode(bits.double()), math.inf), trial.constant(bool(bits.any())))
    low, high = (trial.data.draw(_BOUNDS, label="bound") for _ in range(2))
    members = bits[:_SIZE]
    count = parse(f"between {low} and {high} x: b(x)", semantics=s)(b=members.double()).value
    trial.equal(s.encode(count), trial.constant(low <= int(members.sum()) <= high))


def _text_round_trip(trial: _Trial) -> None:
    formula = trial.data.draw(formulas(), label="formula")
    kb = KnowledgeBase([formula], semantics=trial.semantics)
    again = parse(str(kb), semantics=trial.semantics)
    _require(again.rules == kb.rules, f"{formula} reads back as {again}")
    tables = {
        name: trial.truths()[: _SIZE**arity].view([_SIZE] * arity)
        for name, arity in _ARITIES.items()
        if name in formula.predicates
    }
    before, after = (float(rules(**tables).value) for rules in (kb, again))
    _require(before == after, f"{formula} is {before}, but {after} once read back")


_LAWS: dict[str, Callable[[_Trial], None]] = {
    "commutativity": _commutativity,
    "associativity": _associativity,
    "monotonicity": _monotonicity,
    "identity": _identity,
    "De Morgan": _de_morgan,
    "residuation": _residuation,
    "quantifier duality": _quantifier_duality,
    "quantifier bounds": _quantifier_bounds,
    "monotonicity in p": _monotonicity_in_p,
    "agreement with Boolean logic": _crisp_agreement,
    "text round trip": _text_round_trip,
}
#: The names of the laws that :func:`check_laws` knows.
LAWS = tuple(_LAWS)


def check_laws(
    semantics: str | Semantics, laws: Iterable[str] | None = None, *, examples: int = 50
) -> None:
    """Search for a counterexample to each law. The search is the same on every run.

    Args:
        semantics: The operators to check.
        laws: Names from :data:`LAWS`. By default all, but for residuation where no residuum is
            defined, and duality under log semantics, whose ``forall`` averages logarithms.
        examples: How many random inputs each law gets.

    Raises:
        AssertionError: With the first law that fails, and the simplest input found for it.
    """
    operators = as_semantics(semantics)
    skipped = {
        "residuation": type(operators).residuum is Semantics.residuum,
        "quantifier duality": operators.carrier == "log",
    }
    for name in [law for law in LAWS if not skipped.get(law)] if laws is None else laws:
        if name not in _LAWS:
            raise ValueError(f"no law is called {name!r}{suggestion(name, LAWS)}")
        _search(operators, name, examples)


def _search(semantics: Semantics, law: str, examples: int) -> None:
    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.data())
    def attempt(data: st.DataObject) -> None:
        try:
            _LAWS[law](_Trial(semantics, data))
        except AssertionError as error:
            raise AssertionError(f"{semantics!r} breaks the law of {law}: {error}") from None

    attempt()
