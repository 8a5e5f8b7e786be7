"""Judging answers: by the rules and the true clues, never by equality with a stored grid."""

from __future__ import annotations

from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..puzzles.grids import keeps_clues
from .data import Puzzles

# For each measure, its value on each puzzle.
Scores = dict[str, list[float]]


def score(answers: Tensor, puzzles: Puzzles, any_naming: bool = False) -> Scores:
    """Measure ``answers [N, n, n]``.

    Args:
        answers: A value for each cell.
        puzzles: What was asked.
        any_naming: Whether the values may stand for the symbols in any one-to-one way.

    Returns:
        ``solved``, the share of ``clues`` kept, the share of ``lines`` (rows and columns) without
        a repeat, and the share of blank ``cells`` that are right.
    """
    if any_naming:
        answers = best_naming(answers, puzzles.clues)
    atoms, shown = F.one_hot(answers, puzzles.size), puzzles.clues >= 0
    valid = puzzles.rules().holds(value=atoms.float(), **puzzles.given)
    solved = valid & keeps_clues(answers, puzzles.clues)
    # Where a puzzle has several solutions, any of them is wholly right.
    right = (answers == puzzles.solutions) | solved[:, None, None]
    lines = torch.cat([atoms.sum(1), atoms.sum(2)], 1).eq(1).all(-1)
    measures = {
        "solved": solved.float(),
        "clues": _share(answers == puzzles.clues, shown),
        "lines": lines.float().mean(1),
        "cells": _share(right, ~shown),
    }
    return {name: [round(x, 4) for x in values.tolist()] for name, values in measures.items()}


def best_naming(answers: Tensor, clues: Tensor) -> Tensor:
    """Rename each answer's values, one to one, so that it keeps as many clues as it can."""
    namings = torch.tensor(list(permutations(range(answers.shape[-1]))))
    renamed = namings[:, answers]
    best = (renamed == clues).sum((2, 3)).argmax(0)
    return renamed[best, torch.arange(len(answers))]


def _share(hits: Tensor, among: Tensor) -> Tensor:
    return ((hits & among).sum((1, 2)) / among.sum((1, 2))).nan_to_num(1.0)
