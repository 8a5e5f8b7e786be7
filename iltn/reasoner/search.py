"""The loop of ``solve``: many nodes of many samples' searches advance as the lanes of one tensor.

Tensors stay on their device. The host keeps the open nodes, a byte an atom, and looks at the
lanes' flags once every few passes over the rules.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .costs import Costs
from .frontier import Effort, Frontier, Node
from .guess import Guesser
from .layout import FALSE, TRUE

# Passes over the counting rules in one step. Costlier rules join only the last.
PASSES = 4
# Atoms times lanes in one step: on a CPU what stays in cache, elsewhere what fills the device.
CPU_CELLS, DEVICE_CELLS = 1 << 17, 1 << 24

_BYTES = {1: b"\x01", -1: b"\xff"}


class Lane(NamedTuple):
    position: int
    owner: Frontier
    node: Node


class Search:
    """Branch and bound, from the pair ``roots`` of what each sample's hard clues decide."""

    def __init__(self, guesser: Guesser, roots: Tensor, effort: Effort) -> None:
        self._guesser, self._problem = guesser, guesser.problem
        self._roots, self._effort, self._device = roots, effort, roots.device

    def __iter__(self) -> Iterator[Frontier]:
        """Yield each sample's frontier as its search ends."""
        cells = CPU_CELLS if self._device.type == "cpu" else DEVICE_CELLS
        width = max(cells // self._problem.network.atoms, 1)
        fresh = (Frontier(i, root, self._effort) for i, root in enumerate(pack(self._roots)))
        active: deque[Frontier] = deque()
        while True:
            nodes: list[Node] = []
            owners: list[Frontier] = []
            served = []
            # The oldest samples go first, which bounds how many hold open nodes.
            while len(nodes) < width and (
                frontier := active.popleft() if active else next(fresh, None)
            ):
                if taken := frontier.take():
                    nodes += taken
                    owners += [frontier] * len(taken)
                    served.append(frontier)
                else:
                    yield frontier
            if not nodes:
                return
            active.extendleft(reversed(served))
            self._step(nodes, owners)

    def _step(self, nodes: list[Node], owners: list[Frontier]) -> None:
        """Refine each node. It then halts, on an answer or a dead end, goes on, or commits."""
        samples = self._tensor([owner.sample for owner in owners])
        decided = unpack([node.signs for node in nodes], self._roots.shape[1], self._device)
        flags, gaps = self._refine(decided, samples, owners)
        leaping, guessing = [], []
        rows = zip(nodes, owners, pack(decided), *flags.tolist(), gaps.tolist(), strict=True)
        for position, (node, owner, signs, broken, moved, open_atoms, bound, gap) in enumerate(
            rows
        ):
            node = Node(max(bound, node.bound), node.surprise, signs)
            if broken or node.bound >= owner.cost:
                owner.dead_end()
            elif moved:
                owner.dives.append(node)
            elif not open_atoms:
                owner.found(signs, bound)
            elif not self._effort.guess:
                owner.answer, owner.gave_up = signs, True
            elif gap and owner.leaps:
                # Any answer that the leap cuts off costs at least the gap more.
                owner.keep_open(node._replace(bound=bound + gap))
                leaping.append(Lane(position, owner, node))
            else:
                guessing.append(Lane(position, owner, node))
        if leaping:
            self._leap(leaping, *self._narrow(leaping, decided, samples, gaps))
        if guessing:
            self._commit(guessing, *self._narrow(guessing, decided, samples))

    def _refine(
        self, decided: Tensor, samples: Tensor, owners: list[Frontier]
    ) -> tuple[Tensor, Tensor]:
        """Rule out, in place, what breaks a rule or cannot beat the best answer so far."""
        lanes, regret = self._problem.select(samples), self._guesser.regret(samples)
        if regret is not None and any(owner.cost < math.inf for owner in owners):
            costs = Costs(lanes.layout, regret, decided)
            best = self._tensor([owner.cost for owner in owners]).to(regret.dtype)
            costs.rule_out(decided, best - costs.bound)
        for _ in range(PASSES - 1):
            lanes.network.limits.eliminate(decided)
        before = decided.sum((0, 1))
        lanes.eliminate(decided)
        after = decided.sum((0, 1))
        bounds = gaps = torch.zeros_like(after)
        if regret is not None:
            costs = Costs(lanes.layout, regret, decided)
            bounds = costs.bound
            # Independent atoms need no leap: search touches only those that break a rule.
            if lanes.layout.all_one_of and any(owner.leaps for owner in owners):
                gaps = costs.typical_gap()
        flags = [lanes.broken(decided), after - before, lanes.network.atoms - after, bounds]
        return torch.stack(flags), gaps

    def _leap(self, lanes: list[Lane], decided: Tensor, samples: Tensor, gaps: Tensor) -> None:
        """Trust the stronger half of the evidence at once. It is nearly always right."""
        self._costs(decided, samples).rule_out(decided, gaps)
        for (_, owner, node), signs in zip(lanes, pack(decided), strict=True):
            owner.dives.append(node._replace(signs=signs))

    def _commit(self, lanes: list[Lane], decided: Tensor, samples: Tensor) -> None:
        """Dive on with one guess, and keep its opposite open."""
        guess = self._guesser.guess(decided, samples)
        valid = guess.valid.tolist()
        answers = pack(guess.probe) if any(valid) else []
        own = bounds = [0.0] * len(lanes)
        if self._guesser.weighted:
            own = self._costs(decided, samples).bound.tolist() if any(valid) else own
            opposite = (guess.sign > 0) * decided.shape[1] + guess.atom
            decided.flatten(0, 1).scatter_(0, opposite[None], 1.0)
            bounds = self._costs(decided, samples).bound.tolist()
        rows = zip(lanes, *(part.tolist() for part in guess[:3]), bounds, strict=True)
        for index, ((_, owner, node), atom, sign, belief, bound) in enumerate(rows):
            if valid[index]:
                owner.found(answers[index], own[index])
                continue
            head, tail = node.signs[:atom], node.signs[atom + 1 :]
            owner.dives.append(
                Node(node.bound, node.surprise - math.log(belief), head + _BYTES[sign] + tail)
            )
            owner.keep_open(
                Node(
                    max(bound, node.bound),
                    node.surprise - math.log1p(-belief),
                    head + _BYTES[-sign] + tail,
                )
            )

    def _costs(self, decided: Tensor, samples: Tensor) -> Costs:
        regret = self._guesser.regret(samples)
        assert regret is not None
        return Costs(self._problem.layout, regret, decided)

    def _narrow(self, lanes: list[Lane], *tensors: Tensor) -> list[Tensor]:
        """The part of each tensor, batch last, that belongs to some lanes."""
        chosen = self._tensor([lane.position for lane in lanes])
        return [
            part.flatten(0, -2).index_select(1, chosen).unflatten(0, part.shape[:-1])
            if part.dim() > 1
            else part[chosen]
            for part in tensors
        ]

    def _tensor(self, values: list[int] | list[float]) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self._device)


def pack(decided: Tensor) -> list[bytes]:
    """One byte an atom for each lane: 1 if true, -1 if false, 0 if open."""
    signs = (decided[TRUE] - decided[FALSE]).T.to(torch.int8, memory_format=torch.contiguous_format)
    return signs.cpu().numpy().view(f"V{signs.shape[1]}").ravel().tolist()  # type: ignore[no-any-return]


def unpack(nodes: Sequence[bytes], atoms: int, device: torch.device) -> Tensor:
    rows = np.frombuffer(b"".join(nodes), dtype=np.int8).reshape(len(nodes), atoms)
    signs = torch.from_numpy(rows.T.copy()).to(device).float()
    return torch.stack([signs, -signs]).relu_()
