"""Answers, found by walking down a circuit and choosing one edge of each node on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..logic.algebra.semiring import BEST
from ..logic.constraints.literals import run_starts
from .blocks import Block
from .circuit import Circuit, buckets, grouped, tensor
from .passes import upward
from .variables import ZERO

# Samples are drawn in parts, so that a step holds about this many numbers.
_MOST_NUMBERS = 1 << 22
# One more step takes as long as looking up this many more factors, at a batch of about a hundred.
_STEP_COST = 120


class Step(NamedTuple):
    """Blocks ``start`` to ``stop``, of which none reads another."""

    start: int
    stop: int
    #: ``[factors, 1 + edges]``. The first edge has weight zero, and pads.
    edges: Tensor
    #: ``[fan_in, 1]``: ``0, 1, ...``, up to the most edges of a node.
    offsets: Tensor


class Route(NamedTuple):
    """What it takes to follow an answer down.

    An answer holds one row in each slot. There is a slot for each block, from the top down, then
    one for each open variable, and a last one for whatever else.
    """

    steps: list[Step]
    #: ``[rows]``: each row's slot, and each node's first edge and how many it has.
    slots: Tensor
    first_edges: Tensor
    fan_in: Tensor
    #: ``[slots]``: the row that each holds at the start.
    initial: Tensor


#: From a step and the values ``[fan_in, blocks, n, B]`` of its edges, the edge ``[blocks, n, B]``.
Choose = Callable[[Step, Tensor], Tensor]


def sample(circuit: Circuit, values: Tensor, noise: Tensor) -> tuple[Tensor]:
    """Answers ``[n, atoms, B]`` from values in ``LOG2`` and uniform ``noise [blocks, n, B]``."""

    def part(uniform: Tensor) -> Tensor:
        def choose(step: Step, edges: Tensor) -> Tensor:
            sums = edges.sub_(edges.amax(0)).exp2_().cumsum(0)
            # The mark is above zero, so an edge of no weight is never the first to reach it.
            return (sums < (1 - uniform[step.start : step.stop]) * sums[-1]).sum(0)

        return _walk(circuit, values, uniform.shape[1], choose)

    steps = _route(circuit, values.device).steps
    each = [(s.stop - s.start) * len(s.offsets) * len(s.edges) for s in steps]
    size = max(_MOST_NUMBERS // (max(each, default=1) * max(values.shape[1], 1)), 1)
    return (torch.cat([part(uniform) for uniform in noise.split(size, 1)]),)


def top(circuit: Circuit, weights: Tensor, costs: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The ``k`` best answers ``[k, atoms, B]``, and their log-weights ``[k, B]``.

    This is Lawler's method. An answer is the best one but for a few detours, where it takes
    another edge. Each round adds one more detour, below the last, to the answers that are new.
    """
    values = upward(circuit, weights, costs, BEST)
    scores = values[circuit.root][None].clone()
    if k == 1:
        return _walk(circuit, values, 1, lambda _, edges: edges.max(0).indices), scores
    device, batch, count = values.device, values.shape[1], len(circuit.blocks)
    blocks = torch.arange(count, device=device)[:, None, None]
    detours = torch.full((count, 1, batch), -1, device=device)
    # The first block at which each answer may still branch.
    free = torch.zeros((1, batch), dtype=torch.long, device=device)
    while True:
        offers = _Offers(k, scores, detours, free, blocks)
        truths = _walk(circuit, values, len(scores), offers.choose)
        offered, parent, block, edge = offers.best()
        merged, order = torch.cat([scores, offered]).sort(dim=0, descending=True, stable=True)
        merged, order = merged[:k], order[:k]
        is_new = (order >= len(scores)) & (merged > -math.inf)
        if not is_new.any():
            break
        own = torch.arange(len(scores), device=device)[:, None].expand_as(scores)
        parent, block, edge = (
            torch.cat([own, new]).gather(0, order) for new in (parent, block, edge)
        )
        detours = detours.gather(1, parent.expand(count, -1, -1))
        detours = torch.where(is_new & (blocks == block), edge, detours)
        scores, free = merged, torch.where(is_new, block + 1, count)
    missing = k - len(scores)
    truths = torch.cat([truths, truths[:1].expand(missing, -1, -1)])
    return truths, torch.cat([scores, scores.new_full((missing, batch), -math.inf)])


