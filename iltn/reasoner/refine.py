"""The first stage of a step: move beliefs towards what the rules allow."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from ..logic.modes import pull_back
from .problem import Problem


class Refine(nn.Module):
    """Unit propagation, and then a step of damped belief propagation.

    Each ground constraint tells its atoms how much likelier it is to hold with them than without.
    It remembers what it sent, so beliefs tend to the rules' marginals and do not sharpen for ever.

    Args:
        rate: The share of the way to its new value that a message on a cycle of rules moves in
            a step. It is a parameter, and is learned. Above 1 it counts as 1.
    """

    def __init__(self, rate: float = 0.5) -> None:
        super().__init__()
        if not 0 < rate < math.inf:
            raise ValueError(f"rate must be positive and finite, got {rate}")
        self.log_rate = nn.Parameter(torch.tensor(math.log(rate)))

    def forward(self, logits: Tensor, problem: Problem) -> Tensor:
        logits = problem.rule_out(logits)
        change = problem.update_messages(
            problem.normalise(logits), self.log_rate.clamp(max=0).exp()
        )
        return problem.normalise(logits + change)


class GradientRefine(nn.Module):
    """The paper's refinement: plain gradient descent on one minus the knowledge base's truth.

    Beliefs are probabilities here. After each step they are clipped and normalised.

    Args:
        steps: How many gradient steps make one refinement.
        rate: Their size.
    """

    def __init__(self, steps: int = 3, rate: float = 0.1) -> None:
        super().__init__()
        self.steps, self.rate = steps, rate

    def forward(self, logits: Tensor, problem: Problem) -> Tensor:
        def moved(block: Tensor, truths: Tensor) -> Tensor:
            return truths.clamp(min=1e-12).log().masked_fill(block == -math.inf, -math.inf)

        def moved_odds(block: Tensor, truths: Tensor) -> Tensor:
            return torch.where(block.isinf(), block, truths.clamp(1e-6, 1 - 1e-6).logit())

        def total(truths: Tensor) -> Tensor:
            return problem.satisfaction(truths).sum()  # So each sample gets what it would alone.

        for _ in range(self.steps):
            truths = problem.truths(logits)
            truths = truths + self.rate * pull_back(total, [truths], truths.new_ones(()))[0]
            logits = problem.normalise(problem.atoms.map(moved, moved_odds, logits, truths))
        return logits
