"""What evidence an answer gives up, and the least that any completion of a partial one does."""

from __future__ import annotations

import torch
from torch import Tensor

from .layout import FALSE, TRUE, Layout

# A finite logit costs at most the first, so that it never ties with the second, "ruled out".
_MOST, _BARRED = 1e25, 1e32


def regrets(layout: Layout, logits: Tensor) -> Tensor:
    """A pair ``[2, atoms, B]``: each value's log-probability below its variable's best.

    It is laid out like what is decided: a value's regret is in the row that would rule it out.
    """
    pair = logits.new_zeros(2, *logits.shape)
    pair[FALSE] = layout.map(lambda z: z.amax(1, keepdim=True) - z, torch.neg, logits)
    pair[TRUE] = layout.map(torch.zeros_like, torch.clone, logits)
    return pair.nan_to_num_(posinf=0.0).clamp_(0, _MOST)


class Costs:
    """The regrets of the values that are still possible, in each of a batch of nodes."""

    def __init__(self, layout: Layout, regret: Tensor, decided: Tensor) -> None:
        self._layout = layout
        self._blocks = list(layout.by_value(regret.add(decided[:, : layout.atoms], alpha=_BARRED)))
        self._least = [block.amin(0) for block in self._blocks]
        sums = [least.sum(0) for least in self._least]
        self.bound = sum(sums[1:], sums[0])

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
