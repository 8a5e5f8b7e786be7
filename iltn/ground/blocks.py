"""A program's rows, merged into a few padded tables that each take a few tensor operations."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from ..logic.constraints.incidence import Incidence
from ..logic.constraints.literals import FALSE
from .builder import table_kind
from .count_messages import AtMostOneMessages, ClauseMessages, CountMessages
from .program import CountTable, Program

#: Log-odds and costs count up to this, so that their exponentials stay in range.
_CERTAIN = 50.0
#: A block has about this many literals at most, which bounds the memory for its working.
_BLOCK_LITERALS = 1 << 21

Kernel = ClauseMessages | AtMostOneMessages | CountMessages


class Block:
    """Rows of one kind. Numbers on their edges are ``[width, rows, B]``.

    They read the first so many ``atoms``: from a table with a row for each, or if ``signed`` from
    one with a row for padding and then a row for each literal.
    """

    def __init__(
        self,
        name: str,
        tables: Sequence[CountTable],
        program: Program,
        atoms: int,
        signed: bool,
        device: torch.device,
    ) -> None:
        self.name, self.atoms, self._signed, first = name, atoms, signed, tables[0]
        self._at_least, self._at_most, self._is_hard = first.at_least, first.at_most, first.is_hard
        self.rows, self._width = sum(map(len, tables)), max(t.literals.shape[1] for t in tables)
        #: If they are gates, the output of the first.
        self.output = first.output
        literals, start = np.full((self._width, self.rows), FALSE, dtype=np.int32), 0
        for table in tables:
            literals[: table.literals.shape[1], start : start + len(table)] = table.literals.T
            start += len(table)
        places = literals.ravel() + 1 if signed else literals.ravel() >> 1
        self._gather = Incidence(places, None, 1 + 2 * atoms if signed else atoms, device)
        _ = self._gather.T  # A compiler cannot follow how it is built.
        self._costs = self._not_given = None
        if first.cost is not None:
            costs = np.concatenate([np.asarray(table.cost) for table in tables])
            self._costs = torch.from_numpy(costs).to(device)
        given = (literals >> 1) - program.atoms.count
        if (is_given := (given >= 0) & (given < program.given)).any():
            self._not_given = torch.from_numpy(~is_given[..., None]).float().to(device)

    def gather(self, table: Tensor) -> Tensor:
        """Each edge's row of a table."""
        rows = 1 + 2 * self.atoms if self._signed else self.atoms
        edges = self._gather(table if len(table) == rows else table[:rows])
        return edges.view(self._width, self.rows, table.shape[1])

    def collect(self, edges: Tensor, negated: int = -1) -> Tensor:
        """The sum ``[atoms, B]`` over each atom's edges, those of its negation times a sign."""
        total = self._gather.T(edges.flatten(0, 1))
        if not self._signed:
            return total
        return torch.add(*total[1:].unflatten(0, (self.atoms, 2)).unbind(1), alpha=negated)

    def read(self, odds: Tensor, earlier: Tensor | None) -> Kernel:
        """The rows' view of a table of log-odds, less what they have sent themselves."""
        odds = self.gather(odds)
        # This is a clamp whose backward pass is several times faster.
        odds = hardtanh(odds if earlier is None else odds - earlier, -_CERTAIN, _CERTAIN)
        if (self._at_least, self._at_most) == (1, None):
            return ClauseMessages(odds)
        if self._at_most == 1 and self._is_hard:
            return AtMostOneMessages(odds, self._at_least)
        return CountMessages(odds, self._at_least, self._at_most)

    def worth(self, costs: Tensor) -> Tensor | None:
        return None if self._costs is None else costs.index_select(0, self._costs)

    def send(self, kernel: Kernel, worth: Tensor | None) -> Tensor:
        """The rows' messages. Given facts get none, since nothing may overrule them."""
        worth = None if worth is None else worth.clamp(-_CERTAIN, _CERTAIN)
        messages = kernel.send(worth)  # type: ignore[arg-type]
        return messages if self._not_given is None else messages * self._not_given


def blocks_of(
    program: Program, device: torch.device
) -> tuple[list[list[Block]], list[Block], bool]:
    """The gates level by level, the hard and soft rows, and whether the blocks are signed."""
    tables = [_cheaper_side(t) for t in program.tables if t.literals.shape[1] and t.output is None]
    roots, names = list(_runs(sorted(tables, key=_kind))), map("block {}".format, itertools.count())
    # Exclusive groups of atoms, as in a puzzle, need no row for negations or for padding.
    signed = bool(program.gates) or any(
        table.literals.shape[1] != run[0].literals.shape[1] or (table.literals & 1).any()
        for run in roots
        for table in run
    )

    def blocks(runs: Iterable[list[CountTable]], atoms: int) -> list[Block]:
        return [Block(next(names), run, program, atoms, signed, device) for run in runs]

    levels = [blocks(_runs(map(_cheaper_side, t)), t[0].output or 0) for t in program.levels]
    return levels, blocks(roots, program.size), signed


def _cheaper_side(table: CountTable) -> CountTable:
    """Count the false literals instead, if fewer of them are needed to tell."""
    width, low, high = table.literals.shape[1], table.at_least, table.at_most
    if (low if high is None else high) <= max(width - (low or high or 0), 1):
        return table
    bounds = {
        "at_least": 0 if high is None else width - high,
        "at_most": width - low if low else None,
    }
    return replace(table, literals=table.literals ^ 1, **bounds)  # type: ignore[arg-type]


def _kind(table: CountTable) -> tuple[int, ...]:
    return table.cost is None, *table_kind(table)


def _runs(tables: Iterable[CountTable]) -> Iterator[list[CountTable]]:
    """Neighbours of one kind together, up to the size of a block."""
    for _, alike in itertools.groupby(tables, _kind):
        run: list[CountTable] = []
        literals = 0
        for table in alike:
            if literals >= _BLOCK_LITERALS:
                yield run
                run, literals = [], 0
            run.append(table)
            literals += table.literals.size
        yield run
