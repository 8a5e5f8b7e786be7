"""Some samples of a batch, with the ground program that they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ground.grounder import Grounded
from ..logic.constraints.literals import Indices, Mask
from ..logic.devices import widest
from .solution import Outcomes

# A share of a logit that float64 keeps through any sum, and that seldom changes the best answer.
_NUDGE = 2.0**-28


class Part(NamedTuple):
    #: Their places in the batch.
    samples: Indices
    #: ``[atoms, B]``. Padding is decided, and the hard clues of a one-of variable are ``-inf``.
    logits: Tensor
    grounded: Grounded

    def select(self, chosen: Mask | Indices) -> Part:
        if chosen.dtype == bool:
            return self if chosen.all() else self.select(np.flatnonzero(chosen))
        lanes = torch.from_numpy(chosen).to(self.logits.device)
        logits = self.logits.index_select(1, lanes)
        return Part(self.samples[chosen], logits, self.grounded.select(lanes))

    def blank(self) -> Outcomes:
        return Outcomes.blank(len(self.samples), len(self.logits))

    def weighted(self) -> Mask:
        """``[B]``: whether one valid answer may be better than another."""
        numbers = self.logits.nan_to_num(posinf=0, neginf=0).abs_().amax(0)
        if len(self.grounded.costs):
            numbers += self.grounded.costs.abs().amax(0)
        return numbers.cpu().numpy() > 0

    def has_clues(self) -> Mask:
        return (self.logits.abs().amax(0) == torch.inf).cpu().numpy()

    def groups(self) -> list[Indices]:
        """The samples, by the given facts that they have."""
        bits = np.packbits(self.grounded.truths.cpu().numpy() > 0.5, axis=0).T.copy()
        kinds = np.unique(bits.view(f"V{bits.shape[1]}").ravel(), return_inverse=True)[1]
        return np.split(kinds.argsort(kind="stable"), np.bincount(kinds).cumsum()[:-1])

    def without_ties(self, solve: Callable[[Part], Outcomes]) -> Outcomes:
        """Solve, but count as settled only what any other way would settle alike.

        An answer that is best with the logits nudged one way, and again the other way, is best
        without the nudge and has no equal.
        """
        count, logits = len(self.samples), widest(self.logits)
        if logits.dtype != torch.float64:
            return self.blank()
        sizes = logits.nan_to_num(posinf=0, neginf=0).abs_()
        usual = sizes.clamp(max=100).mean(0)
        noise = torch.from_numpy(np.random.default_rng(0).uniform(1, 2, (len(logits), 1)))
        nudge = sizes.add_(torch.where(usual > 0, usual, 1.0)).mul_(_NUDGE * noise.to(sizes))
        twice = self.select(np.tile(np.arange(count), 2))
        both = solve(twice._replace(logits=torch.cat([logits + nudge, logits - nudge], 1)))
        one, other = both.select(slice(count)), both.select(slice(count, None))
        one.settled[:] &= ~one.found | (other.settled & (one.signs == other.signs).all(1))
        return one
