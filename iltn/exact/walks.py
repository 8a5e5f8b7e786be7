"""Answers, found by walking down a circuit and choosing one edge of each node on the way."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..logic.algebra.semiring import BEST
from .circuit import Circuit, Step
from .passes import upward

#: From a step and the values ``[blocks, n, B, edges]`` of its edges, the edge ``[blocks, n, B]``.
Choose = Callable[[Step, Tensor], Tensor]

# Samples are drawn in parts, so that a step holds about this many numbers.
_MOST_NUMBERS = 1 << 22


def best(circuit: Circuit, weights: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """The answer ``[atoms, B]`` of the greatest log-weight, and that log-weight ``[B]``."""
    values = upward(circuit, weights, penalties, BEST)
    truths = _walk(circuit, values, 1, lambda _, edges: edges.max(-1).indices)
    return truths[0], values[circuit.root].clone()


def sample(circuit: Circuit, values: Tensor, noise: Tensor) -> tuple[Tensor]:
    """Answers ``[n, atoms, B]`` from values in ``LOG2`` and uniform ``noise [blocks, n, B]``."""

    def part(uniform: Tensor) -> Tensor:
        def choose(step: Step, edges: Tensor) -> Tensor:
            sums = edges.sub_(edges.amax(-1, keepdim=True)).exp2_().cumsum(-1)
            # The mark is above zero, so an edge of no weight is never the first to reach it.
            mark = (1 - uniform[step.start : step.stop, ..., None]) * sums[..., -1:]
            return (sums < mark).sum(-1)

        return _walk(circuit, values, uniform.shape[1], choose)

    steps = circuit.walk(values.device).steps
    each = [(s.stop - s.start) * len(s.offsets) * s.edges.shape[1] for s in steps]
    size = max(_MOST_NUMBERS // (max(each, default=1) * max(values.shape[1], 1)), 1)
    return (torch.cat([part(uniform) for uniform in noise.split(size, 1)]),)


def top(circuit: Circuit, k: int, weights: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """The ``k`` best answers ``[k, atoms, B]``, and their log-weights ``[k, B]``.

    This is Lawler's method. An answer is the best one but for a few detours, where it takes
    another edge. Each round adds one more detour, below the last, to the answers that are new.
    """
    values = upward(circuit, weights, penalties, BEST)
    device, batch = values.device, values.shape[1]
    blocks = torch.arange(circuit.blocks, device=device)[:, None, None]
    detours = torch.full((circuit.blocks, 1, batch), -1, device=device)
    scores = values[circuit.root][None]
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
        detours = detours.gather(1, parent.expand(circuit.blocks, -1, -1))
        detours = torch.where(is_new & (blocks == block), edge, detours)
        scores, free = merged, torch.where(is_new, block + 1, circuit.blocks)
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
        span, (peak, usual) = slice(step.start, step.stop), edges.max(-1, keepdim=True)
        if (fan_in := edges.shape[-1]) > 1:
            regrets = (
                (edges - peak)
                .nan_to_num_(-math.inf, neginf=-math.inf)
                .scatter_(-1, usual, -math.inf)
            )
            scores = (regrets + self.scores[span, ..., None]).movedim(-1, 2).flatten(0, 2)
            scores, place = scores.topk(min(self.k, len(scores)), 0)
            answer, answers = place // fan_in, edges.shape[1]
            self.found.append(
                (scores, answer % answers, step.start + answer // answers, place % fan_in)
            )
        return torch.where(self.detours[span] < 0, usual[..., 0], self.detours[span])

    def best(self) -> tuple[Tensor, ...]:
        """``[up to k, B]`` each: the log-weight, the answer that it leaves, the block, the edge."""
        scores, *rest = map(torch.cat, zip(*self.found, strict=True))
        scores, order = scores.topk(min(self.k, len(scores)), 0)
        return scores, *[column.gather(0, order) for column in rest]


def _walk(circuit: Circuit, values: Tensor, count: int, choose: Choose) -> Tensor:
    """Booleans ``[count, atoms, B]``."""
    walk, batch = circuit.walk(values.device), values.shape[1]
    samples = torch.arange(batch, device=values.device)[:, None, None]
    reached = walk.initial[:, None, None].repeat(1, count, batch)
    for step in walk.steps:
        nodes = reached[step.start : step.stop, ..., None]
        edges = (walk.first_edges.take(nodes) + step.offsets) * (
            step.offsets < walk.fan_in.take(nodes)
        )
        factors = torch.embedding(step.edges, edges)
        chosen = choose(step, values.take(torch.add(samples, factors, alpha=batch)).sum(-1))
        rows = torch.embedding(step.edges, edges.gather(-1, chosen[..., None])[..., 0])
        rows = rows.movedim(-1, 0).flatten(0, 1)
        reached.scatter_(0, walk.slots.take(rows), rows)
    atoms = torch.arange(circuit.program.atoms.count, device=values.device) + circuit.weights.start
    return (reached.index_select(0, walk.slots[atoms]) == atoms[:, None, None]).movedim(0, 1)
