"""The loop of ``solve``: many nodes of many samples' searches advance as the lanes of one tensor.

Tensors stay on their device. The host keeps the open nodes, and looks at the lanes' flags once
every few passes over the rules.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from .costs import ROUNDING, cost_range
from .frontier import DIVE_ATOMS, Frontier
from .guess import Guesser
from .incidence import Indices, Mask
from .nodes import BOUND, SURPRISE, Node, pack, signs_of, unpack

# Passes over the counting rules in one step. Costlier rules join only the last.
PASSES = 6
# Atoms times lanes in one step: on a CPU what stays in cache, elsewhere what fills the device.
CPU_CELLS, DEVICE_CELLS = 1 << 17, 1 << 24
# On a CPU, this many lanes cost little more than one.
FREE_LANES = 16
# The share of a bound that holds whatever the rounding.
_SURE = 1 - ROUNDING

#: A node, with its place among the lanes, its sample's search, and how many atoms it leaves open.
Lane = tuple[int, Frontier, Node, int]


class Lanes:
    """Branch and bound. Samples join as others finish, and one that takes long gets more lanes."""

    def __init__(self, guesser: Guesser) -> None:
        self._guesser, self._problem, self._evidence = guesser, guesser.problem, guesser.evidence
        self._device, self._atoms = guesser.problem.facts.device, guesser.problem.network.atoms
        # Counting rules are checked in every step; the others only by a pass that moves nothing.
        self._rechecks = bool(self._problem.network.nested or self._problem.network.supporters)

    def deduce(self, roots: Tensor, budget: int) -> tuple[Tensor, Mask, Indices]:
        """The pair after deduction alone, the samples that it answers, and the steps they took.

        It takes the steps that :meth:`run` would, but the host sees only flags, and never a node
        of a sample that needs no guess. Lanes that rest are not refilled, so it does nothing
        where they would cost much.
        """
        count = roots.shape[2]
        answered, steps = np.zeros(count, dtype=bool), np.zeros(count, dtype=np.int64)
        if self._evidence.any or (roots.is_cpu and count > FREE_LANES):
            return roots, answered, steps
        decided, samples = roots.clone(), torch.arange(count, device=self._device)
        going, stalled = ~answered, answered.copy()
        for _ in range(budget):
            broken, moved, known = self._refine(decided, samples, []).cpu().numpy()[:3]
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
            decided = torch.where(torch.from_numpy(failed).to(self._device), roots, decided)
        return decided, answered, (steps - stalled) * ~failed

    def run(self, frontiers: Iterable[Frontier]) -> Iterator[Frontier]:
        cells = CPU_CELLS if self._device.type == "cpu" else DEVICE_CELLS
        width = max(cells // self._atoms, min(FREE_LANES, DIVE_ATOMS // self._atoms), 1)
        waiting, active = iter(frontiers), deque[Frontier]()
        while True:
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
        """Refine each node. It then halts, on an answer or a dead end, goes on, or commits."""
        samples = as_tensor([owner.sample for owner in owners], self._device)
        decided = unpack(list(map(signs_of, nodes)), self._atoms, self._device)
        flags = self._refine(decided, samples, owners)
        leaping: list[Lane] = []
        guessing: list[Lane] = []
        rows = zip(range(len(nodes)), nodes, owners, pack(decided), *flags.tolist(), strict=True)
        for position, old, owner, signs, broken, moved, known, bound, gap in rows:
            node = max(bound * _SURE, old[BOUND]), old[SURPRISE], signs, ()
            if broken or node[BOUND] >= owner.cost or not self._may_improve(owner, signs, bound):
                owner.dead_end()
            elif known == self._atoms and not (moved and self._rechecks):
                owner.ended += 1
                owner.improve(signs, *cost_range(bound))
            elif moved:
                owner.dives.append(node)
            else:
                owner.stalled(signs)
                lane = position, owner, node, self._atoms - int(known)
                if not owner.effort.guess:
                    owner.gave_up = True
                elif gap and owner.leaps:
                    # Any answer that the leap cuts off costs at least the gap more.
                    owner.keep_open(((bound + gap) * _SURE, old[SURPRISE], signs, ()))
                    leaping.append(lane)
                else:
                    guessing.append(lane)
        if leaping:
            self._leap(leaping, *_narrow(leaping, decided, samples, flags[-1]))
        if guessing:
            self._commit(guessing, *_narrow(guessing, decided, samples))

    def _may_improve(self, owner: Frontier, signs: bytes, bound: float) -> bool:
        """Whether a node may beat the best answer. Floats say so, unless it is too close to call."""
        if bound < owner.least * _SURE:
            return True
        close = bound * _SURE < owner.cost
        return close and self._evidence.beats(owner.sample, signs, owner.answer)

    def _refine(self, decided: Tensor, samples: Tensor, owners: list[Frontier]) -> Tensor:
        """Rule out, in place, what breaks a rule or cannot beat the best answer so far."""
        problem, evidence = self._problem.select(samples), self._evidence
        if evidence.any and any(owner.cost < math.inf for owner in owners):
            costs = evidence.costs(decided, samples)
            best = torch.from_numpy(np.array([owner.cost for owner in owners])).to(
                costs.bound.dtype
            )
            costs.rule_out(decided, best.to(self._device) - costs.bound * _SURE)
        limits = problem.network.limits
        idle = limits.settle(decided, PASSES - 1)
        before = decided.sum((0, 1))
        if not idle:
            limits.settle(decided, 1)
        problem.eliminate_costly(decided)
        known = decided.sum((0, 1))
        bounds = gaps = torch.zeros_like(known)
        if evidence.any:
            costs = evidence.costs(decided, samples)
            bounds = costs.bound
            # Independent atoms need no leap: search touches only those that break a rule.
            if problem.layout.all_one_of and any(owner.leaps for owner in owners):
                gaps = costs.typical_gap()
        return torch.stack([problem.broken(decided), known - before, known, bounds, gaps])

    def _leap(self, lanes: list[Lane], decided: Tensor, samples: Tensor, gaps: Tensor) -> None:
        """Trust the stronger half of the evidence at once. It is nearly always right."""
        self._evidence.costs(decided, samples).rule_out(decided, gaps)
        for (_, owner, node, _), signs in zip(lanes, pack(decided), strict=True):
            owner.dives.append((node[BOUND], node[SURPRISE], signs, ()))

    def _commit(self, lanes: list[Lane], decided: Tensor, samples: Tensor) -> None:
        """Take the likeliest values if they are valid. Else dive on, keeping the other way open."""
        aims = [owner.aim(open_atoms) for _, owner, _, open_atoms in lanes]
        choice, probe, valid = self._guesser.guess(decided, samples, aims)
        if any(valid):
            answers = zip(lanes, pack(probe), self._bounds(probe, samples), strict=True)
            for (_, owner, _, _), signs, cost in itertools.compress(answers, valid):
                owner.ended += 1
                if self._may_improve(owner, signs, cost):
                    owner.improve(signs, *cost_range(cost))
        if choice is None:
            return
        bounds = [0.0] * len(lanes)
        if self._evidence.any:
            decided.flatten(0, 1).scatter_(0, choice.value * self._atoms + choice.atom, 1.0)
            bounds = self._bounds(decided, samples)
        rows = zip(lanes, valid, bounds, choice.guesses(), strict=True)
        for (_, owner, node, _), done, bound, guesses in rows:
            if not (done and self._evidence.likeliest_is_best) and node[BOUND] < owner.cost:
                owner.branch(node, guesses, bound * _SURE)

    def _bounds(self, decided: Tensor, samples: Tensor) -> list[float]:
        if not self._evidence.any:
            return [0.0] * len(samples)
        return self._evidence.costs(decided, samples).bound.tolist()


def _narrow(lanes: list[Lane], decided: Tensor, *columns: Tensor) -> list[Tensor]:
    """Some lanes of a pair, and of tensors with one number a lane."""
    if len(lanes) == decided.shape[2]:
        return [decided, *columns]
    chosen = as_tensor([position for position, _, _, _ in lanes], decided.device)
    pair = decided.flatten(0, 1).index_select(1, chosen).view(2, -1, len(lanes))
    return [pair, *(column[chosen] for column in columns)]


def as_tensor(values: list[int] | list[float] | Indices, device: torch.device) -> Tensor:
    # Several times faster than torch.tensor on a long list.
    return torch.from_numpy(np.array(values)).to(device)
