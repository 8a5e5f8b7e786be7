"""Exact inference on a circuit, with numbers as the ground program has them: ``[rows, B]``."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..ground.atoms import Atoms
from ..logic.devices import widest
from . import walks
from .circuit import Circuit
from .derivatives import batched, expectations, log_total
from .scoring import broken_rules


class Best(NamedTuple):
    #: Booleans ``[atoms, B]``. Where the score is ``-inf``, they mean nothing.
    truths: Tensor
    #: ``[B]``: its logits less its costs, measured from each variable's likeliest value, or
    #: ``-inf`` if no answer obeys the rules and the infinite logits.
    score: Tensor


class Inference:
    """One batch on one circuit.

    Args:
        circuit: The compiled program.
        logits: ``[atoms, B]``, in float32 or float64. They may be infinite.
        truths: ``[given, B or 1]``: the given atoms, each 0 or 1.
        costs: ``[n, B or 1]``: what the soft rows index.
        padding: Booleans ``[atoms, B]``: variables that no rule reads, and that are not to count.
    """

    def __init__(
        self,
        circuit: Circuit,
        logits: Tensor,
        truths: Tensor | None = None,
        costs: Tensor | None = None,
        padding: Tensor | None = None,
    ) -> None:
        self.circuit, self.atoms, self.padding = circuit, circuit.program.atoms, padding
        if padding is not None:
            logits = torch.where(padding, logits.detach().nan_to_num(0.0, 0.0, 0.0), logits)
        self.logits, self._emptied = self.atoms.sanitise(logits)
        nothing = logits.new_zeros(0, 1)
        self.truths = (nothing if truths is None else truths.detach()).expand(-1, logits.shape[1])
        self.costs = nothing if costs is None else costs.to(logits.dtype)
        self._differentiable = torch.is_grad_enabled()
        self._passed: tuple[Tensor, Tensor, Tensor, Tensor] | None = None

    def log_total(self) -> Tensor:
        """``[B]``: ``log E[hard rules hold * exp(-costs)]`` under the logits alone."""
        return self._upward()[3]

    def marginals(self) -> Tensor:
        """``[atoms, B]``: the probability of each atom, or 0 in a sample with no valid answer."""
        weights, penalties, values, total = self._upward()
        chances, _ = expectations(self.circuit, weights, penalties, values, torch.ones_like(total))
        return chances[: self.atoms.count]

    def entropy(self) -> Tensor:
        """``[B]``, in nats."""
        weights, penalties, values, total = self._upward()
        penalties = penalties.expand(-1, len(total))
        chances = expectations(self.circuit, weights, penalties, values, torch.ones_like(total))
        scores = self._counted(weights), penalties
        means = [
            (p * s.masked_fill(s == -math.inf, 0)).sum(0)
            for p, s in zip(chances, scores, strict=True)
        ]
        return total.masked_fill(total == -math.inf, 0) - means[0] - means[1]

    def log_prob(self, answers: Tensor) -> Tensor:
        """``[n, B]``, from Booleans ``[n, atoms, B]`` with one value for each one-of variable."""
        weights, _, _, total = self._upward()
        chosen = torch.cat([answers, *[~own for own in _independent(self.atoms, answers)]], -2)
        weights = self._counted(weights)[: chosen.shape[1]]
        invalid, paid = broken_rules(self.circuit, answers, self.truths > 0.5, self.costs)
        score = torch.where(chosen, weights, 0).sum(1) - paid
        invalid = invalid | (score == -math.inf) | (total == -math.inf)
        return (score - total.masked_fill(total == -math.inf, 0)).masked_fill(invalid, -math.inf)

    def best(self) -> Best:
        """The likeliest valid answer."""
        return Best(*batched(functools.partial(walks.best, self.circuit), *self._regrets()))

    def top(self, k: int) -> Best:
        """The ``k`` likeliest: ``[k, atoms, B]`` and ``[k, B]``. Missing ones score ``-inf``."""
        return Best(*batched(functools.partial(walks.top, self.circuit, k), *self._regrets()))

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Booleans ``[count, atoms, B]``."""
        values = self._upward()[2]
        shape = self.circuit.blocks, count, values.shape[1]
        device = values.device if generator is None else generator.device
        noise = torch.rand(shape, generator=generator, dtype=values.dtype, device=device)
        return batched(
            functools.partial(walks.sample, self.circuit), values, noise.to(values.device)
        )[0]

    def _upward(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The weights, the penalties, the value of every node and the total, worked out once."""
        if self._passed is None:
            # The first to ask may want no gradient, as when sampling, and a later one may.
            with torch.set_grad_enabled(self._differentiable):
                true = self.atoms.map(lambda block: block.log_softmax(1), logsigmoid, self.logits)
                false = [logsigmoid(-own) for own in _independent(self.atoms, self.logits)]
                weights, penalties = self._weights(true, false), self._penalties(self.costs)
                total, values = log_total(self.circuit, weights, penalties)
            self._passed = weights, penalties, values, total
        return self._passed

    def _regrets(self) -> tuple[Tensor, Tensor]:
        """Weights for comparing answers. Normalising them would round tiny logits away."""
        logits = widest(self.logits.detach())
        if self.padding is not None:
            clues = torch.where(self.atoms.likeliest(logits), math.inf, -math.inf)
            logits = self.atoms.sanitise(torch.where(self.padding, clues, logits))[0]
        true = self.atoms.map(
            lambda z: z - z.amax(1, keepdim=True), lambda z: z.clamp(max=0), logits
        )
        false = [(-own).clamp(max=0) for own in _independent(self.atoms, logits)]
        return self._weights(true, false), self._penalties(self.costs.detach().to(logits.dtype))

    def _weights(self, true: Tensor, false: list[Tensor]) -> Tensor:
        rows = [true + self._emptied if self._emptied.dim() else true, *false]
        if len(self.truths):
            known = self.truths > 0.5
            rows.append(torch.where(torch.cat([known, ~known]), true.new_zeros(()), -math.inf))
        return torch.cat(rows) if len(rows) > 1 else rows[0]

    def _penalties(self, costs: Tensor) -> Tensor:
        count = self.circuit.penalties.stop - self.circuit.penalties.start
        if not count:
            return costs.new_zeros(0, 1)
        penalties, parts = self.circuit.costs(costs.device)
        return costs.new_zeros(count, costs.shape[1]).index_add(
            0, penalties, -costs.index_select(0, parts)
        )

    def _counted(self, weights: Tensor) -> Tensor:
        """The weights, with 0 for those of padding."""
        if self.padding is None:
            return weights
        given = self.padding.new_zeros(2 * len(self.truths), self.padding.shape[1])
        padding = torch.cat([self.padding, *_independent(self.atoms, self.padding), given])
        return weights.masked_fill(padding, 0)


def _independent(atoms: Atoms, rows: Tensor) -> list[Tensor]:
    """The parts of ``[..., atoms, B]`` that belong to no one-of predicate."""
    if len(atoms.blocks) == 1:
        return [] if atoms.all_one_of else [rows]
    return [rows[..., start:end, :] for start, end, values in atoms.blocks if not values]
