"""Sums of products, as probabilities or as their logarithms, so that a scan is written once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# The least weight that one message gives a value, next to 1 for the best. Only propagation may
# call a value impossible, so evidence is never lost to rounding.
MESSAGE_FLOOR = 1e-2


class Semiring(NamedTuple):
    """Addition and multiplication of weights.

    ``total`` adds along an axis, and ``collect`` adds ``[B, n]`` weights into numbered bins.
    """

    zero: float
    one: float
    times: Callable[[Tensor, Tensor], Tensor]
    total: Callable[[Tensor, int], Tensor]
    collect: Callable[[Tensor, Tensor, int], Tensor]


def safe_log(weights: Tensor) -> Tensor:
    """``log``, with no derivative at zero, or so near to it that the derivative could overflow."""
    small = weights < 2**16 * torch.finfo(weights.dtype).tiny
    return torch.where(small, weights.detach().relu().log(), weights.masked_fill(small, 1.0).log())


def smoothed(beliefs: Tensor) -> Tensor:
    """Beliefs kept off zero, so that even a confident one that breaks a rule is pushed."""
    return beliefs + 1e-12


def floored(log_weights: Tensor, axis: int, floor: float = MESSAGE_FLOOR) -> Tensor:
    """A message: finite log-shares, from the log-weights of the values along an axis.

    Only their ratios count, so a constraint that is far from holding pushes as hard as any.
    """
    peak = log_weights.detach().amax(axis, keepdim=True).nan_to_num(neginf=0.0)
    weights = (log_weights - peak).exp()
    return (weights / weights.sum(axis, keepdim=True).clamp(min=0.5) + floor).log()


def _log_of_scaled(total: Tensor) -> Tensor:
    """``log`` of a sum whose greatest term is 1, or else of an empty one."""
    return total.clamp(min=0.5).log()


def _log_total(logs: Tensor, axis: int) -> Tensor:
    # torch's own logsumexp and logaddexp have NaN derivatives where an operand is -inf.
    peak = logs.detach().amax(axis, keepdim=True)
    return _log_of_scaled((logs - peak.nan_to_num()).exp().sum(axis)) + peak.squeeze(axis)


def _log2_total(logs: Tensor, axis: int) -> Tensor:
    peak = logs.amax(axis, keepdim=True).clamp_(min=torch.finfo(logs.dtype).min)
    return (logs - peak).exp2_().sum(axis, keepdim=True).log2_().add_(peak).squeeze(axis)


def _collect(weights: Tensor, bins: Tensor, count: int) -> Tensor:
    return weights.new_zeros(weights.shape[0], count).scatter_add(1, bins, weights)


def _log_collect(logs: Tensor, bins: Tensor, count: int) -> Tensor:
    empty = logs.new_full((logs.shape[0], count), -math.inf)
    peak = empty.scatter_reduce(1, bins, logs.detach(), "amax")
    scaled = (logs - peak.nan_to_num().gather(1, bins)).exp()
    return _log_of_scaled(_collect(scaled, bins, count)) + peak


def _log2_collect(logs: Tensor, bins: Tensor, count: int) -> Tensor:
    return _log_collect(logs * math.log(2), bins, count) / math.log(2)


def _best_collect(logs: Tensor, bins: Tensor, count: int) -> Tensor:
    return logs.new_full((logs.shape[0], count), -math.inf).scatter_reduce(1, bins, logs, "amax")


def _any_collect(weights: Tensor, bins: Tensor, count: int) -> Tensor:
    return _collect(weights, bins, count).sign()


PROBABILITY = Semiring(0.0, 1.0, torch.mul, torch.sum, _collect)
LOG = Semiring(-math.inf, 0.0, torch.add, _log_total, _log_collect)
POSSIBILITY = Semiring(0.0, 1.0, torch.mul, torch.amax, _any_collect)
#: Logarithms to base 2. Its total is quicker than that of ``LOG``, and not for autograd.
LOG2 = Semiring(-math.inf, 0.0, torch.add, _log2_total, _log2_collect)
#: The logarithm of the greatest product, as in Viterbi's algorithm.
BEST = Semiring(-math.inf, 0.0, torch.add, torch.amax, _best_collect)
