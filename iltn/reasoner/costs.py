"""What evidence an answer gives up, and the least that any completion of a partial one does."""

from __future__ import annotations

import torch
from torch import Tensor

from .layout import FALSE, TRUE, Layout

# A finite logit costs at most the first, so that it never ties with the second, "ruled out".
_MOST, _BARRED = 1e25, 1e32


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
        if logits.nan_to_num(posinf=0, neginf=0).any():
            pair = logits.new_empty(2, *logits.shape)
            pair[FALSE] = layout.map(lambda z: z.amax(1, keepdim=True) - z, torch.neg, logits)
            pair[TRUE] = layout.map(torch.zeros_like, torch.clone, logits)
            regret = pair.nan_to_num_(posinf=0.0).clamp_(0, _MOST).flatten(0, 1)
            self._rows, self.weighted = regret.T.contiguous(), (regret.sum(0) > 0).tolist()
        self.any = any(self.weighted)

    def regret(self, samples: Tensor) -> Tensor:
        """``[2, atoms, lanes]``, for each lane's sample."""
        return lanes_of(self._rows, samples).view(2, self.layout.atoms, len(samples))

    def logits(self, samples: Tensor) -> Tensor:
        """Finite logits ``[atoms, lanes]`` for search to follow."""
        regret = self.regret(samples)
        return regret[TRUE] - regret[FALSE]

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


def lanes_of(rows: Tensor, samples: Tensor) -> Tensor:
    """``[n, lanes]`` from a table ``[B, n]``, whose rows are quicker to pick than columns."""
    return rows.index_select(0, samples).T.contiguous()
