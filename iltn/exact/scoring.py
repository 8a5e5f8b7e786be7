"""Which rules an answer breaks, read off the ground program, at far less cost than a circuit."""

from __future__ import annotations

import torch
from torch import Tensor

from ..ground.program import CountTable
from .circuit import Circuit

# Answers are scored in parts of about this many literals.
_MOST_LITERALS = 1 << 24


def broken_rules(
    circuit: Circuit, answers: Tensor, given: Tensor, costs: Tensor
) -> tuple[Tensor, Tensor]:
    """Whether answers break a hard rule ``[n, B]``, and how often they pay each cost.

    Args:
        circuit: Holds the program.
        answers: Booleans ``[n, atoms, B]``.
        given: Booleans ``[given, B]``.
        costs: ``[costs, B or 1]``. The second result is ``[costs, n, B]``, with their dtype.
    """
    literals = circuit.program.literals * answers.shape[2]
    parts = answers.split(max(_MOST_LITERALS // max(literals, 1), 1))
    invalid, times = zip(*[_broken(circuit, part, given, costs) for part in parts], strict=True)
    return torch.cat(invalid), torch.cat(times, 1)


def _broken(
    circuit: Circuit, answers: Tensor, given: Tensor, costs: Tensor
) -> tuple[Tensor, Tensor]:
    count, _, batch = answers.shape
    tables = circuit.program.tables
    indices = circuit.on(answers.device, "tables", lambda: [_indices(table) for table in tables])
    atoms = torch.cat([answers.movedim(0, 1), given[:, None].expand(-1, count, -1)])
    literals = _with_negations(atoms)
    invalid = answers.new_zeros(count, batch)
    times = costs.new_zeros(len(costs), count, batch)
    for table, (columns, places) in zip(tables, indices, strict=True):
        fails = _fails(
            table, literals.index_select(0, columns).unflatten(0, table.literals.shape[::-1])
        )
        if table.output is not None:
            literals = torch.cat([literals, _with_negations(fails == 0)])
        elif places is None:
            invalid = invalid | (fails.amax(0) > 0)
        else:
            times.index_add_(0, places, fails.to(times.dtype))
    return invalid, times


def _fails(table: CountTable, truths: Tensor) -> Tensor:
    """Bytes ``[rows, ...]`` from bytes ``[width, rows, ...]``, which torch reduces fastest."""
    if table.is_clauses and len(truths):
        return 1 - truths.amax(0)
    counts = truths.sum(0, dtype=torch.int32)
    return (counts.clamp(table.at_least, table.at_most) != counts).to(torch.uint8)


def _with_negations(atoms: Tensor) -> Tensor:
    return torch.stack([atoms, ~atoms], 1).flatten(0, 1).to(torch.uint8)


def _indices(table: CountTable) -> tuple[Tensor, Tensor | None]:
    columns = torch.tensor(table.literals.T.ravel(), dtype=torch.long)
    return columns, None if table.cost is None else torch.tensor(table.cost, dtype=torch.long)
