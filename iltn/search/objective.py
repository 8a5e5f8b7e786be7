"""One sample's score on the host, and how a solver that rounds can still prove an answer best."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING

import numpy as np

from ..ground.atoms import Atoms
from ..logic.constraints.literals import Literals, Mask
from .solution import Floats

if TYPE_CHECKING:
    from .native import Round

# The greatest cost is scaled to about the first. A solver's bound is then right to the second.
_GREATEST, _TOLERANCE = 2.0**18, 1e-5


class Objective:
    """What each atom adds to the score if it is true, and the ``lower`` and ``upper`` of its value.

    Args:
        logits: For the open atoms and then for all others. An infinite one fixes its atom.
    """

    def __init__(self, atoms: Atoms, logits: Floats) -> None:
        self._atoms, self.scores = atoms, np.where(np.isinf(logits), 0.0, logits)
        self.lower, self.upper = 1.0 * (logits == np.inf), 1.0 * (logits > -np.inf)
        #: Scores are in this unit, so that no sum of them overflows.
        self.unit = 2.0**64 if abs(self.scores).max() > 1e280 else 1.0
        self.scores /= self.unit

    def fixed(self) -> Literals:
        atoms = np.flatnonzero(self.lower == self.upper)
        literals: Literals = 2 * atoms + (self.upper[atoms] == 0)
        return literals

    def costs(self) -> tuple[Floats, Floats]:
        """What being true loses, for a value against its variable's best; and the scores that
        can still tell two answers apart."""
        free = self.lower < self.upper
        costs, scores = -self.scores * free, self.scores * free
        for start, end, values in self._atoms.blocks:
            if values and scores[start:end].any():
                own = self.scores[start:end].reshape(-1, values)
                possible = free[start:end].reshape(-1, values)
                best = own.max(1, keepdims=True, where=possible, initial=own.min())
                lost = (best - own) * possible
                costs[start:end] = lost.ravel()
                scores[start:end] *= lost.any(1).repeat(values)
        return costs, scores

    def likeliest(self) -> Mask:
        """Each atom's best value, whatever the rules."""
        scores = np.where(self.lower == self.upper, (self.upper - 0.5) * np.inf, self.scores)
        truths = scores > 0
        for start, end, values in self._atoms.blocks:
            if values:
                best = scores[start:end].reshape(-1, values).argmax(1)
                truths[start:end] = (best[:, None] == np.arange(values)).ravel()
        return truths

    def gain(self, state: Mask, other: Mask) -> float:
        """How much more one answer scores than another, with no rounding before the last."""
        return math.fsum(np.where(state, self.scores, -self.scores)[state != other].tolist())

    def fix(self, atoms: Mask, state: Mask) -> None:
        self.lower[atoms] = self.upper[atoms] = state[atoms]


def prove_best(objective: Objective, solver: Round) -> bool:
    """Minimise until a proof covers every digit of the scores, and say whether one does.

    Each round settles the greatest costs, and leaves smaller ones to be scaled up for the next.
    """
    objective = copy.copy(objective)
    objective.lower, objective.upper = objective.lower.copy(), objective.upper.copy()
    while True:
        costs, scores = objective.costs()
        if not costs.any():
            return solver.best is not None
        shift = _shift(costs)
        costs, scores = np.ldexp(costs, shift), np.ldexp(scores, shift)
        sizes, step = abs(costs), _common_divisor(scores)
        tolerance = _tolerance(costs)
        enough = max(step - 4 * tolerance, tolerance)
        try:
            solver.minimise(objective, costs, enough)
        finally:
            gap = solver.gap(costs) + tolerance
            solver.bound(math.ldexp(gap, -shift))
        if (state := solver.best) is None or gap > enough + 2 * tolerance:
            return False
        if gap < step:  # Any two scores differ by a multiple of the step.
            return True
        # No better answer pays for an atom more than this one pays in all.
        unpaid = sizes > 2 * sizes[state != (costs < 0)].sum()
        if unpaid.any() and sizes[~unpaid].max(initial=0) < _GREATEST / 16:
            objective.fix(unpaid, state)
            continue
        # Masks, or an offset: the scores are a few multiples of one great number, and a remainder.
        great = abs(scores)[abs(scores) > abs(scores).max() / 256].min()
        whole = np.round(scores / great)
        rest = scores - whole * great
        if abs(whole).max() <= 2 and 2 * abs(rest).sum() + gap < great:
            solver.require(whole, whole @ state)
            objective.scores = np.ldexp(rest, -shift)
            continue
        # If the answer stays best when its own choices cost a little more, no rival is that close.
        nudge = 16 * tolerance
        decided = sizes > 16 * nudge
        nudged = costs + nudge * decided * (2.0 * state - 1)
        solver.minimise(objective, nudged, tolerance)
        if solver.best is state:
            if solver.gap(nudged) > nudge / 2:
                return False
            objective.fix(decided, state)


def is_sole_best(objective: Objective, solver: Round, atoms: int) -> bool:
    """Whether the relaxation alone gives an answer, and shows all that differ in the first so many
    atoms to be worse: it stays the best when its own choices cost a little more."""
    costs = objective.costs()[0]
    if 2 * np.count_nonzero(costs[:atoms]) < atoms:  # Atoms without evidence invite ties.
        return False
    costs = np.ldexp(costs, _shift(costs))
    solver.relax(objective, costs)
    if (state := solver.best) is None:
        return False
    nudge = 16 * _tolerance(costs)
    costs[:atoms] += nudge * (2.0 * state[:atoms] - 1)
    solver.relax(objective, costs)
    return solver.best is state and solver.gap(costs) < nudge / 2


def _shift(costs: Floats) -> int:
    return math.frexp(_GREATEST)[1] - math.frexp(abs(costs).max())[1]


def _tolerance(costs: Floats) -> float:
    return float(_TOLERANCE + 1e-15 * abs(costs).sum())


def _common_divisor(scores: Floats) -> float:
    """The greatest number of which all are whole multiples, or 0 if that is minute."""
    shift = 62 - math.frexp(abs(scores).max())[1]
    whole = np.ldexp(scores, shift)
    if (whole % 1).any():
        return 0.0
    return math.ldexp(np.gcd.reduce(whole.astype(np.int64)), -shift)
