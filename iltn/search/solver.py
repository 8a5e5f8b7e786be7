"""Choosing the way for each sample: first those that take a batch at once, then one at a time.

The choice rests on a sample's own program, logits and progress, so its batch cannot change which
of several equal answers it gets. Any other shortcut counts only where there is no tie.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ground.batch import Batch
from ..ground.deadline import at_most, check_time, seconds_left
from ..ground.grounder import Grounded, Grounder, Options
from ..ground.program import Program
from ..logic.constraints.literals import Indices, Mask
from . import narrow
from .answers import Answers, decided
from .branching import Brancher, Guide
from .effort import Effort
from .lazy import mended
from .native import Round, Sample
from .part import Part
from .solution import Outcomes, Solution, Way
from .tree import Limits, Search

# Search goes on for about as long as a solver would take to start: so many rounds, and steps times
# literals. It gets more steps where the next way is slower: for the best answer, or for a factor.
BRIEF_ROUNDS, FEW_ROUNDS = 64, 8
BRIEF_LITERALS, SLOWER, FEWEST_STEPS, FACTOR_STEPS = 1 << 17, 8, 16, 512
# Among more open atoms than this, one dive is already longer than that.
MOST_OPEN = 1 << 10
# With no clue to propagate, only a problem this small is searched, as it may be one of many.
MOST_BLANK = 64
# Grounding again for so many kinds of facts is quicker than a shortcut for all.
FEW_GROUPS = 4
# Samples with so many atoms together share one lazy grounding.
LAZY_ATOMS = 1 << 16
# Under a deadline, a shorter turn would be spent in starting.
_SHORTEST_TURN = 0.1
# The rest of the time is for the exact check.
_WORKING_SHARE = 0.9


class Solver:
    """One call of ``solve``. ``guide`` only orders the guesses."""

    def __init__(
        self,
        grounder: Grounder,
        circuits: narrow.Circuits,
        guide: Guide,
        effort: Effort,
        batch: Batch,
    ) -> None:
        self._grounder, self._circuits, self._batch = grounder, circuits, batch
        self.atoms, self._has_facts = batch.atoms, bool(batch.given.everything)
        self.guide, self.effort, self.answers = guide, effort, Answers(grounder.kb, batch)
        self._outcomes = self.answers.outcomes
        self._weighted = np.zeros(batch.size, dtype=bool)
        #: The samples that are left to be solved one at a time.
        self.alone: dict[int, Sample] = {}

    def solve(self, start: Any, progress: Callable[[int], object] | None) -> Solution:
        reported = 0

        def report(count: int) -> None:
            nonlocal reported
            reported += count
            if progress is not None and count:
                progress(count)

        with torch.inference_mode():
            if start is not None:
                self.answers.start_from(start)
            with at_most(_WORKING_SHARE * (self.effort.until - time.perf_counter())):
                self.run(self.answers.spans(), report)
        report(self._batch.size - reported)
        return self.answers.solution()

    def part(self, samples: Indices, **options: bool) -> Part:
        logits = self._batch.logits(self.answers.index(samples))
        grounded = self.ground(samples, logits, None, **options)
        return Part(samples, decided(self._batch.atoms, logits, grounded.padding), grounded)

    def single(self, sample: int) -> Indices:
        size = self._batch.size
        if not -size <= sample < size:
            raise IndexError(f"there is no sample {sample} in a batch of {size}")
        return np.array([sample % size])

    def run(self, spans: Iterable[Indices], progress: Callable[[int], object]) -> None:
        for samples in spans:
            check_time()
            part, before = self.part(samples), len(self.alone)
            self.answers.logits[samples[0]] = part.logits
            self._route(part)
            progress(len(samples) - len(self.alone) + before)
        if seconds_left() == np.inf:
            for sample in self.alone.values():
                sample.run()
                progress(1)
            return
        # Easy samples finish in the first quarter. Then any answer comes before a better one.
        for best, share in ((True, 0.25), (False, 1), (True, 1), (True, 1)):
            left = [one for one in self.alone.values() if one.wants(best, share < 1)]
            with at_most(share * seconds_left()):
                for done, sample in enumerate(left):
                    check_time()
                    with at_most(max(seconds_left() / (len(left) - done), _SHORTEST_TURN)):
                        sample.run(best)
                    progress(int(sample.outcome.settled[0]))

    def ground(
        self, samples: Indices, like: Tensor, refuted: Mask | None = None, **options: bool
    ) -> Grounded:
        given = self._batch.given.select(self.answers.index(samples))
        how = Options(crisp=True, lazy=self.effort.guess, **options)
        return self._grounder.ground(self._batch.atoms, given, like, how, refuted)

    def sample(self, part: Part, place: int) -> Sample:
        samples, logits = part.samples[place : place + 1], part.logits[:, place : place + 1]
        program, weighted = part.grounded.program, self._weighted[samples[0]]

        def ground(decompose: bool, refuted: Mask | None) -> Grounded:
            if refuted is not None or program.given or (decompose and program.factors):
                return self.ground(samples, logits, refuted, decompose=decompose)
            if len(part.samples) == 1:
                return part.grounded
            return part.grounded.select(torch.tensor([place], device=logits.device))

        holds = partial(self.answers.holds, samples)
        outcome = self._outcomes.select(slice(samples[0], samples[0] + 1))
        return Sample(ground, holds, logits, outcome, self.effort, self.guide, weighted)

    def _route(self, part: Part) -> None:
        outcomes, effort, program = self._outcomes, self.effort, part.grounded.program
        self._weighted[part.samples] = weighted = part.weighted()
        started = part.samples[outcomes.found[part.samples] & ~weighted]
        outcomes.settled[started], outcomes.gap[started] = True, 0
        if effort.hands_over and (quick := narrow.by_plugin(part)) is not None:
            self._accept(part, quick, self.answers.check(part.samples, quick))
        if (rest := self._unsettled(part)) is None:
            return
        part = rest
        if program.partial and self._batch.given.batched and len(part.samples) > 1:
            for sample in part.samples[:, None]:  # Its own facts may leave a rule small.
                self._route(self.part(sample))
            return
        # A given literal in a count changes no step of search. One in a gate may.
        differs = program.given and len(part.samples) > 1
        if differs and not part.grounded.kernels.propagator.only_counts:
            return self._route_by_facts(part)
        if program.partial:
            self._lazily(part)
        elif effort.hands_over:
            self._together(part)
            self._set_aside(part)
        else:
            self._search(part)

    def _set_aside(self, part: Part) -> None:
        for place in np.flatnonzero(~self._outcomes.settled[part.samples]).tolist():
            self.alone[part.samples[place]] = self.sample(part, place)

    def _lazily(self, part: Part) -> None:
        has_clues, step = part.has_clues(), max(LAZY_ATOMS // self.atoms.count, 1)
        self._set_aside(part.select(~has_clues))
        for start in range(0, has_clues.sum(), step):
            some = part.select(np.flatnonzero(has_clues)[start : start + step])
            some, truths, valid = mended(some, partial(self.ground, some.samples, some.logits))
            if not len(some.grounded.costs):
                self._accept(some, narrow.answered(some, truths, valid, Way.PROPAGATION))
            self._set_aside(some)

    def _together(self, part: Part) -> None:
        """Shortcuts where search has much to do, then a brief search, and then the circuit."""
        program, weighted = part.grounded.program, self._weighted[part.samples]
        fits = bool(weighted.any() and (program.given or self._circuits.may_fit(part.grounded)))
        compiled = self._shortcuts(part, fits)
        if rest := self._unsettled(part, self._is_worth_searching(part)):
            self._search(rest)
        if fits and self._is_small() and (rest := self._unsettled(part, weighted & ~compiled)):
            self._by_circuit(rest)

    def _shortcuts(self, part: Part, fits: bool) -> Mask | np.bool_:
        """For samples whose likeliest values leave much to mend. Gives those that have had their
        own circuit."""
        program, weighted = part.grounded.program, self._weighted[part.samples]
        is_few = self._batch.size <= FEW_GROUPS and not (_is_deep(program) or program.factors)
        if not (fits or (is_few and weighted.any())):
            return np.False_
        defeats_search = _is_deep(program) or _is_soft(program)
        contested = weighted & (defeats_search or narrow.is_contested(part))
        # Rules without facts come again in other calls, which repays compiling them.
        if is_few and (self._has_facts or not fits):
            self._by_relaxation(part.select(contested))
        if fits and self._is_small() and (defeats_search or not self._has_facts):
            if rest := self._unsettled(part, contested):
                self._by_circuit(rest)
            return contested
        if fits and contested.sum() > FEW_GROUPS:
            self._by_circuit_without_ties(part.select(contested))
        return np.False_

    def _is_worth_searching(self, part: Part) -> Mask | bool:
        program, weighted = part.grounded.program, self._weighted[part.samples]
        if _is_deep(program):
            return False
        if program.factors or (self._has_facts and self.atoms.count <= MOST_BLANK):
            return True
        return bool(weighted.all()) or weighted | part.has_clues()

    def _is_small(self) -> bool:
        variables = sum((end - start) // (n or 1) for start, end, n in self.atoms.blocks)
        return variables <= narrow.MOST_VARIABLES

    def _by_relaxation(self, part: Part) -> None:
        """Search and compiling pay in a batch. For a few samples, a relaxation costs far less."""
        outcomes = part.blank()
        for place in range(len(part.samples)):
            sample = replace(
                self.sample(part, place), outcome=outcomes.select(slice(place, place + 1))
            )
            with at_most(seconds_left() / (4 * len(part.samples))):
                if not (grounded := sample.ground(True, None)).program.partial:
                    Round(sample, grounded).run_without_ties()
        self._accept(part, outcomes)

    def _route_by_facts(self, part: Part) -> None:
        """Settle together what has no tie, and give the others the program they would get alone."""
        weighted = self._weighted[part.samples]
        if self.effort.hands_over and len(part.groups()) > FEW_GROUPS:
            if rest := self._unsettled(part, ~weighted):
                self._accept(rest, self._searched(rest, guess=False))
            if rest := self._unsettled(part, weighted):
                contested = _is_soft(rest.grounded.program) or narrow.is_contested(rest)
                self._by_circuit_without_ties(rest.select(np.full(len(rest.samples), contested)))
            if rest := self._unsettled(part, weighted):
                self._accept(rest, rest.without_ties(self._searched))
        self._regrouped(part, self._route)

    def _regrouped(self, part: Part, solve: Callable[[Part], None]) -> None:
        if rest := self._unsettled(part):
            groups = rest.groups()
            # A device that the host may not look at keeps given atoms even where samples agree.
            for group in (
                np.arange(len(rest.samples))[:, None]
                if len(groups) == 1 and rest is part
                else groups
            ):
                alike = rest.select(group)
                solve(alike._replace(grounded=self.ground(alike.samples, alike.logits)))

    def _by_circuit(self, part: Part) -> None:
        if part.grounded.program.factors:
            part = part._replace(grounded=self.ground(part.samples, part.logits, decompose=True))
        if part.grounded.program.given and len(part.samples) > 1:
            self._by_circuit_without_ties(part)
            self._regrouped(part, self._by_circuit)
        elif self._circuits.may_fit(part.grounded):
            self._accept(part, self._circuits.solve(part))

    def _by_circuit_without_ties(self, part: Part) -> None:
        if not len(part.samples) or not self._circuits.may_fit(part.grounded):
            return
        # A program for any lengths or bounds serves later batches too. One for any graph is wide.
        general = self._batch.given.entries_a_sample <= len(part.logits)
        grounded = self.ground(part.samples, part.logits, decompose=True, general=general)
        if not grounded.program.partial:
            self._accept(part, part._replace(grounded=grounded).without_ties(self._circuits.solve))

    def _search(self, part: Part) -> None:
        outcomes = self._outcomes.select(part.samples)
        try:
            self._searched(part, outcomes)
        finally:
            self._outcomes.put(part.samples, outcomes)

    def _searched(self, part: Part, outcomes: Outcomes | None = None, **more: bool) -> Outcomes:
        effort, outcomes = replace(self.effort, **more), outcomes or part.blank()
        brancher, limits = Brancher(part.grounded, part.logits, self.guide, effort.seed), Limits()
        if self.effort.hands_over:
            program = part.grounded.program
            # With facts, the rows are those of the whole batch, and must not decide anything.
            size = 8 * self.atoms.count if self._has_facts else program.literals + program.size
            steps = np.where(brancher.evidence.weighted, SLOWER, 1) * BRIEF_LITERALS // size
            steps = np.maximum(steps, FACTOR_STEPS if program.factors else FEWEST_STEPS)
            limits = Limits(steps, FEW_ROUNDS if _is_soft(program) else BRIEF_ROUNDS, MOST_OPEN)
        Search(brancher, effort, outcomes, limits).run()
        return outcomes

    def _accept(self, part: Part, outcomes: Outcomes, valid: Mask | bool = True) -> None:
        settled = outcomes.settled & valid
        self._outcomes.put(part.samples[settled], outcomes.select(settled))

    def _unsettled(self, part: Part, among: Mask | bool = True) -> Part | None:
        chosen = ~self._outcomes.settled[part.samples] & among
        return part.select(chosen) if chosen.any() else None


def _is_deep(program: Program) -> bool:
    return len(program.levels) > narrow.FEW


def _is_soft(program: Program) -> bool:
    """Whether it has many soft rows, of whose costs search's bounds know little."""
    return sum(len(table) for table in program.tables if table.cost is not None) > narrow.FEW
