"""Run search over a batch, a part at a time, and check each answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .commit import Commit
from .explain import Explanation, replay
from .frontier import Effort
from .grounder import Grounder
from .guess import Guesser
from .inputs import Inputs
from .problem import Problem
from .results import Solution, Status
from .search import Search, unpack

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

    def solve(self, inputs: Inputs, progress: Callable[[int], object] | None) -> Solution:
        parts = [self._solve_part(inputs, samples, progress) for samples in _parts(inputs)]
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
        solution = self._solve_part(inputs, samples, None)
        answer = inputs.layout.likeliest(inputs.layout.pack(solution.logits))[:, 0]
        guesser, roots, _ = self._start(inputs, samples)
        return replay(guesser, roots, Status(int(solution.status)), answer)

    def _start(self, inputs: Inputs, samples: slice) -> tuple[Guesser, Tensor, Tensor]:
        logits = inputs.logits(samples)
        problem = self.grounder(inputs.layout, inputs.given.select(samples), logits, crisp=True)
        evidence, emptied = inputs.layout.sanitise(logits)
        logits = evidence + emptied
        return (
            Guesser(problem, evidence, self.refine, self.commit, self.seed),
            problem.decided(logits),
            logits,
        )

    def _solve_part(
        self, inputs: Inputs, samples: slice, progress: Callable[[int], object] | None
    ) -> Solution:
        layout = inputs.layout
        guesser, roots, logits = self._start(inputs, samples)
        count = logits.shape[1]
        answers, records = [b""] * count, [(False, False, 0, 0)] * count
        with torch.inference_mode():
            for frontier in Search(guesser, roots, self.effort):
                answers[frontier.sample] = frontier.answer
                records[frontier.sample] = (
                    frontier.cost < math.inf,
                    frontier.exhausted,
                    frontier.retractions,
                    frontier.steps,
                )
                if progress is not None:
                    progress(1)
        found, exhausted, retractions, steps = (
            torch.tensor(records, device=logits.device).long().view(count, 4).T
        )
        decided = unpack(answers, roots.shape[1], logits.device)[:, : layout.atoms]
        logits = layout.restrict(logits, decided)
        assignment, valid = checked_answer(self.grounder, inputs, logits, samples)
        solved, exhausted = valid & (found > 0), exhausted > 0
        status = torch.where(exhausted & (found == 0), Status.NO_SOLUTION, Status.OUT_OF_BUDGET)
        status = status.masked_fill(solved, Status.SOLVED)
        return Solution(
            assignment,
            solved,
            status,
            solved & exhausted,
            retractions,
            steps,
            layout.unpack(logits.to(inputs.dtype)),
        )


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
