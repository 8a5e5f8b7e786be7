"""Our own puzzles: unique solutions, graded by the strategies they need, in varied handwriting."""

from __future__ import annotations

import random
from dataclasses import replace

import torch
from torch import Tensor

import iltn

from ..digits import Digits
from ..puzzles.generate import kenken, latin_squares, sudokus
from ..puzzles.grids import clue_logits
from ..puzzles.handwriting import choose_glyphs, fill_cells
from .data import Axis, Puzzles

Tiers = tuple[iltn.kb.Tier, ...]

GRADES: Tiers = ("easy", "moderate", "hard")
# As in the authors' files: 5x5 squares with 12 clues, and easy Sudoku with 38.
SIZE, SQUARE_CLUES, EASY_CLUES = 5, 12, 38
KENKEN_CLUES = 5


def generate_axis(
    name: str, hands: tuple[Digits, Digits], counts: tuple[int, int], seed: str
) -> Axis:
    """Make an axis from the handwriting, and the number of puzzles, of training and of a test."""
    rng = random.Random(f"{name} {seed}")
    generator = torch.Generator().manual_seed(rng.getrandbits(63))
    (seen, unseen), (train_count, test_count) = hands, counts

    def write(grids: tuple[Tensor, Tensor], hand: Digits, first: int = 1) -> Puzzles:
        cells = fill_cells(choose_glyphs(grids[0], hand, first, generator), hand.images)
        return Puzzles(cells, *grids, first)

    def write_test(grids: tuple[Tensor, Tensor], first: int = 1) -> Puzzles:
        # Hard puzzles are slow to find, and a second hand makes a new test of each.
        return write((grids[0].repeat(2, 1, 1), grids[1].repeat(2, 1, 1)), unseen, first)

    def squares(count: int) -> tuple[Tensor, Tensor]:
        return latin_squares(count, SIZE, SQUARE_CLUES, rng)

    if name == "entity":
        tests = {name: write_test(squares(test_count), first=5)}
        tests["entity_seen"] = write(squares(test_count), unseen, first=0)
        return Axis(name, write(squares(train_count), seen, first=0), tests)
    if name == "relational":
        made = [kenken(SIZE, KENKEN_CLUES, rng) for _ in range(test_count)]
        cages, clues, solutions = zip(*made, strict=True)
        test = replace(write_test((torch.stack(clues), torch.stack(solutions))), cages=[*cages] * 2)
        return Axis(name, write(squares(train_count), seen), {name: test})
    easy = graded_sudokus(train_count, EASY_CLUES, GRADES[:1], rng)["easy"]
    minimal = graded_sudokus(test_count, 0, GRADES, rng)
    names = zip(("rule_easy", "rule_moderate", "rule"), GRADES, strict=True)
    tests = {
        test: replace(write_test(minimal[tier]), grade=tier, proper=True) for test, tier in names
    }
    return Axis(name, write(easy, seen), tests)


def grade(puzzles: Tensor, tiers: Tiers = GRADES) -> Tensor:
    """The first of the tiers that solves each puzzle with no guess; past the last if none does."""
    grades = torch.zeros(len(puzzles), dtype=torch.long)
    for index, strategies in enumerate(tiers):
        left = grades == index
        if left.any():
            reasoner = iltn.Reasoner(iltn.kb.sudoku(9, strategies=strategies))
            grades[left] += ~reasoner.solve(clue_logits(puzzles[left]), guess=False).solved
    return grades


def graded_sudokus(
    count: int, clues: int, tiers: Tiers, rng: random.Random
) -> dict[str, tuple[Tensor, Tensor]]:
    """For each tier, ``count`` puzzles that it solves and the one below does not."""
    puzzles = solutions = torch.zeros(0, 9, 9, dtype=torch.long)
    grades = torch.zeros(0, dtype=torch.long)
    while grades.bincount(minlength=len(tiers))[: len(tiers)].min() < count:
        more, solved = sudokus(min(4 * count, 256), clues, rng)
        puzzles, solutions = torch.cat([puzzles, more]), torch.cat([solutions, solved])
        grades = torch.cat([grades, grade(more, tiers)])
    return {
        tier: (puzzles[grades == index][:count], solutions[grades == index][:count])
        for index, tier in enumerate(tiers)
    }
