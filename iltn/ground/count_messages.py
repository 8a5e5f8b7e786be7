"""What one kind of count tells its literals, given their log-odds ``[width, rows, B]``.

A message is the log of how much likelier the row is to hold with the literal than without. A row's
*worth* is the log-odds in favour of its holding: a soft row's cost, or what the readers of a gate
have sent to its output. A hard row has none.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad, softplus

from ..logic.algebra.scalars import scalar
from ..logic.algebra.semiring import LOG
from ..logic.algebra.tally import Tally

#: Messages stay finite, since only propagation may call a value impossible.
_STRONGEST = 30.0
_FLOOR = math.exp(-_STRONGEST)
#: Up to this width, one matrix product beats two running sums.
_NARROW = 48


class ClauseMessages:
    """At least one literal holds."""

    def __init__(self, odds: Tensor) -> None:
        self._odds = odds

    def holds(self) -> Tensor:
        """The log-odds ``[rows, B]`` that each row holds."""
        none = -softplus(self._odds).sum(0)
        return none.expm1().neg().log() - none

    def send(self, worth: Tensor | None) -> Tensor:
        if worth is None and len(self._odds) == 2:
            return softplus(-self._odds.flip(0))
        none_else = sum_of_others(logsigmoid(-self._odds), 0)
        without = scalar(_FLOOR, none_else) - none_else.expm1()
        return -(without if worth is None else without + (none_else - worth).exp()).log()


class AtMostOneMessages:
    """At most one literal holds, or exactly one. The row is hard."""

    def __init__(self, odds: Tensor, at_least: int) -> None:
        self._odds, self._none = odds, 1 - at_least + _FLOOR

    def send(self, worth: None) -> Tensor:
        return -(sum_of_others(self._odds.exp(), 0) + scalar(self._none, self._odds)).log()


class CountMessages:
    """Any bounds, by the distribution of the count."""

    def __init__(self, odds: Tensor, at_least: int, at_most: int | None) -> None:
        top = at_least if at_most is None else at_most + 1
        self._tally = Tally(logsigmoid(torch.stack([-odds, odds], 1)), top, True, LOG)
        counts = torch.arange(top + 1, device=odds.device)[:, None, None]
        self._allowed = (counts >= at_least) & (counts <= (top if at_most is None else at_most))

    def holds(self) -> Tensor:
        """The log-odds ``[rows, B]`` that each row holds."""
        sums, allowed = self._tally.sums, self._allowed
        good, bad = (LOG.total(sums.masked_fill(m, -math.inf), 0) for m in (~allowed, allowed))
        return good - bad

    def send(self, worth: Tensor | None) -> Tensor:
        weights = torch.where(self._allowed, 0.0, -math.inf if worth is None else -worth)
        return self._tally.conditionals(weights).diff(dim=1)[:, 0].clamp(-_STRONGEST, _STRONGEST)


def sum_of_others(values: Tensor, axis: int) -> Tensor:
    """For each entry of three axes, the sum of the others along the first or the second.

    Subtracting each from the total would lose all that lies beside one large entry.
    """
    width = values.shape[axis]
    if width <= _NARROW:
        others = 1 - torch.eye(width, dtype=values.dtype, device=values.device)
        return others @ values if axis else (others @ values.flatten(1)).view(values.shape)
    values = values.movedim(axis, 0)
    before, after = values[:-1].cumsum(0), values[1:].flip(0).cumsum(0).flip(0)
    return (pad(before, (0, 0, 0, 0, 1, 0)) + pad(after, (0, 0, 0, 0, 0, 1))).movedim(0, axis)
