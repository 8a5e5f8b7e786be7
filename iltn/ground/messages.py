"""Belief propagation on a ground program, in log-odds. One step goes up the gates and down."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..logic.modes import looking_is_free, ordinary_tensors
from .blocks import Kernel, blocks_of
from .count_messages import sum_of_others
from .program import Program
from .propagation import Instances

#: The key of the sum ``[size, B]`` of all messages to each atom.
RECEIVED = "received"
#: Leaves are cut off this many times to find the edges that lie on no cycle.
_PEELINGS = 16

#: Tensors by sender. Each has the batch last.
Sent = Mapping[str, Tensor]


class Messages:
    """Beliefs are normalised logits ``[atoms, B]``. With them come the given atoms' ``truths`` and
    the soft rows' ``costs``, each with the batch last."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, self._device = program, device
        self._levels, self._roots, self._signed = blocks_of(program, device)
        self._blocks = [*self._roots, *[block for level in self._levels for block in level]]

    def send(
        self, logits: Tensor, truths: Tensor, costs: Tensor, instances: Instances, earlier: Sent
    ) -> dict[str, Tensor]:
        """What each constraint tells its atoms, leaving out what it sent them ``earlier``."""
        atoms = self._program.atoms
        odds = atoms.map(_one_of_odds, lambda block: block, logits)
        sent = self._from_rows(odds, truths, costs, earlier)
        for name, factor in self._program.factors.items():
            before = earlier.get(f"factor {name}")
            own = atoms.view(odds, factor.signature)
            messages = factor.send(
                own, instances[name], None if before is None else before.movedim(-1, 0)
            )
            if messages is not None:
                sent[f"factor {name}"] = messages.movedim(0, -1)
        return sent

    def received(self, sent: Sent, like: Tensor) -> Tensor:
        """The sum ``[size, B]`` of the messages to each atom."""
        program = self._program
        parts = [(0, block.collect(sent[block.name])) for block in self._blocks]
        for name, factor in program.factors.items():
            if (messages := sent.get(f"factor {name}")) is not None:
                rows = factor.collect(messages.movedim(-1, 0)).flatten(1).T
                parts.append((program.atoms.spans[factor.signature.name][0], rows))
        if not parts:
            return like.new_zeros(program.size, like.shape[1])
        return _sum(_placed(rows, start, program.size) for start, rows in parts)

    def update(
        self,
        logits: Tensor,
        truths: Tensor,
        costs: Tensor,
        instances: Instances,
        memory: Sent,
        rate: Tensor,
    ) -> dict[str, Tensor]:
        """The memory after a step in which each message moves the share ``rate`` of its way.

        Messages on no cycle cannot oscillate, so after the first step they go the whole way.
        """
        if RECEIVED not in memory:
            sent = self.send(logits, truths, costs, instances, {})
            sent = {sender: rate * messages for sender, messages in sent.items()}
            return sent | {RECEIVED: self.received(sent, logits)}
        sent, kept = self.send(logits, truths, costs, instances, memory), {}
        if not self._program.given:
            acyclic = self.acyclic
        elif f"acyclic {self._blocks[0].name}" in memory:
            acyclic = {block.name: memory[f"acyclic {block.name}"] for block in self._blocks}
        else:
            acyclic = self._peeled(self._active(logits, truths, costs))
            kept = {f"acyclic {sender}": edges for sender, edges in acyclic.items()}
        for sender, messages in sent.items():
            share = torch.maximum(rate, acyclic[sender]) if sender in acyclic else rate
            sent[sender] = memory[sender].lerp(messages, share.to(messages.dtype))
        return kept | sent | {RECEIVED: self.received(sent, logits)}

    @cached_property
    def acyclic(self) -> Sent:
        """With no given atoms: 1 on the edges that lie on no cycle, in blocks that have any."""
        with ordinary_tensors():
            ones = self._table(torch.ones(self._program.size, 1, device=self._device), 1, 0.0)
            found = self._peeled({block.name: block.gather(ones) for block in self._blocks})
            return {name: edges for name, edges in found.items() if edges.is_meta or edges.any()}

    def _from_rows(
        self, odds: Tensor, truths: Tensor, costs: Tensor, earlier: Sent
    ) -> dict[str, Tensor]:
        if not self._roots:
            return {}
        if self._program.given:
            # The margin keeps a gradient for truths of exactly 0 and 1.
            odds = torch.cat([odds, (truths + 1e-18).log() - (1 - truths + 1e-18).log()])
        table = self._table(odds, -1, -math.inf)
        gates: list[list[Kernel]] = []
        for level in self._levels:
            gates.append([block.read(table, earlier.get(block.name)) for block in level])
            outputs = torch.cat([kernel.holds() for kernel in gates[-1]])  # type: ignore[union-attr]
            if earlier:
                outputs = outputs + earlier[RECEIVED].narrow(0, level[0].atoms, len(outputs))
            table = torch.cat([table, torch.stack([outputs, -outputs], 1).flatten(0, 1)])
        sent = {
            block.name: block.send(block.read(table, earlier.get(block.name)), block.worth(costs))
            for block in self._roots
        }
        readers: list[Tensor] = []
        above = self._roots
        for level, kernels in zip(reversed(self._levels), reversed(gates), strict=True):
            total = _sum([*readers, *[block.collect(sent[block.name]) for block in above]])
            below, *worths = total.split([level[0].atoms, *[block.rows for block in level]])
            for block, kernel, worth in zip(level, kernels, worths, strict=True):
                sent[block.name] = block.send(kernel, worth)
            readers, above = [below], level
        return sent

    def _active(self, logits: Tensor, truths: Tensor, costs: Tensor) -> Sent:
        """1 on the edges that a sample's given facts leave able to carry a message."""
        # At odds of exactly 1, an equivalence would send nothing either.
        sent = self._from_rows(
            torch.full_like(logits, 0.4), truths.detach(), torch.ones_like(costs), {}
        )
        real = self._table(logits.new_ones(self._program.size, 1), 1, 0.0)
        return {b.name: (sent[b.name].abs() > 1e-5) * b.gather(real) for b in self._blocks}

    def _peeled(self, edges: Sent) -> Sent:
        """1 on those of some edges that go, if variables and rows with one edge go in turn."""
        program, left = self._program, dict(edges)
        for _ in range(_PEELINGS if left else 0):
            degrees = _sum(
                _placed(b.collect(left[b.name], 1), 0, program.size) for b in self._blocks
            )
            own = program.atoms.map(
                lambda block: block.sum(1, keepdim=True).expand_as(block),
                lambda block: block,
                degrees,
            )
            # A gate and its output are one node.
            inputs = [left[block.name].sum(0) for level in self._levels for block in level]
            gates = _placed(torch.cat([own[:0], *inputs]), len(own) + program.given, program.size)
            degrees = torch.cat([own, degrees[len(own) :]]) + gates
            inner, before = self._table((degrees > 1).to(own.dtype), 1, 0.0), dict(left)
            for block in self._blocks:
                kept = left[block.name] * block.gather(inner)
                row = (
                    kept.sum(0)
                    if block.output is None
                    else degrees.narrow(0, block.output, block.rows)
                )
                left[block.name] = kept * (row > 1)
            if looking_is_free(own) and all(left[name].equal(before[name]) for name in left):
                break
        return {name: edges[name] - left[name] for name in left}

    def _table(self, rows: Tensor, negated: int, padding: float) -> Tensor:
        """What blocks read, from a row for each atom. Its negation gets that times a sign."""
        if not self._signed:
            return rows
        both = torch.stack([rows, -rows if negated < 0 else rows], 1).flatten(0, 1)
        return pad(both, (0, 0, 1, 0), value=padding)


def _one_of_odds(log_probabilities: Tensor) -> Tensor:
    return log_probabilities - (sum_of_others(log_probabilities.exp(), 1) + 1e-30).log()


def _placed(rows: Tensor, start: int, size: int) -> Tensor:
    return rows if len(rows) == size else pad(rows, (0, 0, start, size - start - len(rows)))


def _sum(terms: Iterable[Tensor]) -> Tensor:
    first, *others = terms
    return sum(others, first)
