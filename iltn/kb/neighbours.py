"""A local automaton, in which the last value tells the state, as clauses on neighbours.

Tagging schemes are local. These clauses need no gates, so they are far quicker to write, to compile
and to solve than the paths through a graph.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from ..logic.constraints.literals import FALSE, Decomposition, Indices, Literals, Mask

_MOST_VALUES = 1 << 10


class Neighbours(NamedTuple):
    """Which values may come first, after which others, and last."""

    first: Mask
    #: ``[value, the value before it]``
    follows: Mask
    last: Mask
    accepts_empty: bool

    @classmethod
    def of(cls, edges: Indices, accepting: Mask, values: int) -> Neighbours | None:
        """From rows of sources, values and targets, unless some value leads to two states."""
        source, value, target = edges
        state_after = np.zeros(values, dtype=np.int64)
        state_after[value] = target
        if values > _MOST_VALUES or (state_after[value] != target).any():
            return None
        allowed = np.zeros((len(accepting), values), dtype=bool)
        allowed[source, value] = True
        return cls(allowed[0], allowed[state_after].T, accepting[state_after], bool(accepting[0]))

    def require(self, into: Decomposition, atoms: Literals, read: Tensor) -> None:
        """Write the clauses on ``atoms [positions, values]``.

        ``read [positions, B or 1]`` is true up to each sample's length. Ground constraint 0 is the
        end, and ``t + 1`` is position ``t``.
        """
        reads, values = into.given(read), atoms.shape[1]

        def clauses(number: Indices | int, *columns: Literals) -> None:
            rows = np.column_stack(columns)
            into.require(rows, binding={"number": np.broadcast_to(number, len(rows))})

        clauses(1, reads[:1] ^ 1, np.where(self.first, atoms[:1], FALSE))
        before = np.where(self.follows, atoms[:-1, None], FALSE).reshape(-1, values)
        numbers = np.arange(2, len(atoms) + 1).repeat(values)
        clauses(numbers, reads[1:].repeat(values) ^ 1, atoms[1:].ravel() ^ 1, before)
        if not self.last.all():
            ends = into.given(read & ~pad(read[1:], (0, 0, 0, 1)))
            clauses(0, ends ^ 1, np.where(self.last, atoms, FALSE))
        if not self.accepts_empty:
            clauses(0, reads[:1])