class _Offers:
    """Follows some answers down, and keeps the best detours that they pass."""

    def __init__(
        self, k: int, scores: Tensor, detours: Tensor, free: Tensor, blocks: Tensor
    ) -> None:
        self.k, self.detours = k, detours
        self.scores = torch.where(blocks >= free, scores, -math.inf)
        self.found = [(scores[:0], free[:0], free[:0], free[:0])]

    def choose(self, step: Step, edges: Tensor) -> Tensor:
        span, (peak, usual) = slice(step.start, step.stop), edges.max(0, keepdim=True)
        _, blocks, answers, _ = edges.shape
        regrets = (edges - peak).nan_to_num_(-math.inf, neginf=-math.inf)
        scores = (regrets.scatter_(0, usual, -math.inf) + self.scores[span]).flatten(0, 2)
        scores, place = scores.topk(min(self.k, len(scores)), 0)
        way = place // answers
        self.found.append((scores, place % answers, step.start + way % blocks, way // blocks))
        return torch.where(self.detours[span] < 0, usual[0], self.detours[span])

    def best(self) -> tuple[Tensor, ...]:
        """``[up to k, B]`` each: the log-weight, the answer that it leaves, the block, the edge."""
        scores, *rest = map(torch.cat, zip(*self.found, strict=True))
        scores, order = scores.topk(min(self.k, len(scores)), 0)
        return scores, *[column.gather(0, order) for column in rest]


def _walk(circuit: Circuit, values: Tensor, count: int, choose: Choose) -> Tensor:
    """Booleans ``[count, atoms, B]``."""
    route, batch = _route(circuit, values.device), values.shape[1]
    reached = route.initial[:, None].repeat(1, count * batch)
    for step in route.steps if count * batch else ():
        nodes = reached[step.start : step.stop].view(-1)
        edges = route.first_edges.index_select(0, nodes)
        if (fan_in := len(step.offsets)) > 1:
            options = (edges + step.offsets).mul_(
                step.offsets < route.fan_in.index_select(0, nodes)
            )
            terms = values.gather(0, _factors(step, options).view(-1, batch))
            chosen = choose(step, terms.view(len(step.edges), fan_in, -1, count, batch).sum(0))
            edges = options.gather(0, chosen.view(1, -1))
        rows = _factors(step, edges).view(-1, count * batch)
        reached.scatter_(0, route.slots.index_select(0, rows.view(-1)).view_as(rows), rows)
    atoms = torch.arange(circuit.program.atoms.count, device=values.device) + circuit.weights.start
    truths = reached.index_select(0, route.slots[atoms]) == atoms[:, None]
    return truths.view(len(atoms), count, batch).movedim(0, 1)


def _factors(step: Step, edges: Tensor) -> Tensor:
    """``[factors, edges]``: the rows that some edges multiply."""
    return step.edges.gather(1, edges.view(1, -1).expand(len(step.edges), -1))


def _route(circuit: Circuit, device: torch.device) -> Route:
    def build() -> Route:
        slots = np.full(circuit.size, len(circuit.blocks) + len(circuit.variables))
        first_edges, fan_ins = np.zeros((2, circuit.size), dtype=np.int64)
        steps, initial = [], list[int]()
        for blocks in _steps(circuit.blocks):
            nodes, fan_in, edges = circuit.edges_of(blocks)
            rows = circuit.rows[nodes]
            first_edges[rows], fan_ins[rows] = run_starts(fan_in) + 1, fan_in
            span = len(initial), len(initial) + len(blocks)
            steps.append(Step(*span, tensor(edges.T), torch.arange(int(fan_in.max()))[:, None]))
            for block in blocks:
                rows = circuit.rows[block.first : block.first + len(block.sums.fan_in)]
                slots[rows] = len(initial)
                initial.append(int(rows[0]))
        for values in circuit.variables:
            slots[values] = len(initial)
            initial.append(values[0])
        initial.append(ZERO)
        initial[slots[circuit.root]] = circuit.root  # It is a leaf if the rules leave one value.
        return Route(steps, *map(tensor, (slots, first_edges, fan_ins, np.array(initial))))

    return circuit.on(device, "route", build)


def _steps(blocks: list[Block]) -> Iterator[list[Block]]:
    """From the top down, and apart where padding to the largest would be wasteful."""
    for level in grouped(blocks, lambda block: -block.level):
        sizes = np.array([len(block.bases) * block.sums.fan_in.max() for block in level])
        for chosen in buckets(sizes, lambda count, size: count * size + _STEP_COST):
            yield [level[place] for place in chosen]
