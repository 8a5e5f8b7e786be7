"""The exact check of a ``one of`` declaration, which a softmax obeys and a table may not."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from ..algebra.semantics import Semantics
from ..constraints.constraint import Constraint, Instance, Signature
from ..groundings import Scale
from ..syntax.formulas import Formula
from .padding import guarded_predicates, variables_read
from .planner import Planner


class OneValue(Constraint):
    """Exactly one atom of each row is true. A row's fuzzy truth is that of its best value."""

    def __init__(self, signature: Signature, table: Any) -> None:
        super().__init__(signature)
        #: The step that gives the table, with a valid row for each that the guards exclude.
        self.table = table

    @override
    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        return truths.amax(-1, keepdim=True).flatten(1)

    @override
    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        return log_true.amax(-1, keepdim=True).flatten(1)

    @override
    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        return (atoms.sum(-1, keepdim=True, dtype=torch.int32) == 1).flatten(1)

    @override
    def describe(self, ground: int) -> str:
        first = self.signature.atom_name(ground * self.signature.shape[-1])
        return first.removesuffix("0)") + "_)"


def one_of_rules(
    crisp: Planner, rules: Mapping[str, Formula | Constraint], unknown: Collection[str] = ()
) -> dict[str, OneValue]:
    """A rule for each table that is declared one-of, but for the ``unknown`` ones."""
    reader, layout = crisp.reader, crisp.reader.layout
    found = {}
    for name, declared in layout.vocabulary.predicates.items():
        if (
            declared.one_of
            and name not in unknown
            and layout.is_table(name)
            and all(shape := layout.sample_shape(name))
        ):
            table = reader.source(name)
            if name in guarded_predicates(rules):
                read = variables_read(crisp, rules, name, unknown)
                table = reader.do(_with_valid_padding, table, read, layout.reading(name).scale)
            found[f"{name} is one-of"] = OneValue(Signature(name, shape, one_of=True), table)
    return found


def _with_valid_padding(table: Tensor, read: Tensor, scale: Scale) -> Tensor:
    first = torch.arange(table.shape[-1], device=table.device) == 0
    return torch.where(read[..., None], table, first if scale == "truths" else first.float().log())
