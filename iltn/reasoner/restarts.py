"""How a learned stage seeks a valid answer: in attempts, with a restart between them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .learned import LearnedRefine
from .loop import Refiner
from .problem import Problem

#: Logits are multiplied by a gain that rises to this in the first attempt.
_FIRST_GAIN = 1.8
#: And in later attempts to one of these, in turn. Above 2 it outweighs the stage's halving, and
#: forces a choice among answers that are equally likely. That hinders where there is only one.
_LATER_GAINS = (1.4, 2.4, 1.4, 1.4)
#: The share of the first attempt that passes before its gain rises.
_UNHURRIED = 0.3
#: Standard deviations of an attempt's noise: at its start, and at each later step.
_FIRST_NOISE, _LATER_NOISE = 3.0, 0.3
#: An attempt starts with half of the last one's logits, up to this size.
_KEPT = 4.0
#: The push away from recent beliefs, and how fast their average moves.
_TABU, _TABU_RATE = 0.35, 0.1


@dataclass(frozen=True)
class Seeking:
    """A stage as the ``age``-th step of an attempt, both counted from 0.

    Beliefs are sharpened more and more, since where several answers are valid, the right beliefs
    favour none of them. Each attempt but the first has noise of its own, and is pushed away from
    what it has lately believed, or it would end where the last one did.
    """

    refine: Refiner
    stage: LearnedRefine
    patience: int
    attempt: int
    age: int

    def __call__(self, beliefs: Tensor, problem: Problem) -> Tensor:
        progress = self.age / self.patience
        if not self.attempt:
            progress = (progress - _UNHURRIED) / (1 - _UNHURRIED)
            if progress <= 0:
                return self.refine(beliefs, problem)
        # With hard rules alone, a sample that is still running has no valid answer.
        stuck = torch.ones_like(beliefs[0], dtype=torch.bool)
        stuck = ~problem.obeyed_by(beliefs) if problem.kb.costs else stuck
        gain = _LATER_GAINS[(self.attempt - 1) % len(_LATER_GAINS)] if self.attempt else _FIRST_GAIN
        moved = beliefs * (1 + (gain - 1) * min(progress, 1))
        if self.attempt:
            # One draw serves all samples, so that a sample's place in the batch does not matter.
            rng = np.random.default_rng(self.attempt)
            noise = torch.from_numpy(rng.standard_normal((len(beliefs), 1), np.float32)).to(beliefs)
            if not self.age:
                start = (beliefs / 2).clamp(-_KEPT, _KEPT) + _FIRST_NOISE * noise
                return self.refine(self.stage.restart(beliefs, problem, stuck, start), problem)
            leaning = 2 * problem.truths(beliefs) - 1
            recent = problem.memory.get("recent", leaning).lerp(leaning, _TABU_RATE)
            problem.memory["recent"] = recent
            moved = moved + _LATER_NOISE * noise - _TABU * recent
        return self.refine(torch.where(stuck, moved, beliefs), problem)


def in_attempts(refiners: list[Refiner], stage: LearnedRefine, patience: int) -> list[Refiner]:
    """Successive steps, divided into attempts of ``patience`` steps."""
    # A last attempt with hardly any steps would only spoil the final beliefs.
    last = max(len(refiners) - patience // 4 - 1, 0) // patience
    attempts = [min(step // patience, last) for step in range(len(refiners))]
    return [
        Seeking(refine, stage, patience, attempt, step - attempt * patience)
        for step, (refine, attempt) in enumerate(zip(refiners, attempts, strict=True))
    ]
