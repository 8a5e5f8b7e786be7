import math
import random
from itertools import combinations, permutations, product

import pytest
import torch
from pysat.solvers import Cadical153

from examples.puzzles.generate import kenken, latin_squares, sudokus


def sudoku_solutions(puzzle):
    """Up to two solutions, by a SAT solver."""
    atoms = torch.arange(1, 730).reshape(9, 9, 9)
    boxes = atoms.reshape(3, 3, 3, 3, 9).permute(0, 2, 4, 1, 3)
    views = (atoms, atoms.transpose(0, 2), atoms.transpose(1, 2), boxes)
    with Cadical153() as solver:
        for group in torch.cat([view.reshape(-1, 9) for view in views]).tolist():
            solver.append_formula([group, *([-a, -b] for a, b in combinations(group, 2))])
        for row, column in (puzzle >= 0).nonzero():
            solver.add_clause([int(atoms[row, column, puzzle[row, column]])])
        models = zip(range(2), solver.enum_models(), strict=False)
        return [torch.tensor(model).reshape(9, 9, 9).argmax(-1).tolist() for _, model in models]


@pytest.fixture(scope="module")
def all_squares():
    squares = [[]]
    for _ in range(4):
        squares = [
            [*square, row]
            for square, row in product(squares, permutations(range(4)))
            if all(a != b for above in square for a, b in zip(above, row, strict=True))
        ]
    return torch.tensor(squares)


def fitting(squares, puzzle):
    return squares[((squares == puzzle) | (puzzle < 0)).flatten(1).all(1)]


@pytest.mark.parametrize("clues", [0, 34])
def test_a_sudoku_has_its_solution_and_no_other(clues):
    for puzzle, solution in zip(*sudokus(5, clues, random.Random(0)), strict=True):
        assert sudoku_solutions(puzzle) == [solution.tolist()]
        assert (puzzle >= 0).sum() == clues or not clues


def test_a_minimal_square_needs_every_clue(all_squares):
    for puzzle, solution in zip(*latin_squares(10, 4, 0, random.Random(0)), strict=True):
        assert fitting(all_squares, puzzle).tolist() == [solution.tolist()]
        for row, column in (puzzle >= 0).nonzero():
            fewer = puzzle.clone()
            fewer[row, column] = -1
            assert len(fitting(all_squares, fewer)) > 1


def test_a_kenken_is_unique_and_uses_all_four_operations(all_squares):
    def obeys(square, operation, target, cells):
        values = sorted(square[row][column] + 1 for row, column in cells)
        results = {"+": sum(values), "*": math.prod(values)}
        return (results | {"-": values[1] - values[0], "/": values[1] / values[0]})[
            operation
        ] == target

    rng, operations = random.Random(0), set()
    for clues in [0, 2] * 8:
        cages, puzzle, solution = kenken(4, clues, rng)
        squares = fitting(all_squares, puzzle).tolist()
        assert [s for s in squares if all(obeys(s, *cage) for cage in cages)] == [solution.tolist()]
        assert sum(len(cells) for _, _, cells in cages) == 16 - clues
        operations |= {operation for operation, _, _ in cages}
    assert operations == set("+-*/")


def test_a_seed_fixes_the_puzzles():
    first, again, other = (sudokus(2, 40, random.Random(seed))[0] for seed in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)
