"""Ready predicates over embeddings, and rules' weights and costs that are learned."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from typing_extensions import override

from .algebra.means import Axes, power_mean

_CACHED_ENTRIES = 2**19


class MLP(nn.Module):
    """A predicate over embeddings: a perceptron on their concatenation, which gives logits.

    >>> people = nn.Embedding(5, 64).weight
    >>> MLP(arity=2)(people[:, None], people[None, :]).shape
    torch.Size([5, 5])

    Its first layer is applied to each argument before they are paired, so ``n`` members cost
    that layer ``n`` products and not ``n ** arity``.

    Args:
        arity: How many arguments it takes.
        dim: The width of every argument, or of each.
        hidden: The widths of the hidden layers, which use ELU.
        classes: If given, it has that many outputs, for use in a :class:`Classifier`.
    """

    #: Arguments come as ``[..., width]`` with axes that broadcast, and not as one row a tuple.
    broadcasts = True

    def __init__(
        self,
        arity: int = 1,
        dim: int | Sequence[int] = 64,
        hidden: Sequence[int] = (64,),
        classes: int | None = None,
    ) -> None:
        super().__init__()
        self.widths = [dim] * arity if isinstance(dim, int) else list(dim)
        if arity < 1 or len(self.widths) != arity:
            raise ValueError(f"expected a width for each of {arity} arguments, got {self.widths}")
        self.classes = classes
        sizes = [sum(self.widths), *hidden, classes or 1]
        self.first = nn.Linear(sizes[0], sizes[1])
        self.rest = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes[1:]))

    @override
    def forward(self, *arguments: Tensor) -> Tensor:
        """Logits ``[...]``, or ``[..., classes]``, of arguments ``[..., width]``."""
        widths = [argument.shape[-1] for argument in arguments]
        if widths != self.widths:
            raise ValueError(f"this MLP takes embeddings of widths {self.widths}, got {widths}")
        weights = self.first.weight.split(self.widths, 1)
        first = nn.functional.linear(arguments[0], weights[0], self.first.bias)
        terms = [first, *map(nn.functional.linear, arguments[1:], weights[1:])]
        outputs = [self._after_first(part) for part in _in_slices(terms)]
        logits = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return logits if self.classes else logits.squeeze(-1)

    def _after_first(self, terms: Sequence[Tensor]) -> Tensor:
        hidden = sum(terms[1:], terms[0])
        for layer in self.rest:
            hidden = layer(nn.functional.elu(hidden, inplace=True))
        return hidden


def _in_slices(terms: Sequence[Tensor]) -> Iterable[Sequence[Tensor]]:
    """Terms that broadcast, cut along their first axis so that each sum stays in a CPU's cache."""
    if not terms[0].is_cpu or torch.compiler.is_compiling() or len({t.dim() for t in terms}) > 1:
        return [terms]
    rows, *others = map(max, zip(*[term.shape for term in terms], strict=True))
    width = max(_CACHED_ENTRIES // max(math.prod(others), 1), 1)
    if rows <= 4 * width or len(others) < 2 or len(terms) < 2:
        return [terms]
    parts = [term.split(width) if len(term) > 1 else itertools.repeat(term) for term in terms]
    return zip(*parts, strict=False)


class Similarity(nn.Module):
    """Fuzzy equality, ``exp(-sharpness * distance)``, for regression and clustering.

    It returns the logarithm, so that under log semantics even distant points keep a gradient.

    >>> Similarity()(torch.zeros(2), torch.tensor([3.0, 4.0]))
    tensor(-5.)
    """

    broadcasts = True

    def __init__(self, sharpness: float = 1.0) -> None:
        super().__init__()
        if not 0 < sharpness < math.inf:
            raise ValueError(f"sharpness must be positive and finite, got {sharpness}")
        self.sharpness = sharpness

    @override
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """Log-truths ``[...]`` from the Euclidean distance of points ``[..., width]``."""
        if a.shape[-1] != b.shape[-1] and 1 not in (a.shape[-1], b.shape[-1]):
            raise ValueError(f"points of widths {a.shape[-1]} and {b.shape[-1]} have no distance")
        gaps = (a - b).abs()
        wide = gaps.to(torch.promote_types(gaps.dtype, torch.float32))
        return power_mean(wide, Axes((-1,)), 2, 1) * -self.sharpness


class LearnedWeight(nn.Module):
    """A rule's weight as a parameter. It is kept as a logarithm, so it stays positive."""

    def __init__(self, start: float = 1.0) -> None:
        super().__init__()
        if not 0 < start < math.inf:
            raise ValueError(f"a learned weight must start positive and finite, got {start}")
        self.log_weight = nn.Parameter(torch.tensor(math.log(start)))

    @override
    def forward(self) -> Tensor:
        """The weight, as a scalar."""
        return self.log_weight.exp()


class LearnedCost(nn.Module):
    """What each broken instance of a soft rule costs, as a parameter. It may become negative.

    >>> LearnedCost(2.0)().item()
    2.0
    """

    def __init__(self, start: float = 1.0) -> None:
        super().__init__()
        if not math.isfinite(start):
            raise ValueError(f"a learned cost must start finite, got {start}")
        self.cost = nn.Parameter(torch.tensor(float(start)))

    @override
    def forward(self) -> Tensor:
        """The cost in nats, as a scalar."""
        return self.cost
