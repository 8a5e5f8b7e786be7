"""Sums of products as einsums, which never make the table of all tuples.

A power of a product is a product of powers, so under product semantics a quantifier over a
conjunction is a sum of products, and so is ``forall`` over a clause, through its errors.
"""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..algebra.means import power
from ..devices import full_precision, widest
from .values import Axis, Value, arrange, union

#: Above these exponents, products of powers underflow enough to matter in float32 and float64.
MAX_P_FLOAT32, MAX_P = 4, 16


class Contraction(NamedTuple):
    """An einsum in pairwise steps: which operands each takes off the list, and its equation."""

    steps: tuple[tuple[tuple[int, ...], str], ...]
    #: For each factor, the axes that are summed over.
    summed: tuple[tuple[int, ...], ...]
    #: For each factor, where its other axes go in the result.
    rescale: tuple[tuple[int | None, ...], ...]
    largest: int


def plan_contraction(factors: Sequence[Value], kept: Sequence[Axis]) -> Contraction:
    """Choose the order in which to multiply the factors and sum out all but the kept axes."""
    import opt_einsum

    letters = dict(zip(union(factors), string.ascii_letters, strict=False))
    terms = ["".join(letters[axis] for axis in factor.axes) for factor in factors]
    result = "".join(letters[axis] for axis in kept)
    sizes = {letter: axis.about for axis, letter in letters.items()}
    shapes = [tuple(max(sizes[letter], 2) for letter in term) for term in terms]
    path, _ = opt_einsum.contract_path(f"{','.join(terms)}->{result}", *shapes, shapes=True)
    steps, largest = [], 0
    for chosen in path:
        taken = tuple(sorted(chosen, reverse=True))
        operands = [terms.pop(place) for place in taken]
        wanted = result + "".join(terms)
        output = "".join(sorted(set("".join(operands)) & set(wanted))) if terms else result
        steps.append((taken, f"{','.join(operands)}->{output}"))
        terms.append(output)
        largest = max(largest, math.prod(sizes[letter] for letter in output))
    summed, rescale = [], []
    for factor in factors:
        left = [axis for axis in factor.axes if axis in kept]
        summed.append(tuple(dim for dim, axis in enumerate(factor.axes) if axis not in kept))
        rescale.append(tuple(left.index(axis) if axis in left else None for axis in kept))
    return Contraction(tuple(steps), tuple(summed), tuple(rescale), largest)


def _sum_product(plan: Contraction, factors: Sequence[Tensor]) -> Tensor:
    dtype = functools.reduce(torch.promote_types, [factor.dtype for factor in factors])
    pending = [factor.to(dtype) for factor in factors]
    with full_precision(pending[0].device):
        for taken, equation in plan.steps:
            pending.append(torch.einsum(equation, *[pending.pop(place) for place in taken]))
    return pending[0]


def _tops(plan: Contraction, factors: Sequence[Tensor]) -> list[Tensor]:
    """Each factor's maximum over its summed axes, which are kept with size 1."""
    return [
        (f.amax(dims, keepdim=True) if f.numel() else f.sum(dims, keepdim=True)) if dims else f
        for f, dims in zip([factor.detach() for factor in factors], plan.summed, strict=True)
    ]


def _as_result(plan: Contraction, scales: Sequence[Tensor]) -> list[Tensor]:
    return [
        arrange(scale.squeeze(dims), sources)
        for scale, dims, sources in zip(scales, plan.summed, plan.rescale, strict=True)
    ]


def einsum_any(plan: Contraction, *factors: Tensor) -> Tensor:
    """Whether all the Boolean factors hold together somewhere."""
    return _sum_product(plan, [factor.float() for factor in factors]) > 0


def einsum_mean(plan: Contraction, p: float, count: float, *factors: Tensor) -> Tensor:
    """The power mean of the product of the factors, as :func:`power_mean` gives it."""
    dtype = functools.reduce(torch.promote_types, [factor.dtype for factor in factors])
    wide = [widest(f) if p > MAX_P_FLOAT32 else f.to(dtype) for f in factors]
    if p == 1:
        return _sum_product(plan, wide) / count
    scales = [top + (top == 0) for top in _tops(plan, wide)]
    total = _sum_product(plan, [power(f / s, p) for f, s in zip(wide, scales, strict=True)]) / count
    dead = total < torch.finfo(total.dtype).tiny
    mean = (total + dead).pow(1 / p) * ~dead
    return functools.reduce(torch.mul, _as_result(plan, scales), mean).to(dtype)


def einsum_log_mean(plan: Contraction, p: float, count: float, *logs: Tensor) -> Tensor:
    """The same from logarithms. It is NaN where even the widest float has underflowed."""
    dtype = functools.reduce(torch.promote_types, [log.dtype for log in logs])
    wide = [widest(log) for log in logs]
    shifts = [top.nan_to_num(neginf=0.0) for top in _tops(plan, wide)]
    total = _sum_product(plan, [((f - s) * p).exp() for f, s in zip(wide, shifts, strict=True)])
    dead = total < torch.finfo(total.dtype).tiny ** 0.45
    mean = sum(_as_result(plan, shifts), ((total + dead) / count).log() / p)
    lost = einsum_any(plan, *[log > -math.inf for log in logs])
    return torch.where(dead, torch.where(lost, math.nan, -math.inf), mean).to(dtype)
