"""The Iterative Logic Tensor Network's loop: refine, commit, halt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..logic.devices import full_precision
from .problem import Problem

Refiner = Callable[[Tensor, Problem], Tensor]
#: From beliefs, noise and a problem to the next beliefs, and the problem with its new memory.
Step = Callable[[Tensor, Tensor | None, Problem], tuple[Tensor, Problem]]


@dataclass(frozen=True)
class RefineAndCommit:
    """One step. It leaves the problem that it is given as it was, so it can be run again."""

    refine: Refiner
    commit: Callable[[Tensor, Tensor, Tensor | None, Problem], Tensor]

    def __call__(
        self, beliefs: Tensor, noise: Tensor | None, problem: Problem
    ) -> tuple[Tensor, Problem]:
        problem = replace(problem, memory=dict(problem.memory))
        with full_precision(beliefs.device):
            refined = self.refine(beliefs, problem)
            return self.commit(refined, beliefs, noise, problem), problem


def iterate(
    steps: list[Step],
    halt: Callable[[Tensor, Tensor, Problem], Tensor] | None,
    draw_noise: Callable[[], Tensor | None],
    beliefs: Tensor,
    problem: Problem,
) -> tuple[list[Tensor], list[Tensor]]:
    """The beliefs ``[atoms, B]`` after each step, and the logits ``[B]`` of halting there.

    A sample that has halted keeps its beliefs. Without ``halt``, none does.
    """
    running = torch.ones_like(beliefs[0], dtype=torch.bool)
    history, halts = [], []
    for step in steps:
        after, problem = step(beliefs, draw_noise(), problem)
        if halt is not None:
            halts.append(halt(after, beliefs, problem))
            after, running = torch.where(running, after, beliefs), running & (halts[-1] <= 0)
        history.append(beliefs := after)
    return history, halts


def checkpointed(step: Step) -> Step:
    """The step, keeping only its inputs for the backward pass, which runs it again."""
    from torch.utils.checkpoint import checkpoint  # Slow to import on older versions of torch.

    def run(beliefs: Tensor, noise: Tensor | None, problem: Problem) -> tuple[Tensor, Problem]:
        after: tuple[Tensor, Problem] = checkpoint(
            step, beliefs, noise, problem, use_reentrant=False
        )
        return after

    return run


def to_first_order(refine: Refiner) -> Refiner:
    """The stage, with the change that it makes taken as independent of the beliefs."""

    def run(beliefs: Tensor, problem: Problem) -> Tensor:
        problem.memory.update({key: kept.detach() for key, kept in problem.memory.items()})
        finite = beliefs.nan_to_num(0.0, 0.0, 0.0)
        return problem.normalise(refine(beliefs.detach(), problem) + (finite - finite.detach()))

    return run
