"""Quicker ways through a scan whose layers all have the same edges.

A layer of a general scan takes a dozen tensor operations, and a sentence has many layers. Each
way here gives the same numbers, or ``None`` where it cannot, and the general scan then takes over.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import pad

from ..logic.algebra.semiring import LOG, PROBABILITY, Semiring, safe_log
from ..logic.devices import widest
from ..logic.modes import KeepsConstants, looking_is_free

# Between two rescalings, weights start above this and shrink by at most this factor. The square
# of what is left, which a second derivative has, still fits in float64.
_LEAST_WEIGHT = 1e-75
_MOST_UNSCALED_STEPS = 32
# A dense matrix is quicker than a list of edges if it has at most this many entries for each.
_ENTRIES_PER_EDGE = 512
# Limits on the entries that multiplying by halves, and Viterbi's algorithm, hold at once.
_MOST_PRODUCTS, _MOST_WAYS = 1 << 27, 1 << 24
# On the scale of `_whole`, less than any sum of floats.
_BARRED = -(1 << 2200)


class Chain(KeepsConstants):
    """The layer that is repeated, as ``edges [3, edges]`` of source, value and target.

    Paths start in state 0 and end in one that is ``accepting [states]``. Edges with the same value
    and target form an *arc*. Arcs are the states of a hidden Markov model: each has one weight at
    each position, so a position takes one matrix product.
    """

    edges: Tensor
    accepting: Tensor
    arc_values: Tensor
    #: ``[arcs + 1, arcs + 1]``: which arc may follow which. The last stands for both ends.
    follows: Tensor | None
    #: ``[2, states, most edges]``: the source and value of each edge into a state, or 0 and -1.
    incoming: Tensor | None

    def __init__(self, edges: Tensor, accepting: Tensor) -> None:
        super().__init__()
        (values, targets), arc = edges[1:].unique(dim=1, return_inverse=True)
        follows = None
        if len(values) ** 2 <= _ENTRIES_PER_EDGE * edges.shape[1]:
            leaves = torch.zeros(len(accepting), len(values) + 1, dtype=torch.bool)
            leaves[edges[0], arc], leaves[:, -1] = True, accepting
            follows = torch.cat([leaves[targets], leaves[:1]])
        buffers = {"edges": edges, "accepting": accepting, "arc_values": values, "follows": follows}
        for name, buffer in (buffers | {"incoming": _by_target(edges, len(accepting))}).items():
            self.register_buffer(name, buffer, persistent=False)

    def total(self, weights: Tensor, ring: Semiring) -> Tensor | None:
        """The weight ``[B]`` of all paths, from ``weights [B, positions, values]``."""
        if not looking_is_free(weights):
            return self._total_by_halves(weights, ring)
        if (swept := self._sweep(weights, ring)) is None:
            return None
        _, total, log_scale = swept
        return (safe_log(total) + log_scale if ring is LOG else total).to(weights.dtype)

    def shares(self, weights: Tensor, ring: Semiring) -> Tensor | None:
        """The weight of the paths through each value, leaving out that value's own.

        It is shaped like the weights, in float64, and never logarithms. Only the ratios within a
        position are right.
        """
        if not looking_is_free(weights) or (forward := self._sweep(weights, ring)) is None:
            return None
        if (backward := self._sweep(weights.flip(1), ring, backward=True)) is None:
            return None
        by_arc = torch.stack(forward[0]) * torch.stack(backward[0][::-1])
        by_value = by_arc.new_zeros(len(by_arc), weights.shape[2], len(weights))
        return rearrange(by_value.index_add(1, self.arc_values, by_arc), "t v b -> b t v")

    def best_path(self, logs: Tensor) -> Tensor | None:
        """The values ``[B, positions]`` of the path whose ``logs`` have the greatest sum."""
        if self.incoming is None:
            return None
        samples = max(_MOST_WAYS // (logs.shape[1] * self.incoming[0].numel()), 1)
        return torch.cat([self._best(part, *self.incoming) for part in logs.split(samples)])

    def _best(self, logs: Tensor, sources: Tensor, values: Tensor) -> Tensor:
        """In floats, and again in whole numbers for the samples whose sums may have rounded."""
        wide = widest(logs)
        path, score = self._viterbi(wide - wide.amax(2, keepdim=True).nan_to_num(), sources, values)
        # Sums near the best score are exact if every term is a multiple of this power of two.
        unit = (score.abs().log2().ceil() + 1).exp2() * torch.finfo(wide.dtype).eps
        rounds = (logs.float() / unit[:, None, None]).frac_().nan_to_num_(0).flatten(1).any(1)
        for sample in (rounds & score.isfinite()).nonzero()[:, 0].tolist():
            path[sample] = path.new_tensor(self._exactly(logs[sample].tolist(), sources, values))
        return path

    def _exactly(self, logs: list[list[float]], sources: Tensor, values: Tensor) -> list[int]:
        """Viterbi's algorithm on one sample, in Python's integers."""
        origin, value = sources.cpu().numpy(), values.cpu().numpy()
        best, taken = np.array([0] + [_BARRED] * (len(origin) - 1), dtype=object), []
        for row in logs:
            ways = best[origin] + np.array([*map(_whole, row), _BARRED], dtype=object)[value]
            taken.append(ways.argmax(1))
            best = ways[np.arange(len(ways)), taken[-1]]
        state, path = max(self.accepting.nonzero()[:, 0].tolist(), key=best.__getitem__), []
        for edges in reversed(taken):
            path.append(int(value[state, edges[state]]))
            state = origin[state, edges[state]]
        return path[::-1]

    def _viterbi(self, logs: Tensor, sources: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        (batch, positions, symbols), (states, width) = logs.shape, sources.shape
        by_value = pad(rearrange(logs, "b t v -> t v b"), (0, 0, 0, 1), value=-math.inf)
        ways = by_value.contiguous().index_select(1, values.flatten().remainder(symbols + 1))
        steps, source = ways.view(positions, states, width, batch).unbind(), sources.flatten()
        best = pad(logs.new_zeros(1, batch), (0, 0, 0, states - 1), value=-math.inf)
        for flat, step in zip(ways.unbind(), steps, strict=True):
            flat += best.index_select(0, source)
            best = step.amax(1)
        # Finding the best edge only for the state on the path is much quicker than for all.
        score, state = best.masked_fill(~self.accepting[:, None], -math.inf).max(0)
        taken = []
        for step in reversed(steps):
            edge = step.gather(0, state.expand(1, width, batch)).argmax(1)
            taken.append(edge.add_(state, alpha=width))
            state = source.take(edge)
        return values.clamp(min=0).take(torch.cat(taken[::-1]).T), score

    def _sweep(
        self, weights: Tensor, ring: Semiring, backward: bool = False
    ) -> tuple[list[Tensor], Tensor, Tensor] | None:
        """The scaled forward algorithm, in float64, unless it could lose a path to underflow.

        It gives the weight ``[arcs, B]`` that arrives at each position, the total ``[B]``, and the
        logarithm ``[B]`` of what that total has been divided by.
        """
        if self.follows is None or not weights.numel():
            return None
        if not (period := _rescaling_period(weights, ring)):
            return None
        by_value = rearrange(weights, "b t v -> t v b").contiguous()
        by_arc = by_value.index_select(1, self.arc_values).double()
        *steps, last = (by_arc.exp() if ring is LOG else by_arc).unbind()
        precedes = (self.follows if backward else self.follows.T).double()
        onward, log_scale = precedes[:-1, :-1].contiguous(), torch.zeros_like(last[0])
        arriving = [precedes[:-1, -1:].expand_as(last)]
        for position, step in enumerate(steps, 1):
            reached = onward.mm(arriving[-1] * step)
            if position % period == 0:
                scale = reached.detach().amax(0).clamp(min=_LEAST_WEIGHT**2)
                # The sign keeps the gradient off arcs that no path reaches, where it can overflow.
                alive = reached.detach().sign()
                reached, log_scale = reached * (alive / scale), log_scale + scale.log()
                if reached.detach().sub(alive, alpha=_LEAST_WEIGHT).amin() < 0:
                    return None
            arriving.append(reached)
        return arriving, precedes[-1, :-1] @ (arriving[-1] * last), log_scale

    def _total_by_halves(self, weights: Tensor, ring: Semiring) -> Tensor | None:
        """Multiply the positions' matrices in pairs. It is more work in far fewer steps, which
        suits an accelerator and a compiler, and it never looks at the numbers."""
        (batch, positions, _), states = weights.shape, len(self.accepting)
        if not 0 < batch * positions * states**3 <= _MOST_PRODUCTS:
            return None
        source, value, target = self.edges
        flow = weights.flatten(0, 1).index_select(1, value)
        matrices = ring.collect(flow, (source * states + target).expand_as(flow), states**2)
        matrices = matrices.view(batch, positions, states, states)
        while (count := matrices.shape[1]) > 1:
            left, right = matrices[:, 0 : count - 1 : 2], matrices[:, 1::2]
            products = ring.total(ring.times(left[..., None], right[:, :, None]), 3)
            matrices = torch.cat([products, matrices[:, -1:]], 1) if count % 2 else products
        return ring.total(torch.where(self.accepting, matrices[:, 0, 0], ring.zero), 1)


def _rescaling_period(weights: Tensor, ring: Semiring) -> int:
    """How many positions may pass between rescalings: 0 if a single weight is too small."""
    if ring is PROBABILITY:  # A probability that underflows is as good as zero.
        return weights.shape[1]
    least = float(weights.detach().nan_to_num(neginf=0.0).amin()) if ring is LOG else 0.0
    return min(int(math.log(_LEAST_WEIGHT) / min(least, -1.0)), _MOST_UNSCALED_STEPS)


def _by_target(edges: Tensor, states: int) -> Tensor | None:
    ordered = edges[:, edges[2].argsort(stable=True)]
    counts = ordered[2].bincount(minlength=states)
    if states * counts.max() > _ENTRIES_PER_EDGE * edges.shape[1]:
        return None
    table = torch.tensor([0, -1])[:, None, None].repeat(1, states, int(counts.max()))
    table[:, torch.arange(table.shape[2]) < counts[:, None]] = ordered[:2]
    return table


def _whole(log: float) -> int:
    """A float in units of the least positive one, so that sums are exact."""
    if log == -math.inf:
        return _BARRED
    numerator, denominator = log.as_integer_ratio()
    return (numerator << 1074) // denominator
