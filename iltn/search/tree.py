"""Branch and bound, in which the nodes of many samples advance as the lanes of one tensor.

A sample dives along its likeliest guesses, and at a dead end goes on from its best open node. What
it does depends on its own history alone, so its batch cannot change its answer.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ground.deadline import check_time
from ..logic.constraints.cardinality import PartialAssignment
from ..logic.constraints.literals import Indices, Mask
from .bounds import SURE, Costs, cost_range
from .branching import Brancher
from .effort import Effort
from .solution import Floats, Outcomes, Signs, Way, as_assignment, as_signs

# Passes over the counting rules in one step. Costlier rules join only the last.
PASSES = 6
# Atoms times lanes in one round: on a CPU what stays in cache, elsewhere what fills the device.
CPU_CELLS, DEVICE_CELLS = 1 << 17, 1 << 24
# Each dive that ends earns its sample two more at a time, up to this many.
MOST_DIVES = 128
# A sample goes best first until it has taken so many steps, or has made so many bytes of nodes.
BEST_FIRST_STEPS, BEST_FIRST_BYTES = 1 << 13, 1 << 23


class Limits(NamedTuple):
    """How far a search goes before another way takes over."""

    steps: Indices | int = 1 << 60
    rounds: float = math.inf
    #: It does not guess among more open atoms than this.
    most_open: float = math.inf


class Nodes(NamedTuple):
    """Partial answers, on the host."""

    sample: Indices
    signs: Signs
    #: No completion costs less.
    bound: Floats
    #: The negative log-probability of its guesses.
    doubt: Floats
    #: A sample's least goes first. That of a dive is ``-inf``.
    turn: Floats

    def select(self, chosen: Indices | Mask | slice) -> Nodes:
        return Nodes._make(column[chosen] for column in self)


class Search:
    """Seeks to beat the answers that ``outcomes`` has, and updates it even if time runs out."""

    def __init__(
        self, brancher: Brancher, effort: Effort, outcomes: Outcomes, limits: Limits
    ) -> None:
        self._brancher, self._effort, self._outcomes = brancher, effort, outcomes
        self._evidence, self._propagator = brancher.evidence, brancher.propagator
        self._device, self._limits = brancher.roots.table.device, limits
        self._answer, count = as_signs(brancher.roots), len(outcomes.found)
        zeros = np.zeros(count)
        self._roots = Nodes(np.arange(count), self._answer.copy(), zeros, zeros, zeros - np.inf)
        self._open, self._steps = [self._roots.select(slice(0))], outcomes.steps
        # The best answer costs from `least` to `cost`. Nothing given up costs less than `floor`.
        self._least, self._cost, self._floor = np.full((3, count), np.inf)
        self._ended, self._rounds = np.zeros((2, count), dtype=np.int64)
        self._guessed = np.zeros(count, dtype=bool)
        self._budget = np.minimum(limits.steps, np.full(count, effort.budget))
        self._last_step = self._budget.copy()
        if len(found := np.flatnonzero(outcomes.found)):
            known = self._answer[found]
            known[:, : brancher.atoms.count] = outcomes.signs[found]
            self._propagator.evaluate_gates(assignment := as_assignment(known, self._device))
            self._improve(found, as_signs(assignment), self._bounds(assignment, found), found >= 0)

    def run(self) -> None:
        if self._is_forced():
            return
        try:
            while any(len(nodes.sample) for nodes in (self._roots, *self._open)):
                check_time()
                if len((nodes := self._take()).sample):
                    self._step(nodes)
        finally:
            for left in (self._roots, *self._open):
                self._give_up(left)
            outcomes, cost, found = self._outcomes, self._cost, self._cost < np.inf
            outcomes.signs[:] = self._answer[:, : outcomes.signs.shape[1]]
            outcomes.found[:], outcomes.settled[:] = found, self._floor >= cost
            outcomes.gap[found] = np.maximum(cost[found] - self._floor[found], 0)
            outcomes.way[:] = np.where(self._guessed, Way.SEARCH, Way.PROPAGATION)

    def _is_forced(self) -> bool:
        """Answer a lone sample by the steps that search would take, if they need no guess. That
        spares it the cost of keeping nodes."""
        if len(self._cost) > 1 or self._evidence.any or not self._propagator.only_counts:
            return False
        outcomes, assignment = self._outcomes, self._brancher.roots.clone()
        for step in range(1, int(min(self._budget[0] - self._steps[0], self._limits.rounds)) + 1):
            check_time()
            broken, moved, known = self._propagate(assignment, self._roots.sample)[:3, 0]
            if not broken and known == self._propagator.size:
                outcomes.signs[:] = as_signs(assignment)[:, : outcomes.signs.shape[1]]
                outcomes.found[0] = outcomes.settled[0] = True
                outcomes.gap[0], outcomes.way[0] = 0, Way.PROPAGATION
                outcomes.steps[0] += step
                return True
            if broken or not moved:
                break
        return False

    def _take(self) -> Nodes:
        """The next round's nodes. The first samples go first, so few hold open nodes at once."""
        atoms = self._propagator.size
        width = max((CPU_CELLS if self._device.type == "cpu" else DEVICE_CELLS) // atoms, 16)
        new = max(width - sum(np.isinf(nodes.turn).sum() for nodes in self._open), 0)
        parts = [*self._open, self._roots.select(slice(new))]
        nodes = Nodes._make(map(np.concatenate, zip(*parts, strict=True)))
        self._roots = self._roots.select(slice(new, None))
        going = (self._steps < self._last_step) & (self._rounds < self._limits.rounds)
        alive = going[nodes.sample] & (nodes.bound < self._cost[nodes.sample])
        np.minimum.at(self._floor, nodes.sample[~alive], nodes.bound[~alive])
        # Complex numbers sort by their real part, and then by the other.
        order = np.flatnonzero(alive)
        keys = np.stack([nodes.sample[order], nodes.turn[order]], 1).view(complex).ravel()
        order = order[keys.argsort(kind="stable")]
        sample = nodes.sample[order]
        rank = np.arange(len(sample)) - sample.searchsorted(sample)
        taken = rank < np.minimum(1 + 2 * self._ended, MOST_DIVES)[sample]
        if len(sample):
            taken &= sample <= sample[taken][:width][-1]
        self._open = [nodes.select(order[~taken])]
        return nodes.select(order[taken])

    def _step(self, nodes: Nodes) -> None:
        """Propagate at each node. It then is a dead end or an answer, goes on, or branches."""
        sample, effort, size = nodes.sample, self._effort, self._propagator.size
        np.add.at(self._steps, sample, 1)
        self._rounds[sample] += 1
        assignment = as_assignment(nodes.signs, self._device)
        broken, moved, known, bound, gap = self._propagate(assignment, sample)
        bounds, turns = np.maximum(bound * SURE, nodes.bound), np.full(len(sample), -np.inf)
        nodes = Nodes(sample, as_signs(assignment), bounds, nodes.doubt, turns)
        alive = self._may_improve(sample, nodes.signs, bound, broken == 0)
        retracted = ~alive & (self._guessed & (self._cost == np.inf) & effort.search)[sample]
        np.add.at(self._outcomes.retractions, sample, retracted)
        # Counts are checked in every step; gates and factors only by a pass that moves nothing.
        done = alive & (known == size) & ((moved == 0) | self._propagator.only_counts)
        np.add.at(self._ended, sample, done | ~alive)
        self._improve(sample, nodes.signs, bound, done)
        if not (alive := alive & ~done).any():
            return
        self._open.append(nodes.select(alive & (moved > 0)))
        if not (stalled := alive & (moved == 0)).any():
            return
        # What propagation found before any guess stands in for an answer, until there is one.
        first = stalled & (~self._guessed & (self._cost == np.inf))[sample]
        self._answer[sample[first]] = nodes.signs[first]
        if not effort.guess:
            return self._give_up(nodes.select(stalled))
        self._guessed[sample[stalled]] = True
        leaping = stalled & (gap > 0) & (self._ended[sample] == 0) & effort.search
        if leaping.any():
            self._leap(nodes.select(leaping), bound[leaping], gap[leaping])
        if (guessing := stalled & ~leaping).any():
            self._branch(nodes.select(guessing), size - known[guessing] > self._limits.most_open)

    def _propagate(self, assignment: PartialAssignment, sample: Indices) -> Floats:
        """Make false, in place, what breaks a rule or cannot beat the best answer so far."""
        propagator, evidence, samples = self._propagator, self._evidence, self._tensor(sample)
        regret = evidence.regret(samples) if evidence.any else None
        if regret is not None and (self._cost[sample] < np.inf).any():
            costs = Costs(evidence.atoms, regret, assignment)
            best = self._tensor(self._cost[sample], regret.dtype)
            costs.prune(assignment, best - costs.bound * SURE)
        idle = propagator.counts.propagate_repeatedly(assignment, PASSES - 1)
        known = before = assignment.known()
        if not idle:
            propagator.counts.propagate_repeatedly(assignment, 1)
        if not propagator.only_counts:
            instances = self._brancher.grounded.select(samples).instances
            propagator.propagate_beyond_counts(assignment, instances)
        if not (idle and propagator.only_counts):
            known = assignment.known()
        bounds = gaps = torch.zeros_like(known)
        if regret is not None:
            costs = Costs(evidence.atoms, regret, assignment)
            # Independent atoms need no leap: search touches only those that break a rule.
            leaps = evidence.atoms.all_one_of and not self._ended[sample].all()
            bounds, gaps = costs.bound, costs.typical_gap() if leaps else gaps
        flags = [propagator.conflicts(assignment), known - before, known, bounds, gaps]
        return torch.stack(flags).cpu().numpy().astype(np.float64)

    def _leap(self, nodes: Nodes, least: Floats, gaps: Floats) -> None:
        """First dive: fix the more confident half of the values at once, since most are right."""
        assignment = as_assignment(nodes.signs, self._device)
        regret = self._evidence.regret(self._tensor(nodes.sample))
        costs = Costs(self._evidence.atoms, regret, assignment)
        costs.prune(assignment, self._tensor(gaps, regret.dtype))
        self._open.append(nodes._replace(signs=as_signs(assignment)))
        # Any answer that the leap cuts off costs at least the gap more.
        self._keep(nodes._replace(bound=np.maximum((least + gaps) * SURE, nodes.bound)))

    def _branch(self, nodes: Nodes, too_large: Mask) -> None:
        """Take the likeliest values if they are valid. Else dive on, keeping the other way open."""
        sample, evidence = nodes.sample, self._evidence
        assignment, first_dive = as_assignment(nodes.signs, self._device), self._ended[sample] == 0
        proving = (evidence.weighted[sample] | ~first_dive) & self._effort.search
        guided = first_dive & ~too_large
        choice, probe, broken = self._brancher.guess(assignment, sample, proving, guided)
        if not self._brancher.atoms.all_one_of:  # Each broken row may take a guess to mend.
            too_large = too_large | (broken > self._limits.rounds)
        if (valid := broken == 0).any():
            np.add.at(self._ended, sample, valid)
            self._improve(sample, as_signs(probe), self._bounds(probe, sample), valid)
        if choice is None:
            return
        (atom, value, belief), lanes, other = choice, np.arange(len(sample)), nodes.signs.copy()
        nodes.signs[lanes, atom], other[lanes, atom] = 2 * value - 1, 1 - 2 * value
        assignment.literals.scatter_(0, self._tensor(value * other.shape[1] + atom)[None], 1.0)
        bound = np.maximum(self._bounds(assignment, sample) * SURE, nodes.bound)
        others = Nodes(sample, other, bound, nodes.doubt - np.log1p(-belief), nodes.turn)
        going = ~(valid & evidence.likeliest_is_best)
        self._give_up(nodes.select(going & too_large))
        going &= ~too_large
        self._open.append(nodes._replace(doubt=nodes.doubt - np.log(belief)).select(going))
        self._keep(others.select(going))

    def _keep(self, nodes: Nodes) -> None:
        """For later, best first. A long search goes depth first, which needs little memory."""
        if not self._effort.search:
            return self._give_up(nodes)
        steps = self._steps[nodes.sample]
        is_long = steps > min(BEST_FIRST_STEPS, BEST_FIRST_BYTES // nodes.signs.shape[1])
        turn = np.where(is_long, -steps, nodes.bound + 1e-9 * nodes.doubt)
        self._open.append(nodes._replace(turn=turn))

    def _give_up(self, nodes: Nodes) -> None:
        np.minimum.at(self._floor, nodes.sample, nodes.bound)

    def _may_improve(self, sample: Indices, signs: Signs, bound: Floats, among: Mask) -> Mask:
        """Which nodes may beat the best answer. Floats say, unless it is too close to call."""
        better: Mask = among & (bound * SURE < self._cost[sample])
        if (close := better & (bound >= self._least[sample] * SURE)).any():
            own = sample[close]
            better[close] = self._evidence.beats(own, signs[close], self._answer[own])
        return better

    def _improve(self, sample: Indices, signs: Signs, cost: Floats, valid: Mask) -> None:
        """Keep the best of some answers for each sample."""
        while valid.any() and (valid := self._may_improve(sample, signs, cost, valid)).any():
            order = valid.nonzero()[0][np.lexsort([cost[valid], sample[valid]])]
            best = order[sample[order].searchsorted(sample[order]) == np.arange(len(order))]
            own, valid[best] = sample[best], False
            self._answer[own], last = signs[best], self._steps[own] + self._effort.patience
            self._least[own], self._cost[own] = cost_range(cost[best])
            self._last_step[own] = np.minimum(last, self._budget[own])

    def _bounds(self, assignment: PartialAssignment, sample: Indices) -> Floats:
        if not self._evidence.any:
            return np.zeros(len(sample))
        costs = Costs(self._evidence.atoms, self._evidence.regret(self._tensor(sample)), assignment)
        return costs.bound.cpu().numpy().astype(np.float64)

    def _tensor(self, values: Indices | Floats, dtype: torch.dtype | None = None) -> Tensor:
        return torch.from_numpy(values).to(dtype).to(self._device)
