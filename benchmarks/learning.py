"""Learning rules and costs, from some examples and from ten times as many."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial
from typing import Literal

import torch
from torch import Tensor

import iltn
from examples.hierarchy import data
from examples.link_prediction.__main__ import generate as family_tree
from examples.puzzles.generate import sudokus

from .measure import Case, Settings

CHAIN = """
    rare [learned soft=0]: forall t: ~on(t)
    alike [learned soft=0]: forall t where t + 1 < 20: on(t) <-> on(t + 1)
"""


def _fit(worlds: Tensor, method: Literal["exact", "pseudo"]) -> object:
    kb = iltn.parse(CHAIN).to(worlds.device)
    return iltn.learn.fit_weights(kb, worlds, method=method, progress=False)


def cases(settings: Settings) -> Iterator[Case]:
    case = partial(Case, memory=False)
    constraints = partial(iltn.learn.constraints, progress=False)
    solved = sudokus(settings.size(100, 10), 81, random.Random(0))[1].to(settings.device)
    for scale in (1,) if settings.quick else (1, 10):
        count = scale * settings.size(10_000, 200)
        grids = solved.repeat(count // len(solved), 1, 1)
        yield case(f"constraints, {count} Sudoku", partial(constraints, grids, values=9))
        labels = data.generate(count, branches=settings.size(4, 2)).labels
        labels = (labels ^ (torch.rand(labels.shape) < 0.002)).to(settings.device)
        yield case(f"constraints, {count} rows of labels", partial(constraints, labels))
        facts = family_tree(scale * settings.size(1000, 20))[0]
        mine = partial(iltn.learn.horn_rules, facts, progress=False)
        yield case(f"horn_rules, {len(facts)} facts", mine)
        worlds = ((torch.rand(count, 20) < 0.2).cumsum(1) % 2 == 1).to(settings.device)
        yield case(f"fit_weights, exact, {count} worlds", partial(_fit, worlds, "exact"))
        yield case(f"fit_weights, pseudo, {count} worlds", partial(_fit, worlds, "pseudo"))
