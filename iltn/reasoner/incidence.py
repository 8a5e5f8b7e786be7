"""Sums over the edges between atoms and ground constraints: the reasoner's one heavy operation."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from ..logic.modes import in_forward_mode, is_transformed, run_while_compiling

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_SUM, _MAXIMUM = 0, 2  # Modes of an embedding bag.


def occurring(indices: Indices, count: int) -> Mask:
    """Which of ``count`` numbers are among the indices. ``np.unique`` is far slower."""
    return np.bincount(indices, minlength=count) > 0


class Incidence:
    """A sparse matrix of ones. Calling it adds rows ``[sources, B]`` into ``[targets, B]``."""

    def __init__(
        self,
        source: Tensor,
        target: Tensor,
        sources: int,
        targets: int,
        mirror: Incidence | None = None,
    ) -> None:
        self.source, self.target, self.sources, self.targets = source, target, sources, targets
        self._is_empty = not len(source)
        self.T: Incidence = mirror or Incidence(target, source, targets, sources, self)

    @classmethod
    def of(
        cls, source: Indices, target: Indices, sources: int, targets: int, device: torch.device
    ) -> Incidence:
        ends = (torch.from_numpy(end.astype(np.int32)).to(device) for end in (source, target))
        return cls(next(ends), next(ends), sources, targets)

    def per_edge(self) -> tuple[Incidence, Incidence]:
        """The matrices that copy to each edge the row of its source, and of its target."""
        count = len(self.source)
        edges = torch.arange(count, dtype=torch.int32, device=self.source.device)
        return (
            Incidence(self.source, edges, self.sources, count),
            Incidence(self.target, edges, self.targets, count),
        )

    def __call__(self, rows: Tensor) -> Tensor:
        transformed = is_transformed()
        if rows.is_meta or (transformed and torch.compiler.is_compiling()):
            total = rows.new_zeros(self.targets, rows.shape[1])
            return total.index_add(0, self.target, rows.index_select(0, self.source))
        if transformed or in_forward_mode():
            return _TransformedProduct.apply(rows, self)  # type: ignore[no-any-return,no-untyped-call]
        if torch.compiler.is_compiling():
            _compress(self)
        if rows.requires_grad:
            return _Product.apply(rows, self)  # type: ignore[no-any-return,no-untyped-call]
        return self.plain(rows)

    def plain(self, rows: Tensor) -> Tensor:
        """The same sum with no derivative, which costs less to call."""
        return self._bag(rows, _SUM)

    def maximum(self, rows: Tensor) -> Tensor:
        """Each target's greatest source, or 0 if it has none."""
        return self._bag(rows, _MAXIMUM)

    def _bag(self, rows: Tensor, mode: int) -> Tensor:
        if not rows.numel() or self._is_empty:
            return rows.new_zeros(self.targets, rows.shape[1])
        # An embedding bag gathers and adds in one pass, several times faster than index_add.
        sources, offsets = self._compressed
        return torch.embedding_bag(
            rows.contiguous(), sources, offsets, False, mode, False, None, True
        )[0]

    @cached_property
    def _compressed(self) -> tuple[Tensor, Tensor]:
        sources, targets = self.source, self.target
        if (targets.diff() < 0).any():
            targets, order = targets.sort(stable=True)
            sources = sources.index_select(0, order)
        sizes = torch.bincount(targets, minlength=self.targets)
        return sources, pad(sizes.cumsum(0, dtype=torch.int32), (1, 0))


@run_while_compiling
def _compress(matrix: Incidence) -> None:
    """Sorting the edges depends on their values, so a compiler must find it done."""
    _ = matrix._compressed, matrix.T._compressed


class _Product(torch.autograd.Function):
    """The derivative of a product is the product with the transpose, to any order."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Incidence) -> Tensor:
        ctx.matrix = matrix
        return matrix.plain(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.T(gradient), None


class _TransformedProduct(_Product):
    """The form for ``torch.func`` and forward mode. It is slower to call, and does not compile."""

    @staticmethod
    def forward(rows: Tensor, matrix: Incidence) -> Tensor:  # type: ignore[override]
        return matrix.plain(rows)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Incidence], output: Tensor) -> None:
        ctx.matrix = inputs[1]

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return ctx.matrix(tangent)  # type: ignore[no-any-return]

    @staticmethod
    def vmap(_: Any, axes: tuple[int, None], rows: Tensor, matrix: Incidence) -> tuple[Tensor, int]:
        mapped = rows.movedim(axes[0], 1)
        return matrix(mapped.flatten(1)).unflatten(1, mapped.shape[1:]), 1
