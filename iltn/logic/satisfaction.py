"""What a knowledge base returns."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from .engine.plans import RuleRows
from .modes import register_container


@dataclass(eq=False)
class Satisfaction:
    """How well the rules hold. Every tensor has the shape of the batch, which is never reduced.

    Attributes:
        value: The truth of all rules together: a ``forall`` over them, with their weights.
        loss: ``1 - value``, or ``-log(value)`` under log semantics.
    """

    value: Tensor
    loss: Tensor
    _truths: Tensor
    _errors: Tensor
    _rows: RuleRows

    @property
    def axioms(self) -> dict[str, Tensor]:
        """Each rule's truth, by name."""
        return self._by_name(self._truths)

    @property
    def losses(self) -> dict[str, Tensor]:
        """Each rule's loss, by name."""
        return self._by_name(self._errors)

    def _by_name(self, stacked: Tensor) -> dict[str, Tensor]:
        # Under vmap the rules are no longer the first axis, but the batch still comes last.
        rows = (stacked,) if len(self._rows.by_name) == 1 else stacked.unbind(self._rows.axis)
        return {name: rows[row] for name, row in self._rows.by_name.items()}

    def __repr__(self) -> str:
        return f"Satisfaction(value={self.value}, loss={self.loss})"


register_container(
    Satisfaction,
    lambda sat: ([sat.value, sat.loss, sat._truths, sat._errors], sat._rows),
    lambda tensors, rows: Satisfaction(*[*tensors, rows]),
)
