"""A ground program as a graph of literals and rows, for a network to pass vectors along."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..logic.constraints.incidence import Incidence
from .program import CountTable, Program

Kind = Literal["choice", "clause", "count"]
KINDS: tuple[Kind, ...] = ("choice", "clause", "count")


class Rows:
    """The rows of one kind: exactly one literal holds, or at least one, or any other count.

    The graph's *nodes* are the open atoms and then the gates. Given atoms are no part of it.
    """

    def __init__(self, tables: Sequence[CountTable], program: Program, device: torch.device):
        sizes, atoms = [len(table) for table in tables], program.atoms.count
        literals = np.concatenate([table.literals.ravel() for table in tables])
        widths = np.repeat([table.literals.shape[1] for table in tables], sizes)
        row, atom, negated = np.arange(len(widths)).repeat(widths), literals >> 1, literals & 1 == 1
        is_given = (atom >= atoms) & (atom < atoms + program.given)
        node, nodes = atom - program.given * (atom >= atoms), program.size - program.given

        def edges(sources: np.ndarray, count: int, chosen: np.ndarray) -> Incidence:
            return Incidence.of_edges(sources[chosen], row[chosen], count, len(widths), device).T.T

        #: From nodes to the rows in which they are positive, and then any in which they are not.
        self.sides = [edges(node, nodes, ~is_given & ~negated)]
        if (~is_given & negated).any():
            self.sides.append(edges(node, nodes, ~is_given & negated))
        given = atom - atoms + program.given * negated
        self._given = edges(given, 2 * program.given, is_given) if is_given.any() else None
        bounds = [(t.at_least, np.inf if t.at_most is None else t.at_most) for t in tables]
        #: ``[rows, 1, 2]``: the least and the most that each row allows.
        self.bounds = torch.from_numpy(np.repeat(bounds, sizes, 0)[:, None]).float().to(device)
        self._costs = None
        if any(table.cost is not None for table in tables):
            costs = [np.full(len(t), -1) if t.cost is None else t.cost for t in tables]
            self._costs = torch.from_numpy(np.concatenate(costs) + 1).to(device)
        self._are_clauses = tables[0].is_clauses
        self._degree = torch.from_numpy(np.bincount(node[~is_given], minlength=nodes)).to(device)

    def force(self, truths: Tensor, costs: Tensor) -> Tensor | None:
        """``[rows, B]``, from 0 for a row that a fact satisfies or that costs nothing, to 1.

        ``None`` stands for all ones.
        """
        force = None
        if self._costs is not None:
            soft = -costs.clamp(min=0).neg().expm1()
            force = pad(soft, (0, 0, 1, 0), value=1.0).index_select(0, self._costs)
        if self._given is not None and self._are_clauses:
            unmet = (1 - self._given(torch.cat([truths, 1 - truths]))).relu()
            force = unmet if force is None else force * unmet
        return force

    def degree(self, force: Tensor | None) -> Tensor:
        """``[nodes, B or 1]``: how many rows bear on each node."""
        if force is None:
            return self._degree[:, None]
        return torch.stack([side.T(force) for side in self.sides]).sum(0)


def rows_by_kind(program: Program, device: torch.device) -> dict[Kind, Rows]:
    """The program's rows, with one for each one-of variable and some for each gate."""
    tables: dict[Kind, list[CountTable]] = {}
    for table in _tables(program):
        is_choice = table.at_least == table.at_most == 1
        kind: Kind = "clause" if table.is_clauses else "choice" if is_choice else "count"
        if table.literals.size:
            tables.setdefault(kind, []).append(table)
    return {kind: Rows(own, program, device) for kind, own in tables.items()}


def depends_on_batch(program: Program) -> bool:
    """Whether a sample's certain facts, were it grounded alone, could give it another graph.

    In a plain clause they cannot: a true fact takes away the clause's force, as grounding would
    take away the clause. Elsewhere they change bounds, and dissolve gates.
    """
    first = 2 * program.atoms.count
    return program.given > 0 and (
        bool(program.gates)
        or any(not t.is_clauses and (t.literals >= first).any() for t in program.tables)
    )


def _tables(program: Program) -> Iterator[CountTable]:
    for start, end, values in program.atoms.blocks:
        if values:
            yield CountTable("", 2 * np.arange(start, end).reshape(-1, values), 1, 1)
    for table in program.tables:
        if table.output is None:
            yield table
            continue
        # A gate is false or its row holds. If that is a clause, each input implies the gate too.
        inputs, gates = table.literals, 2 * (table.output + np.arange(len(table)))
        yield CountTable("", np.c_[inputs, gates + 1], table.at_least, table.at_most)
        if table.is_clauses:
            yield CountTable("", np.c_[inputs.ravel() ^ 1, gates.repeat(inputs.shape[1])], 1, None)
