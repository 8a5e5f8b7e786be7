"""One sample on its own: python-sat and HiGHS, on rules that are grounded as answers break them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from ..exact.rows import rows_of, with_cliques_counted
from ..ground.grounder import Grounded
from ..ground.hard_counts import as_dimacs
from ..ground.program import CountTable
from ..logic.constraints.literals import Literals, Mask
from .branching import Brancher, Guide
from .effort import HAND_OVER, Effort
from .highs import Highs
from .objective import Objective, is_sole_best, prove_best
from .sat import Sat
from .solution import Floats, Outcomes, Way
from .tree import Limits, Search

# For the budget, a step is a node of HiGHS, or this many conflicts of a SAT solver.
_CONFLICTS_A_STEP = 8
# SAT first gets about the conflicts that a relaxation costs, and then this many times more a turn.
_FIRST_CONFLICTS, _LITERALS_A_CONFLICT, _GROWTH = 256, 32, 8
# From this turn on, a run counts as long, and HiGHS gets a node for so many conflicts.
_LONG_TURN, _CONFLICTS_A_NODE = 3, 256
# A value this near to 0 or 1 is that, and a dual value under the second is 0.
_WHOLE, _DUAL = 1e-6, 1e-3
_FACE_CONFLICTS = 1 << 11


class _Incomplete(Exception):
    """An answer breaks instances that are not grounded yet."""


@dataclass
class Sample:
    """An answer that is best under some of the ground rules, and obeys them all, is best.

    Attributes:
        ground: From whether to decompose plug-ins, and the literals that answers have made false.
        holds: The exact check of Booleans ``[atoms, 1]``.
        logits: ``[atoms, 1]``, sanitised.
        outcome: A view of this sample's row, which is updated as soon as anything is found.
    """

    ground: Callable[[bool, Mask | None], Grounded]
    holds: Callable[[Mask], Mask]
    logits: Tensor
    outcome: Outcomes
    effort: Effort
    guide: Guide
    weighted: bool = False
    refuted: Mask | None = None
    _decompose: bool = field(default=True, init=False)

    def run(self, best: bool = True) -> None:
        """Settle it, if the effort allows. Unless ``best``, stop at any valid answer."""
        self._decompose &= self.effort.hands_over
        while True:
            grounded = self.ground(self._decompose, self.refuted)
            if self._decompose and grounded.program.factors:
                self._decompose = False
                continue
            with suppress(_Incomplete):
                if self._decompose:
                    return Round(self, grounded).run(best and self.effort.patience >= HAND_OVER)
                return self._search(grounded, best)

    def wants(self, best: bool, briefly: bool) -> bool:
        """Whether a turn is of use to it. Without evidence it needs one turn, for any answer."""
        if best:
            return not self.outcome.settled[0] and (self.weighted or not briefly)
        return not (self.outcome.settled[0] or self.outcome.found[0])

    def demand_valid(self, truths: Mask) -> None:
        if self.refute(truths) and not self.holds(truths[:, None])[0]:
            raise _Incomplete

    def refute(self, values: Mask | Floats) -> bool:
        """Note the literals that are not true in an answer. Whether any of them is new."""
        failed = np.stack([values < 1 - _WHOLE, values > _WHOLE], 1).ravel()
        before = np.zeros_like(failed) if self.refuted is None else self.refuted
        self.refuted = before | failed
        return bool((failed > before).any())

    def _search(self, grounded: Grounded, best: bool) -> None:
        tried = self.outcome.select(np.zeros(1, dtype=int))
        effort = self.effort if best else replace(self.effort, patience=0)
        Search(
            Brancher(grounded, self.logits, self.guide, effort.seed), effort, tried, Limits()
        ).run()
        self.outcome.steps[:] = tried.steps
        if grounded.program.partial and tried.found[0]:
            self.demand_valid(tried.signs[0] > 0)
        self.outcome.put(slice(None), tried)


class Round:
    """A sample's work on one ground program."""

    def __init__(self, sample: Sample, grounded: Grounded) -> None:
        self._sample, self._outcome, self._program = sample, sample.outcome, grounded.program
        self._counts = counts = grounded.kernels.hard_counts
        self._atoms, self._costs = self._program.atoms.count, _on_host(grounded.costs)
        self._given = _on_host(grounded.truths) > 0.5
        logits = np.zeros(counts.size)
        logits[: self._atoms] = _on_host(sample.logits)
        logits[self._atoms : self._atoms + len(self._given)] = (self._given - 0.5) * np.inf
        logits[counts.soft] = self._costs[counts.cost_places]
        self._objective = Objective(self._program.atoms, logits)
        self._likeliest = self._objective.likeliest()
        self._highs: Highs | None = None
        self.best = self._completed(self._outcome.signs[0] > 0) if self._outcome.found[0] else None

    def run(self, best: bool) -> None:
        outcome, weighted = self._outcome, self._objective.costs()[0].any()
        if self.best is not None:
            self.bound(self._objective.gain(self._likeliest, self.best))
        if weighted or self._program.partial:
            self._offer(self._likeliest, Way.PROPAGATION)
        if not (weighted and best):
            self._satisfy(self._likeliest[: self._atoms * weighted], math.inf)
        elif self._steps_left > 0 and outcome.gap[0] > 0 and prove_best(self._objective, self):
            outcome.gap[:], outcome.way[:] = 0, Way.HIGHS
        outcome.settled[:] |= outcome.gap == 0

    def run_without_ties(self) -> None:
        """Settle it only if a relaxation shows that any other way would settle it alike."""
        if is_sole_best(self._objective, self, self._atoms):
            self._outcome.settled[:], self._outcome.gap[:] = True, 0

    def minimise(self, objective: Objective, costs: Floats, gap: float) -> None:
        """Try to bring the best answer within ``gap`` of the least cost."""
        values = self.relax(objective, costs)
        # Many optima are equal where costs are whole numbers, and SAT is quick to find one of them.
        for slack in (_DUAL, gap)[: 1 + (gap > _DUAL)]:
            if values is not None and self.gap(costs) > gap and self._steps_left > 0:
                assert self._highs is not None
                face = as_dimacs([*self._soft_rows, *self._highs.face(values, slack)])
                sat = Sat(self._counts.dimacs + face, objective.fixed(), _phases(values))
                self._attempt(sat, _FACE_CONFLICTS)
        self._satisfy((self._likeliest if values is None else values)[: self._atoms], gap)
        if self.best is not None and self.gap(costs) > gap and self._steps_left > 0:
            self._branch(gap, self._steps_left)

    def gap(self, costs: Floats) -> float:
        """How much less than the best answer another may cost, for all the last run showed."""
        if self.best is None or self._highs is None or self._highs.bound == math.inf:
            return math.inf
        return max(math.fsum(costs[self.best].tolist()) - self._highs.bound, 0)

    def require(self, weights: Floats, at_least: float) -> None:
        assert self._highs is not None
        self._highs.require(weights, at_least)

    def bound(self, more: float) -> None:
        """Note that no answer scores so much more than the best one."""
        self._outcome.gap[:] = min(self._outcome.gap[0], more * self._objective.unit)

    @property
    def _steps_left(self) -> int:
        return self._sample.effort.budget - int(self._outcome.steps[0])

    def _completed(self, values: Mask | Floats) -> Mask:
        return self._counts.completed(np.append(values[: self._atoms] > 0.5, self._given))

    def _offer(self, values: Mask | Floats, way: Way = Way.HIGHS) -> None:
        """Keep an answer if it obeys this program and the other rules, and is the best yet."""
        state, outcome, objective = self._completed(values), self._outcome, self._objective
        gain = math.inf if self.best is None else objective.gain(state, self.best)
        if gain <= 0 or (state > objective.upper).any() or not self._counts.hold(state):
            return
        if self._program.partial:
            self._sample.demand_valid(state[: self._atoms])
        if self.best is not None:  # Only a proof may make the gap zero.
            outcome.gap[:] = max(outcome.gap[0] - gain * objective.unit, math.ulp(gain))
        self.best, outcome.found[:], outcome.way[:] = state, True, way
        outcome.signs[0] = 2 * state[: self._atoms] - 1
        self.bound(objective.gain(self._likeliest, state))

    def _impossible(self, way: Way) -> None:
        self._outcome.settled[:], self._outcome.way[:] = self.best is None, way

    def _satisfy(self, preferred: Mask | Floats, gap: float) -> None:
        """Find some answer: SAT in ever longer turns, and between them HiGHS, which can count."""
        outcome, objective = self._outcome, self._objective
        if not len(preferred) and (seed := self._sample.effort.seed):
            preferred = np.random.default_rng(seed % 2**64).random(self._atoms)
        literals = sum(table.literals.size for table in self._counts.hard)
        conflicts = max(_FIRST_CONFLICTS, literals // _LITERALS_A_CONFLICT)
        for turn in itertools.count():
            if outcome.settled[0] or self.best is not None or self._steps_left <= 0:
                return
            if turn in (0, _LONG_TURN):
                sat = Sat(self._counts.dimacs, objective.fixed(), _phases(preferred), turn > 0)
            verdict, conflicts = self._attempt(sat, conflicts), conflicts * _GROWTH
            if verdict is not None:
                return None if verdict else self._impossible(Way.SAT)
            # Halves satisfy any clause of two literals or more, so a relaxation would say nothing.
            if all(table.is_clauses for table in self._tables) or self._steps_left <= 0:
                continue
            if self._highs is None:
                self.relax(objective, np.zeros(self._counts.size))
            elif turn >= _LONG_TURN - 1:
                self._branch(gap, min(conflicts // _CONFLICTS_A_NODE, self._steps_left))

    def _attempt(self, sat: Sat, conflicts: int) -> bool | None:
        outcome = self._outcome
        verdict, spent = sat.solve(min(conflicts, _CONFLICTS_A_STEP * self._steps_left))
        outcome.steps[:] += max(math.ceil(spent / _CONFLICTS_A_STEP), 1)
        if self.best is None:
            outcome.way[:], outcome.retractions[:] = Way.SAT, outcome.retractions + spent
        if verdict:
            self._offer(sat.model(self._atoms), Way.SAT)
        return verdict

    @cached_property
    def _soft_rows(self) -> list[CountTable]:
        return self._counts.soft_rows(self._costs)

    @cached_property
    def _tables(self) -> list[CountTable]:
        """The rows for HiGHS. Pairs of exclusions become counts, whose relaxation is tighter."""
        tables = self._counts.hard + self._soft_rows
        pairs = [t for t in self._counts.hard if t.is_clauses and t.literals.shape[1] == 2]
        if self._program.partial or not pairs:
            return tables
        kinds: dict[tuple[int, int], list[list[int]]] = {}
        for row in with_cliques_counted(rows_of(pairs[0])) or rows_of(pairs[0]):
            kinds.setdefault((row.low, len(row.literals)), []).append(row.literals)
        return [table for table in tables if table is not pairs[0]] + [
            CountTable("", np.array(rows), low, None if low else 1)
            for (low, _), rows in kinds.items()
        ]

    def relax(self, objective: Objective, costs: Floats) -> Floats | None:
        self._highs = self._highs or Highs(self._tables, self._counts.size)
        values = self._highs.relax(objective, costs)
        self._outcome.steps[:] += 1
        if self._highs.bound == math.inf:
            self._impossible(Way.HIGHS)
        elif values is not None:
            if abs(values - values.round())[: self._atoms].max() < _WHOLE:
                self._offer(values)
            elif self._program.partial and self._sample.refute(values[: self._atoms]):
                raise _Incomplete
        return values

    def _branch(self, gap: float, nodes: int) -> None:
        assert self._highs is not None

        def found(values: Mask, is_last: bool) -> None:
            # What the early answers break is seldom worth grounding, and starting again for.
            lazy = self._program.partial and not is_last
            if not lazy or self._sample.holds(values[: self._atoms, None])[0]:
                self._offer(values)

        patience = nodes if self.best is None else self._sample.effort.patience
        self._outcome.steps[:] += self._highs.branch(self.best, found, gap, nodes, patience)
        if self._highs.bound == math.inf:
            self._impossible(Way.HIGHS)


def _phases(values: Mask | Floats) -> Literals:
    return 2 * np.arange(len(values)) + (values < 0.5)


def _on_host(column: Tensor) -> Floats:
    return column.cpu().numpy()[:, 0].astype(np.float64)
