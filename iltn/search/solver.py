"""Run search over a batch, a part at a time, and check each answer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ground.batch import Batch
from ..ground.givens import Givens
from ..ground.grounder import Grounded, Grounder, Options
from ..ground.propagation import restricted
from ..logic import Constraint, KnowledgeBase
from ..logic.constraints.literals import Mask
from .branching import Brancher, Guide
from .explain import Explanation, replay
from .frontier import Effort
from .phases import Progress, search
from .solution import Solution, Status

# A part of the batch has at most this many samples and atoms, so memory does not grow with it.
PART_SAMPLES, PART_ATOMS = 1 << 11, 1 << 21
DEVICE_PARTS = 16

Samples = slice | Tensor


@dataclass(frozen=True)
class Solver:
    """Solves batches for one knowledge base. ``guide`` only orders the guesses."""

    grounder: Grounder
    guide: Guide
    effort: Effort
    seed: int

    def solve(self, batch: Batch, progress: Progress) -> Solution:
        # Joining the parts, outside this mode, gives tensors that training can use.
        with torch.inference_mode():
            found = [part for span in _spans(batch) for part in self._parts(batch, span, progress)]
        places, parts = zip(*found, strict=True)
        order = None
        if any(isinstance(samples, Tensor) for samples in places):
            everyone = torch.arange(batch.size, device=batch.device)
            order = torch.cat([everyone[samples] for samples in places]).argsort()

        def joined(columns: tuple[Tensor, ...]) -> Tensor:
            return torch.cat(columns) if order is None else torch.cat(columns)[order]

        def by_name(named: tuple[dict[str, Tensor], ...]) -> object:
            return batch.restore({n: joined(tuple(part[n] for part in named)) for n in named[0]})

        answers, *columns, logits = zip(*parts, strict=True)
        flags = [batch.unflatten(joined(column)) for column in columns]
        return Solution._make([by_name(answers), *flags, by_name(logits)])

    def explain(self, batch: Batch, sample: int) -> Explanation:
        if not -batch.size <= sample < batch.size:
            raise IndexError(f"there is no sample {sample} in a batch of {batch.size}")
        samples = slice(sample % batch.size, sample % batch.size + 1)
        logits = batch.logits(samples)
        grounded = self._ground(batch, samples, logits)
        solution, brancher = self._solve(batch, grounded, logits, None, forget=False)
        answer = batch.atoms.likeliest(batch.atoms.pack(solution.logits))[:, 0]
        return replay(brancher, self.effort, Status(int(solution.status)), answer)

    def _ground(self, batch: Batch, samples: Samples, logits: Tensor) -> Grounded:
        options = Options(crisp=True, lazy=self.effort.guess)
        return self.grounder.ground(batch.atoms, batch.given.select(samples), logits, options)

    def _parts(
        self, batch: Batch, samples: Samples, progress: Progress
    ) -> Iterator[tuple[Samples, Solution]]:
        """Solve together those of the samples that would each get the same program alone."""
        logits = batch.logits(samples)
        grounded = self._ground(batch, samples, logits)
        if (solution := self._without_search(batch, grounded, logits)) is not None:
            if solution.solved.all():
                if progress is not None:
                    progress(logits.shape[1])
                yield samples, solution
                return
            if solution.solved.any():
                places = torch.arange(batch.size, device=batch.device)[samples]
                for alike in (solution.solved, ~solution.solved):
                    yield from self._parts(batch, places[alike], progress)
                return
        program, kinds = grounded.program, torch.zeros(1)
        if program.partial:  # Which instances it gets depends on the answers that are tried.
            kinds = torch.arange(logits.shape[1], device="cpu")
        elif program.given and not grounded.kernels.propagator.only_counts:
            # A given literal in a count changes no step of search. One in a gate may.
            kinds = grounded.truths.cpu().unique(dim=1, return_inverse=True)[1]
        if not kinds.any():
            yield samples, self._solve(batch, grounded, logits, progress)[0]
            return
        places = torch.arange(batch.size, device=batch.device)[samples]
        ordered = places[kinds.argsort(stable=True).to(batch.device)]
        for alike in ordered.split(kinds.bincount().tolist()):
            yield from self._parts(batch, alike, progress)

    def _without_search(self, batch: Batch, grounded: Grounded, logits: Tensor) -> Solution | None:
        """The best answer under one factor alone. Where it obeys every rule, it is the best."""
        kb, atoms, factors = self.grounder.kb, batch.atoms, grounded.program.factors
        able = [name for name, own in factors.items() if type(own).best is not Constraint.best]
        if kb.costs or not (able and self.effort.guess and self.effort.search):
            return None
        if grounded.padding is not None and not logits.sum().isfinite():
            logits = torch.where(grounded.padding, logits.nan_to_num(0.0), logits)
        evidence, emptied = atoms.sanitise(logits)
        evidence, factor = evidence + emptied, factors[able[0]]
        best = factor.best(atoms.view(evidence, factor.signature), grounded.instances[able[0]])
        if best is None:
            return None
        whole = best.numel() == evidence.numel()
        truths = (
            torch.empty_like(evidence, dtype=torch.bool) if whole else atoms.likeliest(evidence)
        )
        atoms.view(truths, factor.signature).copy_(best)
        tables = atoms.unpack(truths)
        solved = kb.holds(**tables, **grounded.given.groundings)
        solved = solved & ~(truths & (evidence == -torch.inf)).any(0)
        status = torch.where(solved, Status.SOLVED.value, Status.OUT_OF_BUDGET.value)
        decided = atoms.unpack((truths.to(batch.dtype) - 0.5) * torch.inf)
        none = torch.zeros_like(status)
        return Solution(atoms.answer(truths), solved, status, solved, none, none, decided)

    def _solve(
        self,
        batch: Batch,
        grounded: Grounded,
        logits: Tensor,
        progress: Progress,
        forget: bool = True,
    ) -> tuple[Solution, Brancher]:
        """Search; if some rule is only partly grounded, ground what the answer breaks and repeat.

        An answer that is best under some of the ground rules, and obeys them all, is best. With
        ``forget``, what is proved becomes a hard clue, and the rules that proved it are dropped.
        """
        atoms = batch.atoms
        evidence, emptied = atoms.sanitise(_with_padding_decided(grounded, logits))
        refuted = np.zeros((atoms.count, 2), dtype=bool)
        while True:
            brancher = Brancher.of(grounded, evidence, emptied, self.guide, self.seed)
            lazy = bool(grounded.program.partial)
            solution, found = self._search(
                batch, brancher, evidence + emptied, None if lazy else progress
            )
            if not lazy:
                return solution, brancher
            answer = atoms.likeliest(atoms.pack(solution.logits)).cpu().numpy()
            failed = np.concatenate([~answer, answer], 1)
            if not found.any() or solution.solved.all() or (failed <= refuted).all():
                if progress is not None:
                    progress(1)
                return solution, brancher
            refuted |= failed
            if forget:
                evidence = _with_consequences(brancher, evidence)
            proved = torch.cat([evidence == torch.inf, evidence == -torch.inf], 1).cpu().numpy()
            options, wanted = Options(crisp=True, lazy=True), (refuted & ~proved).ravel()
            grounded = self.grounder.ground(atoms, grounded.given, evidence, options, wanted)

    def _search(
        self, batch: Batch, brancher: Brancher, logits: Tensor, progress: Progress
    ) -> tuple[Solution, Mask]:
        """The checked solution, and the samples for which search gave an answer."""
        assignment, found, exhausted, retractions, steps = search(brancher, self.effort, progress)
        logits = restricted(batch.atoms, logits, assignment)
        answer, valid = checked_answer(self.grounder.kb, batch, logits, brancher.grounded.given)
        solved = found & valid.cpu().numpy()
        unsolved = np.where(
            exhausted & ~found, Status.NO_SOLUTION.value, Status.OUT_OF_BUDGET.value
        )
        status = np.where(solved, Status.SOLVED.value, unsolved)
        columns = solved, status, solved & exhausted, retractions, steps
        tensors = [torch.from_numpy(column).to(logits.device) for column in columns]
        beliefs = batch.atoms.unpack(logits.to(batch.dtype))
        return Solution._make([answer, *tensors, beliefs]), found


def checked_answer(
    kb: KnowledgeBase, batch: Batch, logits: Tensor, given: Givens
) -> tuple[dict[str, Tensor], Tensor]:
    """Each variable's likeliest value, and the knowledge base's own verdict ``[B]`` on them."""
    truths = batch.atoms.likeliest(logits)
    valid = kb.holds(**batch.atoms.unpack(truths), **given.groundings)
    return batch.atoms.answer(truths), valid.expand(logits.shape[1])


def _with_consequences(brancher: Brancher, logits: Tensor) -> Tensor:
    """One sample's logits, with a hard clue for all that unit propagation proves."""
    grounded, assignment = brancher.grounded, brancher.roots.clone()
    grounded.kernels.propagator.propagate_fully(assignment, grounded.instances)
    return torch.where(
        logits.isinf(), logits, restricted(grounded.program.atoms, logits, assignment)
    )


def _with_padding_decided(grounded: Grounded, logits: Tensor) -> Tensor:
    """The logits with a hard clue for the likeliest value of each variable that no rule reads."""
    if grounded.padding is None:
        return logits
    likeliest = grounded.program.atoms.likeliest(logits.nan_to_num(0.0))
    return torch.where(grounded.padding, torch.where(likeliest, torch.inf, -torch.inf), logits)


def _spans(batch: Batch) -> Iterator[slice]:
    size = max(min(PART_SAMPLES, PART_ATOMS // batch.atoms.count), 1)
    if batch.device.type != "cpu":
        size *= DEVICE_PARTS
    return (slice(start, start + size) for start in range(0, max(batch.size, 1), size))
