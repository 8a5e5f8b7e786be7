"""Sudoku, KenKen and Boolean formulas, read or generated, as the reasoner takes them."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import torch
from torch import Tensor

import iltn

from ..puzzles.dimacs import Cnf, parse_cnf
from ..puzzles.formats import kind_of
from ..puzzles.generate import kenken, sudokus
from ..puzzles.grids import clue_logits
from ..puzzles.kenken_file import parse_kenken
from ..puzzles.sudoku_file import parse_sudoku
from ..puzzles.text import read_text

KINDS = ("sudoku", "kenken", "3sat", "colouring")
# The clauses are facts, so that one reasoner serves formulas that differ.
CLAUSES = "forall c: exists v: (wants(c, v) & holds(v)) | (denies(c, v) & ~holds(v))"


@dataclass(frozen=True)
class Task:
    """Problems ``logits [N, ...]`` under one set of rules."""

    rules: iltn.KnowledgeBase
    logits: Tensor
    given: dict[str, Tensor] = field(default_factory=dict)

    def to(self, device: torch.device) -> Task:
        """The same on a device."""
        given = {name: facts.to(device) for name, facts in self.given.items()}
        return Task(self.rules.to(device), self.logits.to(device), given)

    def answer_key(self) -> Tensor:
        """An answer to each problem, to train on. Puzzle files need not hold them."""
        solution = iltn.Reasoner(self.rules).solve(self.logits, self.given)
        if not solution.solved.all():
            raise ValueError(f"problem {int(solution.solved.int().argmin()) + 1} has no solution")
        answers: Tensor = solution.assignment
        return answers

    def solved_by(self, beliefs: Tensor) -> Tensor:
        """Booleans ``[N]``: whether the likeliest values obey the rules and keep the clues."""
        answers, valid = iltn.Reasoner(self.rules).decode(beliefs, self.given)
        if answers.dtype == torch.bool:
            return valid
        return valid & self.logits.gather(-1, answers[..., None]).isfinite().flatten(1).all(1)


def read(path: Path, limit: int | None) -> Task:
    """The first problems of a file of Sudoku or KenKen, or of a folder of DIMACS formulas."""
    if path.is_dir():
        return _formulas([parse_cnf(read_text(own)) for own in sorted(path.glob("*.cnf"))[:limit]])
    text = read_text(path)
    kind = kind_of(text, path)
    if kind == "cnf":
        return _formulas([parse_cnf(text)])
    if kind == "kenken":
        caged = parse_kenken(text)[:limit]
        size = _one_size([puzzle.size for puzzle in caged])
        return _kenken(size, iltn.kb.pack_cages(size, [puzzle.cages for puzzle in caged]))
    grids = parse_sudoku(text)[:limit]
    size = _one_size([grid.size for grid in grids])
    return sudoku(torch.tensor([grid.cells for grid in grids]).view(-1, size, size))


def sudoku(clues: Tensor) -> Task:
    """From ``clues [N, n, n]``, with -1 for a blank."""
    return Task(iltn.kb.sudoku(clues.shape[-1]), clue_logits(clues))


def generate(kind: str, count: int, rng: random.Random) -> tuple[Task, Tensor]:
    """Minimal Sudoku, 6x6 KenKen, or formulas of the sizes of SATLIB's uf50 and flat50."""
    if kind == "sudoku":
        clues, answers = sudokus(count, 0, rng)
        return sudoku(clues), answers
    if kind == "kenken":
        cages, _, grids = zip(*(kenken(6, 0, rng) for _ in range(count)), strict=True)
        return _kenken(6, iltn.kb.pack_cages(6, cages)), torch.stack(grids)
    make = _satisfiable_3sat if kind == "3sat" else _colourable_graph
    formulas, truths = zip(*(make(rng) for _ in range(count)), strict=True)
    return _formulas(formulas), torch.stack(truths)


def _one_size(sizes: list[int]) -> int:
    if len(set(sizes)) != 1:
        raise ValueError(f"expected puzzles of one size, got sizes {sorted(set(sizes))}")
    return sizes[0]


def _kenken(size: int, cages: Tensor) -> Task:
    return Task(iltn.kb.kenken(size), torch.zeros(len(cages), size, size, size), {"cages": cages})


def _formulas(formulas: Sequence[Cnf]) -> Task:
    shapes = {(len(formula.clauses), formula.variables) for formula in formulas}
    if len(shapes) != 1:
        raise ValueError("expected .cnf files with equally many clauses and variables")
    ((clauses, variables),) = shapes
    signs = torch.zeros(2, len(formulas), clauses, variables, dtype=torch.bool)
    places = [
        (int(literal < 0), sample, row, abs(literal) - 1)
        for sample, formula in enumerate(formulas)
        for row, clause in enumerate(formula.clauses)
        for literal in clause
    ]
    signs[torch.tensor(places, dtype=torch.long).view(-1, 4).unbind(1)] = True
    given = {"wants": signs[0], "denies": signs[1]}
    return Task(iltn.parse(CLAUSES), torch.zeros(len(formulas), variables), given)


def _satisfiable_3sat(rng: random.Random) -> tuple[Cnf, Tensor]:
    """Drawn until one has an answer. Planting an answer would make it easier to find."""
    while True:
        triples = (rng.sample(range(1, 51), 3) for _ in range(218))
        clauses = [[rng.choice((-1, 1)) * variable for variable in triple] for triple in triples]
        if len({abs(literal) for clause in clauses for literal in clause}) == 50:
            solution = iltn.Reasoner(iltn.kb.clauses(clauses)).solve(torch.zeros(50))
            if solution.solved:
                return Cnf(50, clauses), solution.assignment


def _colourable_graph(rng: random.Random) -> tuple[Cnf, Tensor]:
    """115 edges between 50 vertices of different colours, with three variables to a vertex.

    Half of the edges are the less crowded of two, which evens the degrees about as in flat50.
    """
    colours = rng.sample([vertex % 3 for vertex in range(50)], 50)
    names = [[3 * vertex + colour + 1 for colour in range(3)] for vertex in range(50)]
    allowed = [(a, b) for a, b in combinations(range(50), 2) if colours[a] != colours[b]]
    pairs = [pair for own in names for pair in combinations(own, 2)]
    degrees = [[0] * 3 for _ in colours]  # Each vertex's neighbours, by their colour.

    def crowding(edge: tuple[int, int]) -> int:
        return degrees[edge[0]][colours[edge[1]]] + degrees[edge[1]][colours[edge[0]]]

    for _ in range(115):
        a, b = min(rng.sample(allowed, rng.randint(1, 2)), key=crowding)
        allowed.remove((a, b))
        degrees[a][colours[b]] += 1
        degrees[b][colours[a]] += 1
        pairs += zip(names[a], names[b], strict=True)
    truths = torch.tensor([colour == own for own in colours for colour in range(3)])
    return Cnf(150, names + [[-one, -other] for one, other in pairs]), truths
