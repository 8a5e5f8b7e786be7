"""Random Latin squares, Sudoku and KenKen, each with exactly one solution."""

from __future__ import annotations

import math
import random
from collections.abc import Hashable
from functools import cache
from itertools import islice, product

import torch
from torch import Tensor

from .exact_cover import ExactCover
from .kenken_file import Cage


def latin_squares(count: int, size: int, clues: int, rng: random.Random) -> tuple[Tensor, Tensor]:
    """Puzzles (-1 for a blank) and their solutions, ``[count, size, size]``, with values from 0.

    Clues are removed in random order until ``clues`` are left, or none can go.
    """
    return _puzzles(_grid_cover(size, box=0), count, size, clues, rng)


def sudokus(count: int, clues: int, rng: random.Random) -> tuple[Tensor, Tensor]:
    """As :func:`latin_squares`, for 9x9 Sudoku. With ``clues=0`` every puzzle is minimal."""
    return _puzzles(_grid_cover(9, box=3), count, 9, clues, rng)


def minimal_sudokus(solutions: Tensor, rng: random.Random) -> Tensor:
    """For each of ``solutions [N, 9, 9]``, a puzzle in which no clue is spare."""
    cover, options = _grid_cover(9, box=3), solutions.flatten(1) + 9 * torch.arange(81)
    puzzles = [_with_clues_removed(cover, solution, 9, 0, rng) for solution in options.tolist()]
    return torch.tensor(puzzles).view_as(solutions)


def kenken(size: int, clues: int, rng: random.Random) -> tuple[list[Cage], Tensor, Tensor]:
    """Cages, and a puzzle and its solution ``[size, size]`` with values from 0.

    Args:
        size: The side of the grid.
        clues: How many cells show their value. They are in no cage, and every cage has at least
            two cells, so no cage gives a value away.
        rng: The source of randomness.
    """
    while True:
        flat = [option % size for option in next(_grid_cover(size, box=0).solutions(rng=rng))]
        solution = torch.tensor(flat).reshape(size, size)
        values = {divmod(cell, size): value + 1 for cell, value in enumerate(flat)}
        shown = rng.sample(sorted(values), clues)
        regions = _regions(sorted(set(values).difference(shown)), rng)
        if any(len(region) not in (2, 3, 4) for region in regions):
            continue
        cages: list[Cage] = []
        for region in regions:
            results = _results([values[cell] for cell in region])
            operation = rng.choice(sorted(results))
            cages.append((operation, results[operation], region))
        if _is_unique(size, cages + [("+", values[cell], [cell]) for cell in shown]):
            puzzle = torch.full_like(solution, -1)
            for cell in shown:
                puzzle[cell] = solution[cell]
            return cages, puzzle, solution


@cache
def _grid_cover(size: int, box: int) -> ExactCover:
    """Option ``(row * size + column) * size + value`` writes that value in that cell."""
    options = []
    for row, column, value in product(range(size), repeat=3):
        items: list[Hashable] = [(row, column), ("row", row, value), ("column", column, value)]
        if box:
            items.append(("box", row // box, column // box, value))
        options.append(items)
    return ExactCover(options)


def _puzzles(
    cover: ExactCover, count: int, size: int, clues: int, rng: random.Random
) -> tuple[Tensor, Tensor]:
    puzzles, solutions = [], []
    for _ in range(count):
        solution = next(cover.solutions(rng=rng))
        puzzles.append(_with_clues_removed(cover, solution, size, clues, rng))
        solutions.append([option % size for option in solution])
    shape = (count, size, size)
    return torch.tensor(puzzles).reshape(shape), torch.tensor(solutions).reshape(shape)


def _with_clues_removed(
    cover: ExactCover, solution: list[int], size: int, clues: int, rng: random.Random
) -> list[int]:
    kept = set(solution)
    for option in rng.sample(solution, len(solution)):
        if len(kept) <= clues:
            break
        kept.remove(option)
        if any(cover.solutions(kept, banned=option)):
            kept.add(option)
    return [option % size if option in kept else -1 for option in solution]


def _regions(cells: list[tuple[int, int]], rng: random.Random) -> list[list[tuple[int, int]]]:
    """Join each lone cell to a neighbour's region, the smallest if there is a choice."""
    region_of = {cell: [cell] for cell in cells}
    for row, column in rng.sample(cells, len(cells)):
        around = [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]
        neighbours = [region_of[cell] for cell in rng.sample(around, 4) if cell in region_of]
        if len(region_of[row, column]) == 1 and neighbours:
            region_of[row, column] = min(neighbours, key=len)
            region_of[row, column].append((row, column))
    return [sorted(region) for cell, region in region_of.items() if cell == min(region)]


def _results(values: list[int]) -> dict[str, int]:
    """The target that these values give under each operation that applies to them."""
    results = {"+": sum(values), "*": math.prod(values)}
    if len(values) == 2:
        low, high = sorted(values)
        results["-"] = high - low
        if high % low == 0:
            results["/"] = high // low
    return results


def _is_unique(size: int, cages: list[Cage]) -> bool:
    options = []
    for index, (operation, target, cells) in enumerate(cages):
        for values in product(range(1, size + 1), repeat=len(cells)):
            if _results(list(values)).get(operation) == target:
                items: list[Hashable] = [index]
                for (row, column), value in zip(cells, values, strict=True):
                    items += [("row", row, value), ("column", column, value)]
                if len(set(items)) == len(items):
                    options.append(items)
    return len(list(islice(ExactCover(options).solutions(), 2))) == 1
