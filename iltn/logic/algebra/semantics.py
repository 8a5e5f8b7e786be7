"""What the connectives and quantifiers mean."""

from __future__ import annotations

import functools
import math
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import hardtanh
from typing_extensions import override

from ..syntax.names import suggestion
from .cardinality import Bounds, log_probability, min_max_count, probability
from .means import (
    Axes,
    Mean,
    log_complement,
    log_power_mean,
    power_mean,
    unbounded_power_mean,
)
from .min_max import extreme_of
from .scalars import one_minus
from .semiring import safe_log

#: What a semantics may declare of its operators. Each licenses some of the planner's rewrites.
Law = Literal[
    "complement",  # ~a is 1 - a, so a negated atom can be read straight from its logit.
    "de_morgan",  # Negation moves inward through &, | and ->.
    "power_means",  # Quantifiers are power means, which can be taken in parts.
    "duality",  # The error that forall averages is ~a, so ~forall is exists ~.
    "product",  # a & b is a product, so a mean of conjunctions is an einsum.
    "min_max",  # a & b is the minimum, so its mean is a weighted mean of its operands.
    "exact",  # It is two-valued logic, so it can evaluate guards too.
]
#: The numbers that the operators work on: truths, their logarithms, or Booleans.
Carrier = Literal["linear", "log", "boolean"]

_JUNCTIONS = ("negate", "conjoin", "disjoin", "conjoin_all", "disjoin_all")
#: The operators that each law speaks of.
_OPERATORS: dict[Law, tuple[str, ...]] = {
    "complement": ("negate",),
    "de_morgan": (*_JUNCTIONS, "implies", "residuum"),
    "power_means": ("forall", "exists", "error", "from_error", "encode", "decode"),
    "product": _JUNCTIONS,
    "min_max": _JUNCTIONS,
}
_OPERATORS["duality"] = ("negate", *_OPERATORS["power_means"])
_OPERATORS["exact"] = ("count", *_OPERATORS["de_morgan"], *_OPERATORS["power_means"])
_USUAL_LAWS: frozenset[Law] = frozenset(["complement", "de_morgan", "power_means", "duality"])


