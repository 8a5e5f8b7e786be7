"""The loop of ``solve``: many nodes of many samples' searches advance as the lanes of one tensor.

Tensors stay on their device. The host keeps the open nodes, and looks at the lanes' flags once
every few passes over the rules.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ground.deadline import check_time
from ..logic.constraints.cardinality import PartialAssignment
from ..logic.constraints.literals import Indices, Mask
from .bounds import ROUNDING, cost_range
from .branching import Brancher
from .frontier import DIVE_ATOMS, Frontier
from .nodes import BOUND, NEG_LOG_PROB, Node, joined, pack, signs_of, unpack

# Passes over the counting rules in one step. Costlier rules join only the last.
PASSES = 6
# Atoms times lanes in one step: on a CPU what stays in cache, elsewhere what fills the device.
CPU_CELLS, DEVICE_CELLS = 1 << 17, 1 << 24
# On a CPU, this many lanes cost little more than one.
FREE_LANES = 16
# The share of a bound that holds whatever the rounding.
_SURE = 1 - ROUNDING

#: A node, with its place among the lanes and its sample's search.
Lane = tuple[int, Frontier, Node]


class Lanes:
    """Branch and bound. Samples join as others finish, and one that takes long gets more lanes."""

    def __init__(self, brancher: Brancher) -> None:
        self._brancher, self._evidence = brancher, brancher.evidence
        self._grounded, self._propagator = brancher.grounded, brancher.propagator
        self._device, self._atoms = brancher.roots.table.device, self._propagator.size
        # Counts are checked in every step; gates and factors only by a pass that moves nothing.
        self._rechecks = not self._propagator.only_counts

    def propagate_roots(self, budget: int) -> tuple[PartialAssignment, Mask, Indices]:
        """What propagation alone decides, the samples that it answers, and the steps they took.

        It takes the steps that :meth:`run` would, but the host sees only flags, and never a node
        of a sample that needs no guess. Lanes that rest are not refilled, so it does nothing
        where they would cost much.
        """
        roots = self._brancher.roots
        count = roots.table.shape[2]
        answered, steps = np.zeros(count, dtype=bool), np.zeros(count, dtype=np.int64)
        if self._evidence.any or (roots.table.is_cpu and count > FREE_LANES):
            return roots, answered, steps
        assignment, samples = roots.clone(), torch.arange(count, device=self._device)
        going, stalled = ~answered, answered.copy()
        for _ in range(budget):
            check_time()
            broken, moved, known = self._propagate(assignment, samples, []).cpu().numpy()[:3]
            steps += going
            going &= broken == 0
            answered |= going & (known == self._atoms) & ~((moved > 0) & self._rechecks)
            stalled |= going & ~answered & (moved == 0)
            going &= ~(answered | stalled)
            if not going.any():
                break
        # Search repeats the step at which a sample stalled, and all those of one that failed.
        failed = ~(answered | stalled)
        if failed.any():
            assignment = PartialAssignment(
                torch.where(
                    torch.from_numpy(failed).to(self._device), roots.table, assignment.table
                )
            )
        return assignment, answered, (steps - stalled) * ~failed

    def run(self, frontiers: Iterable[Frontier]) -> Iterator[Frontier]:
        cells = CPU_CELLS if self._device.type == "cpu" else DEVICE_CELLS
        width = max(cells // self._atoms, min(FREE_LANES, DIVE_ATOMS // self._atoms), 1)
        waiting, active = iter(frontiers), deque[Frontier]()
        while True:
            check_time()
            nodes: list[Node] = []
            owners: list[Frontier] = []
            # The oldest samples go first, which bounds how many hold open nodes.
            while len(nodes) < width:
                frontier = active.popleft() if active else next(waiting, None)
                if frontier is None:
                    break
                taken = frontier.take()
                nodes += taken
                owners += [frontier] * len(taken)
                if not taken:
                    yield frontier
            if not nodes:
                return
            active.extendleft(reversed(dict.fromkeys(owners)))
            self._step(nodes, owners)

    def _step(self, nodes: list[Node], owners: list[Frontier]) -> None:
        """Propagate at each node. It then is an answer or a dead end, goes on, or branches."""
        samples = as_tensor([owner.sample for owner in owners], self._device)
        assignment = unpack(joined(list(map(signs_of, nodes))), self._device)
        flags = self._propagate(assignment, samples, owners)
        leaping: list[Lane] = []
        guessing: list[Lane] = []
        rows = zip(range(len(nodes)), nodes, owners, pack(assignment), *flags.tolist(), strict=True)
        for position, old, owner, signs, broken, moved, known, bound, gap in rows:
            node = max(bound * _SURE, old[BOUND]), old[NEG_LOG_PROB], signs, ()
            if broken or node[BOUND] >= owner.cost or not self._may_improve(owner, signs, bound):
                owner.dead_end()
            elif known == self._atoms and not (moved and self._rechecks):
                owner.ended += 1
                owner.improve(signs, *cost_range(bound))
            elif moved:
                owner.dives.append(node)
            else:
                owner.stalled(signs)
                owner.has_guessed = owner.effort.guess
                if owner.effort.guess and gap and owner.leaps:
                    # Any answer that the leap cuts off costs at least the gap more.
                    owner.keep_open(((bound + gap) * _SURE, old[NEG_LOG_PROB], signs, ()))
                    leaping.append((position, owner, node))
                elif owner.effort.guess and self._atoms - known <= owner.effort.most_open:
                    guessing.append((position, owner, node))
                else:
                    owner.give_up(node[BOUND])
        if leaping:
            self._leap(leaping, *_narrow(leaping, assignment, samples, flags[-1]))
        if guessing:
            self._branch(guessing, *_narrow(guessing, assignment, samples))

    def _may_improve(self, owner: Frontier, signs: bytes, bound: float) -> bool:
        """Whether a node may beat the best answer. Floats say, unless it is too close to call."""
        if bound < owner.least * _SURE:
            return True
        close = bound * _SURE < owner.cost
        return close and self._evidence.beats(owner.sample, signs, owner.answer)

    def _propagate(
        self, assignment: PartialAssignment, samples: Tensor, owners: list[Frontier]
    ) -> Tensor:
        """Make false, in place, what breaks a rule or cannot beat the best answer so far."""
        propagator, evidence = self._propagator, self._evidence
        if evidence.any and any(owner.cost < math.inf for owner in owners):
            costs = evidence.costs(assignment, samples)
            best = torch.from_numpy(np.array([owner.cost for owner in owners]))
            costs.prune(
                assignment, best.to(costs.bound.dtype).to(self._device) - costs.bound * _SURE
            )
        idle = propagator.counts.propagate_repeatedly(assignment, PASSES - 1)
        before = assignment.known()
        if not idle:
            propagator.counts.propagate_repeatedly(assignment, 1)
        if self._rechecks:
            propagator.propagate_beyond_counts(assignment, self._grounded.select(samples).instances)
        known = assignment.known()
        bounds = gaps = torch.zeros_like(known)
        if evidence.any:
            costs = evidence.costs(assignment, samples)
            bounds = costs.bound
            # Independent atoms need no leap: search touches only those that break a rule.
            if evidence.atoms.all_one_of and any(owner.leaps for owner in owners):
                gaps = costs.typical_gap()
        return torch.stack([propagator.conflicts(assignment), known - before, known, bounds, gaps])

    def _leap(
        self, lanes: list[Lane], assignment: PartialAssignment, samples: Tensor, gaps: Tensor
    ) -> None:
        """First dive: fix the more confident half of the values at once, since most are right."""
        self._evidence.costs(assignment, samples).prune(assignment, gaps)
        for (_, owner, node), signs in zip(lanes, pack(assignment), strict=True):
            owner.dives.append((node[BOUND], node[NEG_LOG_PROB], signs, ()))

    def _branch(self, lanes: list[Lane], assignment: PartialAssignment, samples: Tensor) -> None:
        """Take the likeliest values if they are valid. Else dive on, keeping the other way open."""
        proving = [owner.is_proving for _, owner, _ in lanes]
        choice, probe, valid = self._brancher.guess(assignment, samples, proving)
        if any(valid):
            answers = zip(lanes, pack(probe), self._evidence.bounds(probe, samples), strict=True)
            for (_, owner, _), signs, cost in itertools.compress(answers, valid):
                owner.ended += 1
                if self._may_improve(owner, signs, cost):
                    owner.improve(signs, *cost_range(cost))
        if choice is None:
            return
        bounds = [0.0] * len(lanes)
        if self._evidence.any:
            assignment.literals.scatter_(0, choice.value * self._atoms + choice.atom, 1.0)
            bounds = self._evidence.bounds(assignment, samples)
        rows = zip(lanes, valid, bounds, *[column[0].tolist() for column in choice], strict=True)
        for (_, owner, node), done, bound, atom, value, belief in rows:
            if not (done and self._evidence.likeliest_is_best) and node[BOUND] < owner.cost:
                owner.branch(node, atom, value, belief, bound * _SURE)


def _narrow(lanes: list[Lane], assignment: PartialAssignment, *columns: Tensor) -> list[Any]:
    """Some lanes of an assignment, and of tensors with one number a lane."""
    if len(lanes) == assignment.table.shape[2]:
        return [assignment, *columns]
    chosen = as_tensor([position for position, _, _ in lanes], assignment.table.device)
    return [assignment.select(chosen), *(column[chosen] for column in columns)]


def as_tensor(values: list[int] | list[float] | Indices, device: torch.device) -> Tensor:
    # Several times faster than torch.tensor on a long list.
    return torch.from_numpy(np.array(values)).to(device)
