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
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from ..algebra.semiring import LOG, PROBABILITY, Semiring
from ..algebra.tally import Tally
from ..devices import default_device
from ..modes import looking_is_free
from .cardinality import PartialAssignment
from .constraint import Constraint, Instance, Signature
from .literals import Decomposition, Literals, Ragged, from_dimacs

if TYPE_CHECKING:
    from ..algebra.semantics import Semantics

#: A group of up to this many literals is quicker one literal at a time than as a tree.
_SHORT = 32


class Counts(Constraint):
    """In each group of literals, between ``at_least`` and ``at_most`` hold.

    >>> rule = Counts(Signature("label", (3,)), [[1, 2], [-1, 3]], at_least=1)
    >>> rule.holds(torch.tensor([[True, False, False]]), ())
    tensor([[ True, False]])

    A group's truth is the probability that it holds when variables are independent. Semantics
    other than the product use their own operators for "at least one" (a disjunction) and for "at
    most one" (no two, pair by pair).

    Args:
        signature: The predicate that is constrained.
        groups: Literals as DIMACS writes them: ``i + 1`` for the atom at flat index ``i``, and
            ``-(i + 1)`` for its negation.
        at_least: The lower bound.
        at_most: The upper bound, if there is one.
    """

    _padded: Tensor
    _contributions: Tensor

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
        self.literals = from_dimacs(signed)
        # Values are read from the atoms, then their negations, and then one row for padding.
        literals = PartialAssignment.rows_of(self.literals, atoms)
        lengths = np.array([len(group) for group in self.groups], dtype=np.int64)
        starts = lengths.cumsum() - lengths
        # Groups of like length share a table, so one long group does not widen all the others.
        classes = np.searchsorted(2 * 4 ** np.arange(16), lengths)
        tables = []
        for members in (np.flatnonzero(classes == kind) for kind in np.unique(classes)):
            slots = np.arange(max(int(lengths[members].max()), 1))[:, None]
            places = np.where(slots < lengths[members], starts[members] + slots, len(literals))
            tables.append(np.append(literals, 2 * atoms)[places])
        tables = tables or [np.empty((1, 0), dtype=np.int64)]
        self._table_shapes = [table.shape for table in tables]
        self.lengths = lengths
        padded = np.concatenate([table.ravel() for table in tables])
        self._ragged = len(padded) > len(literals)
        self._atoms_only = bool((padded < atoms).all())
        #: The group that each ground constraint is.
        self.order: list[int] = classes.argsort(kind="stable").tolist()
        # Whether some group has two literals of one variable, which are then not independent.
        self._has_repeats = self._finds_repeats()
        constants = {"_padded": padded}
        if self._has_repeats:
            constants["_contributions"] = np.concatenate([self._by_variable(t) for t in tables])
            self._most_added = int(constants["_contributions"][:, 1:].max())
        for name, array in constants.items():
            self.register_buffer(name, torch.from_numpy(array).to(default_device()), False)

    def _finds_repeats(self) -> bool:
        atoms = self.signature.atoms
        variables = (self.literals >> 1) // (self._values if self.signature.one_of else 1)
        groups = np.repeat(np.arange(len(self.lengths)), self.lengths)
        return bool((np.diff(np.sort(groups * atoms + variables)) == 0).any())

    @property
    def _values(self) -> int:
        return self.signature.shape[-1] if self.signature.one_of else 2

    def _by_variable(self, table: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each slot, a variable and then what each of its values adds to the group's count.

        A variable's first slot in a group takes all its literals, and the others stay empty.
        """
        atoms, values = self.signature.atoms, self._values
        contributions = np.zeros((*table.shape, 1 + values), dtype=np.int64)
        contributions[..., 0] = -1
        first: dict[tuple[int, int], int] = {}
        for slot, group in np.argwhere(table < 2 * atoms).tolist():
            negated, atom = divmod(int(table[slot, group]), atoms)
            variable, value = divmod(atom, values) if self.signature.one_of else (atom, 1)
            row = contributions[first.setdefault((group, variable), slot), group]
            row[0] = variable
            row[1:] += (np.arange(values) == value) != negated
        return contributions.reshape(-1, 1 + values)

    @property
    def is_clauses(self) -> bool:
        """Whether each group says "at least one" and no more."""
        return self.at_least == 1 and self.at_most is None

    @override
    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        if "product" not in semantics.laws and (self.is_clauses or self.at_most == 1):
            trues = self._tables(truths, 1 - truths, 0.0)
            found = [_fold(semantics.disjoin, true) for true in trues if self.at_least]
            return _joined([*found, *(self._no_two(trues, semantics) if self.at_most else ())])
        if self.is_clauses and not self._has_repeats:
            falses = self._tables(1 - truths, truths, 1.0)
            return 1 - _joined([_fold(torch.mul, false) for false in falses])
        if self.at_most == 1 and not self._has_repeats and self._table_shapes[-1][0] <= _SHORT:
            trues = self._tables(truths, 1 - truths, 0.0)
            return _joined([self._at_most_one(true) for true in trues])
        return self._probabilities(truths, 1 - truths, PROBABILITY).clamp(max=1)

    @override
    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        if self._has_repeats or not (self.is_clauses or self.at_most == 1):
            return self._probabilities(log_true, log_false, LOG).clamp(max=0)
        falses = self._tables(log_false, log_true, 0.0)
        if self.is_clauses and looking_is_free(log_true):
            # One minus the chance that all literals fail: quicker, and exact unless it rounds to 0.
            fails = _joined([false.sum(0) for false in falses])
            if fails.numel() and fails.detach().amax() < -1e-15:
                return fails.expm1().neg().log()
        tables = zip(self._tables(log_true, log_false, -math.inf), falses, strict=True)
        return _joined([self._log_first(true, false) for true, false in tables]).clamp(max=0)

    @override
    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        counts = [true.sum(0, dtype=torch.int32) for true in self._tables(atoms, ~atoms, False)]
        return self._allows(_joined(counts))

    @override
    def describe(self, ground: int) -> str:
        names = (
            ("~" if literal < 0 else "") + self.signature.atom_name(abs(literal) - 1)
            for literal in self.groups[self.order[ground]]
        )
        return "{" + ", ".join(names) + "}"

    @override
    def decompose(self, atoms: Literals, into: Decomposition, instance: Instance) -> bool:
        rows = Ragged(self.literals + atoms.flat[0], self.lengths)
        into.require(rows, self.at_least, self.at_most, binding={"number": np.argsort(self.order)})
        return True

    def _tables(self, positive: Tensor, negative: Tensor, padding: float) -> list[Tensor]:
        """Each literal's value, in tables ``[slots, groups, B]``."""
        batch, atoms = positive.shape[0], self.signature.atoms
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

    def _members(self, true: Tensor, false: Tensor, ring: Semiring) -> list[Tensor]:
        """The weight with which each slot counts 0, 1, ...: ``[slots, counts, groups, B]``."""
        if not self._has_repeats:
            sides = self._tables(false, true, ring.one), self._tables(true, false, ring.zero)
            return [torch.stack(pair, 1) for pair in zip(*sides, strict=True)]
        weights = true if self.signature.one_of else torch.stack([false, true], -1)
        weights = weights.reshape(true.shape[0], -1, self._values).permute(1, 2, 0)
        nothing = torch.full_like(weights[:1], ring.zero)
        nothing[:, 0] = ring.one  # What an empty slot reads.
        chosen = torch.cat([nothing, weights]).index_select(0, self._contributions[:, 0] + 1)
        counts = torch.arange(self._most_added + 1, device=true.device)[:, None]
        hits = (self._contributions[:, None, 1:] == counts)[..., None]
        members = ring.total(torch.where(hits, chosen[:, None], ring.zero), 2)
        shapes = self._table_shapes
        parts = members.split([math.prod(shape) for shape in shapes])
        return [
            p.unflatten(0, shape).transpose(1, 2) for p, shape in zip(parts, shapes, strict=True)
        ]

    def _tally(self, members: Tensor, ring: Semiring) -> tuple[Tally, int]:
        """The sums that matter, and their number. With no upper bound the last means "enough"."""
        beyond = members.shape[0] * (members.shape[1] - 1) + 1
        top = min(self.at_least if self.at_most is None else self.at_most, beyond)
        return Tally(members, top, self.at_most is None, ring), top + 1

    def _probabilities(self, true: Tensor, false: Tensor, ring: Semiring) -> Tensor:
        tallies = [self._tally(members, ring) for members in self._members(true, false, ring)]
        return _joined([ring.total(t.sums[min(self.at_least, n - 1) :], 0) for t, n in tallies])

    def _at_most_one(self, true: Tensor) -> Tensor:
        """The commonest count needs only two running products."""
        (one, *trues), (none, *falses) = true.unbind(), (1 - true).unbind()
        for holds, fails in zip(trues, falses, strict=True):
            one, none = torch.addcmul(one * fails, none, holds), none * fails
        return one if self.at_least else one + none

    def _log_first(self, true: Tensor, false: Tensor) -> Tensor:
        """A clause or an "at most one", as a sum over which literal is the first to hold."""
        nothing = torch.zeros_like(false[:1])
        ways = true + torch.cat([nothing, false[:-1].cumsum(0)])
        if self.at_most == 1:
            ways = ways + torch.cat([false[1:].flip(0).cumsum(0).flip(0), nothing])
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
