"""Puzzles written by hand: from clues to pictures of cells, and from those to a network."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..digits import Digits

# Convolutions are planned once for each batch size, so keep the sizes few.
_BATCH_MULTIPLE = 32


def choose_glyphs(
    clues: Tensor, digits: Digits, first: int = 1, generator: torch.Generator | None = None
) -> Tensor:
    """For each clue, the index of a picture of its digit, where value 0 is the digit ``first``."""
    return digits.pick(clues.clamp(min=0) + first, generator).masked_fill(clues < 0, -1)


def fill_cells(glyphs: Tensor, table: Tensor) -> Tensor:
    """Look ``glyphs [B, n, n]`` up in ``table [N, ...]``, and leave zeros in the blank cells."""
    cells = table[glyphs]
    cells[glyphs < 0] = 0
    return cells


def has_ink(cells: Tensor) -> Tensor:
    """Which of ``cells [..., 1, 28, 28]`` are written in. The margin may hold a neighbour's ink."""
    return cells[..., 7:-7, 7:-7].amax((-3, -2, -1)) > 0.1


def read_cells(network: Callable[[Tensor], Tensor], cells: Tensor) -> Tensor:
    """Run a network on the ``cells [..., 1, 28, 28]`` that have ink. The others give zeros."""
    inked = has_ink(cells)
    images = cells[inked]
    padded = torch.cat([images, images[: -len(images) % _BATCH_MULTIPLE]])
    outputs = network(padded)[: len(images)]
    return outputs.new_zeros(*inked.shape, outputs.shape[-1]).index_put((inked,), outputs)


def join_cells(cells: Tensor) -> Tensor:
    """Lay ``cells [..., n, n, 1, s, s]`` side by side, as pictures ``[..., n * s, n * s]``."""
    return cells.squeeze(-3).transpose(-3, -2).flatten(-4, -3).flatten(-2)


def cut_cells(pictures: Tensor, size: int) -> Tensor:
    """The inverse of :func:`join_cells`, for grids with ``size`` cells a side."""
    blocks: Tensor = pictures.unflatten(-1, (size, -1)).unflatten(-3, (size, -1))
    return blocks.transpose(-3, -2).unsqueeze(-3)
