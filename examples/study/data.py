"""The puzzles of one axis, and the proof that its test is zero-shot."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional as F

import iltn

from ..digits import SIDE, distort
from ..puzzles.handwriting import cut_cells, join_cells
from ..puzzles.kenken_file import Cage

AXES = ("entity", "relational", "rule")


@dataclass(frozen=True)
class Puzzles:
    """Pictured puzzles with values from 0.

    Args:
        cells: The picture, cut into ``[N, n, n, 1, 28, 28]``.
        clues: What it shows, ``[N, n, n]``, with -1 for a blank.
        solutions: A solution of each, ``[N, n, n]``. Only training and cell scores use it.
        first_digit: The digit with which value 0 is written.
        cages: Each puzzle's cages, if it is a KenKen.
        grade: The tier of strategies that they need.
        proper: Whether a solver may count on the clues alone having exactly one solution.
    """

    cells: Tensor
    clues: Tensor
    solutions: Tensor
    first_digit: int = 1
    cages: list[list[Cage]] = field(default_factory=list)
    grade: iltn.kb.Tier = "easy"
    proper: bool = False

    def __len__(self) -> int:
        return len(self.clues)

    def __getitem__(self, rows: Tensor) -> Puzzles:
        cages = [self.cages[row] for row in rows.tolist()] if self.cages else []
        cells, clues, solutions = self.cells[rows], self.clues[rows], self.solutions[rows]
        return replace(self, cells=cells, clues=clues, solutions=solutions, cages=cages)

    @property
    def size(self) -> int:
        """The side of a grid."""
        return self.clues.shape[-1]

    @property
    def given(self) -> dict[str, Tensor]:
        """What the rules need to know besides the cells."""
        return {"cages": iltn.kb.pack_cages(self.size, self.cages)} if self.cages else {}

    def rules(self, strategies: iltn.kb.Tier = "easy") -> iltn.KnowledgeBase:
        """The knowledge base that governs these puzzles."""
        if self.cages:
            return iltn.kb.kenken(self.size, strategies=strategies)
        if self.size == 9:
            return iltn.kb.sudoku(9, strategies=strategies)
        return iltn.kb.latin_square(self.size)

    def distorted(self) -> Tensor:
        """The cells, with each clue bent at random."""
        cells, shown = torch.zeros_like(self.cells), self.clues >= 0
        cells[shown] = distort(self.cells[shown])
        return cells

    def at_size(self, pixels: int) -> Puzzles:
        """The same puzzles, with only the detail that a picture ``pixels`` wide can hold."""
        pictures = resize(resize(join_cells(self.cells), pixels), self.size * SIDE)
        return replace(self, cells=cut_cells(pictures, self.size))


@dataclass(frozen=True)
class Axis:
    """What to train on, and the test sets by name. The one named as the axis is its headline."""

    name: str
    train: Puzzles
    tests: dict[str, Puzzles]

    def __post_init__(self) -> None:
        seen = _identities(self.train)
        for name, test in self.tests.items():
            if shared := seen & _identities(test):
                raise ValueError(f"{len(shared)} puzzles of the test set {name!r} are trained on")
        test = self.tests[self.name]
        if self.name == "entity" and (digits := _digits(self.train) & _digits(test)):
            raise ValueError(f"the digits {sorted(digits)} are in both training and test puzzles")
        if self.name == "relational" and (self.train.cages or not test.cages):
            raise ValueError("cages must be in the relational test, and not in its training")


def resize(pictures: Tensor, pixels: int) -> Tensor:
    """Scale ``pictures [..., H, W]`` to a square."""
    flat = pictures.reshape(-1, 1, *pictures.shape[-2:])
    scaled = F.interpolate(flat, (pixels, pixels), mode="bilinear", antialias=True)
    return scaled.reshape(*pictures.shape[:-2], pixels, pixels)


def _digits(puzzles: Puzzles) -> set[int]:
    return set(torch.unique(puzzles.clues[puzzles.clues >= 0] + puzzles.first_digit).tolist())


def _identities(puzzles: Puzzles) -> set[str]:
    cages = puzzles.cages or [[]] * len(puzzles)
    grids = puzzles.clues.tolist()
    return {repr((puzzles.first_digit, *puzzle)) for puzzle in zip(grids, cages, strict=True)}
