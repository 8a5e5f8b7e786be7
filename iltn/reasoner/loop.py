"""The Iterative Logic Tensor Network's loop: refine, commit, halt."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..logic.devices import full_precision
from .problem import Problem

Refiner = Callable[[Tensor, Problem], Tensor]
#: From beliefs, noise and a problem to the next beliefs, and the problem with its new memory.
Step = Callable[[Tensor, Tensor | None, Problem], tuple[Tensor, Problem]]
#: From the beliefs after and before a step to the logit ``[B]`` of halting.
Halting = Callable[[Tensor, Tensor, Problem], Tensor]


@dataclass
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
    plan: Iterable[Step], halt: Halting, beliefs: Tensor, problem: Problem, drop: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """The beliefs ``[atoms, B]`` after each step, and the logits ``[B]`` of halting there.

    A sample that has halted keeps both. With ``drop`` it takes no part in later steps, which needs
    a look at the device, and the iteration ends once all have halted.
    """
    latest, halts, samples = beliefs, torch.zeros_like(beliefs[0]), None
    for step in plan:
        after, problem = step(beliefs, None, problem)
        halting = halt(after, beliefs, problem).to(halts.dtype)
        latest, halts = (
            torch.where(halts > 0, old, new)
            if samples is None
            else old.index_copy(-1, samples, new)
            for old, new in [(latest, after), (halts, halting)]
        )
        yield latest, halts
        beliefs = after
        if drop and (halting > 0).any():
            kept = (halting > 0).logical_not().nonzero()[:, 0]
            if not len(kept):
                return
            samples = kept if samples is None else samples[kept]
            beliefs, problem = beliefs.index_select(1, kept), problem.select(kept)


def unroll(
    plan: Iterable[Step], draw_noise: Callable[[], Tensor | None], beliefs: Tensor, problem: Problem
) -> tuple[list[Tensor], Problem]:
    """For training, where no sample halts: the beliefs after each step, and the final memory."""
    history = []
    for step in plan:
        beliefs, problem = step(beliefs, draw_noise(), problem)
        history.append(beliefs)
    return history, problem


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
