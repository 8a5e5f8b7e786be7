"""What evidence an answer gives up, and the least that any completion of a partial one does."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..ground.atoms import Atoms
from ..ground.grounder import Grounded
from ..logic.constraints.cardinality import PartialAssignment

# A finite logit costs at most the first, so it never ties with the second, a false value's.
_MOST, _BARRED = 1e25, 1e32
#: A sum of regrets is right to within this share of it. Closer calls are decided exactly.
ROUNDING = 1e-5


class Evidence:
    """Each sample's regrets: how far each value's log-probability is below its variable's best.

    They are shaped like a partial assignment's table, with a value's regret in the row that would
    make the value false.

    Args:
        likeliest_is_best: Whether a node's likeliest values, if valid, are its best answer.
    """

    def __init__(self, atoms: Atoms, logits: Tensor, likeliest_is_best: bool = True) -> None:
        self.atoms, self.likeliest_is_best = atoms, likeliest_is_best
        # Without finite evidence, every valid answer is as good as any other.
        self.weighted = [False] * logits.shape[1]
        finite = logits.nan_to_num(posinf=0, neginf=0)
        if finite.any():
            self._logits = finite.T.contiguous()
            if_false = atoms.map(torch.zeros_like, torch.clone, logits)
            if_true = atoms.map(lambda z: z.amax(1, keepdim=True) - z, torch.neg, logits)
            both = torch.stack([if_false, if_true]).masked_fill_(logits.isinf(), 0)
            regret = both.clamp_(0, _MOST).flatten(0, 1)
            self._rows, self.weighted = regret.T.contiguous(), (regret.sum(0) > 0).tolist()
        self.any = any(self.weighted)

    @classmethod
    def of(cls, grounded: Grounded, logits: Tensor) -> Evidence:
        """A soft row counts as an atom whose logit is its cost."""
        atoms, propagator = grounded.program.atoms, grounded.kernels.propagator
        if not len(propagator.soft):
            return cls(atoms, logits)
        between = logits.new_zeros(grounded.program.size - atoms.count, logits.shape[1])
        logits = torch.cat([logits, between, grounded.costs.index_select(0, propagator.soft)])
        return cls(atoms.extended(propagator.size - atoms.count), logits, likeliest_is_best=False)

    def regret(self, samples: Tensor) -> Tensor:
        """``[2, atoms, lanes]``, for each lane's sample."""
        return lanes_of(self._rows, samples).view(2, self.atoms.count, len(samples))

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
        for start, end, values in self.atoms.blocks:
            if_true = np.where(signs[start:end] < 0, -np.inf, logits[start:end])
            if values:
                best.append(if_true.reshape(-1, values).max(1))
            else:
                best.append(np.where(signs[start:end] > 0, if_true, if_true.clip(0)))
        return np.concatenate(best)

    @cached_property
    def _host_logits(self) -> NDArray[np.float64]:
        return self._logits.cpu().double().numpy()

    def bounds(self, assignment: PartialAssignment, samples: Tensor) -> list[float]:
        return self.costs(assignment, samples).bound.tolist() if self.any else [0.0] * len(samples)

    def costs(self, assignment: PartialAssignment, samples: Tensor) -> Costs:
        return Costs(self.atoms, self.regret(samples), assignment)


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


def cost_range(cost: float) -> tuple[float, float]:
    """Between which numbers a cost that was added up in floats truly lies."""
    return cost * (1 - ROUNDING), cost * (1 + ROUNDING) if cost < _MOST / 2 else _BARRED / 10


def lanes_of(rows: Tensor, samples: Tensor) -> Tensor:
    """``[n, lanes]`` from a table ``[B, n]``, whose rows are quicker to pick than columns."""
    return rows.index_select(0, samples).T.contiguous()