class Semantics:
    """Operators on truths. Subclass it, with at least :meth:`conjoin`, to supply your own.

    >>> class Einstein(Semantics):
    ...     def conjoin(self, a, b):
    ...         return a * b / (1 + (1 - a) * (1 - b))
    >>> Einstein().disjoin(torch.tensor(0.5), torch.tensor(0.5))
    tensor(0.8000)

    The connectives are elementwise and broadcast. :func:`iltn.testing.check_laws` tests them.

    Args:
        residuated: Whether ``a -> b`` is the t-norm's residuum instead of ``~a | b``.
    """

    #: The exponent of the quantifiers where none is stated.
    default_p: ClassVar[float] = 2.0
    carrier: ClassVar[Carrier] = "linear"
    #: The laws that license the planner's rewrites. A subclass loses each law that speaks of an
    #: operator which it overrides, unless it states its ``laws`` again.
    laws: ClassVar[frozenset[Law]] = _USUAL_LAWS

    def __init_subclass__(cls) -> None:
        parent = next(base for base in cls.__mro__[1:] if issubclass(base, Semantics))

        def inherits(name: str) -> bool:
            return getattr(cls, name) is getattr(parent, name)

        if "laws" not in vars(cls):
            cls.laws = frozenset(law for law in cls.laws if all(map(inherits, _OPERATORS[law])))
        # A shortcut for many operands is only as good as the operator that it stands for.
        for name in ("conjoin", "disjoin"):
            if not inherits(name) and inherits(f"{name}_all"):
                setattr(cls, f"{name}_all", getattr(Semantics, f"{name}_all"))

    def __init__(self, *, residuated: bool = False) -> None:
        self.residuated = residuated

    @property
    def name(self) -> str:
        """The name by which text and messages know it."""
        return type(self).__name__.lower()

    @property
    def error_mean(self) -> Mean:
        """The power mean that suits its errors."""
        return unbounded_power_mean if self.carrier == "log" else power_mean

    def negate(self, a: Tensor) -> Tensor:
        """``~a``."""
        return one_minus(a)

    def conjoin(self, a: Tensor, b: Tensor) -> Tensor:
        """``a & b``: the t-norm."""
        raise NotImplementedError(f"{type(self).__name__} must define conjoin")

    def disjoin(self, a: Tensor, b: Tensor) -> Tensor:
        """``a | b``: the dual of the t-norm."""
        return self.negate(self.conjoin(self.negate(a), self.negate(b)))

    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        """The greatest ``c`` for which ``a & c`` is at most ``b``."""
        raise NotImplementedError(f"{type(self).__name__} must define residuum to be residuated")

    def implies(self, a: Tensor, b: Tensor) -> Tensor:
        """``a -> b``."""
        return self.residuum(a, b) if self.residuated else self.disjoin(self.negate(a), b)

    def conjoin_all(self, *operands: Tensor) -> Tensor:
        """``a & b & ...``."""
        return functools.reduce(self.conjoin, operands)

    def disjoin_all(self, *operands: Tensor) -> Tensor:
        """``a | b | ...``."""
        return functools.reduce(self.disjoin, operands)

    def exists(self, truths: Tensor, p: float, mask: Tensor | None = None) -> Tensor:
        """Reduce the last axis of ``truths [..., n]``, counting only where ``mask [..., n]``."""
        return _masked_mean(power_mean, truths, p, mask, 0)

    def forall(self, truths: Tensor, p: float, mask: Tensor | None = None) -> Tensor:
        """Reduce the last axis of ``truths [..., n]``, counting only where ``mask [..., n]``."""
        return self.from_error(_masked_mean(self.error_mean, self.error(truths), p, mask, 0))

    def count(self, true: Tensor, false: Tensor, bounds: Bounds) -> Tensor:
        """The value ``[...]`` of a counting quantifier.

        By default it is the probability that the count of independent members is within bounds.

        Args:
            true: Each member's value, ``[..., n]``. A member that a guard excludes is false.
            false: The value of each member's negation, ``[..., n]``.
            bounds: The counts that are allowed.
        """
        return self.encode(probability(self.decode(true), self.decode(false), bounds))

    def encode(self, truths: Tensor) -> Tensor:
        """Truths in [0, 1] in the form that the operators take."""
        return truths

    def decode(self, values: Tensor) -> Tensor:
        """The inverse of :meth:`encode`."""
        return values

    def error(self, values: Tensor) -> Tensor:
        """How far from true: the loss of a rule, and what ``forall`` averages."""
        return one_minus(values)

    def from_error(self, errors: Tensor) -> Tensor:
        """The inverse of :meth:`error`."""
        return one_minus(errors)

    def __eq__(self, other: object) -> bool:
        if type(self) is not type(other):
            return False
        # A subclass may hold tensors, which == cannot compare.
        plain = all(isinstance(value, int | float | str) for value in vars(self).values())
        return self is other or (plain and vars(self) == vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'residuated=True' if self.residuated else ''})"


class Product(Semantics):
    """``a & b`` is ``a * b``. Its implications are Reichenbach's and, residuated, Goguen's."""

    laws = _USUAL_LAWS | {"product"}

    @override
    def conjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    @override
    def disjoin(self, a: Tensor, b: Tensor) -> Tensor:
        # Exact when either side is 0 or 1, which a + b - a * b is not.
        return a + b * one_minus(a)

    @override
    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        # It is b / a, clipped to 1. Where a <= b, 1 is added to both, so that 0 / 0 never occurs.
        true = one_minus((a.detach() - b.detach()).relu_().sign_())
        return hardtanh((b + true) / (a + true), -1.0, 1.0)


class Lukasiewicz(Semantics):
    """``a & b`` is ``max(a + b - 1, 0)``. Its two implications coincide."""

    laws = _USUAL_LAWS

    @override
    def conjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.relu(a + (b - 1))

    @override
    def disjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return hardtanh(a + b, -1.0, 1.0)

    @override
    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        return self.disjoin(1 - a, b)

    @override
    def conjoin_all(self, *operands: Tensor) -> Tensor:
        # Shifting each operand before it is broadcast saves passes over the large result.
        return torch.relu(sum((operand - 1 for operand in operands[1:]), operands[0]))

    @override
    def count(self, true: Tensor, false: Tensor, bounds: Bounds) -> Tensor:
        """``at least k`` is the sum of the truths less ``k - 1``, clipped to [0, 1]."""
        total, ends = true.sum(-1), (bounds.start, bounds.stop.maximum(bounds.start))
        enough, too_many = (hardtanh(total - (k - 1), 0.0, 1.0) for k in ends)
        return bounds.signed(enough - too_many)


