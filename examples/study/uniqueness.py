"""Catching misread clues with one more fact: a proper puzzle has exactly one solution.

When every clue is needed, a misread one often breaks no rule. It does leave the puzzle with
several solutions, and that can be seen.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

import iltn

from ..puzzles.grids import clue_logits

_SECOND_THOUGHTS = 8
# Any other answer settles the question, so there is no use in seeking the most different one.
_BUDGET = 200


def is_only_solution(reasoner: iltn.Reasoner, answers: Tensor, shown: Tensor) -> Tensor:
    """Whether no other grid is found that agrees with ``answers [B, n, n]`` where ``shown``."""
    against = clue_logits(answers.masked_fill(~shown, -1)) - F.one_hot(answers, answers.shape[-1])
    other: Tensor = reasoner.solve(against, budget=_BUDGET).assignment
    return (other == answers).flatten(1).all(1)


def reread(reasoner: iltn.Reasoner, logits: Tensor, answers: Tensor, shown: Tensor) -> Tensor:
    """Where an answer's clues have other solutions, seek the likeliest reading that has none.

    Args:
        reasoner: Knows the rules.
        logits: What perception made of each cell, ``[B, n, n, n]``.
        answers: The likeliest valid grids, ``[B, n, n]``. They stand if nothing better is found.
        shown: Which cells hold a clue, ``[B, n, n]``.
    """
    size, answers = answers.shape[-1], answers.clone()
    for row in (~is_only_solution(reasoner, answers, shown)).nonzero()[:, 0].tolist():
        taken = F.one_hot(answers[row], size).bool()
        gain = logits[row] - logits[row].gather(-1, answers[row, ..., None])
        gain = gain.masked_fill(taken | ~shown[row, ..., None], -math.inf)
        atoms = gain.flatten().topk(_SECOND_THOUGHTS).indices
        changed = torch.full((len(atoms), size * size), -1)
        changed[torch.arange(len(atoms)), atoms // size] = atoms % size
        forced = logits[row] + clue_logits(changed.view(-1, size, size))
        tried = reasoner.solve(forced, budget=_BUDGET)
        grids = tried.assignment[tried.solved]
        grids = grids[is_only_solution(reasoner, grids, shown[row])] if len(grids) else grids
        if len(grids):
            answers[row] = grids[(F.one_hot(grids, size) * logits[row]).sum((1, 2, 3)).argmax()]
    return answers
