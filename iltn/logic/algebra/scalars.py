"""Constants kept as tensors. Turning a number into one doubles the time of a small call."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from ..modes import ordinary_tensors


def scalar(number: float, like: Tensor) -> Tensor | float:
    """A number for arithmetic with a tensor, in the form that costs least."""
    # A compiler or a tensor subclass is better served by the number.
    if torch.compiler.is_compiling() or type(like) is not Tensor:
        return number
    return _kept(number, like.dtype)


def one_minus(values: Tensor) -> Tensor:
    """``1 - values``."""
    return scalar(1, values) - values


@functools.lru_cache(256)
def _kept(number: float, dtype: torch.dtype) -> Tensor | float:
    if dtype not in (torch.float32, torch.float64):
        return number
    with ordinary_tensors():
        return torch.tensor(number, dtype=dtype)