class Godel(Semantics):
    """``a & b`` is ``min(a, b)``. Its implications are Kleene-Dienes' and, residuated, Gödel's."""

    laws = _USUAL_LAWS | {"min_max"}

    @override
    def conjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.minimum(a, b)

    @override
    def disjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.maximum(a, b)

    @override
    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(a > b, b, 1)

    @override
    def conjoin_all(self, *operands: Tensor) -> Tensor:
        return extreme_of(operands, lowest=True)

    @override
    def disjoin_all(self, *operands: Tensor) -> Tensor:
        return extreme_of(operands, lowest=False)

    @override
    def count(self, true: Tensor, false: Tensor, bounds: Bounds) -> Tensor:
        return min_max_count(true, bounds)


class Log(Semantics):
    """Product semantics on the logarithms of truths, so that nothing underflows.

    The connectives and ``exists`` have their product values. The error that ``forall`` averages
    is ``-log truth``, so with the default ``p=1`` the loss is a cross-entropy.
    """

    default_p = 1.0
    carrier = "log"
    laws = _USUAL_LAWS - {"duality"} | {"product"}

    @override
    def negate(self, a: Tensor) -> Tensor:
        return log_complement(a)

    @override
    def conjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    @override
    def disjoin(self, a: Tensor, b: Tensor) -> Tensor:
        top = torch.maximum(a, b).detach()
        false = top == -math.inf
        shift = torch.where(false, 0, top)
        scaled = (a - shift).exp() - (b - shift).exp() * a.expm1()
        return (scaled + false).log() + top

    @override
    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        short = a > b
        return torch.where(short, b, 0) - torch.where(short, a, 0)

    @override
    def exists(self, truths: Tensor, p: float, mask: Tensor | None = None) -> Tensor:
        return _masked_mean(log_power_mean, truths, p, mask, -math.inf)

    @override
    def count(self, true: Tensor, false: Tensor, bounds: Bounds) -> Tensor:
        return log_probability(true, false, bounds)

    @override
    def encode(self, truths: Tensor) -> Tensor:
        return safe_log(truths)

    @override
    def decode(self, values: Tensor) -> Tensor:
        return values.exp()

    @override
    def error(self, values: Tensor) -> Tensor:
        return 0 - values

    @override
    def from_error(self, errors: Tensor) -> Tensor:
        return -errors


class Boolean(Semantics):
    """Exact two-valued logic, in which a truth above 0.5 is true. It has no gradient."""

    carrier = "boolean"
    laws = _USUAL_LAWS | {"product", "exact"}

    @override
    def negate(self, a: Tensor) -> Tensor:
        return ~a if a.dtype == torch.bool else 1 - a

    @override
    def conjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.minimum(a, b)

    @override
    def disjoin(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.maximum(a, b)

    @override
    def residuum(self, a: Tensor, b: Tensor) -> Tensor:
        return self.disjoin(self.negate(a), b)

    @override
    def count(self, true: Tensor, false: Tensor, bounds: Bounds) -> Tensor:
        return bounds.contain(true.sum(-1))

    @override
    def encode(self, truths: Tensor) -> Tensor:
        return truths if truths.dtype == torch.bool else truths > 0.5

    @override
    def decode(self, values: Tensor) -> Tensor:
        return values.to(torch.get_default_dtype())

    @override
    def error(self, values: Tensor) -> Tensor:
        return self.negate(values)

    @override
    def from_error(self, errors: Tensor) -> Tensor:
        return self.negate(errors)


def as_semantics(semantics: str | Semantics, *, residuated: bool = False) -> Semantics:
    """Look a semantics up by name, or pass one through."""
    if isinstance(semantics, Semantics):
        return semantics
    if not isinstance(semantics, str):
        raise TypeError(f"semantics must be a name or a Semantics object, got {semantics!r}")
    known = {kind.__name__.lower(): kind for kind in (Product, Lukasiewicz, Godel, Log, Boolean)}
    name = semantics.lower().replace("ł", "l").replace("ö", "o")
    if name not in known:
        hint = suggestion(name, known)
        raise ValueError(f"unknown semantics {semantics!r}: not one of {', '.join(known)}{hint}")
    return known[name](residuated=residuated)


def _masked_mean(mean: Mean, values: Tensor, p: float, mask: Tensor | None, zero: float) -> Tensor:
    if mask is None:
        return mean(values, Axes((-1,)), p, values.shape[-1])
    return mean(values.masked_fill(~mask, zero), Axes((-1,)), p, mask.sum(-1))
