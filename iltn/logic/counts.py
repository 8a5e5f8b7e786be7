"""Bounds on how many literals of a group hold: clauses, exclusions, all-different, cardinality."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .constraint import Constraint, Instance, Signature
from .modes import looking_is_free
from .semiring import LOG, PROBABILITY, Semiring, log_odds

if TYPE_CHECKING:
    from .semantics import Semantics


class Counts(Constraint):
    """In each group of literals, between ``at_least`` and ``at_most`` hold.

    >>> rule = Counts(Signature("label", (3,)), [[1, 2], [-1, 3]], at_least=1)
    >>> rule.holds(torch.tensor([[True, False, False]]), ())
    tensor([[ True, False]])

    A group's truth is the probability that it holds when atoms are independent. Semantics other
    than the product use their own operators for "at least one" (a disjunction) and for "at most
    one" (no two, pair by pair).

    Args:
        signature: The predicate that is constrained.
        groups: Literals as DIMACS writes them: ``i + 1`` for the atom at flat index ``i``, and
            ``-(i + 1)`` for its negation.
        at_least: The lower bound.
        at_most: The upper bound, if there is one.
    """

    _padded: Tensor

    def __init__(
        self,
        signature: Signature,
        groups: Iterable[Sequence[int]],
        at_least: int = 0,
        at_most: int | None = None,
    ) -> None:
        super().__init__(signature)
        if at_least < 0 or (at_most is not None and at_most < at_least):
            raise ValueError(f"expected 0 <= at_least <= at_most, got {at_least} and {at_most}")
        self.at_least, self.at_most = at_least, at_most
        self.groups = [list(map(operator.index, group)) for group in groups]
        atoms = signature.atoms
        signed = np.fromiter(itertools.chain.from_iterable(self.groups), dtype=np.int64)
        if (unknown := (signed == 0) | (abs(signed) > atoms)).any():
            raise ValueError(
                f"literal {signed[unknown][0]} is no atom of {signature.name}: "
                f"literals run from 1 to {atoms}, with a minus sign for negation"
            )
        # Atoms come first, then their negations, then one literal that never holds, for padding.
        literals = np.where(signed > 0, signed - 1, atoms - signed - 1)
        lengths = np.array([len(group) for group in self.groups], dtype=np.int64)
        starts = lengths.cumsum() - lengths
        # Groups of like length share a table, so one long group does not widen all the others.
        classes = np.searchsorted(2 * 4 ** np.arange(16), lengths)
        tables = []
        for members in (np.flatnonzero(classes == kind) for kind in np.unique(classes)):
            slots = np.arange(max(lengths[members].max(), 1))[:, None]
            places = np.where(slots < lengths[members], starts[members] + slots, len(literals))
            tables.append(np.append(literals, 2 * atoms)[places])
        tables = tables or [np.empty((1, 0), dtype=np.int64)]
        self._table_shapes = [table.shape for table in tables]
        self.literals, self.lengths = literals, lengths
        padded = np.concatenate([table.ravel() for table in tables])
        self._ragged = len(padded) > len(literals)
        self._atoms_only = bool((padded < atoms).all())
        #: The group that each ground constraint is.
        self.order: list[int] = classes.argsort(kind="stable").tolist()
        self.register_buffer("_padded", torch.from_numpy(padded), persistent=False)

    @property
    def is_clauses(self) -> bool:
        """Whether each group says "at least one" and no more."""
        return self.at_least == 1 and self.at_most is None

    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        if self.is_clauses and semantics.name == "product":
            falses = self._tables(1 - truths, truths, 1.0)
            return 1 - _joined([_fold(torch.mul, false) for false in falses])
        trues = self._tables(truths, 1 - truths, 0.0)
        if semantics.name != "product" and (self.is_clauses or self.at_most == 1):
            found = [_fold(semantics.disjoin, true) for true in trues if self.at_least]
            return _joined([*found, *(self._no_two(trues, semantics) if self.at_most else ())])
        return _joined([self._chance(true, 1 - true, PROBABILITY) for true in trues])

    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        falses = self._tables(log_false, log_true, 0.0)
        if self.is_clauses and looking_is_free(log_true):
            # Much quicker, and as exact unless some clause's probability underflows.
            fails = _joined([false.sum(0) for false in falses])
            if fails.numel() and fails.detach().amax() < -1e-15:
                return fails.expm1().neg().log()
        tables = zip(self._tables(log_true, log_false, -math.inf), falses, strict=True)
        return _joined([self._log_chance(true, false) for true, false in tables]).clamp(max=0)

    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        counts = [true.sum(0, dtype=torch.int32) for true in self._tables(atoms, ~atoms, False)]
        return self._allows(_joined(counts))

    def describe(self, ground: int) -> str:
        names = (
            ("~" if literal < 0 else "") + self.signature.atom_name(abs(literal) - 1)
            for literal in self.groups[self.order[ground]]
        )
        return "{" + ", ".join(names) + "}"

    def messages(self, truths: Tensor, instance: Instance) -> Tensor:
        pushes = []
        for true in self._tables(truths, 1 - truths, 0.0):
            before = torch.stack(list(self._tallies(true, 1 - true, PROBABILITY))[:-1])
            after = list(self._tallies(true.flip(0), 1 - true.flip(0), PROBABILITY))[-2::-1]
            tally = torch.arange(before.shape[1], device=truths.device)
            allowed = torch.stack([self._allows(tally[:, None] + tally + own) for own in (1, 0)])
            others = torch.einsum("oij,sjgb->osigb", allowed.to(true.dtype), torch.stack(after))
            pushes.append(log_odds(*(others * before).sum(2)).flatten(0, 1))
        atoms = self.signature.atoms
        total = truths.new_zeros(2 * atoms + 1, len(truths))
        total = total.index_add(0, self._padded, torch.cat(pushes))
        return (total[:atoms] - total[atoms:-1]).T.reshape(truths.shape)

    def _tables(self, positive: Tensor, negative: Tensor, padding: float) -> list[Tensor]:
        """Each literal's value, in tables ``[slots, groups, B]``."""
        batch, atoms = len(positive), self.signature.atoms
        values = positive.reshape(batch, atoms).T
        if self._atoms_only:
            values = values.contiguous()
        else:
            last = positive.new_full((1, batch), padding)
            values = torch.cat([values, negative.reshape(batch, atoms).T, last])
        return [values.index_select(0, flat).view(*shape, batch) for flat, shape in self._indices()]

    def _indices(self) -> list[tuple[Tensor, tuple[int, ...]]]:
        """Each table's literals, flattened, and its shape."""
        shapes = self._table_shapes
        parts = [self._padded]
        if len(shapes) > 1:
            parts = list(parts[0].split([math.prod(shape) for shape in shapes]))
        return list(zip(parts, shapes, strict=True))

    def _allows(self, count: Tensor) -> Tensor:
        if self.at_least == self.at_most:
            return count == self.at_least
        enough = count >= self.at_least
        return enough if self.at_most is None else enough & (count <= self.at_most)

    def _tallies(self, true: Tensor, false: Tensor, ring: Semiring) -> Iterator[Tensor]:
        """The weight ``[tally, groups, B]`` of each tally so far, before each slot and at the end.

        With no upper bound, the last tally stands for "enough".
        """
        top = min(self.at_least if self.at_most is None else self.at_most, len(true) + 1)
        rows = (0, 0, 0, 0)
        tallies = pad(torch.full_like(true[:1], ring.one), (*rows, 0, top), value=ring.zero)
        yield tallies
        for holds, fails in zip(true.unbind(), false.unbind(), strict=True):
            raised = pad(ring.times(tallies[:-1], holds), (*rows, 1, 0), value=ring.zero)
            kept = ring.times(tallies, fails)
            if self.at_most is None:
                kept = torch.cat([kept[:-1], tallies[-1:]])
            tallies = ring.plus(kept, raised)
            yield tallies

    def _chance(self, true: Tensor, false: Tensor, ring: Semiring) -> Tensor:
        *_, tallies = self._tallies(true, false, ring)
        return ring.total(tallies[min(self.at_least, len(tallies) - 1) :], 0)

    def _log_chance(self, true: Tensor, false: Tensor) -> Tensor:
        if not self.is_clauses and self.at_most != 1:
            return self._chance(true, false, LOG)
        # The common kinds need no scan: add up the ways by which literal is the first to hold.
        ways = true + pad(false[:-1].cumsum(0), (0, 0, 0, 0, 1, 0))
        if self.at_most == 1:
            ways = ways + pad(false[1:].flip(0).cumsum(0).flip(0), (0, 0, 0, 0, 0, 1))
        if self.at_least == 0:
            ways = torch.cat([ways, false.sum(0, keepdim=True)])
        return LOG.total(ways, 0)

    def _no_two(self, trues: list[Tensor], semantics: Semantics) -> Iterator[Tensor]:
        for true, (flat, shape) in zip(trues, self._indices(), strict=True):
            first, second = torch.triu_indices(len(true), len(true), 1, device=true.device)
            both = semantics.conjoin(true.index_select(0, first), true.index_select(0, second))
            pairs = (1 - both).flatten(0, 1)
            if self._ragged:
                # Pairs with padding always hold, and would dilute the mean.
                real = flat.view(shape)[second] < 2 * self.signature.atoms
                pairs = pairs[real.flatten()]
            yield pairs


def _joined(tables: list[Tensor]) -> Tensor:
    """``[B, groups]``, table after table."""
    return (tables[0] if len(tables) == 1 else torch.cat(tables)).T


def _fold(join: Callable[[Tensor, Tensor], Tensor], values: Tensor) -> Tensor:
    """Reduce the first axis with an associative operator, by halves while it is long."""
    while len(values) > 4:
        half = len(values) // 2
        first, second, odd = values.split([half, half, len(values) - 2 * half])
        values = torch.cat([join(first, second), odd]) if len(odd) else join(first, second)
    return functools.reduce(join, values.unbind())
