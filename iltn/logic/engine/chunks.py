"""Reducing a table of tuples slice by slice, forward and backward, without ever holding it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import override

from ..algebra.means import Axes, Mean
from ..modes import pull_back
from .program import TensorProgram
from .values import common_shape

#: A slice has about this many entries: few enough for a CPU's cache, or enough to fill a GPU.
CPU_CHUNK, GPU_CHUNK = 2**17, 2**24
#: Compiled code has a copy of the steps for each slice, so it gets few slices.
COMPILED_SLICES = 8
#: The most tuples that one quantifier may run through.
MAX_TUPLES = 2**37


class Reduction(NamedTuple):
    """The mean over ``dims`` (from the end) of what an elementwise ``kernel`` gives."""

    kernel: TensorProgram
    mean: Mean
    dims: tuple[int, ...]
    p: float
    tuples: float

    def whole(self, *leaves: Tensor) -> Tensor:
        """Reduce in one piece."""
        return self.mean(self.kernel.run(leaves)[0], Axes(self.dims), self.p, self.tuples)


def require_time(tuples: int) -> None:
    """Refuse a reduction that would run for many minutes."""
    if tuples > MAX_TUPLES:
        raise ValueError(
            f"it runs through {tuples:,} tuples, and the limit is {MAX_TUPLES:,}; "
            "use fewer variables, smaller domains, or Facts as a premise"
        )


def chunk_size(like: Tensor) -> int:
    """About how many entries a slice should have on a tensor's device."""
    return CPU_CHUNK if like.is_cpu else GPU_CHUNK


def spans(size: int, width: int) -> list[tuple[int, int]]:
    """The start and the length of each slice of an axis."""
    return [(start, min(width, size - start)) for start in range(0, size, width)]


