"""The second stage of a step: lean towards one value of each variable."""

from __future__ import annotations

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from ..logic.algebra.scalars import scalar
from .problem import Problem

# A belief this small takes no part in the mixture's ratio, which keeps -inf out of it.
_LEAST_LOG = -1e4


class Commit(nn.Module):
    """Mix the beliefs with a Gumbel-softmax sample of them.

    There is no noise in evaluation mode, so at temperature 1 this stage then changes nothing.

    Args:
        mix: The sample's share of the mixture, from 0 up to but not including 1.
        temperature: The sample's temperature. Assign to the attribute to anneal it.
        base: Whether the rest of the mixture is the refined beliefs or, as in the paper, those
            from before the step.
    """

    _temperature: Tensor

    def __init__(
        self,
        mix: float = 0.1,
        temperature: float = 1.0,
        base: Literal["refined", "previous"] = "refined",
    ) -> None:
        super().__init__()
        if not 0 <= mix < 1:
            raise ValueError(f"mix must be at least 0 and below 1, got {mix}")
        if base not in ("refined", "previous"):
            raise ValueError(f"base must be 'refined' or 'previous', got {base!r}")
        self.mix, self.base = mix, base
        # A buffer, so that annealing is saved with the model and does not recompile a step.
        self.register_buffer("_temperature", torch.ones(()))
        self.temperature = temperature

    @property
    def temperature(self) -> float:
        return float(self._temperature)

    @temperature.setter
    def temperature(self, value: float) -> None:
        if not 0 < value < math.inf:
            raise ValueError(f"temperature must be positive and finite, got {value}")
        self._temperature = torch.full_like(self._temperature, value)

    def forward(
        self, refined: Tensor, previous: Tensor, noise: Tensor | None, problem: Problem
    ) -> Tensor:
        """The next beliefs. All tensors are ``[atoms, B]``; ``noise`` is added to the logits."""
        if not self.mix:
            return refined

        def mixture(kept: Tensor, logits: Tensor, noise: Tensor | None = None) -> Tensor:
            finite = logits.clamp(min=_LEAST_LOG)
            drawn = finite if noise is None else finite + noise
            sample = (drawn / self._temperature).log_softmax(1)
            ratio = sample - (finite if self.base == "refined" else kept.clamp(min=_LEAST_LOG))
            odds, rest = math.log(self.mix / (1 - self.mix)), math.log(1 - self.mix)
            return kept + softplus(ratio.add_(scalar(odds, ratio))).add_(scalar(rest, ratio))

        def on_log_odds(kept: Tensor, logits: Tensor, noise: Tensor | None = None) -> Tensor:
            sides = [logsigmoid(torch.stack([-z, z], 1)) for z in (kept, logits)]
            on_true = None if noise is None else torch.stack([torch.zeros_like(noise), noise], 1)
            return mixture(sides[0], sides[1], on_true).diff(dim=1).squeeze(1)

        tensors = [refined if self.base == "refined" else previous, refined]
        return problem.atoms.map(
            mixture, on_log_odds, *tensors, *([] if noise is None else [noise])
        )
