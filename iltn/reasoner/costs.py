"""What evidence an answer gives up, and the least that any completion of a partial one does."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .layout import FALSE, TRUE, Layout

# A finite logit costs at most the first, so that it never ties with the second, "ruled out".
_MOST, _BARRED = 1e25, 1e32
#: A sum of regrets is right to within this share of it. Closer calls are settled exactly.
ROUNDING = 1e-5


class Evidence:
    """Each sample's regrets: how far each value's log-probability is below its variable's best.

    They form a pair like what is decided, with a value's regret in the row that would rule it out.
    """

    #: Whether a node's likeliest values are its best answer, should they be valid.
    likeliest_is_best = True

    def __init__(self, layout: Layout, logits: Tensor) -> None:
        self.layout = layout
        # Without finite evidence, every valid answer is as good as any other.
        self.weighted = [False] * logits.shape[1]
        finite = logits.nan_to_num(posinf=0, neginf=0)
        if finite.any():
            self._logits = finite.T.contiguous()
            pair = logits.new_empty(2, *logits.shape)
            pair[FALSE] = layout.map(lambda z: z.amax(1, keepdim=True) - z, torch.neg, logits)
            pair[TRUE] = layout.map(torch.zeros_like, torch.clone, logits)
            regret = pair.masked_fill_(logits.isinf(), 0).clamp_(0, _MOST).flatten(0, 1)
            self._rows, self.weighted = regret.T.contiguous(), (regret.sum(0) > 0).tolist()
        self.any = any(self.weighted)

    def regret(self, samples: Tensor) -> Tensor:
        """``[2, atoms, lanes]``, for each lane's sample."""
        return lanes_of(self._rows, samples).view(2, self.layout.atoms, len(samples))

    def logits(self, samples: Tensor) -> Tensor:
        """Finite logits ``[atoms, lanes]`` for search to follow."""
        return lanes_of(self._logits, samples)

    def beats(self, sample: int, node: bytes, answer: bytes) -> bool:
        """Whether the best values that a node leaves add up to more than an answer's, exactly."""
        ours, theirs = self._best_logits(sample, node), self._best_logits(sample, answer)
        differ = ours != theirs
        # Halved enough that no partial sum overflows.
        terms = np.concatenate([ours[differ], -theirs[differ]])
        return math.fsum(terms if abs(terms).max(initial=0) < 1e290 else terms / 2**64) > 0

    def _best_logits(self, sample: int, node: bytes) -> NDArray[np.float64]:
        logits, signs = self._host_logits[sample], np.frombuffer(node, dtype=np.int8)
        best = []
        for start, end, values in self.layout.blocks:
            if_true = np.where(signs[start:end] < 0, -np.inf, logits[start:end])
            if values:
                best.append(if_true.reshape(-1, values).max(1))
            else:
                best.append(np.where(signs[start:end] > 0, if_true, if_true.clip(0)))
        return np.concatenate(best)

    @cached_property
    def _host_logits(self) -> NDArray[np.float64]:
        return self._logits.cpu().double().numpy()

    def costs(self, decided: Tensor, samples: Tensor) -> Costs:
        return Costs(self.layout, self.regret(samples), decided)


class Costs:
    """The regrets of the values that are still possible, in each of a batch of nodes."""

    def __init__(
        self, layout: Layout, regret: Tensor, decided: Tensor, base: Tensor | int = 0
    ) -> None:
        self._layout = layout
        self._blocks = list(layout.by_value(regret.add(decided[:, : layout.atoms], alpha=_BARRED)))
        self._least = [block.amin(0) for block in self._blocks]
        self.bound: Tensor = sum((least.sum(0) for least in self._least), base)  # type: ignore[assignment]

    def typical_gap(self) -> Tensor:
        """``[B]``: just under the mean that a possible value costs above its variable's best."""
        total = count = torch.zeros_like(self.bound)
        for block, least in zip(self._blocks, self._least, strict=True):
            gaps = (block - least) * (2 * _MOST - block).sign_().relu_()
            total, count = total + gaps.sum((0, 1)), count + gaps.sign_().sum((0, 1))
        return 0.99 * total / count.clamp(min=1)

    def rule_out(self, decided: Tensor, slack: Tensor) -> None:
        """Rule out, in place, each value that costs ``slack [B]`` more than its variable's best."""
        views = self._layout.by_value(decided)
        for barred, block, least in zip(views, self._blocks, self._least, strict=True):
            barred.add_((block - least).sub_(slack).relu_()).sign_()


def cost_range(cost: float) -> tuple[float, float]:
    """Between which numbers a cost that was added up in floats truly lies."""
    return cost * (1 - ROUNDING), cost * (1 + ROUNDING) if cost < _MOST / 2 else _BARRED / 10


def lanes_of(rows: Tensor, samples: Tensor) -> Tensor:
    """``[n, lanes]`` from a table ``[B, n]``, whose rows are quicker to pick than columns."""
    return rows.index_select(0, samples).T.contiguous()
