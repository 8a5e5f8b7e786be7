"""Slow and obvious answers to compare with. Nothing here uses the library."""

import itertools
import math

import torch

EASY = "53..7....6..195....98....6.8...6...34..8.3..17...2...6.6....28....419..5....8..79"
HARD = "8..........36......7..9.2...5...7.......457.....1...3...1....68..85...1..9....4.."


def assignments(variables, values):
    return torch.tensor(list(itertools.product(range(values), repeat=variables)))


def clue_logits(clues, n):
    """Hard clues from values counted from 0, with -1 for a blank."""
    allowed = (clues[..., None] < 0) | (clues[..., None] == torch.arange(n))
    return torch.where(allowed, 0.0, -math.inf)


def read_grid(line):
    return torch.tensor(["123456789".find(symbol) for symbol in line]).view(9, 9)


def is_latin(grid):
    wanted = set(range(len(grid)))
    return all(set(line) == wanted for line in grid.tolist() + grid.T.tolist())


def is_sudoku(grid):
    side = math.isqrt(len(grid))
    boxes = grid.view(side, side, side, side).transpose(1, 2).reshape(len(grid), -1)
    return is_latin(grid) and all(len(set(box)) == len(grid) for box in boxes.tolist())


def random_sudokus(count, n=9):
    """Shuffles of one pattern: bands, rows within bands, and values."""
    side = math.isqrt(n)

    def order():
        return torch.cat([band * side + torch.randperm(side) for band in torch.randperm(side)])

    rows, columns = torch.arange(n)[:, None], torch.arange(n)
    pattern = (rows % side * side + rows // side + columns) % n
    return torch.stack([torch.randperm(n)[pattern[order()][:, order()]] for _ in range(count)])


def blanked(grids, keep):
    return grids.masked_fill(torch.rand(grids.shape) > keep, -1)


def random_clauses(rng, variables, count, widths=(3,)):
    return [
        [v * rng.choice((1, -1)) for v in rng.sample(range(1, variables + 1), rng.choice(widths))]
        for _ in range(count)
    ]


def obeys(clauses, labels):
    return all(any(bool(labels[abs(x) - 1]) == (x > 0) for x in clause) for clause in clauses)


def cage_holds(operation, target, numbers):
    low, high = min(numbers), max(numbers)
    return {
        "=": low == target,
        "+": sum(numbers) == target,
        "*": math.prod(numbers) == target,
        "-": high - low == target,
        "/": high == low * target,
    }[operation]


def random_cages(rng, grid):
    """Runs of cells along a snake through the grid, with targets that the grid meets."""
    n = len(grid)
    snake = [(r, c if r % 2 else n - 1 - c) for r in range(n) for c in range(n)]
    cages = []
    while snake:
        size = rng.choice((1, 2, 2, 2, 3, 3, 4))
        cells, snake = snake[:size], snake[size:]
        numbers = [int(grid[cell]) + 1 for cell in cells]
        options = [("+", sum(numbers)), ("*", math.prod(numbers))]
        if len(cells) == 2:
            options.append(("-", max(numbers) - min(numbers)))
            if max(numbers) % min(numbers) == 0:
                options += [("/", max(numbers) // min(numbers))] * 2
        cages.append((*rng.choice(options), cells))
    return cages
