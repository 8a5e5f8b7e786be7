"""What the loop returns."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import Tensor


class Trace(NamedTuple):
    """The beliefs after each step of :meth:`Reasoner.forward <iltn.Reasoner.forward>`."""

    logits: Any
    """``[steps, *batch, *shape]``: log-probabilities for a one-of predicate, and log-odds for any
    other. A dictionary of such tensors if the input was one."""
    halt_logits: Tensor
    """``[steps, *batch]``: the halting head's output. Above zero means stop."""
    steps: Tensor
    """``[*batch]``: how many steps each sample takes before it halts."""
