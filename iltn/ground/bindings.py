"""Bindings of variables as the rows of a table, which joins extend and conditions narrow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ..logic.constraints.literals import Indices, Literals, Mask, run_starts


@dataclass(frozen=True, eq=False)
class Binder:
    """A variable as one quantifier binds it, or several that are paired."""

    names: tuple[str, ...]
    size: int

    def column(self, positions: Indices) -> Indices:
        """Positions in the narrowest type that holds them, since a rule may have millions."""
        return positions.astype(np.min_scalar_type(-self.size - 1), copy=False)


#: The binder that each name of a variable stands for.
Scope = Mapping[str, Binder]


@dataclass(frozen=True)
class Bindings:
    """Distinct rows, with a column of positions for each binder that is bound so far."""

    count: int = 1
    columns: Mapping[Binder, Indices] = field(default_factory=dict)
    #: Columns of given literals. A row counts only in the samples in which all of its hold.
    conditions: tuple[Literals, ...] = ()
    #: ``[rows, B]``: where the guards hold, if not everywhere. Elsewhere terms may be undefined.
    active: Mask | None = None
    #: Within a quantifier, the row outside it that each row extends. It never falls.
    origin: Indices | None = None

    @property
    def by_name(self) -> dict[str, Indices]:
        return {name: column for binder, column in self.columns.items() for name in binder.names}

    def unbound(self, binders: Iterable[Binder]) -> list[Binder]:
        return [binder for binder in dict.fromkeys(binders) if binder not in self.columns]

    def equals(self, other: Bindings) -> bool:
        """Whether they have the same rows, under the same guards."""
        pairs = [(column, other.columns[binder]) for binder, column in self.columns.items()]
        return all(np.array_equal(*pair) for pair in [*pairs, (self.active, other.active)])  # type: ignore[arg-type]

    def nested(self) -> Bindings:
        """These rows, as the start of a quantifier within them."""
        return replace(self, conditions=(), origin=np.arange(self.count, dtype=np.int32))

    def take(self, rows: Indices) -> Bindings:
        return Bindings(
            len(rows),
            {binder: column[rows] for binder, column in self.columns.items()},
            tuple(column[rows] for column in self.conditions),
            None if self.active is None else self.active[rows],
            None if self.origin is None else self.origin[rows],
        )

    def extended(self, binders: Sequence[Binder]) -> Bindings:
        """Each row with every position of some more binders."""
        rows = self
        for binder in binders:
            column = np.tile(binder.column(np.arange(binder.size)), rows.count)
            rows = rows.take(np.arange(rows.count, dtype=np.int32).repeat(binder.size))
            rows = replace(rows, columns={**rows.columns, binder: column})
        return rows

    def distinct(self, binders: Iterable[Binder]) -> tuple[Bindings, Indices | slice]:
        """The distinct rows of those of the binders that are bound, and which each row equals."""
        kept = {binder: self.columns[binder] for binder in binders if binder in self.columns}
        if len(kept) == len(self.columns):
            return Bindings(self.count, self.columns, active=self.active), slice(None)
        which: Indices = np.zeros(self.count, dtype=np.int64)
        count = min(self.count, 1)
        for binder, column in kept.items():
            which, count = _ranks(which * binder.size + column, count * binder.size)
        examples = np.zeros(count, dtype=np.int64)
        examples[which] = np.arange(self.count)
        active = None
        if self.active is not None:
            active = np.zeros((count, self.active.shape[1]), dtype=bool)
            torch.from_numpy(active).index_add_(0, *map(torch.from_numpy, (which, self.active)))
        columns = {binder: column[examples] for binder, column in kept.items()}
        return Bindings(count, columns, active=active), which


@dataclass(frozen=True)
class Matches:
    """Where a condition may hold: each match is a row of ``keys`` with positions of new binders."""

    keys: Bindings
    #: In rising order.
    rows: Indices
    columns: Mapping[Binder, Indices]

    @classmethod
    def of(cls, keys: Bindings, binders: Sequence[Binder], places: Indices) -> Matches:
        """From places in a flattened table ``[keys, *binders]``."""
        columns = {}
        for binder in reversed(binders):
            places, positions = np.divmod(places, binder.size)
            columns[binder] = binder.column(positions)
        return cls(keys, places, dict(reversed(columns.items())))

    def counts(self, which: Indices | slice) -> Indices:
        """How many matches each row has, if ``which`` says its key."""
        return np.bincount(self.rows, minlength=self.keys.count)[which]

    def joined(self, rows: Bindings, which: Indices | slice) -> tuple[Bindings, Indices | slice]:
        """Each row with each of its matches, and the match that each new row is."""
        if isinstance(which, slice):
            old, match = self.rows, which
        else:
            counts = self.counts(which)
            old = np.repeat(np.arange(rows.count), counts)
            first = run_starts(self.counts(slice(None)))[which]
            match = np.arange(len(old)) + (first - run_starts(counts))[old]
        rows = rows.take(old)
        new = {binder: column[match] for binder, column in self.columns.items()}
        return replace(rows, columns={**rows.columns, **new}), match


def tuples(binders: Iterable[Binder]) -> int:
    """How many bindings some binders have together."""
    return math.prod(binder.size for binder in binders)


def _ranks(keys: Indices, limit: int) -> tuple[Indices, int]:
    """Each key's place among the distinct ones, and their number."""
    if limit > 8 * len(keys):
        found, ranks = np.unique(keys, return_inverse=True)
        return ranks, len(found)
    occurs = np.zeros(limit, dtype=bool)  # Far quicker than sorting.
    occurs[keys] = True
    return (occurs.cumsum() - 1)[keys], int(occurs.sum())
