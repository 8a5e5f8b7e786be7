"""Formulas: immutable trees that hold no tensors."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NoReturn

from typing_extensions import override

from .names import numeral, quoted
from .node import Node
from .terms import Domain, Term, TermLike, Variable, as_term

COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")


class Formula(Node):
    """A statement. Combine statements with ``~``, ``&``, ``|``, ``^``, ``>>`` and :meth:`iff`.

    >>> rain, cold, snow = (Predicate(name)() for name in ["rain", "cold", "snow"])
    >>> print((rain & cold) >> snow)
    rain & cold -> snow

    Python binds ``>>`` tighter than ``&`` and ``|``, so put each side of it in parentheses.
    """

    @cached_property
    def predicates(self) -> frozenset[str]:
        """The names of the predicates in it, those of its guards included."""
        return frozenset(node.predicate for node in self.walk() if isinstance(node, Atom))

    @cached_property
    def guarded_predicates(self) -> frozenset[str]:
        """The names of the predicates that it has within a quantifier with a guard."""
        guarded = (n for n in self.walk() if isinstance(n, Quantified) and n.guard is not None)
        return frozenset(name for node in guarded for name in node.predicates)

    def implies(self, conclusion: Formula) -> Implies:
        """``self -> conclusion``."""
        return Implies(self, as_formula(conclusion))

    def iff(self, other: Formula) -> Iff:
        """``self <-> other``."""
        return Iff(self, as_formula(other))

    def __invert__(self) -> Not:
        return Not(self)

    def __and__(self, other: Formula) -> And:
        return And((*(self.operands if isinstance(self, And) else (self,)), as_formula(other)))

    def __or__(self, other: Formula) -> Or:
        return Or((*(self.operands if isinstance(self, Or) else (self,)), as_formula(other)))

    def __xor__(self, other: Formula) -> Not:
        return Not(self.iff(other))

    def __rshift__(self, conclusion: Formula) -> Implies:
        return self.implies(conclusion)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a formula has no Python truth value: write & for 'and', | for 'or' and ~ for 'not', "
            "with each comparison in parentheses"
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Formula):
            return NotImplemented
        return self is other or self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> tuple[str, tuple[str, ...]]:
        # Fields cannot be compared directly, because == on terms builds a formula.
        return str(self), self.free_variables


@dataclass(frozen=True, init=False)
class Predicate:
    """A predicate symbol. Calling it makes an atom.

    >>> colour = Predicate("colour", Domain("Node"), 3, one_of=True)
    >>> print(colour)
    predicate colour(Node, one of 3)

    Args:
        name: The keyword under which it is grounded.
        domains: For each argument a domain, a size, or ``None`` for any. They may be left out.
        one_of: Whether exactly one atom holds along the last argument. Its logits then go
            through a softmax instead of a sigmoid.
        extensible: Whether the first axis may be longer than its declared size.
    """

    name: str
    domains: tuple[Domain | int | None, ...]
    one_of: bool
    extensible: bool

    def __init__(
        self,
        name: str,
        *domains: Domain | int | None,
        one_of: bool = False,
        extensible: bool = False,
    ) -> None:
        if not isinstance(name, str) or not all(
            isinstance(d, Domain | int | None) for d in domains
        ):
            raise TypeError(
                "Predicate takes a name, then a Domain or a size for each argument; give its "
                "network or tensor to the knowledge base, under that name"
            )
        vars(self).update(name=name, domains=domains, one_of=one_of, extensible=extensible)

    @property
    def arity(self) -> int:
        """How many arguments are declared."""
        return len(self.domains)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The size of each argument's domain, where it is known."""
        return tuple(d.size if isinstance(d, Domain) else d for d in self.domains)

    def __call__(self, *arguments: TermLike) -> Atom:
        return Atom(self.name, tuple(map(as_term, arguments)), self)

    def __str__(self) -> str:
        slots = [
            quoted(d.name) if isinstance(d, Domain) else "_" if d is None else str(d)
            for d in self.domains
        ]
        if slots and self.extensible:
            slots[0] += "+"
        if slots and self.one_of:
            slots[-1] = f"one of {slots[-1]}"
        return f"predicate {quoted(self.name)}" + (f"({', '.join(slots)})" if slots else "")


@dataclass(frozen=True, eq=False, repr=False)
class Atom(Formula):
    """A predicate applied to terms. With no terms it is a proposition."""

    predicate: str
    arguments: tuple[Term, ...] = ()
    declaration: Predicate | None = None

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return self.arguments

    @override
    def _text(self) -> str:
        arguments = ", ".join(term.write() for term in self.arguments)
        return quoted(self.predicate) + (f"({arguments})" if arguments else "")


@dataclass(frozen=True, eq=False, repr=False)
class Truth(Formula):
    """``true`` or ``false``."""

    value: bool

    @override
    def _text(self) -> str:
        return "true" if self.value else "false"


@dataclass(frozen=True, eq=False, repr=False)
class Compare(Formula):
    """One of ``= != < <= > >=`` between terms. It is true or false, unless it has a scale."""

    operator: str
    left: Term
    right: Term
    scale: float | None = None
    precedence = 6

    def graded(self, scale: float) -> Compare:
        """The comparison with a truth that varies smoothly, so that it can train its terms.

        >>> print((Variable("price") <= 10).graded(0.5))
        price <=[scale=0.5] 10

        ``a <= b`` is then ``sigmoid((b - a) / scale)``, and ``a = b`` is ``exp(-|a - b| / scale)``.
        In guards, in the audit and in ``solve`` it stays exact.
        """
        if not isinstance(scale, numbers.Real) or not 0 < float(scale) < math.inf:
            raise ValueError(f"a comparison's scale must be positive and finite, got {scale!r}")
        return replace(self, scale=float(scale))

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return self.left, self.right

    @override
    def _text(self) -> str:
        scale = "" if self.scale is None else f"[scale={numeral(self.scale)}]"
        return f"{self.left.write()} {self.operator}{scale} {self.right.write()}"


