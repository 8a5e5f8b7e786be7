"""One call of the reasoner: which steps it takes, and which samples take them together."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..ground.graph import depends_on_batch
from ..ground.grounder import Grounder
from ..logic.devices import full_precision
from ..logic.modes import host_may_look, looking_is_free
from .commit import Commit
from .halt import Halt
from .learned import LearnedRefine
from .loop import RefineAndCommit, Refiner, Step, checkpointed, iterate, to_first_order, unroll
from .problem import Problem
from .restarts import in_attempts

#: A long run works on about this many beliefs at a time: on a CPU, and on any other device.
_WAVE_CPU, _WAVE_DEVICE = 1 << 17, 1 << 22
#: A learned stage halts only at these log-odds of being right: a step costs less than an error.
_HALTING_MARGIN = 4.0


@dataclass(frozen=True)
class Run:
    """The stages and the options of :meth:`Reasoner.forward <iltn.Reasoner.forward>`.

    Its methods go from normalised beliefs ``[atoms, B]`` to those after the steps,
    ``[steps, atoms, B]``, and the logits ``[steps, B]`` of halting.
    """

    grounder: Grounder
    refine: nn.Module
    commit: Commit
    halt: nn.Module
    steps: int
    checkpoint: bool = False
    first_order: bool = False

    def train(
        self, start: Tensor, problem: Problem, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Every sample takes every step, with noise."""
        results = []
        for beliefs, own in self.parts(start, problem):
            history, _ = self.unrolled(beliefs, own, generator)
            results.append((torch.stack(history), self.halts_along([beliefs, *history], own)))
        return _joined(results)

    def evaluate(
        self, start: Tensor, problem: Problem, only: int | None = None, long: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Each sample runs until it halts. With ``only``, it ends there, and keeps no other."""
        count = self.steps if only is None else only + 1
        plan, drop = self._plan(self._patience)[:count], long or looking_is_free(start)
        wave = (_WAVE_CPU if start.is_cpu else _WAVE_DEVICE) // len(start) + 1 if long else None

        def run(plan: list[Step], start: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
            results = []
            for beliefs, own in self.parts(start, problem, wave):
                history: deque[Tensor] = deque(maxlen=count if only is None else 1)
                halts = []
                for after, halting in iterate(plan, self._halting, beliefs, own, drop):
                    history.append(after)
                    halts.append(halting)
                idle = count - len(halts)
                history.extend([history[-1]] * idle)
                results.append((torch.stack([*history]), torch.stack(halts + halts[-1:] * idle)))
            return _joined(results)

        in_waves = wave and start.shape[1] > wave and not self._needs_own_programs(start, problem)
        if not (in_waves and self._patience and count > 8 * self._patience):
            return run(plan, start, problem)
        # Few samples of a wave outlast the first attempt, so those of all waves go again together.
        history, halts = run(plan[: self._patience], start, problem)
        if not len(left := (halts[-1] <= 0).nonzero()[:, 0]):
            return history, halts
        rest = run(plan, start.index_select(1, left), problem.select(left))
        return history.index_copy(-1, left, rest[0]), halts.index_copy(-1, left, rest[1])

    def unrolled(
        self, beliefs: Tensor, problem: Problem, generator: torch.Generator | None
    ) -> tuple[list[Tensor], Problem]:
        """The beliefs after each step of training, and the problem with its final memory."""

        def draw_noise() -> Tensor | None:
            is_idle = type(self.commit) is Commit and not self.commit.mix
            return None if is_idle else problem.atoms.gumbel(beliefs, generator)

        return unroll(self._plan(None), draw_noise, beliefs, problem)

    def halts_along(self, history: list[Tensor], problem: Problem) -> Tensor:
        """In training no step waits for the head, so the default one takes them all at once."""
        if type(self.halt) is Halt:
            return self.halt.along(history, problem)
        pairs = itertools.pairwise(history)
        return torch.stack([self.halt(after, before, problem) for before, after in pairs])

    def parts(
        self, start: Tensor, problem: Problem, most: int | None = None
    ) -> Iterator[tuple[Tensor, Problem]]:
        """The batch in runs of at most so many samples, or singly where they need own programs."""
        samples, apart = start.shape[1], self._needs_own_programs(start, problem)
        most = 1 if apart else most or samples
        for first in range(0, samples, most) if most < samples else [0]:
            beliefs, own = start, problem
            if most < samples:
                chosen = torch.arange(first, min(first + most, samples), device=start.device)
                beliefs, own = start.index_select(1, chosen), problem.select(chosen)
            if apart:
                own = Problem(own.kb, self.grounder.ground(own.atoms, own.grounded.given, beliefs))
            with full_precision(start.device):
                own = own.starting_from(beliefs)
            yield beliefs, own

    def _needs_own_programs(self, start: Tensor, problem: Problem) -> bool:
        """A network, unlike belief propagation, can tell equivalent programs apart."""
        truths = problem.grounded.truths
        return (
            isinstance(self.refine, LearnedRefine)
            and start.shape[1] > 1
            and host_may_look(start.device)
            and not truths.requires_grad
            and depends_on_batch(problem.program)
            and bool(((truths == 0) | (truths == 1)).any())
        )

    @property
    def _patience(self) -> int | None:
        return self.refine.patience if isinstance(self.refine, LearnedRefine) else None

    def _plan(self, patience: int | None) -> list[Step]:
        early = to_first_order(self.refine) if self.first_order else self.refine
        refiners: list[Refiner] = [*[early] * (self.steps - 1), self.refine]
        if patience:
            assert isinstance(self.refine, LearnedRefine)
            refiners = in_attempts(refiners, self.refine, patience)
        plan: list[Step] = [RefineAndCommit(refine, self.commit) for refine in refiners]
        return (
            list(map(checkpointed, plan)) if self.checkpoint and torch.is_grad_enabled() else plan
        )

    def _halting(self, after: Tensor, before: Tensor, problem: Problem) -> Tensor:
        """A stage that restarts seeks a valid answer, and halts with nothing less. It takes the
        first one, unless there are soft rules, under which a later one may be better."""
        halting: Tensor = self.halt(after, before, problem)
        if isinstance(self.refine, LearnedRefine):
            halting = halting - _HALTING_MARGIN
        if not self._patience:
            return halting
        sure = halting.abs() + torch.finfo(halting.dtype).tiny
        return torch.where(problem.obeyed_by(after), halting if problem.kb.costs else sure, -sure)


def _joined(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    beliefs, halts = zip(*parts, strict=True)
    return parts[0] if len(parts) == 1 else (torch.cat(beliefs, -1), torch.cat(halts, -1))
