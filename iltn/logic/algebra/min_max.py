"""The minimum and the maximum of tensors, with a gradient that ties share equally."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..modes import is_plain_eager, may_differentiate
from .means import SMALL


def extreme_and_hits(operands: Sequence[Tensor], lowest: bool) -> tuple[Tensor, list[Tensor]]:
    """The minimum or maximum of detached operands, and for each a 1 wherever it equals that."""
    extreme = functools.reduce(torch.minimum if lowest else torch.maximum, operands)
    # Comparing into floats is several times faster than into Booleans, but no transform allows it.
    if is_plain_eager():
        return extreme, [torch.eq(a, extreme, out=torch.empty_like(extreme)) for a in operands]
    return extreme, [(a == extreme).to(extreme.dtype) for a in operands]


def extreme_of(operands: Sequence[Tensor], lowest: bool) -> Tensor:
    """The minimum or the maximum, with a gradient that tied operands share equally.

    A chain of ``torch.minimum`` would halve it at each link, so that order would matter.
    """
    if not may_differentiate() or (len(operands) == 2 and not _worth_blending(*operands)):
        return functools.reduce(torch.minimum if lowest else torch.maximum, operands)
    if len(operands) == 2:
        # A blend whose share is 0 or 1, or a half at a tie, has the same value and gradient.
        first, second = operands if lowest else operands[::-1]
        share = (first.detach() - second.detach()).sign_().add_(1).mul_(0.5)
        return torch.lerp(operands[0], operands[1], share)
    extreme, hits = extreme_and_hits([operand.detach() for operand in operands], lowest)
    change = hits[0] * (operands[0] - operands[0].detach())
    for hit, operand in zip(hits[1:], operands[1:], strict=True):
        change = torch.addcmul(change, hit, operand - operand.detach())
    return torch.addcdiv(extreme, change, sum(hits[1:], hits[0]))


def _worth_blending(a: Tensor, b: Tensor) -> bool:
    """The backward pass of ``torch.minimum`` goes through Booleans, six times slower on a CPU."""
    return a.dtype == b.dtype and a.is_floating_point() and max(a.numel(), b.numel()) > SMALL
