"""Latin squares, Sudoku and KenKen, from ``all_different``, cages and strategies."""

from __future__ import annotations

import math
from typing import Literal

import torch
from einops import rearrange
from torch import Tensor

from ..logic import Constraint, KnowledgeBase, Signature
from ..logic.devices import built_on_cpu
from .cages import Cages, cages
from .distinct import all_different
from .strategies import CageLine, LockedCandidates, Pigeonhole, XYWing

Tier = Literal["easy", "moderate", "hard"]

LARGEST_SIDE = 64
LARGEST_SIDE_WITH_STRATEGIES = 25


@built_on_cpu
def latin_square(n: int, strategies: Tier = "easy", *, predicate: str = "value") -> KnowledgeBase:
    """Each row and each column of an ``n`` by ``n`` grid has each of ``n`` values once.

    Args:
        n: The side of the grid.
        strategies: ``"easy"`` is the rules alone, whose propagation finds naked and hidden
            singles. ``"moderate"`` adds naked and hidden pairs and triples, locked candidates and
            X-wing. ``"hard"`` adds quads, swordfish, jellyfish and XY-wing.
        predicate: The name of the one-of predicate, ``[..., row, column, value]``.
    """
    return _grid(_lines(n), strategies, predicate)


@built_on_cpu
def sudoku(n: int = 9, strategies: Tier = "easy", *, predicate: str = "value") -> KnowledgeBase:
    """A Latin square whose boxes also have each value once.

    >>> list(sudoku(9).rules)
    ['rows', 'columns', 'boxes']

    Boxes are as near square as ``n`` allows, and wider than tall: 2 by 3 for a side of 6. The
    arguments are those of :func:`latin_square`.
    """
    units = _lines(n)
    height = max(side for side in range(1, math.isqrt(n) + 1) if n % side == 0)
    if height == 1 and n > 1:
        raise ValueError(f"a side of {n} cannot be cut into boxes; use latin_square({n})")
    boxes = "(band row) (stack column) -> (band stack) (row column)"
    units["boxes"] = rearrange(units["rows"], boxes, row=height, stack=height)
    return _grid(units, strategies, predicate)


@built_on_cpu
def kenken(n: int, strategies: Tier = "easy", *, predicate: str = "value") -> KnowledgeBase:
    """A Latin square with :func:`cages`. From ``"moderate"`` on, cages and lines interact.

    The arguments are those of :func:`latin_square`.
    """
    kb = latin_square(n, strategies, predicate=predicate) + cages(n, predicate=predicate)
    if strategies == "easy":
        return kb
    lines = _membership(torch.cat(list(_lines(n).values())))
    return kb + KnowledgeBase({"cage_line": CageLine(Cages(n, predicate), lines)})


def _lines(n: int) -> dict[str, Tensor]:
    if not isinstance(n, int) or not 1 <= n <= LARGEST_SIDE:
        raise ValueError(f"the side of a grid must be from 1 to {LARGEST_SIDE}, got {n!r}")
    cells = torch.arange(n * n).view(n, n)
    return {"rows": cells, "columns": cells.T}


def _membership(units: Tensor) -> Tensor:
    return torch.zeros(len(units), units.shape[1] ** 2, dtype=torch.bool).scatter(1, units, True)


def _grid(units: dict[str, Tensor], tier: Tier, predicate: str) -> KnowledgeBase:
    if tier not in ("easy", "moderate", "hard"):
        raise ValueError(f"strategies must be 'easy', 'moderate' or 'hard', got {tier!r}")
    n = len(units["rows"])
    first, *others = (
        all_different(cells, n, variables=(n, n), predicate=predicate, name=name)
        for name, cells in units.items()
    )
    if tier != "easy" and n > 1:
        signature = Signature(predicate, (n, n, n), one_of=True)
        others.append(KnowledgeBase(_strategies(signature, torch.cat(list(units.values())), tier)))
    return sum(others, first)


def _strategies(signature: Signature, units: Tensor, tier: Tier) -> dict[str, Constraint]:
    n = units.shape[1]
    if n > LARGEST_SIDE_WITH_STRATEGIES:
        raise ValueError(
            f"{tier} strategies go up to a side of {LARGEST_SIDE_WITH_STRATEGIES}, got {n}"
        )
    atoms = torch.arange(n**3).view(n * n, n)
    naked, by_value = atoms[units], atoms.T.reshape(n, n, n)
    fish = torch.cat([by_value, by_value.mT])

    def subsets(name: str, k: int) -> dict[str, Constraint]:
        return {
            f"naked_{name}": Pigeonhole(signature, naked, k),
            f"hidden_{name}": Pigeonhole(signature, naked.mT, k),
        }

    rules = subsets("pairs", 2) | subsets("triples", 3)
    if len(units) > 2 * n:
        rules["locked_candidates"] = LockedCandidates(signature, _membership(units))
    rules["x_wing"] = Pigeonhole(signature, fish, 2)
    if tier == "hard":
        rules |= subsets("quads", 4)
        rules["swordfish"] = Pigeonhole(signature, fish, 3)
        rules["jellyfish"] = Pigeonhole(signature, fish, 4)
        rules["xy_wing"] = XYWing(signature, _membership(units))
    return rules
