"""Drawings of puzzles, beliefs and answers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from .handwriting import join_cells
from .kenken_file import Cage

_INK, _DEDUCED = "#222222", "#1565c0"
_SIGNS = {"*": "×", "/": "÷", "-": "−"}


def reasoning_figure(
    beliefs: dict[str, Tensor],
    answer: Tensor,
    *,
    cells: Tensor | None = None,
    clues: Tensor | None = None,
    cages: Sequence[Cage] = (),
) -> Figure:
    """One puzzle, the beliefs about it at several steps, and its answer.

    Args:
        beliefs: Logits ``[n, n, n]`` under the title of each panel.
        answer: Values ``[n, n]``, from 0.
        cells: The puzzle's handwriting ``[n, n, 1, 28, 28]``, if it has any.
        clues: The puzzle's values ``[n, n]``, with -1 for a blank.
        cages: A KenKen's cages. Without them, the grid has a Sudoku's boxes.
    """
    size, panels = len(answer), len(beliefs) + 2
    columns = min(panels, 3)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(3.5 * columns, 3.7 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    clues = torch.full_like(answer, -1) if clues is None else clues
    if cells is None:
        _write(axes[0], clues, clues)
    else:
        axes[0].imshow(join_cells(cells).numpy(), cmap="gray_r", extent=(0, size, size, 0))
    for panel, logits in zip(axes[1:], beliefs.values(), strict=False):
        _write_beliefs(panel, logits.detach().softmax(-1))
    _write(axes[-1], answer, clues)
    for panel, title in zip(axes, ["input", *beliefs, "answer"], strict=True):
        _rule_grid(panel, size, cages)
        panel.set_title(title)
    return figure


def _write(axes: Axes, values: Tensor, clues: Tensor) -> None:
    for row, column in (values >= 0).nonzero().tolist():
        colour = _INK if clues[row, column] >= 0 else _DEDUCED
        _digit(axes, column + 0.5, row + 0.55, int(values[row, column]), 135 / len(values), colour)


def _write_beliefs(axes: Axes, beliefs: Tensor) -> None:
    """A sure cell shows its digit; any other its candidates, as dark as they are likely."""
    size = len(beliefs)
    across = math.ceil(math.sqrt(size))
    surest = beliefs.amax(-1)
    axes.imshow(surest.numpy(), cmap="Blues", vmin=1 / size, vmax=3, extent=(0, size, size, 0))
    _write(axes, beliefs.argmax(-1).masked_fill(surest < 0.9, -1), torch.zeros_like(surest))
    for row, column, value in ((beliefs > 0.01) & (surest < 0.9)[..., None]).nonzero().tolist():
        x = column + 0.1 + 0.8 * (value % across + 0.5) / across
        y = row + (0.1 if across**2 == size else 0.3) + 0.8 * (value // across + 0.55) / across
        shade = (0, 0, 0, float(beliefs[row, column, value].sqrt()))
        _digit(axes, x, y, value, 170 / size / across, shade)


def _digit(
    axes: Axes, x: float, y: float, value: int, points: float, colour: str | tuple[float, ...]
) -> None:
    axes.text(x, y, str(value + 1), ha="center", va="center", size=points, color=colour)


def _rule_grid(axes: Axes, size: int, cages: Sequence[Cage]) -> None:
    """Thin lines between cells, and thick ones between boxes or cages."""
    box = math.isqrt(size)
    every = [(row, column) for row in range(size) for column in range(size)]
    region = {cell: (0, 0) if cages else (cell[0] // box, cell[1] // box) for cell in every}
    for index, (operation, target, cells) in enumerate(cages):
        region |= dict.fromkeys(cells, (1, index))
        row, column = min(cells)
        label = f"{target}{_SIGNS.get(operation, operation)}"
        axes.text(column + 0.06, row + 0.06, label, va="top", size=45 / size, color="#b71c1c")
    for row, column in every:
        for down, right in ((0, 1), (1, 0)):
            apart = region[row, column] != region.get((row + down, column + right))
            axes.plot(
                [column + right, column + 1],
                [row + down, row + 1],
                color=_INK if apart else "#bbbbbb",
                linewidth=1.5 if apart else 0.5,
                zorder=3 if apart else 2,
            )
    axes.set(xlim=(0, size), ylim=(size, 0), xticks=[], yticks=[], aspect="equal")
    for spine in axes.spines.values():
        spine.set_linewidth(1.5)
