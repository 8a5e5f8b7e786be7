"""The open atoms, numbered predicate after predicate.

Numbers about them are kept as ``[atoms, B]``: with the batch last, an operation on an atom is a
vector operation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..logic import Domain, Predicate, Signature
from ..logic.constraints.literals import Indices, Literals, index_of_true
from ..logic.engine.scales import without_hard_rows
from ..logic.modes import looking_is_free


class Block(NamedTuple):
    """A run of one-of variables with this many values each, or else of independent atoms."""

    start: int
    end: int
    values: int | None


class Atoms:
    """Where each open predicate's atoms lie. ``declared`` gives the names of their arguments."""

    def __init__(self, signatures: Sequence[Signature], declared: Mapping[str, Predicate]) -> None:
        self.signatures = {signature.name: signature for signature in signatures}
        self._declared = declared
        self.all_one_of = all(signature.one_of for signature in signatures)
        self.spans: dict[str, tuple[int, int]] = {}
        # Neighbours of one kind share a block, so that many small predicates cost like one.
        self.blocks: list[Block] = []
        self.count = 0
        for signature in signatures:
            start, self.count = self.count, self.count + signature.atoms
            self.spans[signature.name] = (start, self.count)
            values = signature.shape[-1] if signature.one_of else None
            if self.blocks and self.blocks[-1].values == values:
                start = self.blocks.pop().start
            self.blocks.append(Block(start, self.count, values))

    def name(self, atom: int) -> str:
        """An atom as rule text, with members by name where they have one."""
        name = next(name for name, (_, end) in self.spans.items() if atom < end)
        places = np.unravel_index(atom - self.spans[name][0], self.signatures[name].shape)
        arguments = [
            domain.members[place] if isinstance(domain, Domain) and domain.members else str(place)
            for domain, place in zip(self._declared[name].domains, places, strict=True)
        ]
        return f"{name}({', '.join(arguments)})" if arguments else name

    def literals(self, signature: Signature) -> Literals:
        """The positive literals, in its shape, of a predicate or of a plug-in's leading part."""
        signature = self.signatures[signature.name] if signature.any_length else signature
        start = self.spans[signature.name][0]
        return 2 * np.arange(start, start + signature.atoms).reshape(signature.shape)

    def variables(self, atoms: Indices) -> tuple[Indices, Indices]:
        """The first atom of each atom's variable, and how many it has: 1 unless it is one-of."""
        starts = np.array([*(block.start for block in self.blocks), self.count])
        block = np.searchsorted(starts, atoms, side="right") - 1
        sizes = np.array([*(block.values or 1 for block in self.blocks), 1])[block]
        return atoms - (atoms - starts[block]) % sizes, sizes

    def pack(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """``[atoms, B]`` from each predicate's ``[B, *shape]``."""
        rows = [
            tensors[name].reshape(tensors[name].shape[0], signature.atoms).T
            for name, signature in self.signatures.items()
        ]
        return _join(rows).contiguous()

    def unpack(self, rows: Tensor) -> dict[str, Tensor]:
        """Each predicate's ``[..., B, *shape]``, as views of ``[..., atoms, B]``."""
        return {name: self.view(rows, signature) for name, signature in self.signatures.items()}

    def view(self, rows: Tensor, signature: Signature) -> Tensor:
        """One predicate's ``[..., B, *shape]``, or a plug-in's leading part of it."""
        signature = self.signatures[signature.name] if signature.any_length else signature
        start = self.spans[signature.name][0]
        own = rows[..., start : start + signature.atoms, :].mT
        return own.reshape((*own.shape[:-1], *signature.shape))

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
                shape = ((end - start) // values, values)
                results.append(one_of(*[b.unflatten(0, shape) for b in blocks]).flatten(0, 1))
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

    def likeliest(self, logits: Tensor) -> Tensor:
        """Boolean ``[atoms, B]``: each variable at its likeliest value, the first among equals."""

        def one_of(block: Tensor) -> Tensor:
            values = rearrange(torch.arange(block.shape[1], device=block.device), "v -> v 1")
            return block.max(1, keepdim=True).indices == values

        return self.map(one_of, lambda block: block > 0, logits)

    def gumbel(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        """Gumbel noise for one-of atoms. On log-odds, it is the difference of two such draws."""
        uniform = torch.rand(like.shape, generator=generator, device=like.device).clamp_(min=1e-20)
        noise = self.map(lambda block: block.log_().neg_().log_().neg_(), torch.logit, uniform)
        return noise.to(like.dtype)

    def extended(self, count: int) -> Atoms:
        """These atoms, and after them some independent ones without a name."""
        return Atoms([*self.signatures.values(), Signature("", (count,))], self._declared)

    def answer(self, truths: Tensor) -> dict[str, Tensor]:
        """From Booleans ``[..., atoms, B]``: indices for a one-of predicate, and else Booleans."""
        tables = self.unpack(truths).items()
        return {
            name: index_of_true(own) if self.signatures[name].one_of else own
            for name, own in tables
        }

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
