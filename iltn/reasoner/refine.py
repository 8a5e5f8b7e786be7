"""The first stage of a step: move beliefs towards what the rules allow."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from .problem import Problem


class Refine(nn.Module):
    """A gradient step on satisfaction, taken in log space.

    Each belief is multiplied, for every ground constraint on it, by that constraint's derivative
    raised to ``rate``. Where the derivative is exactly zero, the value is ruled out for good.

    Args:
        rate: The step size to start from. It is a parameter, and is learned.
    """

    def __init__(self, rate: float = 0.25) -> None:
        super().__init__()
        if not 0 < rate < math.inf:
            raise ValueError(f"rate must be positive and finite, got {rate}")
        self.log_rate = nn.Parameter(torch.tensor(math.log(rate)))

    def forward(self, logits: Tensor, problem: Problem) -> Tensor:
        logits = problem.rule_out(logits)
        return problem.normalise(
            torch.addcmul(logits, self.log_rate.exp(), problem.messages(logits))
        )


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

        for _ in range(self.steps):
            truths = problem.truths(logits)
            truths = truths + self.rate * _ascent(problem, truths)
            logits = problem.normalise(problem.layout.map(moved, moved_odds, logits, truths))
        return logits


def _ascent(problem: Problem, truths: Tensor) -> Tensor:
    """The gradient of satisfaction. Samples are summed, so each gets what it would get alone."""

    def total(at: Tensor) -> Tensor:
        return problem.satisfaction(at).sum()

    if problem.first_order:
        truths = truths.detach()
    # torch.func refuses to run under checkpointing, and autograd in most other special modes.
    if problem.checkpointed:
        truths = truths if truths.requires_grad else truths.detach().requires_grad_()
        return torch.autograd.grad(total(truths), truths, create_graph=not problem.first_order)[0]
    return torch.func.grad(total)(truths)  # type: ignore[no-any-return]
