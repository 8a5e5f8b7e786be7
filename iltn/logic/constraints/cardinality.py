"""Unit propagation on cardinality constraints, of which a clause is one, for many lanes at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from .incidence import Incidence
from .literals import Indices, Literals, Ragged

# With more lanes than this some lane nearly always moves, so it does not pay to look.
_WATCHED_LANES = 64


class PartialAssignment:
    """What is known of each atom, in each of ``B`` lanes. A conflict makes an atom both.

    ``table [2, atoms, B]`` has a 1 for the atoms known to be true, and then for those known to be
    false. It holds floats, on which torch is faster than on Booleans.
    """

    __slots__ = ("false", "literals", "table", "true")

    def __init__(self, table: Tensor) -> None:
        self.table, self.literals = table, table.flatten(0, 1)
        self.true, self.false = table.unbind()

    def clone(self) -> PartialAssignment:
        return PartialAssignment(self.table.clone())

    def select(self, lanes: Tensor) -> PartialAssignment:
        return PartialAssignment(self.literals.index_select(1, lanes).unflatten(0, (2, -1)))

    def known(self) -> Tensor:
        """``[B]``: how many literals hold."""
        return self.literals.sum(0)

    def possible(self) -> PartialAssignment:
        """With a 1 for each literal that may yet hold."""
        return PartialAssignment(1 - self.table.flip(0))

    @staticmethod
    def rows_of(literals: Literals, atoms: int) -> Indices:
        """Where literals lie in the flattened table."""
        rows = literals >> 1
        np.add(rows, atoms, out=rows, where=literals & 1 == 1)
        return rows


class Cardinality:
    """In each row of literals, at most its bound hold. Once that many do, the others are false.

    A lower bound is an upper one on the negations.
    """

    def __init__(self, rows: Ragged, bounds: Indices, atoms: int, device: torch.device) -> None:
        places = PartialAssignment.rows_of(rows.literals, atoms)
        #: From a flattened assignment to how many literals hold in each row.
        self.count = Incidence(places, rows.lengths, 2 * atoms, device)
        self.bounds = torch.from_numpy(bounds.astype(np.float32)).to(device)[:, None]
        self._halves = []
        owners = np.repeat(np.arange(len(bounds), dtype=np.int32), rows.lengths)
        for negated in (True, False):
            own = (places >= atoms) == negated
            involved = np.zeros(len(bounds), dtype=bool)
            involved[owners[own]] = True
            count, sources, offsets = self.count, owners[own], 1 - self.bounds
            if not involved.all():
                count = Incidence(
                    places[involved[owners]], rows.lengths[involved], 2 * atoms, device
                )
                sources = (involved.cumsum(dtype=np.int32) - 1)[sources]
                offsets = torch.from_numpy(1 - bounds[involved].astype(np.float32)).to(device)[
                    :, None
                ]
            targets = places[own] - np.int32(atoms * negated)
            members = Incidence.of_edges(sources, targets, len(offsets), atoms, device)
            self._halves.append((negated, count, offsets, members))

    @classmethod
    def of_tables(
        cls, tables: Sequence[tuple[Literals, int]], atoms: int, device: torch.device
    ) -> Cardinality:
        """From tables ``[rows, width]``, each with its bound."""
        literals = np.concatenate([np.empty(0, np.int32), *[rows.ravel() for rows, _ in tables]])
        shapes = np.array([(*rows.shape, bound) for rows, bound in tables], np.int32).reshape(-1, 3)
        lengths, bounds = (np.repeat(column, shapes[:, 0]) for column in shapes.T[1:])
        return cls(Ragged(literals, lengths), bounds, atoms, device)

    def propagate(self, assignment: PartialAssignment) -> None:
        """One pass over the rows, in place."""
        self._sweep(assignment, Incidence.__call__)

    def propagate_repeatedly(self, assignment: PartialAssignment, passes: int) -> bool:
        """Up to so many passes, outside ``torch.func``. True if it saw that more would be idle."""
        table = assignment.table
        looks = table.is_cpu and table.shape[2] <= _WATCHED_LANES
        known = table.sum().item() if looks else 0
        everything = table.shape[1] if table.shape[2] == 1 else None
        for _ in range(passes):
            self._sweep(assignment, Incidence.plain)
            if looks:
                before, known = known, table.sum().item()
                if known in (before, everything):
                    return True
        return False

    def excess(self, assignment: PartialAssignment) -> Tensor:
        """``[rows, B]``: by how many literals each row is over its bound."""
        return self.count(assignment.literals).sub_(self.bounds).relu_()

    def _sweep(
        self, assignment: PartialAssignment, product: Callable[[Incidence, Tensor], Tensor]
    ) -> None:
        """Negative literals first, and then positive ones, which so see what was just found."""
        true, false = assignment.true, assignment.false
        for negated, count, offsets, members in self._halves:
            holds, fails = (false, true) if negated else (true, false)
            full = product(count, assignment.literals).add_(offsets).relu_()
            # A full row spares the literals that hold in it.
            fails.clamp_min_(product(members, full).sign_().sub_(holds))
