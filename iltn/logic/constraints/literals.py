"""The one encoding of literals, and what a plug-in writes them into.

A literal is ``2 * atom``, plus 1 if it is negated, so ``literal ^ 1`` is its negation. Two
negative numbers stand for the constants, and negate each other in the same way.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Literals = Indices
#: One bound for all rows, or one for each.
Bound = int | Indices

TRUE, FALSE = -2, -1


class Ragged(NamedTuple):
    """Rows of different lengths: all their literals, row after row, and the length of each."""

    literals: Literals
    lengths: Indices


#: Rows of literals: ``[rows, width]``, with ``FALSE`` as padding, or ragged.
LiteralRows = Literals | Ragged


class Decomposition(Protocol):
    """A ground program that is being written. By default a row is a clause: some literal holds."""

    def require(
        self,
        rows: LiteralRows,
        at_least: Bound = 1,
        at_most: Bound | None = None,
        *,
        binding: Mapping[str, Indices] | None = None,
    ) -> None:
        """In each row, so many literals must hold.

        A plug-in's ``binding`` is ``{"number": ...}``: for each row, the ground constraint that it
        is part of, as :meth:`Constraint.describe` counts them.
        """

    def gate(
        self, rows: LiteralRows, at_least: Bound = 1, at_most: Bound | None = None
    ) -> Literals:
        """For each row, a literal that holds just when so many of the row's literals do."""

    def given(self, truths: Tensor) -> Literals:
        """A literal for each row of ``truths [rows, B]``, which say in which samples it holds."""


def from_dimacs(numbers: Indices) -> Literals:
    """Literals from ``atom + 1``, with a minus sign for negation."""
    return 2 * (abs(numbers) - 1) + (numbers < 0)


def to_dimacs(literals: Literals) -> Indices:
    return ((literals >> 1) + 1) * (1 - 2 * (literals & 1))


def run_starts(lengths: Indices) -> Indices:
    """Where each of some consecutive runs starts."""
    starts: Indices = np.cumsum(lengths) - lengths
    return starts


def index_of_true(truths: Tensor) -> Tensor:
    """The value of each one-of variable, from Booleans ``[B, ..., values]``."""
    dtype = torch.uint8 if truths.shape[-1] <= 256 else torch.int32
    values = torch.arange(truths.shape[-1], device=truths.device).to(dtype)
    # The batch is usually last in memory, and torch is ten times quicker when told so.
    by_value = truths.movedim(0, -1).to(dtype) * values[:, None]
    return by_value.amax(-2).long().movedim(-1, 0)
