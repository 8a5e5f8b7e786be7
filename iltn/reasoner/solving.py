"""Run search over a batch, a part at a time, and check each answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .commit import Commit
from .costs import Evidence
from .explain import Explanation, replay
from .frontier import Effort
from .grounder import Grounder, Purpose
from .guess import Guesser
from .incidence import Mask
from .inputs import Inputs
from .problem import Problem
from .results import Solution, Status
from .search import Progress, search

# A part of the batch has at most this many samples and atoms, so memory does not grow with it.
PART_SAMPLES, PART_ATOMS = 1 << 11, 1 << 21
DEVICE_PARTS = 16


@dataclass(frozen=True)
class Solver:
    grounder: Grounder
    refine: Callable[[Tensor, Problem], Tensor]
    commit: Commit
    effort: Effort
    seed: int

    def solve(self, inputs: Inputs, progress: Progress) -> Solution:
        # Joining the parts, outside this mode, gives tensors that training can use.
        with torch.inference_mode():
            parts = [self._solve_part(inputs, samples, progress)[0] for samples in _parts(inputs)]
        assignments, *columns, logits = zip(*parts, strict=True)

        def joined(named: tuple[dict[str, Tensor], ...]) -> object:
            return inputs.restore(
                {name: torch.cat([part[name] for part in named]) for name in named[0]}
            )

        solved, status, optimal, retractions, steps = (
            inputs.unflatten(torch.cat(c)) for c in columns
        )
        return Solution(
            joined(assignments), solved, status, optimal, retractions, steps, joined(logits)
        )

    def explain(self, inputs: Inputs, sample: int) -> Explanation:
        if not -inputs.size <= sample < inputs.size:
            raise IndexError(f"there is no sample {sample} in a batch of {inputs.size}")
        samples = slice(sample % inputs.size, sample % inputs.size + 1)
        solution, guesser = self._solve_part(inputs, samples, None, forget=False)
        answer = inputs.layout.likeliest(inputs.layout.pack(solution.logits))[:, 0]
        roots = guesser.problem.decided(
            torch.add(
                *inputs.layout.sanitise(
                    _with_padding_decided(guesser.problem, inputs.logits(samples))
                )
            )
        )
        return replay(guesser, self.effort, roots, Status(int(solution.status)), answer)

    def _solve_part(
        self, inputs: Inputs, samples: slice, progress: Progress, forget: bool = True
    ) -> tuple[Solution, Guesser]:
        """Search; if some rule is only partly grounded, ground what the answers break and repeat.

        An answer that is best under some of the ground rules, and obeys them all, is best. With
        ``forget``, what is proved becomes a hard clue, and the rules that proved it are dropped.
        """
        layout, given = inputs.layout, inputs.given.select(samples)
        logits = inputs.logits(samples)
        purpose: Purpose = "search" if self.effort.guess else "deduction"
        problem = self.grounder(layout, given, logits, purpose)
        evidence, emptied = layout.sanitise(_with_padding_decided(problem, logits))
        seen = np.zeros((2, layout.atoms), dtype=bool)
        while True:
            # Search does its own ruling out, so the stages are spared it.
            settled = replace(problem, settled=True)
            guesser = Guesser(
                settled, Evidence(layout, evidence), self.refine, self.commit, self.seed
            )
            logits = evidence + emptied
            if not problem.network.partial:
                return self._search(inputs, samples, guesser, logits, progress)[0], guesser
            solution, found = self._search(inputs, samples, guesser, logits, None)
            failed = torch.as_tensor(found, device=logits.device) & ~solution.solved
            refuted = layout.likeliest(layout.pack(solution.logits))[:, failed]
            tried = torch.stack([refuted, ~refuted]).any(2).cpu().numpy()
            if (tried <= seen).all():
                if progress is not None:
                    progress(len(solution.solved))
                return solution, guesser
            seen |= tried
            if forget:
                evidence = problem.deduce(evidence)
            impossible = layout.decided(evidence).flip(0).amin(2).cpu().numpy() > 0
            problem = self.grounder(layout, given, evidence, purpose, seen & ~impossible)

    def _search(
        self, inputs: Inputs, samples: slice, guesser: Guesser, logits: Tensor, progress: Progress
    ) -> tuple[Solution, Mask]:
        """The checked solution, and the samples for which search gave an answer."""
        layout, roots = inputs.layout, guesser.problem.decided(logits)
        decided, found, exhausted, retractions, steps = search(
            guesser, roots, self.effort, progress
        )
        logits = layout.restrict(logits, decided[:, : layout.atoms])
        assignment, valid = checked_answer(self.grounder, inputs, logits, samples)
        solved = found & valid.cpu().numpy()
        unsolved = np.where(
            exhausted & ~found, Status.NO_SOLUTION.value, Status.OUT_OF_BUDGET.value
        )
        status = np.where(solved, Status.SOLVED.value, unsolved)
        columns = solved, status, solved & exhausted, retractions, steps
        tensors = [torch.from_numpy(column).to(logits.device) for column in columns]
        beliefs = layout.unpack(logits.to(inputs.dtype))
        return Solution._make([assignment, *tensors, beliefs]), found


def _with_padding_decided(problem: Problem, logits: Tensor) -> Tensor:
    """The logits with a hard clue for the likeliest value of each variable that no rule reads."""
    if problem.padding is None:
        return logits
    clues = torch.where(problem.layout.likeliest(logits.nan_to_num(0.0)), torch.inf, -torch.inf)
    return torch.where(problem.padding, clues, logits)


def checked_answer(
    grounder: Grounder, inputs: Inputs, logits: Tensor, samples: slice = slice(None)
) -> tuple[dict[str, Tensor], Tensor]:
    """Each variable's likeliest value, and the knowledge base's own verdict ``[B]`` on them."""
    layout = inputs.layout
    atoms = layout.unpack(layout.likeliest(logits))
    valid = grounder.kb.holds(**atoms, **inputs.given.select(samples).groundings)
    assignment = {
        name: truths.view(torch.uint8).max(-1).indices if layout.signatures[name].one_of else truths
        for name, truths in atoms.items()
    }
    return assignment, valid.expand(logits.shape[1])


def _parts(inputs: Inputs) -> Iterator[slice]:
    size = max(min(PART_SAMPLES, PART_ATOMS // inputs.layout.atoms), 1)
    if inputs.device.type != "cpu":
        size *= DEVICE_PARTS
    return (slice(start, start + size) for start in range(0, max(inputs.size, 1), size))
