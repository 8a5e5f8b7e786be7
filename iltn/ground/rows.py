"""Putting rows of literals together, where a literal may count in some samples only."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..logic.constraints.literals import TRUE, LiteralRows, Literals, Ragged, run_starts
from .builder import Builder


class Switched(NamedTuple):
    """Rows in which each literal counts only in the samples in which its switch holds."""

    rows: Ragged
    #: A given literal, or a constant, for each of the rows' literals.
    switches: Literals

    def plain(self, builder: Builder) -> Ragged:
        """The rows, with a gate for each literal and its switch."""
        both = np.stack([self.switches, self.rows.literals], 1)
        return Ragged(builder.gate(both, 2), self.rows.lengths)


#: For each row one literal, or any number.
Column = Literals | Ragged | Switched


def side_by_side(columns: Sequence[Literals | Ragged], count: int) -> LiteralRows:
    """Rows made of all that each column has for them."""
    if len(columns) == 1 and isinstance(columns[0], Ragged):
        return columns[0]
    if not any(isinstance(column, Ragged) for column in columns):
        return np.stack(columns, 1) if columns else np.empty((count, 0), dtype=np.int32)
    parts = list(map(as_ragged, columns))
    lengths = np.sum([part.lengths for part in parts], 0)
    literals, starts = np.empty(lengths.sum(), dtype=np.int32), run_starts(lengths)
    for part in parts:
        shifts = np.repeat(starts - run_starts(part.lengths), part.lengths)
        literals[shifts + np.arange(len(shifts))] = part.literals
        starts += part.lengths
    return Ragged(literals, lengths)


def as_ragged(rows: LiteralRows) -> Ragged:
    """A table, or one column, as ragged rows."""
    if isinstance(rows, Ragged):
        return rows
    return Ragged(rows.ravel(), np.full(len(rows), rows.shape[1] if rows.ndim > 1 else 1))


def disjunctions(columns: Sequence[Column], count: int, builder: Builder) -> LiteralRows:
    """The columns side by side, as clauses that are as simple in each sample as they would be in a
    batch of that sample alone: with no literal twice, and true where one meets its negation."""
    plain = [c.rows if isinstance(c, Switched) else c for c in columns]
    rows = side_by_side(plain, count)
    if not any(isinstance(column, Switched) for column in columns):
        return rows
    each = [
        Ragged(column.switches, part.lengths)
        if isinstance(column, Switched)
        else Ragged(np.full_like(part.literals, TRUE), part.lengths)
        for column, part in zip(columns, map(as_ragged, plain), strict=True)
    ]
    switches = as_ragged(side_by_side(each, count)).literals
    return _merged(Switched(as_ragged(rows), switches), builder).plain(builder)


def _merged(clauses: Switched, builder: Builder) -> Switched:
    (literals, lengths), switches = clauses
    row = np.repeat(np.arange(len(lengths)), lengths)
    keys, which = np.unique((row << 32) + literals - TRUE, return_inverse=True)
    opposed = np.flatnonzero(keys[:-1] ^ 1 == keys[1:])
    if len(keys) == len(literals) and not len(opposed):
        return clauses
    truths = builder.truths(switches)
    index, pairs = (torch.from_numpy(places).to(truths.device) for places in (which, opposed))
    on = truths.new_zeros(len(keys), truths.shape[1]).index_add(0, index, truths).clamp(max=1)
    switches = builder.given(torch.cat([on, on[pairs] * on[pairs + 1]]))
    row = np.concatenate([keys, keys[opposed]]) >> 32
    literals = np.concatenate([(keys & 0xFFFFFFFF) + TRUE, np.full(len(opposed), TRUE)])
    order = row.argsort(kind="stable")
    return Switched(
        Ragged(literals[order], np.bincount(row, minlength=len(lengths))), switches[order]
    )


def by_cases(literals: Literals, builder: Builder) -> Switched:
    """From a literal ``[rows, B]`` for each sample, rows in which each sample has just its own."""
    ordered = np.sort(literals, 1)
    row, place = np.nonzero(np.diff(ordered, axis=1, prepend=TRUE - 1))
    cases = ordered[row, place]
    switches = builder.given(torch.from_numpy(literals[row] == cases[:, None]))
    return Switched(Ragged(cases, np.bincount(row)), switches)
