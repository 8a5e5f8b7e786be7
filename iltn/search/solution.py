"""What search returns."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Status(enum.IntEnum):
    """How one sample's search ended."""

    SOLVED = 0
    """The answer passed the exact check."""
    NO_SOLUTION = 1
    """It is proved that nothing obeys the rules and the hard clues."""
    OUT_OF_BUDGET = 2
    """Neither: the search ran out of steps, or was not allowed to guess or retract."""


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
