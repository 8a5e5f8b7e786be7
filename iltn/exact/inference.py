"""Exact inference on a circuit, with numbers as the ground program has them: ``[rows, B]``."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..ground.atoms import Atoms
from ..logic.devices import widest
from ..logic.modes import looking_is_free
from .circuit import Circuit
from .operations import run

_LARGE_SCORE = 1 << 10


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
        self.truths = ((nothing if truths is None else truths) > 0.5).expand(-1, logits.shape[1])
        costs = nothing if costs is None or not len(costs) else costs
        is_shared = costs.stride(1) == 0 and not (costs.is_leaf and costs.requires_grad)
        self.costs = (costs[:, :1] if is_shared else costs).to(logits.dtype)
        self._differentiable = torch.is_grad_enabled()
        self._passed: tuple[Tensor, Tensor, Tensor] | None = None

    def reading(self, logits: Tensor, costs: Tensor) -> Inference:
        """The same, on other tensors that hold what ``self.logits`` and ``self.costs`` do."""
        other = copy.copy(self)
        other.logits, other.costs, other._passed = logits, costs, None
        return other

    def log_total(self) -> Tensor:
        """``[B]``: ``log E[hard rules hold * exp(-costs)]`` under the logits alone."""
        total = self._upward()[1]
        return total if len(self.costs) else _at_most_zero(total)

    def marginals(self) -> Tensor:
        """``[atoms, B]``: the probability of each atom, or 0 in a sample with no valid answer."""
        return self._gradients(self.costs)[0][: self.atoms.count]

    def entropy(self) -> Tensor:
        """``[B]``, in nats."""
        weights, total, _ = self._upward()
        costs = self.costs.expand(-1, total.shape[0])
        of_weights, of_costs = self._gradients(costs)
        score = (of_weights * _finite(self._counted(weights))).sum(0)
        return -_at_most_zero(score + (of_costs * _finite(costs)).sum(0) - _finite(total))

    def log_prob(self, answers: Tensor) -> Tensor:
        """``[n, B]``, from Booleans ``[n, atoms, B]`` with one value for each one-of variable."""
        weights, total, _ = self._upward()
        chosen = torch.cat([answers, *[~own for own in _independent(self.atoms, answers)]], -2)
        score = torch.where(chosen, self._counted(weights)[: chosen.shape[1]], 0).sum(1)
        invalid, times = run("broken", self.circuit, answers, self.truths, self.costs.detach())
        if len(self.costs):
            costs = self.costs[:, None]
            invalid = invalid | ((times * (costs == math.inf)).sum(0) > 0)
            score = score - (times * _finite(costs)).sum(0)
        invalid = invalid | (score == -math.inf) | (total == -math.inf)
        return _at_most_zero(score - _finite(total)).masked_fill(invalid, -math.inf)

    def best(self) -> Best:
        """The likeliest valid answer."""
        truths, score = self.top(1)
        return Best(truths[0], score[0])

    def top(self, k: int) -> Best:
        """The ``k`` likeliest: ``[k, atoms, B]`` and ``[k, B]``. Missing ones score ``-inf``."""
        logits = self.logits.detach()
        may_be_small = len(self.circuit.variables) < _LARGE_SCORE
        if logits.dtype == torch.float32 and may_be_small and looking_is_free(logits):
            best = self._top(logits, k)
            # Beside a large score, float32 rounds the differences between answers away.
            if (best.score[0].abs() < _LARGE_SCORE).all():
                return best
        return self._top(widest(logits), k)

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Booleans ``[count, atoms, B]``."""
        values = self._upward()[2]
        shape = len(self.circuit.blocks), count, values.shape[1]
        if generator is None:
            noise = torch.rand(shape, dtype=values.dtype, device=values.device)
        else:
            noise = torch.rand(
                shape, generator=generator, dtype=values.dtype, device=generator.device
            )
        return run("sample", self.circuit, values, noise.to(values.device))[0]

    def _upward(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, the total and the value of every node, worked out once."""
        if self._passed is None:
            # The first to ask may want no gradient, as when sampling, and a later one may.
            with torch.set_grad_enabled(self._differentiable):
                true = self.atoms.map(lambda block: block.log_softmax(1), logsigmoid, self.logits)
                false = [logsigmoid(-own) for own in _independent(self.atoms, self.logits)]
                weights = self._weights(true, false)
                total, values = run("total", self.circuit, weights, self.costs)
            self._passed = weights, total, values.detach()
        return self._passed

    def _gradients(self, costs: Tensor) -> Sequence[Tensor]:
        weights, total, values = self._upward()
        return run("gradients", self.circuit, weights, costs, values, torch.ones_like(total))

    def _top(self, logits: Tensor, k: int) -> Best:
        if self.padding is not None and k > 1:  # Answers must differ in more than their padding.
            clues = torch.where(self.atoms.likeliest(logits), math.inf, -math.inf)
            logits = self.atoms.sanitise(torch.where(self.padding, clues, logits))[0]
        # These are not normalised, which would round tiny logits away.
        true = self.atoms.map(
            lambda z: z - z.amax(1, keepdim=True), lambda z: z.clamp(max=0), logits
        )
        false = [(-own).clamp(max=0) for own in _independent(self.atoms, logits)]
        weights, costs = self._weights(true, false), self.costs.detach().to(logits.dtype)
        return Best(*run("top", self.circuit, weights, costs, k=k))

    def _weights(self, true: Tensor, false: list[Tensor]) -> Tensor:
        rows = [true + self._emptied if self._emptied.dim() else true, *false]
        if len(self.truths):
            known = torch.cat([self.truths, ~self.truths])
            rows.append(torch.where(known, true.new_zeros(()), -math.inf))
        return torch.cat(rows) if len(rows) > 1 else rows[0]

    def _counted(self, weights: Tensor) -> Tensor:
        """The weights, with 0 for those of padding."""
        if self.padding is None:
            return weights
        given = self.padding.new_zeros(2 * len(self.truths), self.padding.shape[1])
        padding = torch.cat([self.padding, *_independent(self.atoms, self.padding), given])
        return weights.masked_fill(padding, 0)


def _at_most_zero(logs: Tensor) -> Tensor:
    """Without what rounding has added above 0, and with the same gradient."""
    return logs - logs.detach().clamp(min=0)


def _finite(logs: Tensor) -> Tensor:
    """With 0 for what is infinite, and so never happens."""
    return logs.masked_fill(logs.isinf(), 0)


def _independent(atoms: Atoms, rows: Tensor) -> list[Tensor]:
    """The parts of ``[..., atoms, B]`` that belong to no one-of predicate."""
    if len(atoms.blocks) == 1:
        return [] if atoms.all_one_of else [rows]
    return [rows[..., start:end, :] for start, end, values in atoms.blocks if not values]
