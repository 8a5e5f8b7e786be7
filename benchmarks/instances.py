"""The inputs of the solving benchmarks: public sets from a folder, or generated ones."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator

import torch
from torch import Tensor

from examples.puzzles import generate
from examples.puzzles.dimacs import Cnf, parse_cnf
from examples.puzzles.kenken_file import parse_kenken
from examples.puzzles.sudoku_file import SYMBOLS, parse_sudoku
from examples.puzzles.text import read_text
from iltn.kb import Cage

from .measure import Settings


def sudoku_sets(settings: Settings, *patterns: str) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each set's name, clues and solutions, under a random symmetry for every puzzle."""
    if settings.data is None:
        yield "generated", *generate.sudokus(settings.size(200, 4), 26, random.Random(0))
        return
    folder = settings.data / "sudoku"
    for path in (path for pattern in patterns for path in sorted(folder.glob(f"{pattern}.csv"))):
        lines = read_text(path).split()[9000 if path.stem == "satnet" else 0 :]
        lines = lines[: settings.size(len(lines), 4)]
        n = math.isqrt(lines[0].index(","))
        clues = torch.tensor([puzzle.cells for puzzle in parse_sudoku("\n".join(lines))])
        solved = torch.tensor([[SYMBOLS.index(s) for s in line.split(",")[1]] for line in lines])
        grids = torch.stack([clues, solved], 1).view(-1, 2, n, n)
        yield path.stem, *torch.stack([_shuffled(pair) for pair in grids], 1).unbind()  # type: ignore[misc]


def _shuffled(grids: Tensor) -> Tensor:
    n = grids.shape[-1]
    side = math.isqrt(n)
    within = torch.rand(2, side, side).argsort(2)
    rows, columns = (torch.rand(2, side, 1).argsort(1) * side + within).flatten(1)
    renamed = torch.cat([torch.randperm(n), torch.tensor([-1])])
    return renamed[grids[:, rows][:, :, columns]]


def kenken_sets(
    settings: Settings, pattern: str = "*"
) -> Iterator[tuple[str, int, list[list[Cage]]]]:
    """Each set's name, side and puzzles."""
    if settings.data is None:
        rng = random.Random(0)
        yield (
            "generated KenKen",
            5,
            [list(generate.kenken(5, 0, rng)[0]) for _ in range(settings.size(50, 2))],
        )
        return
    for path in sorted((settings.data / "kenken").glob(f"{pattern}.jsonl")):
        puzzles = parse_kenken(read_text(path))[: settings.size(150, 2)]
        yield path.stem, puzzles[0].size, [list(puzzle.cages) for puzzle in puzzles]


def cnf_sets(settings: Settings) -> Iterator[tuple[str, list[Cnf]]]:
    if settings.data is None:
        yield "generated 3-SAT", [random_cnf(50, 213, seed) for seed in range(settings.size(30, 2))]
        return
    for folder in sorted((settings.data / "cnf").iterdir()):
        paths = sorted(folder.glob("*.cnf"))[: settings.size(100, 2)]
        yield folder.name, [parse_cnf(read_text(path)) for path in paths]


def random_cnf(variables: int, clauses: int, seed: int = 0) -> Cnf:
    rng = random.Random(seed)
    chosen = (rng.sample(range(1, variables + 1), 3) for _ in range(clauses))
    return Cnf(variables, [[v * rng.choice((1, -1)) for v in clause] for clause in chosen])