def reduce_in_chunks(reduction: Reduction, *leaves: Tensor) -> Tensor:
    """Run a reduction on aligned leaves, in slices where that saves memory."""
    shape = common_shape(leaves)
    tuples, dims = math.prod(shape), reduction.dims
    chunk = chunk_size(leaves[0])
    compiling = torch.compiler.is_compiling()
    if compiling:
        chunk = max(4 * chunk, tuples // COMPILED_SLICES + 1)
    # Slicing the only reduced axis would leave nothing to reduce within a slice.
    choices = [dim for dim in range(-len(shape), 0) if (dim,) != dims and shape[dim] > 1]
    if (
        tuples <= 4 * chunk
        or not choices
        or (not compiling and _has_parameters(reduction.kernel, leaves))
    ):
        return reduction.whole(*leaves)
    require_time(tuples)
    # The outermost axis that is long enough keeps each slice contiguous.
    long_enough = [dim for dim in choices if tuples <= chunk * shape[dim]]
    dim = long_enough[0] if long_enough else max(choices, key=lambda dim: shape[dim])
    width = max(
        1, math.ceil(chunk * shape[dim] / tuples) if compiling else chunk * shape[dim] // tuples
    )
    inner = tuple(other for other in dims if other != dim)
    inner_count = math.prod([shape[other] for other in inner])
    narrower = Reduction(reduction.kernel, reduction.mean, inner, reduction.p, inner_count)
    part = narrower if dim in dims else reduction
    nested = tuples // shape[dim] > 16 * chunk
    function = (lambda *slices: reduce_in_chunks(part, *slices)) if nested else part.whole
    result_dim = dim + sum(other > dim for other in inner)
    slicing = _Slicing(function, dim, result_dim, shape[dim], width)
    # The compiler fuses each slice's steps, and decides for itself what to compute again.
    if compiling:
        result = torch.cat([function(*slices) for slices in slicing.slices(leaves)], result_dim)
    else:
        result = _Sliced.apply(slicing, *leaves)  # type: ignore[no-untyped-call]
    if dim not in dims:
        return result
    return reduction.mean(result, Axes((result_dim,)), reduction.p, reduction.tuples / inner_count)


def _has_parameters(kernel: TensorProgram, leaves: Sequence[Tensor]) -> bool:
    """Whether a user's operators hold trainable tensors, which slices would not train."""
    corners = [leaf.detach()[(slice(1),) * leaf.dim()] for leaf in leaves]
    return bool(kernel.run(corners)[0].requires_grad)


class Assembly:
    """Joins the results of slices along ``dim``, or adds them up if that axis has ``size`` 1.

    Each goes into the whole at once. Kept in a list, they would pin the freed slices between
    them in the heap, and a process would grow by as much as the table that slicing avoids.
    """

    whole: Tensor

    def __init__(self, dim: int, size: int) -> None:
        self.dim, self.size = dim, size

    def add(self, span: tuple[int, int], part: Tensor) -> None:
        """Take the next slice's result."""
        if span[0] == 0:
            shape = list(part.shape)
            shape[self.dim] = self.size
            self.whole = part.new_zeros(shape)
        (self.whole if self.size == 1 else self.whole.narrow(self.dim, *span)).add_(part)


class _Slicing:
    """A function to run on slices along ``dim``, whose results lie along ``result_dim``."""

    def __init__(
        self, function: Callable[..., Tensor], dim: int, result_dim: int, size: int, width: int
    ) -> None:
        self.function = function
        self.dim, self.result_dim = dim, result_dim
        self.size, self.spans = size, spans(size, width)

    def slices(self, leaves: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        for span in self.spans:
            yield [x.narrow(self.dim, *span) if x.shape[self.dim] > 1 else x for x in leaves]

    def of_some(self, leaves: Sequence[Tensor], places: Sequence[int]) -> Callable[..., Tensor]:
        """The function of the leaves at these places alone."""

        def partial(*chosen: Tensor) -> Tensor:
            changed = dict(zip(places, chosen, strict=True))
            return self.function(*[changed.get(place, x) for place, x in enumerate(leaves)])

        return partial


class _Sliced(torch.autograd.Function):
    """Keeps only the leaves, and computes each slice again for its derivative.

    ``torch.utils.checkpoint`` would do the same, but fails under ``torch.func``.
    """

    generate_vmap_rule = True

    @staticmethod
    @override
    def forward(slicing: _Slicing, *leaves: Tensor) -> Tensor:
        result = Assembly(slicing.result_dim, slicing.size)
        for span, slices in zip(slicing.spans, slicing.slices(leaves), strict=True):
            result.add(span, slicing.function(*slices))
        return result.whole

    @staticmethod
    @override
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.slicing = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    @override
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        slicing, leaves = ctx.slicing, ctx.saved_tensors
        places = [place for place, needs in enumerate(ctx.needs_input_grad[1:]) if needs]
        parts = {place: Assembly(slicing.dim, leaves[place].shape[slicing.dim]) for place in places}
        for span, slices in zip(slicing.spans, slicing.slices(leaves), strict=True):
            chosen = [slices[place] for place in places]
            upstream = gradient.narrow(slicing.result_dim, *span)
            found = pull_back(slicing.of_some(slices, places), chosen, upstream)
            for place, part in zip(places, found, strict=True):
                parts[place].add(span, part)
        return None, *[parts[i].whole if i in parts else None for i in range(len(leaves))]

    @staticmethod
    @override
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor:
        slicing, leaves = ctx.slicing, ctx.saved_tensors
        moving = {
            place: tangent
            for place, tangent in enumerate(tangents)
            if tangent is not None and leaves[place].is_floating_point()
        }
        parts = []
        changes = slicing.slices(list(moving.values()))
        for slices, change in zip(slicing.slices(leaves), changes, strict=True):
            chosen = tuple(slices[place] for place in moving)
            function = slicing.of_some(slices, list(moving))
            parts.append(torch.func.jvp(function, chosen, tuple(change))[1])
        return torch.cat(parts, slicing.result_dim)
