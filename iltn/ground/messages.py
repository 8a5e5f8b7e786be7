"""Belief propagation on a ground program, in log-odds. One step goes up the gates and down."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..logic.constraints.incidence import Incidence
from ..logic.constraints.literals import FALSE
from .builder import table_kind
from .count_messages import AtMostOneMessages, ClauseMessages, CountMessages, sum_of_others
from .program import CountTable, Program
from .propagation import Instances

#: Log-odds and costs count up to this, so that their exponentials stay in range.
_CERTAIN = 50.0
#: A block has about this many literals at most, which bounds the memory for its working.
_BLOCK_LITERALS = 1 << 21
#: The key of the sum ``[size, B]`` of all messages to each atom.
RECEIVED = "received"

#: Messages by sender. Each has the batch last.
Sent = Mapping[str, Tensor]


class Messages:
    """The program's rows, merged into a few blocks that each take a few tensor operations."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, names = program, map("block {}".format, itertools.count())
        tables = [_cheaper_side(t) for t in program.tables if t.literals.shape[1]]
        roots = list(_runs(sorted((t for t in tables if t.output is None), key=_kind)))
        # Exclusive groups of atoms, as in a puzzle, need no row for negations or for padding.
        self._signed = bool(program.gates) or any(
            table.literals.shape[1] != run[0].literals.shape[1] or (table.literals & 1).any()
            for run in roots
            for table in run
        )

        def blocks(runs: Iterable[list[CountTable]], atoms: int) -> list[_Block]:
            return [_Block(next(names), run, program, atoms, self._signed, device) for run in runs]

        self._roots = blocks(roots, program.size)
        self._levels = [
            blocks(_runs(map(_cheaper_side, level)), level[0].output or 0)
            for level in program.levels
        ]

    def send(
        self,
        logits: Tensor,
        truths: Tensor,
        costs: Tensor,
        instances: Instances,
        earlier: Sent,
        strongest: float | None = None,
    ) -> dict[str, Tensor]:
        """What each constraint tells its atoms, leaving out what it sent them ``earlier``.

        Args:
            logits: Normalised beliefs ``[atoms, B]``, which include the earlier messages.
            truths: ``[given, B]``.
            costs: ``[costs, B]``.
            strongest: A cap on each message.
        """
        program = self._program
        sent: dict[str, Tensor] = {}
        received: list[Tensor] = []

        def deliver(block: _Block, kernel: _Kernel, worth: Tensor | None) -> Tensor:
            worth = None if worth is None else worth.clamp(-_CERTAIN, _CERTAIN)
            messages = kernel.send(worth)  # type: ignore[arg-type]
            messages = messages if strongest is None else messages.clamp(-strongest, strongest)
            sent[block.name], total = block.collect(messages)
            return total

        if self._roots:
            odds = program.atoms.map(_one_of_odds, lambda block: block, logits)
            if program.given:
                # The margin keeps a gradient for truths of exactly 0 and 1.
                odds = torch.cat([odds, (truths + 1e-18).log() - (1 - truths + 1e-18).log()])
            table = pad(_both_signs(odds), (0, 0, 1, 0), value=-math.inf) if self._signed else odds
            gates: list[list[_Kernel]] = []
            for level in self._levels:
                gates.append([block.read(table, earlier) for block in level])
                outputs = torch.cat([kernel.holds() for kernel in gates[-1]])  # type: ignore[union-attr]
                if earlier:
                    outputs = outputs + earlier[RECEIVED].narrow(0, level[0].atoms, len(outputs))
                table = torch.cat([table, _both_signs(outputs)])
            total = _sum(deliver(b, b.read(table, earlier), b.worth(costs)) for b in self._roots)
            for level, kernels in zip(reversed(self._levels), reversed(gates), strict=True):
                total, *worths = total.split([level[0].atoms, *[block.rows for block in level]])
                received.insert(0, torch.cat(worths))
                total = _sum([total, *map(deliver, level, kernels, worths)])
        else:
            total = logits.new_zeros(program.size, logits.shape[1])
        if factors := self._from_factors(logits, instances, earlier):
            sent |= factors
            total = total + pad(_sum(factors.values()), (0, 0, 0, len(total) - len(logits)))
        return sent | {RECEIVED: torch.cat([total, *received]) if received else total}

    def _from_factors(self, logits: Tensor, instances: Instances, earlier: Sent) -> Sent:
        atoms, sent = self._program.atoms, {}
        truths = atoms.truths(logits) if self._program.factors else logits
        for name, factor in self._program.factors.items():
            key, signature = f"factor {name}", factor.signature
            own = atoms.truths(logits - earlier[key]) if key in earlier else truths
            if (push := factor.messages(atoms.view(own, signature), instances[name])) is not None:
                start = atoms.spans[signature.name][0]
                rows = push.reshape(push.shape[0], math.prod(push.shape[1:])).T
                sent[key] = pad(rows, (0, 0, start, atoms.count - start - len(rows)))
        return sent


