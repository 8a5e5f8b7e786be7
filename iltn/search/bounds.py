"""What evidence an answer gives up, and the least that any completion of a partial one does."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..ground.atoms import Atoms
from ..ground.grounder import Grounded
from ..logic.constraints.cardinality import PartialAssignment
from ..logic.constraints.literals import Indices, Mask
from .solution import Floats, Signs

# A finite logit costs at most the first, so it never ties with the second, a false value's.
_MOST, _BARRED = 1e25, 1e32
# A sum of regrets is right to within this share of it. Closer calls are decided exactly.
_ROUNDING = 1e-5
#: The share of a bound that holds whatever the rounding.
SURE = 1 - _ROUNDING


class Evidence:
    """Each sample's regrets: how far each value's log-probability is below its variable's best.

    They are shaped like a partial assignment's table, with a value's regret in the row that would
    make the value false. A soft row counts as an atom whose logit is its cost.
    """

    def __init__(self, grounded: Grounded, logits: Tensor) -> None:
        atoms, propagator = grounded.program.atoms, grounded.kernels.propagator
        #: Whether a node's likeliest values, if valid, are its best answer.
        self.likeliest_is_best = not len(propagator.soft)
        if len(propagator.soft):
            between = logits.new_zeros(grounded.program.size - atoms.count, logits.shape[1])
            logits = torch.cat([logits, between, grounded.costs.index_select(0, propagator.soft)])
            atoms = atoms.extended(propagator.size - atoms.count)
        #: Without finite evidence, every valid answer is as good as any other.
        self.weighted: Mask = np.zeros(logits.shape[1], dtype=bool)
        if (finite := logits.nan_to_num(posinf=0, neginf=0)).any():
            if_false = atoms.map(torch.zeros_like, torch.clone, logits)
            if_true = atoms.map(lambda z: z.amax(1, keepdim=True) - z, torch.neg, logits)
            both = torch.stack([if_false, if_true]).masked_fill_(logits.isinf(), 0)
            # A sample's row is quicker to pick than its column.
            self._logits = finite.T.contiguous()
            self._regret = both.clamp_(0, _MOST).flatten(0, 1).T.contiguous()
            self.weighted = (self._regret.sum(1) > 0).cpu().numpy()
        self.atoms, self.any = atoms, bool(self.weighted.any())

    def regret(self, samples: Tensor) -> Tensor:
        """``[2, atoms, lanes]``, for each lane's sample."""
        return self._regret.index_select(0, samples).T.contiguous().view(2, -1, len(samples))

    def logits(self, samples: Tensor) -> Tensor:
        """Finite logits ``[atoms, lanes]`` for search to follow."""
        return self._logits.index_select(0, samples).T.contiguous()

    def beats(self, sample: Indices, nodes: Signs, answers: Signs) -> list[bool]:
        """Whether the best values that each node leaves add up to more than an answer, exactly."""
        logits = self._logits[torch.from_numpy(sample)].cpu().double().numpy()
        # Halved enough that no partial sum overflows.
        logits[abs(logits).max(1) > 1e290] /= 2**64
        terms = np.hstack([self._best(logits, nodes), -self._best(logits, answers)])
        return [math.fsum(row) > 0 for row in terms.tolist()]

    def _best(self, logits: Floats, signs: Signs) -> Floats:
        best = []
        for start, end, values in self.atoms.blocks:
            if_true = np.where(signs[:, start:end] < 0, -np.inf, logits[:, start:end])
            if values:
                best.append(if_true.reshape(len(signs), -1, values).max(2))
            else:
                best.append(np.where(signs[:, start:end] > 0, if_true, if_true.clip(0)))
        return np.hstack(best)


class Costs:
    """The regrets of the values that are still possible, in each of a batch of nodes."""

    def __init__(self, atoms: Atoms, regret: Tensor, assignment: PartialAssignment) -> None:
        self._atoms = atoms
        self._blocks = list(
            _by_value(atoms, regret.add(assignment.table[:, : atoms.count], alpha=_BARRED))
        )
        self._least = [block.amin(0) for block in self._blocks]
        self.bound: Tensor = sum(least.sum(0) for least in self._least)  # type: ignore[assignment]

    def typical_gap(self) -> Tensor:
        """``[B]``: just under the mean that a possible value costs above its variable's best."""
        total = count = torch.zeros_like(self.bound)
        for block, least in zip(self._blocks, self._least, strict=True):
            gaps = (block - least) * (2 * _MOST - block).sign_().relu_()
            total, count = total + gaps.sum((0, 1)), count + gaps.sign_().sum((0, 1))
        return 0.99 * total / count.clamp(min=1)

    def prune(self, assignment: PartialAssignment, slack: Tensor) -> None:
        """Make false each value that costs ``slack [B]`` more than its variable's best."""
        views = _by_value(self._atoms, assignment.table)
        for barred, block, least in zip(views, self._blocks, self._least, strict=True):
            barred.add_((block - least).sub_(slack).relu_()).sign_()


def _by_value(atoms: Atoms, table: Tensor) -> Iterator[Tensor]:
    """Views ``[values, variables, B]`` of a table: the rows that make each value false."""
    for start, end, values in atoms.blocks:
        if values:
            yield (
                table[1, start:end].unflatten(0, ((end - start) // values, values)).transpose(0, 1)
            )
        else:
            yield table[:, start:end]


def cost_range(cost: Floats) -> tuple[Floats, Floats]:
    """Between which numbers costs that were added up in floats truly lie."""
    return cost * SURE, np.where(cost < _MOST / 2, cost * (1 + _ROUNDING), _BARRED / 10)
