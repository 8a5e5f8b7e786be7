"""Sums of products, as probabilities or as their logarithms, so that a scan is written once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# The least weight that one message gives a value, next to 1 for the best. Only elimination may
# call a value impossible, so evidence is never lost to rounding.
MESSAGE_FLOOR = 1e-2


class Semiring(NamedTuple):
    """Addition and multiplication of weights.

    ``total`` adds along an axis, and ``collect`` adds ``[B, n]`` weights into numbered bins.
    """

    zero: float
    one: float
    times: Callable[[Tensor, Tensor], Tensor]
    plus: Callable[[Tensor, Tensor], Tensor]
    total: Callable[[Tensor, int], Tensor]
    collect: Callable[[Tensor, Tensor, int], Tensor]


def safe_log(weights: Tensor) -> Tensor:
    """``log``, whose derivatives at zero are zero and not NaN."""
    empty = weights <= 0
    return weights.masked_fill(empty, 1.0).log().masked_fill(empty, -math.inf)


def log_odds(if_true: Tensor, if_false: Tensor) -> Tensor:
    """The finite push on a logit from a constraint's satisfaction with the atom true and false."""
    scale = (if_true + if_false).clamp(min=1e-12)
    return ((if_true / scale + MESSAGE_FLOOR) / (if_false / scale + MESSAGE_FLOOR)).log()


def _log_total(logs: Tensor, axis: int) -> Tensor:
    # torch's own logsumexp and logaddexp have NaN derivatives where an operand is -inf.
    peak = logs.detach().amax(axis, keepdim=True).nan_to_num(neginf=0.0)
    return safe_log((logs - peak).exp().sum(axis)) + peak.squeeze(axis)


def _log_plus(left: Tensor, right: Tensor) -> Tensor:
    return _log_total(torch.stack([left, right]), 0)


def _collect(weights: Tensor, bins: Tensor, count: int) -> Tensor:
    return weights.new_zeros(len(weights), count).scatter_add(1, bins, weights)


def _log_collect(logs: Tensor, bins: Tensor, count: int) -> Tensor:
    empty = logs.new_full((len(logs), count), -math.inf)
    peak = empty.scatter_reduce(1, bins, logs.detach(), "amax").nan_to_num(neginf=0.0)
    return safe_log(_collect((logs - peak.gather(1, bins)).exp(), bins, count)) + peak


def _any_collect(weights: Tensor, bins: Tensor, count: int) -> Tensor:
    return _collect(weights, bins, count).sign()


PROBABILITY = Semiring(0.0, 1.0, torch.mul, torch.add, torch.sum, _collect)
LOG = Semiring(-math.inf, 0.0, torch.add, _log_plus, _log_total, _log_collect)
POSSIBILITY = Semiring(0.0, 1.0, torch.mul, torch.maximum, torch.amax, _any_collect)
