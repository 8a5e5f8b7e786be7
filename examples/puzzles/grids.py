"""Grids as tensors: values count from 0, and -1 is a blank."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def clue_logits(clues: Tensor) -> Tensor:
    """Logits ``[..., n, n, n]`` in which each of ``clues [..., n, n]`` rules the other values out.

    >>> clue_logits(torch.tensor([[1, -1], [-1, -1]]))[0]
    tensor([[-inf, 0.],
            [0., 0.]])
    """
    values = torch.arange(clues.shape[-1], device=clues.device)
    ruled_out = (clues[..., None] >= 0) & (clues[..., None] != values)
    return torch.zeros(ruled_out.shape, device=clues.device).masked_fill_(ruled_out, -math.inf)


def keeps_clues(answers: Tensor, clues: Tensor) -> Tensor:
    """Which of ``answers [B, n, n]`` agree with all their ``clues [B, n, n]``."""
    return ((answers == clues) | (clues < 0)).flatten(1).all(1)
