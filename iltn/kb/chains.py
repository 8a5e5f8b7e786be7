"""Quicker ways through a scan whose layers all have the same edges.

A layer of a general scan takes a dozen tensor operations, and a sentence has many layers. Each
way here gives the same numbers, or ``None`` where it cannot, and the general scan then takes over.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from ..logic.algebra.semiring import LOG, PROBABILITY, Semiring, safe_log
from ..logic.constraints.literals import Indices, Mask
from ..logic.modes import KeepsConstants, looking_is_free

# Between two rescalings, weights start above this and shrink by at most this factor. The square
# of what is left, which a second derivative has, still fits in float64.
_LEAST_WEIGHT = 1e-75
_MOST_UNSCALED_STEPS = 32
# A dense matrix is quicker than a list of edges if it has at most this many entries for each.
_ENTRIES_PER_EDGE = 512
# Limits on the entries that multiplying by halves, and a step of Viterbi's algorithm, hold at once.
_MOST_PRODUCTS, _MOST_WAYS = 1 << 27, 1 << 15
# Best edges are picked for several positions at a time, from so many as stay in the cache.
_CACHED_WAYS = 1 << 16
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
        """The values ``[B, positions]`` of the path whose ``logs`` have exactly the greatest sum.

        It runs on the host: each position waits for the last, and NumPy's calls cost far less.
        """
        if self.incoming is None:
            return None
        tables = (*self.incoming.cpu().numpy(), self.accepting.cpu().numpy())
        own = rearrange(logs.detach().cpu().numpy(), "b t v -> t v b")
        size = max(_MOST_WAYS // tables[0].size, 1)
        paths = [_best(own[..., n : n + size], *tables) for n in range(0, len(logs), size)]
        return torch.from_numpy(np.concatenate(paths, 1).T).to(logs.device)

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


def _best(logs: NDArray[Any], sources: Indices, values: Indices, accepting: Mask) -> Indices:
    """In floats, and again in whole numbers for the samples in which rounding may have decided."""
    wide = np.empty((len(logs), logs.shape[1] + 1, logs.shape[2]))
    wide[:, :-1], wide[:, -1] = logs, -math.inf
    with np.errstate(all="ignore"):
        wide -= wide.max(1, keepdims=True, initial=-np.finfo(float).max)  # Now no sum cancels.
        margin = 1 + 4 * len(logs) * np.finfo(float).eps
        path, score, is_close = _viterbi(wide, sources, values, accepting, -math.inf, margin)
        for sample in np.flatnonzero(is_close):
            # Sums near the best score are exact if every term is a multiple of this power of two.
            own, unit = logs[..., sample].astype(float), np.spacing(-4 * score[sample])
            if score[sample] and not (np.fmod(own[own > -math.inf], unit) == 0).all():
                whole = np.array([[*map(_whole, row), _BARRED] for row in own.tolist()], object)
                exact = _viterbi(whole[..., None], sources, values, accepting, _BARRED, 1)[0]
                path[:, sample] = exact[:, 0]
    return path


def _viterbi(
    logs: NDArray[Any],
    sources: Indices,
    values: Indices,
    accepting: Mask,
    barred: float,
    margin: float,
) -> tuple[Indices, NDArray[Any], Mask]:
    """From ``logs [positions, values + 1, B]``, whose last value is ``barred``: the best paths
    ``[positions, B]``, their scores, and whether a rival came within ``margin`` times a score."""
    (positions, _, batch), (states, width) = logs.shape, sources.shape
    sources, values = sources.T.copy(), values.T.copy()
    score = np.full((states, batch), barred, logs.dtype)
    score[0] = 0
    small = np.min_scalar_type(sources.size)
    # Numbered backwards, so that the greatest of equal edges is the first.
    numbers = np.arange(sources.size, dtype=small)[::-1].reshape(width, states, 1)
    edges, rivals = np.empty((2, positions, states, batch), small)
    step = max(_CACHED_WAYS // (sources.size * batch), 1)
    for start in range(0, positions, step):
        ways = logs[start : start + step].take(values, 1)
        scores = np.empty((len(ways), 1, states, batch), logs.dtype)
        for own, after in zip(ways, scores[:, 0], strict=True):
            own += score.take(sources, 0)
            score = np.maximum.reduce(own, 0, out=after)
        ((ways == scores) * numbers).max(1, out=edges[start : start + step])
        (ways >= scores * margin).view(np.uint8).sum(1, small, rivals[start : start + step])

    ends, lanes = np.where(accepting[:, None], score, barred), np.arange(batch)
    score, origins = ends.max(0), sources.ravel()[::-1] * batch
    places = [ends.argmax(0) * batch + lanes]
    for row in edges[:0:-1]:
        places.append(origins.take(row.take(places[-1])) + lanes)
    on_path = np.array(places[::-1]) + states * batch * np.arange(positions)[:, None]
    is_close = (rivals.take(on_path) > 1).any(0) | ((ends >= score * margin).sum(0) > 1)
    return values.ravel()[::-1].take(edges.take(on_path)) % (logs.shape[1] - 1), score, is_close


def _whole(log: float) -> int:
    """A float in units of the least positive one, so that sums are exact."""
    if log == -math.inf:
        return _BARRED
    numerator, denominator = log.as_integer_ratio()
    return (numerator << 1074) // denominator