_Kernel = ClauseMessages | AtMostOneMessages | CountMessages


class _Block:
    """Rows of one kind, padded to one width. They read only the first so many ``atoms``."""

    def __init__(
        self,
        name: str,
        tables: Sequence[CountTable],
        program: Program,
        atoms: int,
        signed: bool,
        device: torch.device,
    ) -> None:
        self.name, self.atoms, self._signed, first = name, atoms, signed, tables[0]
        self._at_least, self._at_most, self._is_hard = first.at_least, first.at_most, first.is_hard
        self.rows, self._width = sum(map(len, tables)), max(t.literals.shape[1] for t in tables)
        literals, start = np.full((self._width, self.rows), FALSE, dtype=np.int32), 0
        for table in tables:
            literals[: table.literals.shape[1], start : start + len(table)] = table.literals.T
            start += len(table)
        places = literals.ravel() + 1 if signed else literals.ravel() >> 1
        self._gather = Incidence(places, None, 1 + 2 * atoms if signed else atoms, device)
        self._scatter = self._gather.T
        self._costs = self._not_given = None
        if first.cost is not None:
            costs = np.concatenate([np.asarray(table.cost) for table in tables])
            self._costs = torch.from_numpy(costs).to(device)
        given = (literals >> 1) - program.atoms.count
        if (is_given := (given >= 0) & (given < program.given)).any():
            self._not_given = torch.from_numpy(~is_given[..., None]).float().to(device)

    def read(self, table: Tensor, earlier: Sent) -> _Kernel:
        odds = self._gather(table).unflatten(0, (self._width, self.rows))
        odds = (odds - earlier[self.name] if earlier else odds).clamp(-_CERTAIN, _CERTAIN)
        if (self._at_least, self._at_most) == (1, None):
            return ClauseMessages(odds)
        if self._at_most == 1 and self._is_hard:
            return AtMostOneMessages(odds, self._at_least)
        return CountMessages(odds, self._at_least, self._at_most)

    def worth(self, costs: Tensor) -> Tensor | None:
        return None if self._costs is None else costs.index_select(0, self._costs)

    def collect(self, messages: Tensor) -> tuple[Tensor, Tensor]:
        """The messages, less those to given facts, and their sum ``[atoms, B]`` for each atom."""
        messages = messages if self._not_given is None else messages * self._not_given
        total = self._scatter(messages.flatten(0, 1))
        if self._signed:
            total = torch.sub(*total[1:].unflatten(0, (self.atoms, 2)).unbind(1))
        return messages, total


def _one_of_odds(log_probabilities: Tensor) -> Tensor:
    return log_probabilities - (sum_of_others(log_probabilities.exp(), 1) + 1e-30).log()


def _both_signs(odds: Tensor) -> Tensor:
    """From the log-odds of atoms to those of their literals."""
    return torch.stack([odds, -odds], 1).flatten(0, 1)


def _sum(terms: Iterable[Tensor]) -> Tensor:
    terms = iter(terms)
    return sum(terms, next(terms))


def _cheaper_side(table: CountTable) -> CountTable:
    """Count the false literals instead, if fewer of them are needed to tell."""
    width, low, high = table.literals.shape[1], table.at_least, table.at_most
    if (low if high is None else high) <= max(width - (low or high or 0), 1):
        return table
    bounds = {
        "at_least": 0 if high is None else width - high,
        "at_most": width - low if low else None,
    }
    return replace(table, literals=table.literals ^ 1, **bounds)  # type: ignore[arg-type]


def _kind(table: CountTable) -> tuple[int, ...]:
    return table.cost is None, *table_kind(table)


def _runs(tables: Iterable[CountTable]) -> Iterator[list[CountTable]]:
    """Neighbours of one kind together, up to the size of a block."""
    for _, alike in itertools.groupby(tables, _kind):
        run, literals = [], 0
        for table in alike:
            if literals >= _BLOCK_LITERALS:
                yield run
                run, literals = [], 0
            run.append(table)
            literals += table.literals.size
        yield run