@dataclass(frozen=True, eq=False, repr=False)
class Not(Formula):
    """``~operand``."""

    operand: Formula
    precedence = 5

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    @override
    def _text(self) -> str:
        return f"~{self.operand.write(7 if isinstance(self.operand, Compare) else 5)}"


@dataclass(frozen=True, eq=False, repr=False)
class Junction(Formula):
    """What :class:`And` and :class:`Or` share."""

    operands: tuple[Formula, ...]
    symbol: ClassVar[str]

    def __post_init__(self) -> None:
        vars(self)["operands"] = tuple(self.operands)

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return self.operands

    @override
    def _text(self) -> str:
        texts = [operand.write(self.precedence + 1) for operand in self.operands]
        return f" {self.symbol} ".join(texts) or Truth(isinstance(self, And)).write()


class And(Junction):
    """The conjunction of any number of formulas: ``And([a, b, c])`` is ``a & b & c``."""

    symbol = "&"
    precedence = 4


class Or(Junction):
    """The disjunction of any number of formulas: ``Or([a, b, c])`` is ``a | b | c``."""

    symbol = "|"
    precedence = 3


@dataclass(frozen=True, eq=False, repr=False)
class Implies(Formula):
    """``premise -> conclusion``."""

    premise: Formula
    conclusion: Formula
    precedence = 2

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return self.premise, self.conclusion

    @override
    def _text(self) -> str:
        return f"{self.premise.write(3)} -> {self.conclusion.write(2)}"


@dataclass(frozen=True, eq=False, repr=False)
class Iff(Formula):
    """``left <-> right``, which means ``(left -> right) & (right -> left)``."""

    left: Formula
    right: Formula
    precedence = 1

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return self.left, self.right

    @override
    def _text(self) -> str:
        return f"{self.left.write(2)} <-> {self.right.write(1)}"


@dataclass(frozen=True, eq=False, repr=False)
class Quantified(Formula):
    """What :class:`Forall`, :class:`Exists` and :class:`Counting` share.

    Args:
        binders: The variables, in groups. Those of one group are paired: they move together.
        body: What is said of them.
        guard: Only the tuples for which it holds count.
        p: The exponent of the mean, the name under which it will be given, or ``None`` for the
            knowledge base's.
    """

    binders: tuple[tuple[Variable, ...], ...]
    body: Formula
    guard: Formula | None = None
    p: float | str | None = None
    keyword: ClassVar[str]
    precedence = 0

    def __post_init__(self) -> None:
        if not self.variables:
            raise ValueError(f"{self.keyword} needs a variable")
        if len(set(self.variables)) < len(self.variables):
            raise ValueError(f"{self.keyword} binds a name twice: {', '.join(self.variables)}")
        if self.p is not None and not isinstance(self.p, str):
            vars(self)["p"] = as_exponent(self.p)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names that it binds."""
        return tuple(variable.name for group in self.binders for variable in group)

    @property
    @override
    def children(self) -> tuple[Node, ...]:
        return (self.body,) if self.guard is None else (self.guard, self.body)

    @cached_property
    def free_variables(self) -> tuple[str, ...]:
        below = {name: None for child in self.children for name in child.free_variables}
        return tuple(name for name in below if name not in self.variables)

    def _head(self) -> str:
        if self.p is None:
            return self.keyword
        return f"{self.keyword}[p={quoted(self.p) if isinstance(self.p, str) else numeral(self.p)}]"

    @override
    def _text(self) -> str:
        groups = [f"({_listed(group)})" if len(group) > 1 else group[0] for group in self.binders]
        guard = "" if self.guard is None else f" where {self.guard.write(1)}"
        return f"{self._head()} {_listed(groups)}{guard}: {self.body.write()}"


class Forall(Quantified):
    """A universal statement. :func:`forall` makes one."""

    keyword = "forall"


class Exists(Quantified):
    """An existential statement. :func:`exists` makes one."""

    keyword = "exists"


def _listed(items: Iterable[Variable | str]) -> str:
    """Binders as text. ``x, y in D`` puts both in ``D``, so an ``x`` with none gets ``in _``."""
    texts: list[str] = []
    following: str | None = None
    for item in reversed(list(items)):
        if isinstance(item, str):
            texts.append(item)
            following = None
            continue
        domain = None if item.domain is None else quoted(item.domain.name)
        texts.append(item.write() + ("" if domain == following else f" in {domain or '_'}"))
        following = domain
    return ", ".join(reversed(texts))


def as_formula(value: object) -> Formula:
    """Refuse anything but a formula, with advice."""
    if isinstance(value, Formula):
        return value
    advice = {
        Predicate: "; call the predicate, with no arguments if it is a proposition",
        str: "; iltn.parse reads text",
    }.get(type(value), "; put comparisons in parentheses" if isinstance(value, Term) else "")
    raise TypeError(f"expected a formula, got {type(value).__name__}{advice}")


def as_exponent(p: object) -> float:
    """Check the exponent of a quantifier's mean."""
    if not isinstance(p, numbers.Real) or not float(p) >= 1:
        raise ValueError(f"p must be a number from 1 to inf, got {p!r}")
    return float(p)
