"""Counting quantifiers, and the functions that make each kind of quantifier."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from typing_extensions import override

from .formulas import Exists, Forall, Formula, Quantified, as_formula
from .node import Node
from .terms import Number, Term, TermLike, Variable, as_term


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counting(Quantified):
    """A bound on how many tuples make the body true. :func:`at_most` and its like make one.

    The bounds stand outside the quantifier: they may use outer variables, and differ between
    samples. They need not be whole numbers, and a range that holds no count makes it false.

    Args:
        at_least: The lower bound.
        at_most: The upper bound, if there is one.
    """

    at_least: Term
    at_most: Term | None = None
    keyword = "a counting quantifier"

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.p is not None:
            raise ValueError("a counting quantifier takes no mean, so it has no p")
        upper = None if self.at_most is None else as_term(self.at_most)
        vars(self).update(at_least=as_term(self.at_least), at_most=upper)

    @property
    def bounds(self) -> tuple[Term, ...]:
        """The lower bound, and then the upper one if there is one."""
        return (self.at_least,) if self.at_most is None else (self.at_least, self.at_most)

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return (*self.bounds, *super().children)

    @cached_property
    def free_variables(self) -> tuple[str, ...]:
        outside = [name for bound in self.bounds for name in bound.free_variables]
        inside = [name for child in super().children for name in child.free_variables]
        return tuple(dict.fromkeys(outside + [n for n in inside if n not in self.variables]))

    @override
    def _head(self) -> str:
        low, last = _as_bound(self.at_least), _as_bound(self.bounds[-1])
        if self.at_most is None:
            words = "at least"
        elif low == last:
            words = "exactly"
        else:
            words = "at most" if low == "0" else f"between {low} and"
        # A name before a bracket of paired variables would read as a function.
        before_bracket = len(self.binders[0]) > 1 and not isinstance(self.bounds[-1], Number)
        return f"{words} ({last})" if before_bracket else f"{words} {last}"


def _as_bound(bound: Term) -> str:
    """In brackets if a name in it could be read as an operator, or as another quantifier."""
    text = bound.write()
    return f"({text})" if re.search(r"\b(at|exactly|between|xor)\b", text) else text


@dataclass(frozen=True)
class Paired:
    """Variables that move together. :func:`paired` makes them."""

    group: tuple[Variable, ...]


type Binders = Variable | Paired | Iterable[Variable | Paired]


def paired(first: Variable, *rest: Variable) -> Paired:
    """Quantify over the i-th member of each domain together, as over inputs and their labels.

    >>> from iltn import Predicate
    >>> x, y = Variable("x"), Variable("y")
    >>> print(forall(paired(x, y), Predicate("label")(x, y)))
    forall (x, y): label(x, y)
    """
    return Paired((first, *rest))


def forall(
    over: Binders, body: Formula, *, where: Formula | None = None, p: float | str | None = None
) -> Forall:
    """State that ``body`` holds for all values of the variables for which ``where`` holds.

    >>> from iltn import Predicate
    >>> x, y = Variable("x"), Variable("y")
    >>> near = Predicate("near")
    >>> print(forall([x, y], near(x, y) >> near(y, x), where=x != y, p=4))
    forall[p=4] x, y where x != y: near(x, y) -> near(y, x)
    """
    return Forall(_groups(over), as_formula(body), _guard(where), p)


def exists(
    over: Binders, body: Formula, *, where: Formula | None = None, p: float | str | None = None
) -> Exists:
    """State that ``body`` holds for some values of the variables for which ``where`` holds."""
    return Exists(_groups(over), as_formula(body), _guard(where), p)


def at_least(
    bound: TermLike, over: Binders, body: Formula, *, where: Formula | None = None
) -> Counting:
    """State that ``body`` holds for ``bound`` or more of the values for which ``where`` holds."""
    return between(bound, None, over, body, where=where)


def at_most(
    bound: TermLike, over: Binders, body: Formula, *, where: Formula | None = None
) -> Counting:
    """State that ``body`` holds for ``bound`` or fewer of the values for which ``where`` holds.

    >>> from iltn import Predicate
    >>> n, d = Variable("n"), Variable("d")
    >>> print(forall(n, at_most(4, d, Predicate("works")(n, d))))
    forall n: at most 4 d: works(n, d)
    """
    return between(0, bound, over, body, where=where)


def exactly(
    count: TermLike, over: Binders, body: Formula, *, where: Formula | None = None
) -> Counting:
    """State that ``body`` holds for just ``count`` of the values for which ``where`` holds."""
    return between(count, count, over, body, where=where)


def between(
    low: TermLike,
    high: TermLike | None,
    over: Binders,
    body: Formula,
    *,
    where: Formula | None = None,
) -> Counting:
    """State that ``body`` holds for ``low`` to ``high`` of the values, both included."""
    upper = None if high is None else as_term(high)
    return Counting(
        _groups(over), as_formula(body), _guard(where), at_least=as_term(low), at_most=upper
    )


def _guard(where: Formula | None) -> Formula | None:
    return None if where is None else as_formula(where)


def _groups(over: Binders) -> tuple[tuple[Variable, ...], ...]:
    items = over if isinstance(over, Iterable) else [over]
    groups = tuple(item.group if isinstance(item, Paired) else (item,) for item in items)
    if not all(isinstance(variable, Variable) for group in groups for variable in group):
        raise TypeError(f"a quantifier takes a Variable, paired(...), or a list of them: {over!r}")
    return groups
