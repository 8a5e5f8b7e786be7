"""The third stage of a step: a learned guess at whether a sample needs more steps."""

from __future__ import annotations

from collections.abc import Sequence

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
        return self.along([previous, logits], problem)[0]

    def along(self, beliefs: Sequence[Tensor], problem: Problem) -> Tensor:
        """The logits ``[steps, B]`` after each of some successive beliefs but the first."""
        # Detached, or the beliefs would learn to look finished.
        sure = torch.stack([problem.atoms.confidence(logits.detach()) for logits in beliefs])
        variables: Tensor | int = sure.shape[1]
        if problem.grounded.padding is not None:
            padding = problem.atoms.map(
                lambda rows: rows[:, :1], lambda rows: rows, problem.grounded.padding
            )
            sure, variables = sure.masked_fill(padding, 1), (~padding).sum(0).clamp(min=1)
        doubt = 1 - sure[1:]
        pooled = [
            doubt.sum(1) / variables,
            doubt.amax(1),
            (doubt * doubt).sum(1) / variables,
            sure.diff(dim=0).abs().sum(1) / variables,
        ]
        # On a log scale, since the last few doubtful variables are what matters.
        features = (torch.stack(pooled, -1) + 1e-3).log() / 2 + 1.5
        dtype = next(self.head.parameters()).dtype
        return self.head(features.to(dtype)).squeeze(-1).to(sure.dtype)  # type: ignore[no-any-return]
