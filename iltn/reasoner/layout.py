"""Where each open predicate's atoms lie in the reasoner's one tensor.

The reasoner keeps ``[atoms, B]``: with the batch last, an operation on an atom is a vector
operation. What is decided is a pair ``[2, atoms, B]`` of zeros and ones, the atoms known to be
true and then those known to be false. They are floats because torch is faster on them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..logic import Signature
from ..logic.algebra.scalars import one_minus
from ..logic.engine.scales import without_hard_rows
from ..logic.modes import looking_is_free

TRUE, FALSE = 0, 1


class Block(NamedTuple):
    """Rows of one-of variables with this many values each, or else of independent atoms."""

    start: int
    end: int
    values: int | None


class Layout:
    """The open predicates, one after another."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = {signature.name: signature for signature in signatures}
        self.all_one_of = all(signature.one_of for signature in signatures)
        self.spans: dict[str, tuple[int, int]] = {}
        # Neighbours of one kind share a block, so that many small predicates cost like one.
        self.blocks: list[Block] = []
        self.atoms = 0
        for signature in signatures:
            start, self.atoms = self.atoms, self.atoms + signature.atoms
            self.spans[signature.name] = (start, self.atoms)
            values = signature.shape[-1] if signature.one_of else None
            if self.blocks and self.blocks[-1].values == values:
                start = self.blocks.pop().start
            self.blocks.append(Block(start, self.atoms, values))

    def pack(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """``[atoms, B]`` from each predicate's ``[B, *shape]``."""
        rows = [
            tensors[name].reshape(tensors[name].shape[0], signature.atoms).T
            for name, signature in self.signatures.items()
        ]
        return _join(rows).contiguous()

    def unpack(self, rows: Tensor) -> dict[str, Tensor]:
        """Each predicate's ``[..., B, *shape]``, as views of ``[..., atoms, B]``."""
        return {
            name: rows[..., start:end, :].mT.reshape(
                *rows.shape[:-2], rows.shape[-1], *self.signatures[name].shape
            )
            for name, (start, end) in self.spans.items()
        }

    def map(
        self, one_of: Callable[..., Tensor], independent: Callable[..., Tensor], *tensors: Tensor
    ) -> Tensor:
        """Apply to each predicate the function for its kind, and join the results.

        ``one_of`` gets ``[variables, values, B]`` and ``independent`` gets ``[atoms, B]``.
        """
        results = []
        for start, end, values in self.blocks:
            blocks = [rows if rows.shape[0] == end - start else rows[start:end] for rows in tensors]
            if values:
                by_variable = [
                    block.view((end - start) // values, values, block.shape[1]) for block in blocks
                ]
                results.append(one_of(*by_variable).flatten(0, 1))
            else:
                results.append(independent(*blocks))
        return _join(results)

    def truths(self, logits: Tensor) -> Tensor:
        """Each atom's probability."""
        return self.map(lambda block: block.softmax(1), torch.sigmoid, logits)

    def normalise(self, logits: Tensor) -> Tensor:
        """Log-probabilities for one-of predicates. Log-odds need nothing."""
        return self.map(lambda block: block.log_softmax(1), lambda block: block, logits)

    def confidence(self, logits: Tensor) -> Tensor:
        """``[variables, B]``: the probability of each variable's likeliest value, if normalised."""
        return self.map(
            lambda block: block.amax(1, keepdim=True).exp(),
            lambda block: block.abs().sigmoid(),
            logits,
        )

    def decided(self, logits: Tensor) -> Tensor:
        """The pair that infinite logits decide."""
        # Arithmetic, where a comparison would go through slow Boolean kernels.
        logits, most = logits.detach(), torch.finfo(logits.dtype).max
        infinite = (logits - logits.clamp(-most, most)).sign_().float()
        return torch.stack([infinite, -infinite]).relu_()

    def restrict(self, logits: Tensor, decided: Tensor) -> Tensor:
        """Make the logits of decided atoms infinite, unless that leaves a variable no value."""

        def one_of(block: Tensor, true: Tensor, false: Tensor) -> Tensor:
            false = torch.maximum(false, true.amax(1, keepdim=True) - true)
            false = false - false.amin(1, keepdim=True)
            return block.addcdiv(false, one_minus(false), value=-1)

        def independent(block: Tensor, true: Tensor, false: Tensor) -> Tensor:
            sign = true - false
            return block.addcdiv(sign, one_minus(sign.abs()))

        return self.map(one_of, independent, logits, *decided.unbind())

    def by_value(self, pair: Tensor) -> Iterator[Tensor]:
        """Views ``[values, variables, B]`` of a pair: the rows that rule out each value."""
        for start, end, values in self.blocks:
            if values:
                yield (
                    pair[FALSE, start:end]
                    .unflatten(0, ((end - start) // values, values))
                    .transpose(0, 1)
                )
            else:
                yield pair[:, start:end]

    def likeliest(self, logits: Tensor) -> Tensor:
        """Boolean ``[atoms, B]``: each variable at its likeliest value, the first among equals."""

        def one_of(block: Tensor) -> Tensor:
            values = torch.arange(block.shape[1], device=block.device)[:, None]
            return block.max(1, keepdim=True).indices == values

        return self.map(one_of, lambda block: block > 0, logits)

    def sanitise(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Logits that are safe to normalise, and the ``-inf`` or NaN of variables with no value."""
        peak = self.map(
            lambda z: z.amax(1, keepdim=True).expand_as(z), lambda z: z.clamp(0, 0), logits.detach()
        )
        if looking_is_free(logits) and math.isfinite(peak.sum()):
            return logits, logits.new_zeros(())
        return without_hard_rows(logits, peak)


def _join(rows: list[Tensor]) -> Tensor:
    return rows[0] if len(rows) == 1 else torch.cat(rows)
