"""From pictures of cells to embeddings, and the predicates on those."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import iltn

from ..digits import DigitNet, distort
from ..puzzles.handwriting import read_cells
from .glyphs import straighten

DIMENSIONS = 64


class Encoder(nn.Module):
    """Embeds ``cells [..., 1, 28, 28]`` as ``[..., 64]``. A blank cell is the zero vector."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.network = DigitNet(DIMENSIONS, width)

    def forward(self, cells: Tensor) -> Tensor:
        return read_cells(self._embed, cells)

    def _embed(self, images: Tensor) -> Tensor:
        if self.training:
            outputs = self.network(distort(straighten(distort(images)), 0.4))
        else:
            outputs = self.network.read(straighten(images))
        # As long as a standard normal vector, like the digits' own embeddings.
        return F.normalize(outputs, dim=-1) * math.sqrt(DIMENSIONS)


class IsDigit(nn.Module):
    """``is_digit(cell, digit)``: logits ``[..., digits]`` from embeddings ``[..., 64]``."""

    def __init__(self, digits: int) -> None:
        super().__init__()
        self.digits = nn.Parameter(torch.randn(digits, DIMENSIONS))
        self.mlp = iltn.MLP(arity=2, dim=DIMENSIONS)

    def forward(self, cells: Tensor) -> Tensor:
        logits: Tensor = self.mlp(cells[..., None, :], self.digits)
        return logits


class Same(nn.Module):
    """``same(a, b)``: symmetric log-odds ``[..., k, k]`` from embeddings ``[..., k, 64]``."""

    def __init__(self) -> None:
        super().__init__()
        self.mlp = iltn.MLP(arity=1, dim=DIMENSIONS)

    def forward(self, cells: Tensor) -> Tensor:
        # Likeness is far easier to learn from a product than from a concatenation.
        logits: Tensor = self.mlp(cells[..., :, None, :] * cells[..., None, :, :])
        return logits
