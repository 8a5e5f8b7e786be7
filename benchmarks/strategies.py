"""What each tier of strategies solves with commits off, and at what cost."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch

import iltn
from examples.puzzles.grids import clue_logits

from .instances import kenken_sets, sudoku_sets
from .measure import Case, Settings


def _deduction(
    name: str, kb: iltn.KnowledgeBase, logits: torch.Tensor, given: dict[str, torch.Tensor]
) -> Case:
    def compare(solution: iltn.Solution, _: object) -> dict[str, float]:
        if (solution.status == iltn.Status.NO_SOLUTION).any():
            raise AssertionError("a strategy removed a true value")
        return {"solved": solution.solved.cpu().double().mean().item()}

    run = partial(iltn.Reasoner(kb).to(logits.device).solve, logits, given, guess=False)
    return Case(name, run, compare=compare, items=len(logits), memory=False)


def cases(settings: Settings) -> Iterator[Case]:
    tiers: tuple[iltn.kb.Tier, ...] = ("easy", "moderate", "hard")
    for name, clues, _ in sudoku_sets(settings, "sgt_*", "exchange_*"):
        logits = clue_logits(clues[:300].to(settings.device))
        for tier in tiers:
            yield _deduction(f"{name}, {tier}", iltn.kb.sudoku(9, tier), logits, {})
    for name, n, puzzles in kenken_sets(settings, "keen_6_*"):
        given = {"cages": iltn.kb.pack_cages(n, puzzles).to(settings.device)}
        logits = torch.zeros(len(puzzles), n, n, n, device=settings.device)
        for tier in tiers:
            yield _deduction(f"{name}, {tier}", iltn.kb.kenken(n, tier), logits, given)
