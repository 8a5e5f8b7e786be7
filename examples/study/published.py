"""The authors' puzzles: a picture and a JSON file for each."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..digits import SIDE
from ..puzzles.handwriting import cut_cells
from ..puzzles.kenken_file import Cage
from ..puzzles.text import read_text
from .data import Axis, Puzzles, resize

_OPERATIONS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
# In a KenKen's 64-pixel cell: what lies inside the printed frame, and where a cage's label is.
_CELL, _INSIDE, _LABEL = 64, slice(12, 58), (slice(19), slice(34))


def read_axis(name: str, root: Path) -> Axis:
    """Read an axis from the folder that holds ``entity``, ``relational`` and ``rule``."""
    folder = root / name
    if name == "entity":
        return Axis(name, _read(folder / "train", 0), {name: _read(folder / "test", 5)})
    if name == "relational":
        test = _read(folder / "test")
        # A cage of one cell states that cell's value, though the picture does not show it.
        drawn = [[cage for cage in cages if len(cage[2]) > 1] for cages in test.cages]
        tests = {name: test, "relational_drawn_cages": replace(test, cages=drawn)}
        return Axis(name, _read(folder / "train"), tests)
    tests = {
        "rule_moderate": replace(_read(folder / "moderate"), grade="moderate"),
        name: replace(_read(folder / "hard"), grade="hard"),
    }
    return Axis(name, _read(folder / "easy"), tests)


def _read(folder: Path, first_digit: int = 1) -> Puzzles:
    paths = sorted(folder.glob("*_metadata.json"))
    if not paths:
        raise ValueError(f"{folder} holds no *_metadata.json")
    cells, clues, solutions, caged = [], [], [], []
    for path in paths:
        try:
            entry = json.loads(read_text(path))
            grids = entry.get("grids", entry)
            clues.append((torch.tensor(grids["puzzle_grid"]) - first_digit).clamp(min=-1))
            solutions.append(torch.tensor(grids["solution_grid"]) - first_digit)
            cages: list[Cage] = [
                (_OPERATIONS[cage["operation"]], cage["target"], [(r, c) for r, c in cage["cells"]])
                for cage in entry.get("cages", [])
            ]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a puzzle's description: {error!r}") from error
        size = len(clues[0])
        in_range = clues[-1].max() < size and 0 <= solutions[-1].min() <= solutions[-1].max() < size
        if {clues[-1].shape, solutions[-1].shape} != {(size, size)} or not in_range:
            raise ValueError(f"{path}: expected {size}x{size} grids of digits from {first_digit}")
        picture = path.with_name(path.name.replace("_metadata.json", "_puzzle.png"))
        cells.append(_cells(picture, size, cages))
        caged.append(cages)
    tensors = torch.stack(cells), torch.stack(clues), torch.stack(solutions)
    return Puzzles(*tensors, first_digit, caged if any(caged) else [])


def _cells(path: Path, size: int, cages: list[Cage]) -> Tensor:
    with Image.open(path) as image:
        picture = torch.tensor(np.asarray(image.convert("L"))) / 255
    if not cages:
        return cut_cells(resize(picture, size * SIDE), size)
    framed = cut_cells(resize(picture, size * _CELL), size)
    cells = torch.zeros_like(framed)
    cells[..., _INSIDE, _INSIDE] = framed[..., _INSIDE, _INSIDE]
    for _, _, members in cages:
        if len(members) > 1:
            cells[(*min(members), 0, *_LABEL)] = 0
    return resize(cells, SIDE)
