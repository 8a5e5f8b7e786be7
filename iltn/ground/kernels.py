"""A ground program as tensors on a device, each form built when it is first needed."""

from __future__ import annotations

from functools import cached_property

import torch

from ..logic.modes import ordinary_tensors, run_while_compiling
from .graph import Kind, Rows, rows_by_kind
from .hard_counts import HardCounts
from .messages import Messages
from .program import Program
from .propagation import Propagator


class Kernels:
    """The algorithms that run on one program."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, self._device = program, device

    @cached_property
    def propagator(self) -> Propagator:
        with ordinary_tensors():
            return Propagator(self._program, self._device)

    @cached_property
    def messages(self) -> Messages:
        with ordinary_tensors():
            return Messages(self._program, self._device)

    @cached_property
    def hard_counts(self) -> HardCounts:
        return HardCounts(self._program)

    @cached_property
    def graph(self) -> dict[Kind, Rows]:
        with ordinary_tensors():
            return rows_by_kind(self._program, self._device)

    @run_while_compiling
    def build(self) -> None:
        """Build all now, since a compiler cannot follow how that is done."""
        _ = self.propagator, self.messages.acyclic, self.graph
