"""Sums over the edges between atoms and ground constraints, for propagation and for messages."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..modes import in_forward_mode, is_transformed, ordinary_tensors
from .literals import Indices

_SUM, _MAXIMUM = 0, 2  # Modes of an embedding bag.


class Incidence:
    """A sparse matrix of ones. Calling it adds rows ``[sources, B]`` into ``[targets, B]``.

    Args:
        columns: The sources of each target in turn.
        lengths: How many each target has, unless each has one.
    """

    def __init__(
        self, columns: Indices, lengths: Indices | None, sources: int, device: torch.device
    ) -> None:
        self._host_columns, self._lengths = columns.astype(np.int32, copy=False), lengths
        self._sources, self._targets = sources, len(columns if lengths is None else lengths)
        self._columns, self._offsets = torch.from_numpy(self._host_columns).to(device), None
        self._is_empty = not len(columns)
        if lengths is not None:
            offsets = np.zeros(len(lengths) + 1, dtype=np.int32)
            np.cumsum(lengths, out=offsets[1:])
            self._offsets = torch.from_numpy(offsets).to(device)

    @classmethod
    def of_edges(
        cls, source: Indices, target: Indices, sources: int, targets: int, device: torch.device
    ) -> Incidence:
        """From the two ends of each edge, in any order."""
        # Sorting both ends as one number is far quicker, and smaller, than a stable argsort.
        edges = target.astype(np.int64)
        lengths = np.bincount(edges, minlength=targets).astype(np.int32)
        edges <<= 32
        edges |= source
        edges.sort()
        return cls(edges.astype(np.int32), lengths, sources, device)

    @cached_property
    def T(self) -> Incidence:
        """The transpose. Code that is to be compiled must have asked for it before."""
        rows = np.arange(self._targets, dtype=np.int32)
        rows = rows if self._lengths is None else rows.repeat(self._lengths)
        with ordinary_tensors():
            sizes = self._targets, self._sources
            other = Incidence.of_edges(rows, self._host_columns, *sizes, self._columns.device)
        other.T = self
        return other

    def __call__(self, rows: Tensor) -> Tensor:
        transformed = is_transformed()
        if rows.is_meta or (transformed and torch.compiler.is_compiling()):
            edges = rows.index_select(0, self._columns)
            if self._offsets is None:
                return edges
            places = torch.arange(len(edges), dtype=torch.int32, device=rows.device)
            targets = torch.searchsorted(self._offsets, places, right=True) - 1
            return rows.new_zeros(self._targets, rows.shape[1]).index_add(0, targets, edges)
        if transformed or in_forward_mode():
            return _TransformedProduct.apply(rows, self)  # type: ignore[no-any-return,no-untyped-call]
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
        if self._offsets is None:
            return rows.contiguous().index_select(0, self._columns)
        if self._is_empty or not rows.numel():
            return rows.new_zeros(self._targets, rows.shape[1])
        # An embedding bag gathers and adds in one pass, several times faster than index_add.
        return torch.embedding_bag(
            rows.contiguous(), self._columns, self._offsets, False, mode, False, None, True
        )[0]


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
