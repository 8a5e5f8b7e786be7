"""The exact check of a ``one of`` declaration, which a softmax obeys and a table may not."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from ..constraint import Constraint, Instance, Signature
from ..semantics import Semantics
from .layout import Layout


class OneValue(Constraint):
    """Exactly one atom of each row is true. A row's fuzzy truth is that of its best value."""

    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        return truths.amax(-1).reshape(len(truths), self._rows)

    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        return log_true.amax(-1).reshape(len(log_true), self._rows)

    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        return (atoms.sum(-1, dtype=torch.int32) == 1).reshape(len(atoms), self._rows)

    def describe(self, ground: int) -> str:
        first = self.signature.atom_name(ground * self.signature.shape[-1])
        return first.removesuffix("0)") + "_)"

    @property
    def _rows(self) -> int:
        return self.signature.atoms // self.signature.shape[-1]


def one_of_rules(layout: Layout) -> Iterator[tuple[str, OneValue]]:
    """A rule for each table that is declared one-of."""
    for name, declared in layout.vocabulary.predicates.items():
        if declared.one_of and layout.is_table(name) and all(shape := layout.sample_shape(name)):
            yield f"{name} is one-of", OneValue(Signature(name, shape, one_of=True))
