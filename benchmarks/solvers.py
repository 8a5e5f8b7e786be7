"""The native solvers that ``solve`` is set beside, each on one thread."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from ortools.sat.python import cp_model
from pysat.solvers import Cadical153
from torch import Tensor

from iltn.kb import Cage

# CP-SAT needs whole numbers: logits are rounded to this many parts.
_PARTS = 10_000

Clauses = Sequence[Sequence[int]]


def _units(n: int, boxes: bool) -> list[list[int]]:
    cells, side = torch.arange(n * n).view(n, n), math.isqrt(n)
    tables = [cells, cells.T]
    if boxes:
        tables.append(cells.view(side, side, side, side).transpose(1, 2).reshape(n, n))
    return torch.cat(tables).tolist()


def _values(
    model: cp_model.CpModel, variables: Sequence[cp_model.IntVar], linearization: int = 1
) -> list[int] | None:
    solver = cp_model.CpSolver()
    solver.parameters.num_workers, solver.parameters.linearization_level = 1, linearization
    if solver.solve(model) != cp_model.OPTIMAL:
        return None
    return [solver.value(variable) for variable in variables]


def cp_sat_grid(clues: Tensor, cages: Sequence[Cage] | None = None) -> Tensor:
    """Solve one Sudoku, or with cages one KenKen. Clues count from 0, and a blank is -1."""
    n, model = len(clues), cp_model.CpModel()
    cells = [
        model.new_int_var(1, n, "") if clue < 0 else model.new_constant(clue + 1)
        for clue in clues.flatten().tolist()
    ]
    for unit in _units(n, boxes=cages is None):
        model.add_all_different(cells[cell] for cell in unit)
    for operation, target, places in cages or []:
        members = [cells[row * n + column] for row, column in places]
        if operation in "+=":
            model.add(sum(members) == target)
        else:
            model.add_allowed_assignments(members, _tuples(operation, target, len(members), n))
    return torch.tensor(_values(model, cells)).view(n, n) - 1


def _tuples(operation: str, target: int, size: int, n: int) -> Iterator[tuple[int, ...]]:
    usable = [v for v in range(1, n + 1) if operation != "*" or target % v == 0]
    for values in itertools.product(usable, repeat=size):
        low, high = min(values), max(values)
        if {"*": math.prod(values), "-": high - low, "/": high / low}[operation] == target:
            yield values


def cp_sat_likeliest_grid(logits: Tensor) -> Tensor:
    """The valid Sudoku with the greatest sum of ``logits [n, n, n]``."""
    n, model = len(logits), cp_model.CpModel()
    atoms = [[model.new_bool_var("") for _ in range(n)] for _ in range(n * n)]
    for cell in atoms:
        model.add_exactly_one(cell)
    for unit, value in itertools.product(_units(n, boxes=True), range(n)):
        model.add_exactly_one(atoms[cell][value] for cell in unit)
    flat = list(itertools.chain.from_iterable(atoms))
    return (
        torch.tensor(likeliest(model, flat, logits - logits.amax(-1, keepdim=True)))
        .view(n, n, n)
        .argmax(-1)
    )


def cp_sat_labels(clauses: Clauses, logits: Tensor) -> list[int] | None:
    """The model of the clauses with the greatest sum of ``logits [variables]``, if there is one."""
    model = cp_model.CpModel()
    labels = [model.new_bool_var("") for _ in range(len(logits))]
    for clause in clauses:
        model.add_bool_or(labels[x - 1] if x > 0 else ~labels[-x - 1] for x in clause)
    return likeliest(model, labels, logits)


def likeliest(
    model: cp_model.CpModel,
    atoms: Sequence[cp_model.IntVar],
    logits: Tensor,
    linearization: int = 1,
) -> list[int] | None:
    """The atoms' values in the answer with the greatest sum of logits, if there is one."""
    if logits.any():
        weights = (logits.flatten() * _PARTS).round().long().tolist()
        model.maximize(cp_model.LinearExpr.weighted_sum(atoms, weights))
    return _values(model, atoms, linearization)


def cadical_grids(puzzles: Tensor) -> Tensor:
    """Solve Sudokus ``[B, n, n]`` with one solver, which takes the clues as assumptions."""
    n = puzzles.shape[1]
    groups = [[cell * n + value + 1 for value in range(n)] for cell in range(n * n)]
    groups += [[c * n + v + 1 for c in unit] for unit in _units(n, boxes=True) for v in range(n)]
    pairs = [[-a, -b] for group in groups for a, b in itertools.combinations(group, 2)]
    answers = []
    with Cadical153(bootstrap_with=groups + pairs) as solver:
        for clues in puzzles.flatten(1).tolist():
            solver.solve([cell * n + clue + 1 for cell, clue in enumerate(clues) if clue >= 0])
            answers.append([(literal - 1) % n for literal in solver.get_model() if literal > 0])
    return torch.tensor(answers).view_as(puzzles)


def cadical_satisfiable(clauses: Clauses) -> bool:
    with Cadical153(bootstrap_with=clauses) as solver:
        return bool(solver.solve())


def cp_sat_colouring(
    vertices: int, edges: Sequence[tuple[int, int]], colours: int
) -> list[int] | None:
    model = cp_model.CpModel()
    chosen = [model.new_int_var(0, colours - 1, "") for _ in range(vertices)]
    for one, other in edges:
        model.add(chosen[one] != chosen[other])
    return _values(model, chosen)
