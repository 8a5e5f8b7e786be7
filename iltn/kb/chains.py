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
        wide -= np.nan_to_num(wide.max(1, keepdims=True))  # Now no sum cancels.
        path, *choices = _viterbi(wide, sources, values, accepting, -math.inf)
        score = choices[0].max((0, 2))
        doubt = -score * (4 * len(logs) * np.finfo(float).eps)
        for sample in np.flatnonzero(sum(_rivals(scores, doubt) for scores in choices)):
            # Sums near the best score are exact if every term is a multiple of this power of two.
            own, unit = logs[..., sample].astype(float), np.spacing(-4 * score[sample])
            if score[sample] and not (np.fmod(own[own > -math.inf], unit) == 0).all():
                whole = np.array([[*map(_whole, row), _BARRED] for row in own.tolist()], object)
                exact = _viterbi(whole[..., None], sources, values, accepting, _BARRED)[0]
                path[:, sample] = exact[:, 0]
    return path


def _rivals(scores: NDArray[Any], doubt: NDArray[Any]) -> Indices:
    """``[B]``: how many of ``scores [n, B, options]`` lost by no more than the ``doubt``."""
    scores = scores.transpose(2, 0, 1).copy()  # NumPy is slow to reduce a short last axis.
    rivals: Indices = (scores >= scores.max(0) - doubt).sum((0, 1)) - scores.shape[1]
    return rivals


def _viterbi(
    logs: NDArray[Any], sources: Indices, values: Indices, accepting: Mask, barred: float
) -> tuple[Indices, NDArray[Any], NDArray[Any]]:
    """From ``logs [positions, values + 1, B]``, whose last value is ``barred``: the best paths
    ``[positions, B]``, and the scores ``[n, B, options]`` from which their ends and edges came."""
    (positions, _, batch), (states, width) = logs.shape, sources.shape
    # A row has the best score of each state, and then the logs of the next position.
    rows = np.empty((positions + 1, states + logs.shape[1], batch), logs.dtype)
    rows[:-1, states:], rows[0, :states], rows[0, 0] = logs, barred, 0
    terms = np.stack([sources.T, states + values.T % logs.shape[1]])
    both = np.empty((2, width, states, batch), logs.dtype)
    ways, weights = both
    for row, after in zip(rows, rows[1:, :states], strict=False):
        row.take(terms, 0, both, "clip")
        ways += weights
        np.maximum.reduce(ways, 0, out=after)
    # Finding the best edge only for the state on the path is much quicker than for all.
    lanes, ends = np.arange(batch), np.where(accepting[:, None], rows[-1, :states], barred)
    places = rearrange(terms[..., None] * batch + lanes, "two w s b -> two (s b) w").copy()
    here, firsts, taken = ends.argmax(0) * batch + lanes, lanes * width, []
    options = np.empty((positions, batch, width), logs.dtype)
    for row, scores in zip(rows[-2::-1], options, strict=True):
        pairs = places.take(here, 1)
        found = row.take(pairs)
        edge = np.add(found[0], found[1], scores).argmax(1) + firsts
        taken.append(pairs.reshape(2, -1).take(edge, 1))
        here = taken[-1][0]
    path = np.stack(taken[::-1])[:, 1] // batch - states
    return path % (logs.shape[1] - 1), ends.T[None], options


def _whole(log: float) -> int:
    """A float in units of the least positive one, so that sums are exact."""
    if log == -math.inf:
        return _BARRED
    numerator, denominator = log.as_integer_ratio()
    return (numerator << 1074) // denominator
