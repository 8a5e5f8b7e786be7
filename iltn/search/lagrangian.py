"""A Lagrangian bound on the counting rules, which tells search far sooner what an answer must cost.

Let atoms be fractions, and finding the best answer is a linear program. Its solution guides
search, and its dual puts a price on each group. Any prices give a true bound, so a few hundred
primal-dual steps (Chambolle and Pock's, with diagonal step sizes) are enough.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..logic.constraints.cardinality import Cardinality, PartialAssignment
from .bounds import ROUNDING, Costs, Evidence, lanes_of

TRUE, FALSE = 0, 1
ITERATIONS = 300
# Greater regrets are as good as hard here, and would set the scale of the steps.
_FIRM = 50.0


class Lagrangian(Evidence):
    """The evidence of ``samples``, whose hard clues are the table ``roots``, with prices added."""

    def __init__(
        self, evidence: Evidence, limits: Cardinality, roots: Tensor, samples: Tensor
    ) -> None:
        self.atoms, self._limits, self._plain = evidence.atoms, limits, evidence
        self.weighted, self.any, self.likeliest_is_best = evidence.weighted, True, False
        self._row = samples.new_zeros(len(self.weighted))
        self._row[samples] = torch.arange(len(samples), device=samples.device)

        atoms, regret = self.atoms.count, evidence.regret(samples)
        leaning = (regret[TRUE] - regret[FALSE]) / 4
        costs = pad(
            (regret[FALSE] - regret[TRUE]).clamp(-_FIRM, _FIRM), (0, 0, 0, roots.shape[1] - atoms)
        )
        truths, prices = _relax(limits, costs.float(), roots)
        prices = prices.to(regret.dtype)
        # An answer costs its priced regrets, a constant, and each group's price times its room.
        charged = limits.count.T(prices).view_as(roots)
        if_true = charged[TRUE] - charged[FALSE]
        regret[FALSE] += if_true[:atoms]
        on_facts = (if_true * roots[TRUE])[atoms:].sum(0)
        self._base = charged[FALSE].sum(0) + on_facts - (prices * limits.bounds).sum(0)
        # These terms cancel, so the bound gives up what their rounding may have added.
        self._base -= ROUNDING * (charged.sum((0, 1)) + (prices * limits.bounds.abs()).sum(0)) / 8
        self._rows, self._prices = regret.flatten(0, 1).T.contiguous(), prices.T.contiguous()
        guide = self.atoms.map(torch.log, torch.logit, truths[:atoms].clamp(1e-3, 1 - 1e-3))
        # The evidence settles what the fractions leave in doubt, and no more.
        self._guide = (guide / 3 + leaning.tanh()).T.contiguous()

    def regret(self, samples: Tensor) -> Tensor:
        return super().regret(self._row[samples])

    def logits(self, samples: Tensor) -> Tensor:
        return lanes_of(self._guide, self._row[samples])

    def beats(self, sample: int, node: bytes, answer: bytes) -> bool:
        return self._plain.beats(sample, node, answer)

    def costs(self, assignment: PartialAssignment, samples: Tensor) -> Costs:
        rows, limits = self._row[samples], self._limits
        room = (limits.bounds - limits.count(assignment.possible().literals)).relu_()
        base = self._base[rows] + (lanes_of(self._prices, rows) * room).sum(0)
        return Tighter(
            Costs(self.atoms, self.regret(samples), assignment, base),
            self._plain.costs(assignment, samples),
        )


class Tighter(Costs):
    """The better of two bounds. Prices suit the root, and further down may be worse than none."""

    def __init__(self, first: Costs, second: Costs) -> None:
        self._both, self.bound = (first, second), torch.maximum(first.bound, second.bound)

    def prune(self, assignment: PartialAssignment, slack: Tensor) -> None:
        for costs in self._both:
            costs.prune(assignment, slack + (self.bound - costs.bound))


def _relax(limits: Cardinality, costs: Tensor, roots: Tensor) -> tuple[Tensor, Tensor]:
    """The cheapest fractions ``[atoms, B]`` within the limits, and prices ``[groups, B]``."""
    atoms, count = len(costs), limits.count
    scale = 0.5 * costs.abs().sum(0) / costs.abs().sign().sum(0).clamp(min=1)
    sizes = count(costs.new_ones(2 * atoms, 1)).clamp(min=1)
    degrees = count.T(torch.ones_like(sizes)).view(2, atoms, 1).sum(0).clamp(min=1)
    truth_step, price_step = 1 / (degrees * scale), scale / sizes
    lowest, highest = roots[TRUE], 1 - roots[FALSE]
    truths, prices = (costs < 0).float().clamp(lowest, highest), torch.zeros_like(price_step)
    for _ in range(ITERATIONS):
        charged = count.T(prices)
        slope = (charged[:atoms] - charged[atoms:]).add_(costs)
        moved = truths.addcmul(slope, truth_step, value=-1).clamp_(lowest, highest)
        ahead = truths.lerp(moved, 2.0)
        excess = count(torch.cat([ahead, 1 - ahead])).sub_(limits.bounds)
        truths, prices = moved, prices.addcmul_(excess, price_step).relu_()
    return truths, prices
