"""The third stage of a step: a learned guess at whether a sample needs more steps."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .problem import Problem


class Halt(nn.Module):
    """A two-layer network on pooled beliefs. A sample halts once its output is above zero.

    It reads how sure the variables are and how much that moved, so one head serves problems of
    any size. Until :func:`~iltn.halting_loss` has trained it, it never halts.

    Args:
        hidden: The width of the hidden layer.
    """

    def __init__(self, hidden: int = 32) -> None:
        super().__init__()
        output = nn.Linear(hidden, 1)
        self.head = nn.Sequential(nn.Linear(4, hidden), nn.Tanh(), output)
        # The weights sum to less than the bias, so the untrained output is negative.
        nn.init.uniform_(output.weight, -1 / hidden, 1 / hidden)
        nn.init.constant_(output.bias, -1.5)

    def forward(self, logits: Tensor, previous: Tensor, problem: Problem) -> Tensor:
        """The logit ``[B]`` of halting, from the beliefs ``[atoms, B]`` after and before a step."""
        # Detached, or the beliefs would learn to look finished.
        now, before = (problem.layout.confidence(z.detach()) for z in (logits, previous))
        doubt = 1 - now
        pooled = [
            doubt.mean(0),
            doubt.amax(0),
            (doubt * doubt).mean(0),
            (now - before).abs().mean(0),
        ]
        # On a log scale, since the last few doubtful variables are what matters.
        features = (torch.stack(pooled, -1) + 1e-3).log() / 2 + 1.5
        dtype = next(self.head.parameters()).dtype
        return self.head(features.to(dtype)).squeeze(-1).to(logits.dtype)  # type: ignore[no-any-return]
