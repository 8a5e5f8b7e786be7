"""Finding the examples from which a reasoner's stages can learn something."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import override

from ..ground.batch import Batch
from ..ground.propagation import restricted
from ..reasoner import LearnedRefine, Problem, Trace
from ..reasoner.losses import is_right
from ..reasoner.problem import PropagatedProblem
from ..reasoner.runs import Run

#: At most this many examples are grounded and propagated at a time.
_MOST_DRAWN = 256
#: The share of examples that start from noise, as they do after a restart.
_RESTARTED = 0.7
#: The standard deviation of that noise on easy examples, where the stage would else never err.
_EASY_NOISE = 4.0
#: An example with no evidence is shown up to this share of its answer.
_MOST_HINTED = 0.2


class Cohort(NamedTuple):
    """Some examples that take their steps together, and how many they have taken."""

    samples: Tensor
    beliefs: Tensor
    problem: Problem
    age: int = 0

    def select(self, chosen: Tensor) -> Cohort:
        """Some of the examples, cut loose from the steps that led here."""
        memory = {key: kept.detach() for key, kept in self.problem.memory.items()}
        problem = replace(self.problem, memory=memory).select(chosen)
        return Cohort(self.samples[chosen], self.beliefs.detach()[:, chosen], problem, self.age)


class Lessons:
    """Draws cohorts of the examples that unit propagation leaves unfinished.

    If hardly any is left, propagation is cut to one pass, and then to none, so that the stage must
    do that work itself. One pass comes first since it leaves beliefs like those of a hard example.
    Examples without evidence get hints: nothing else tells their answer from other valid ones.

    Args:
        answers: Each predicate's targets, ``[N, ...]``.
        size: The size of a cohort.
    """

    def __init__(
        self,
        run: Run,
        batch: Batch,
        answers: Mapping[str, Tensor],
        size: int,
        generator: torch.Generator,
    ) -> None:
        self._run, self._batch, self._answers = run, batch, answers
        self._size, self._generator = size, generator
        self._passes, self._drawn, self._taught = math.inf, 0, 0
        #: Whether examples have been seen to need ground programs of their own.
        self._apart = False
        #: Whether all logits are zero.
        self.blank = not any(bool(logits.any()) for logits in batch.tensors.values())

    @property
    def propagates(self) -> bool:
        """Whether propagation runs to its end."""
        return self._passes == math.inf

    @property
    def share(self) -> float:
        """The share of the examples drawn that had something to teach."""
        return self._taught / max(self._drawn, 1)

    def draw(self) -> list[Cohort]:
        """Look at about enough random examples to find one cohort."""
        batch, generator = self._batch, self._generator
        wanted = min(self._size * (self._drawn + 1) // (self._taught + 1), _MOST_DRAWN)
        order = torch.randperm(batch.size, generator=generator, device="cpu").to(batch.device)
        drawn = order[: max(wanted, self._size)]
        if self._apart and self.blank:  # Copies share a program, and differ in their hints.
            drawn = order[:1].repeat((self._size + 1) // 2)
        with torch.no_grad():
            cohorts = [cohort for cohort in self._unfinished(drawn) if len(cohort.samples)]
        self._drawn += len(drawn)
        self._taught += sum(len(cohort.samples) for cohort in cohorts)
        if self._drawn >= min(batch.size, 8 * _MOST_DRAWN) and self.share < 0.005:
            if self._passes:
                self._passes, self._drawn, self._taught = int(self.propagates), 0, 0
            elif not self._taught:
                raise ValueError(
                    "there is nothing to learn: the likeliest values of the logits are already "
                    "valid answers, or the right ones"
                )
        return cohorts

    def targets(self, cohort: Cohort) -> dict[str, Tensor]:
        """The answers of a cohort's examples."""
        return {name: answers[cohort.samples] for name, answers in self._answers.items()}

    def unfinished(self, cohort: Cohort) -> Cohort:
        """The examples that have neither their own answer nor another that is as good."""
        beliefs, problem = cohort.beliefs.detach()[None], cohort.problem
        trace = Trace(problem.atoms.unpack(beliefs), beliefs[:, 0], cohort.samples)
        done = is_right(trace, self.targets(cohort))[0]
        if not problem.kb.costs:
            done = done | problem.obeyed_by(cohort.beliefs)
        return cohort.select((~done).nonzero()[:, 0])

    def _hinted(self, start: Tensor, drawn: Tensor) -> Tensor:
        """The logits, with some of each example's variables fixed at their answers."""
        atoms, device = self._batch.atoms, start.device
        most = _MOST_HINTED * torch.rand(len(drawn), generator=self._generator, device="cpu")
        tables = atoms.unpack(start)
        targets = {name: answers[drawn] for name, answers in self._answers.items()}
        is_right(Trace(atoms.unpack(start[None]), start[:1], drawn), targets)  # It names bad ones.
        for name, answers in targets.items():
            luck = torch.rand(answers.shape, generator=self._generator, device="cpu")
            shown = (luck.movedim(0, -1) < most).movedim(-1, 0).to(device) & (answers >= 0)
            logits = tables[name]
            if answers.dim() < logits.dim():
                values = torch.arange(logits.shape[-1], device=device)
                shown, answers = shown[..., None], answers[..., None] == values
            if not atoms.signatures[name].one_of:
                logits = logits.masked_fill(shown & (answers == 1), math.inf)
            tables[name] = logits.masked_fill(shown & (answers == 0), -math.inf)
        return atoms.normalise(atoms.pack(tables))

    def _restarted(self, cohort: Cohort, stage: LearnedRefine) -> Cohort:
        beliefs, generator = cohort.beliefs, self._generator
        noise = torch.randn(beliefs.shape, generator=generator, device="cpu").to(beliefs)
        noise *= 1.0 if self.propagates else _EASY_NOISE
        again = torch.rand(len(cohort.samples), generator=generator, device="cpu") < _RESTARTED
        noisy = stage.restart(beliefs, cohort.problem, again.to(beliefs.device), noise)
        return cohort._replace(beliefs=noisy)

    def _unfinished(self, drawn: Tensor) -> Iterator[Cohort]:
        batch, run, first = self._batch, self._run, 0
        start = batch.atoms.normalise(batch.atoms.sanitise(batch.logits(drawn))[0])
        start = self._hinted(start, drawn) if self.blank and self.propagates else start
        grounded = run.grounder.ground(batch.atoms, batch.given.select(drawn), start)
        for beliefs, problem in run.parts(start, Problem(run.grounder.kb, grounded)):
            own, samples = problem.grounded, drawn[first : first + beliefs.shape[1]]
            first += len(samples)
            self._apart |= len(samples) < len(drawn)
            if self.propagates and not isinstance(problem, PropagatedProblem):
                assignment = own.kernels.propagator.start(beliefs, own.truths)
                own.kernels.propagator.propagate_fully(assignment, own.instances)
                beliefs = problem.normalise(restricted(batch.atoms, beliefs, assignment))
            elif self._passes == 1:
                beliefs = problem.normalise(problem.rule_out(beliefs))
            cohort = self.unfinished(Cohort(samples, beliefs, _Practice(problem.kb, own)))
            if isinstance(run.refine, LearnedRefine):
                cohort = self._restarted(cohort, run.refine)
            places = torch.arange(len(cohort.samples), device=batch.device)
            yield from map(cohort.select, places.tensor_split(max(len(places) // self._size, 1)))


class _Practice(PropagatedProblem):
    """Its fixed messages count as constants, with which a stage learns sooner."""

    @override
    def messages(self, logits: Tensor) -> Tensor:
        return super().messages(logits.detach())
