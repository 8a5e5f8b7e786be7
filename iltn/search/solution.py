"""What search returns."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..logic.constraints.cardinality import PartialAssignment
from ..logic.constraints.literals import Indices, Mask

Floats = NDArray[np.float64]
#: Partial answers ``[n, atoms]`` on the host: 1 is true, -1 false, and 0 open.
Signs = NDArray[np.int8]


class Status(enum.IntEnum):
    """How one sample's search ended."""

    SOLVED = 0
    """The answer passed the exact check."""
    NO_SOLUTION = 1
    """It is proved that nothing obeys the rules and the hard clues."""
    OUT_OF_BUDGET = 2
    """Neither: the search ran out of steps, or was not allowed to guess or retract."""


class Way(enum.IntEnum):
    """What settled a sample, or else last worked on it."""

    PROPAGATION = 0
    """No guess was needed."""
    SEARCH = 1
    """Batched branch and bound."""
    CIRCUIT = 2
    """Dynamic programming: the exact circuit, or a plug-in's own, such as Viterbi's algorithm."""
    SAT = 3
    """A solver of python-sat."""
    HIGHS = 4
    """The linear or integer programming of HiGHS."""
    START = 5
    """The answer is the one that was passed as ``start``."""


class Solution(NamedTuple):
    """The answers of :meth:`Reasoner.solve <iltn.Reasoner.solve>`, one for each sample.

    ``assignment`` and ``logits`` are dictionaries if the input was one.
    """

    assignment: Any
    """Indices of values for a one-of predicate, and Booleans for any other. Where a sample is not
    solved, it has the likeliest values, which may break rules."""
    solved: Tensor
    """Whether the assignment passed the exact check."""
    status: Tensor
    """A :class:`Status`, as an integer."""
    optimal: Tensor
    """Whether it is proved that no valid answer is more probable."""
    retractions: Tensor
    """How many dead ends came before the first answer."""
    steps: Tensor
    """How much of the budget was spent."""
    logits: Any
    """The input, made infinite where the answer, or deduction alone, decides an atom."""
    gap: Tensor
    """At most how much more the best answer scores: 0 if ``optimal``, and infinite if unsolved."""
    way: Tensor
    """A :class:`Way`, as an integer."""

    @property
    def truths(self) -> Any:
        """The answer as Boolean tables shaped like the logits, as ``kb.holds`` takes them."""
        if isinstance(self.assignment, Tensor):
            return _as_truths(self.assignment, self.logits)
        return {name: _as_truths(one, self.logits[name]) for name, one in self.assignment.items()}


def _as_truths(answer: Tensor, logits: Tensor) -> Tensor:
    if answer.dtype == torch.bool:
        return answer
    return answer[..., None] == torch.arange(logits.shape[-1], device=answer.device)


class Outcomes(NamedTuple):
    """Where some samples stand, on the host."""

    #: The answer, or what is known without one.
    signs: Signs
    found: Mask
    #: Whether the answer is proved best, or it is proved that there is none.
    settled: Mask
    gap: Floats
    way: Indices
    steps: Indices
    retractions: Indices

    @classmethod
    def blank(cls, samples: int, atoms: int) -> Outcomes:
        flags, counts = np.zeros((2, samples), dtype=bool), np.zeros((3, samples), dtype=np.int64)
        signs, gap = np.zeros((samples, atoms), dtype=np.int8), np.full(samples, np.inf)
        return cls._make([signs, *flags, gap, *counts])

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        return self

    def select(self, samples: slice | Indices | Mask) -> Outcomes:
        """A view for a slice, and otherwise a copy."""
        return Outcomes._make(column[samples] for column in self.columns)

    def put(self, samples: slice | Indices | Mask, new: Outcomes) -> None:
        for column, values in zip(self.columns, new.columns, strict=True):
            column[samples] = values


def as_signs(assignment: PartialAssignment) -> Signs:
    signs = (assignment.true - assignment.false).T
    return signs.to(torch.int8, memory_format=torch.contiguous_format).cpu().numpy()


def as_assignment(rows: Signs, device: torch.device) -> PartialAssignment:
    """With a lane for each row."""
    # NumPy transposes bytes faster than torch does, but a device is faster still.
    signs = torch.from_numpy(rows.T.copy() if device.type == "cpu" else rows.T).to(device)
    assignment = PartialAssignment(torch.empty(2, *signs.shape, dtype=torch.float32, device=device))
    torch.neg(assignment.true.copy_(signs), out=assignment.false)
    assignment.table.relu_()
    return assignment
