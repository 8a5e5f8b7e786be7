"""Solving strategies as axioms: each says that a pattern of candidates forbids a value.

They follow from a grid's own rules, so they hold on every valid grid and never remove a true
value. What they add is propagation that one rule at a time cannot do.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from einops import rearrange
from torch import Tensor
from typing_extensions import override

from ..logic import Constraint, Signature
from ..logic.algebra.semiring import PROBABILITY, safe_log
from ..logic.constraints.constraint import Instance
from ..logic.devices import widest
from .cages import Cages

if TYPE_CHECKING:
    from ..logic.algebra.semantics import Semantics


class Strategy(Constraint):
    """For every atom: if the pattern is there, the atom is false.

    Patterns are written with Łukasiewicz's operators, which are exact on zeros and ones. So the
    one function grades beliefs for the loss, and propagates when it is given candidates.
    """

    redundant = True

    def forbids(self, beliefs: Tensor, instance: Instance) -> Tensor:
        """How often the pattern forbids each value; both tensors are ``[B, cells, values]``."""
        raise NotImplementedError

    @override
    def truth(
        self, truths: Tensor, instance: Instance, semantics: Semantics | None = None
    ) -> Tensor:
        beliefs = _by_cell(truths)
        return 1 - (beliefs * _some(self.forbids(beliefs, instance))).flatten(1)

    @override
    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        return safe_log(self.truth(widest(log_true).exp(), instance)).to(log_true.dtype)

    @override
    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        return self.truth(atoms.float(), instance) > 0.5

    @override
    def describe(self, ground: int) -> str:
        return self.signature.atom_name(ground)

    @override
    def support(
        self, may_hold: Tensor, may_fail: Tensor, instance: Instance
    ) -> tuple[Tensor, Tensor]:
        forbidden = self.forbids(_by_cell(may_hold).float().contiguous(), instance) > 0
        return may_hold & ~forbidden.reshape(may_hold.shape), may_fail


class Pigeonhole(Strategy):
    """If k rows of a permutation matrix fit in k columns, no other row may use those columns.

    On cells by values this is a naked subset, on values by cells a hidden one, and on the rows
    by columns of one value a fish.

    Args:
        matrices: ``[matrices, n, n]`` flat indices of atoms.
    """

    matrices: Tensor
    subsets: Tensor

    def __init__(self, signature: Signature, matrices: Tensor, k: int) -> None:
        super().__init__(signature)
        self.k, n = k, matrices.shape[-1]
        members = torch.tensor(list(itertools.combinations(range(n), k))).long().reshape(-1, k)
        self.register_buffer(
            "subsets", torch.zeros(len(members), n).scatter(1, members, 1.0), persistent=False
        )
        matrices = rearrange(matrices, "matrix row column -> row column matrix").contiguous()
        self.register_buffer("matrices", matrices, persistent=False)

    @override
    def forbids(self, beliefs: Tensor, instance: Instance) -> Tensor:
        atoms, n = beliefs.flatten(1).T, len(self.matrices)
        rows = atoms.index_select(0, self.matrices.flatten()).view(n, -1)
        barred = torch.zeros_like(rows)
        # A few subsets at a time, so that large grids stay in cache.
        for subsets in self.subsets.to(beliefs.dtype).split(16):
            used = _some(subsets @ rows).unflatten(1, (n, -1))
            tight = (self.k + 1 - used.sum(1, keepdim=True)).clamp(0, 1)
            barred = barred.addmm(1 - subsets.T, (used * tight).flatten(1))
        barred = barred.view(self.matrices.numel(), beliefs.shape[0])
        return (
            torch.zeros_like(atoms)
            .index_add(0, self.matrices.flatten(), barred)
            .T.reshape(beliefs.shape)
        )


class LockedCandidates(Strategy):
    """If one unit has a value only where it meets another, the rest of the other cannot have it.

    Args:
        units: Boolean ``[units, cells]``.
    """

    rests: Tensor

    def __init__(self, signature: Signature, units: Tensor) -> None:
        super().__init__(signature)
        shared = units.float() @ units.float().T
        one, other = units[shared.fill_diagonal_(0).gt(1).nonzero().T]
        self.register_buffer("rests", torch.stack([one & ~other, other & ~one]), persistent=False)

    @override
    def forbids(self, beliefs: Tensor, instance: Instance) -> Tensor:
        own, others = self.rests.to(beliefs.dtype).unbind()
        return others.T @ (1 - _some(own @ beliefs))


class XYWing(Strategy):
    """A cell with only x and y sees one with only x and z, and one with only y and z.

    One of those two is z, so no cell that sees both can be.
    """

    sees: Tensor

    def __init__(self, signature: Signature, units: Tensor) -> None:
        super().__init__(signature)
        shared = units.float().T @ units.float()
        self.register_buffer("sees", shared.fill_diagonal_(0) > 0, persistent=False)

    @override
    def forbids(self, beliefs: Tensor, instance: Instance) -> Tensor:
        sees, values = self.sees.to(beliefs.dtype), beliefs.shape[-1]
        by_value, mass = beliefs.mT, beliefs.sum(-1)
        different = 1 - torch.eye(values, dtype=beliefs.dtype, device=beliefs.device)
        # [B, x, z, cell]: the cell has nothing but x and z.
        only = (
            1 - _some(mass[:, None, None] - by_value[:, None] - by_value[:, :, None])
        ) * different[..., None]
        leading, pair = beliefs.topk(2)
        pivots = 1 - _some(mass - leading.sum(-1))
        samples = torch.arange(beliefs.shape[0], device=beliefs.device)[:, None]
        first, second = (_some((only[samples, x] * sees[:, None]) @ sees) for x in pair.unbind(-1))
        return torch.einsum("bp,bpzt->btz", pivots, first * second)


class CageLine(Strategy):
    """If a cage needs a value within a line, the rest of that line cannot have it.

    Args:
        lines: Boolean ``[lines, cells]``.
    """

    lines: Tensor

    def __init__(self, cages: Cages, lines: Tensor) -> None:
        super().__init__(cages.signature, cages.given)
        self.cages = cages
        self.register_buffer("lines", lines, persistent=False)

    @override
    def prepare(self, given: Mapping[str, Tensor]) -> Instance:
        return self.cages.prepare(given)

    @override
    def forbids(self, beliefs: Tensor, instance: Instance) -> Tensor:
        batch, _, values = beliefs.shape
        repeated = tuple(part.repeat_interleave(values, 0) for part in instance)
        cage = instance[0][:, None].expand(-1, values, -1)
        one_value = torch.eye(values, dtype=beliefs.dtype, device=beliefs.device)[:, None]
        barred = torch.zeros_like(beliefs)
        for line in self.lines.to(beliefs.dtype)[..., None]:
            without = (beliefs[:, None] * (1 - line * one_value)).flatten(0, 1)[:, None]
            ways = self.cages.weigh(without, repeated, PROBABILITY).unflatten(0, (batch, values))
            # [B, value, first cell of a cage]; on an invalid grid that includes broken cages.
            needs = 1 - _some(ways)
            own = needs.gather(2, cage.clamp(min=0)) * (cage >= 0)
            barred = barred + line * (needs.sum(2, keepdim=True) - own).mT
        return barred


def _by_cell(grids: Tensor) -> Tensor:
    return rearrange(grids, "b row column value -> b (row column) value")


def _some(count: Tensor) -> Tensor:
    return count.clamp(0, 1)
