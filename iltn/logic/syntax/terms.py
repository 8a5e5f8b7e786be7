"""Domains, and the terms that name their members."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from typing_extensions import override

from .names import quoted, suggestion
from .node import Node

if TYPE_CHECKING:
    from .formulas import Compare

ARITHMETIC = {"+": 7, "-": 7, "*": 8, "/": 8, "//": 8, "%": 8}


@dataclass(frozen=True, init=False)
class Domain:
    """A set that variables range over.

    >>> print(Domain("Person", ["ann", "bob"]))
    domain Person = {ann, bob}

    Args:
        name: Also the keyword under which rows ``[size, ...]`` for its members may be given.
        members: Their names, or their number. If left out, the size comes from the groundings.
    """

    name: str
    size: int | None
    members: tuple[str, ...]

    def __init__(self, name: str, members: int | Iterable[str] | None = None) -> None:
        names = tuple(members) if isinstance(members, Iterable) else ()
        size = len(names) if isinstance(members, Iterable) else members
        if isinstance(members, str) or not all(isinstance(member, str) for member in names):
            raise TypeError(f"domain {name} takes a size or a list of names, not {members!r}")
        if size is not None and size < 0:
            raise ValueError(f"domain {name} cannot have {size} members")
        if len(set(names)) < len(names):
            ordered = sorted(names)
            twice = next(a for a, b in itertools.pairwise(ordered) if a == b)
            raise ValueError(f"domain {name} lists {twice!r} twice")
        vars(self).update(name=name, size=size, members=names)

    def __getitem__(self, member: str) -> Constant:
        """The constant that names a member."""
        if member not in self.members:
            hint = suggestion(str(member), self.members)
            raise KeyError(f"domain {self.name} has no member {member!r}{hint}")
        return Constant(member, self)

    def __str__(self) -> str:
        head = f"domain {quoted(self.name)}"
        if self.members:
            return f"{head} = {{{', '.join(map(quoted, self.members))}}}"
        return head if self.size is None else f"{head} = {self.size}"


class Term(Node):
    """Something that a predicate speaks of. Arithmetic gives terms; comparing gives formulas."""

    __hash__ = Node.__hash__

    def _compare(self, operator: str, other: TermLike) -> Compare:
        from .formulas import Compare

        return Compare(operator, self, as_term(other))

    def __eq__(self, other: TermLike) -> Compare:  # type: ignore[override]
        return self._compare("=", other)

    def __ne__(self, other: TermLike) -> Compare:  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: TermLike) -> Compare:
        return self._compare("<", other)

    def __le__(self, other: TermLike) -> Compare:
        return self._compare("<=", other)

    def __gt__(self, other: TermLike) -> Compare:
        return self._compare(">", other)

    def __ge__(self, other: TermLike) -> Compare:
        return self._compare(">=", other)

    def __add__(self, other: TermLike) -> Term:
        return Arithmetic("+", self, as_term(other))

    def __radd__(self, other: TermLike) -> Term:
        return as_term(other) + self

    def __sub__(self, other: TermLike) -> Term:
        return Arithmetic("-", self, as_term(other))

    def __rsub__(self, other: TermLike) -> Term:
        return as_term(other) - self

    def __mul__(self, other: TermLike) -> Term:
        return Arithmetic("*", self, as_term(other))

    def __rmul__(self, other: TermLike) -> Term:
        return as_term(other) * self

    def __truediv__(self, other: TermLike) -> Term:
        return Arithmetic("/", self, as_term(other))

    def __rtruediv__(self, other: TermLike) -> Term:
        return as_term(other) / self

    def __floordiv__(self, other: TermLike) -> Term:
        return Arithmetic("//", self, as_term(other))

    def __rfloordiv__(self, other: TermLike) -> Term:
        return as_term(other) // self

    def __mod__(self, other: TermLike) -> Term:
        return Arithmetic("%", self, as_term(other))

    def __rmod__(self, other: TermLike) -> Term:
        return as_term(other) % self

    def __neg__(self) -> Term:
        return Number(-self.value) if isinstance(self, Number) else Number(0) - self


type TermLike = Term | int | float | str


@dataclass(frozen=True, eq=False, repr=False)
class Variable(Term):
    """A variable. With no domain it ranges over the rows given under its own name, if there are
    any, and otherwise over the axis of the tensors that it indexes."""

    name: str
    domain: Domain | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.domain, Domain | None):
            raise TypeError(
                f"variable {self.name} takes a Domain; give its rows when calling the knowledge "
                f"base, as {self.name}=rows"
            )

    @cached_property
    def free_variables(self) -> tuple[str, ...]:
        return (self.name,)

    @override
    def _text(self) -> str:
        return quoted(self.name)


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Term):
    """A named member of a domain, or a value that is given under this name."""

    name: str
    domain: Domain | None = None

    @override
    def _text(self) -> str:
        return quoted(self.name)


@dataclass(frozen=True, eq=False, repr=False)
class Number(Term):
    """A number. As the argument of a tensor it is a position, counted from 0."""

    value: int | float

    def __post_init__(self) -> None:
        if not (
            abs(self.value) < 2**63 if isinstance(self.value, int) else math.isfinite(self.value)
        ):
            raise ValueError("a number in a formula must be finite and fit in 64 bits")

    @override
    def _text(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Term):
    """A function applied to terms."""

    function: str
    arguments: tuple[Term, ...]

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return self.arguments

    @override
    def _text(self) -> str:
        return f"{quoted(self.function)}({', '.join(term.write() for term in self.arguments)})"


@dataclass(frozen=True, eq=False, repr=False)
class Arithmetic(Term):
    """One of ``+ - * / // %``."""

    operator: str
    left: Term
    right: Term

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return self.left, self.right

    @override
    def _binding(self) -> int:
        return ARITHMETIC[self.operator]

    @override
    def _text(self) -> str:
        level = self._binding()
        return f"{self.left.write(level)} {self.operator} {self.right.write(level + 1)}"


@dataclass(frozen=True)
class Function:
    """A function symbol. Calling it makes a term.

    >>> print(Function("age")(Variable("x")) + 1 >= 18)
    age(x) + 1 >= 18
    """

    name: str

    def __call__(self, first: TermLike, *rest: TermLike) -> Apply:
        return Apply(self.name, tuple(map(as_term, (first, *rest))))


def variables(names: str, domain: Domain | None = None) -> tuple[Variable, ...]:
    """Several variables at once.

    >>> x, y = variables("x y")
    """
    return tuple(Variable(name, domain) for name in names.replace(",", " ").split())


def as_term(value: object) -> Term:
    """Read a number as itself, and a string as the name of a constant."""
    if isinstance(value, Term):
        return value
    if isinstance(value, str):
        return Constant(value)
    if isinstance(value, numbers.Real):
        return Number(int(value) if isinstance(value, numbers.Integral) else float(value))
    raise TypeError(
        f"expected a term, a number or a name, got {type(value).__name__}; formulas hold no "
        "tensors, so name it with Constant or Variable and give it to the knowledge base"
    )
