"""Rows of literals in their simplest form: no constants, and nothing that always holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..logic.constraints.literals import (
    FALSE,
    TRUE,
    Bound,
    Indices,
    LiteralRows,
    Literals,
    Mask,
    Ragged,
    run_starts,
)
from .atoms import Atoms
from .deadline import check_time

#: Rows are worked on this many literals at a time, which bounds the memory of a large rule.
CHUNK = 1 << 20


class Simplified(NamedTuple):
    """Some of the rows, all of one width and with the same bounds. Those that cannot hold are
    empty clauses."""

    rows: Indices
    literals: Literals
    at_least: int
    at_most: int | None


def row_count(rows: LiteralRows) -> int:
    return len(rows.lengths if isinstance(rows, Ragged) else rows)


def simplified(
    rows: LiteralRows, at_least: Bound, at_most: Bound | None, atoms: Atoms
) -> Iterator[Simplified]:
    """The rows that may fail, in tables."""
    for places, table in _padded_chunks(rows):
        check_time()
        low, high = (
            bound[places].astype(np.int64) if np.ndim(bound) else np.full(len(table), bound)  # type: ignore[index]
            for bound in (at_least, table.shape[1] if at_most is None else at_most)
        )
        yield from _tables(places, table, low, high, atoms)


def _padded_chunks(rows: LiteralRows) -> Iterator[tuple[Indices, Literals]]:
    """Copies of the rows as tables. Those of like length go together, so padding stays small."""
    if isinstance(rows, Ragged):
        starts, classes = run_starts(rows.lengths), np.frexp(rows.lengths)[1]
        groups = [np.flatnonzero(classes == c) for c in np.flatnonzero(np.bincount(classes))]
    else:
        groups = [np.arange(len(rows), dtype=np.int32)]
    for group in groups:
        width = int(rows.lengths[group].max()) if isinstance(rows, Ragged) else rows.shape[1]
        step, slots = max(CHUNK // max(width, 1), 1), np.arange(width)
        for start in range(0, len(group), step):
            places = group[start : start + step]
            if isinstance(rows, Ragged):
                table = rows.literals.take(starts[places, None] + slots, mode="clip")
                table[slots >= rows.lengths[places, None]] = FALSE
            else:
                table = rows[start : start + step]
            yield places, table.astype(np.int32, order="C")


def _tables(
    places: Indices, table: Literals, low: Indices, high: Indices, atoms: Atoms
) -> Iterator[Simplified]:
    table.sort(1)
    # A true constant counts one, and so does a literal together with its negation.
    spent, pairs = table == TRUE, (table[:, :-1] ^ 1 == table[:, 1:]) & (table[:, :-1] >= 0)
    if spent.any() or pairs.any():
        spent[:, 1:] |= pairs
        certain = spent.sum(1)
        low, high = low - certain, high - certain
        spent[:, :-1] |= pairs
        _drop(table, spent)
    sizes = _sizes(table)
    # "Not all of them" is the clause of their negations.
    if (flipped := (low <= 0) & (high == sizes - 1) & (sizes > 0)).any():
        table[flipped] ^= table[flipped] >= 0
        low[flipped], high[flipped] = 1, sizes[flipped]
    repeats = (table[:, :-1] == table[:, 1:]) & (table[:, 1:] >= 0)
    if repeats.any():
        is_clause = (low == 1) & (high >= sizes)
        _drop(table, np.pad(repeats & is_clause[:, None], [(0, 0), (1, 0)]))
        repeats, sizes = repeats & ~is_clause[:, None], _sizes(table)
    least, most = _range(table, sizes, repeats, atoms)
    never = (low > most) | (high < least) | (low > high)
    if never.any():
        sizes[never], low[never], high[never] = 0, 1, 0
    may_fail = np.flatnonzero(never | (low > least) | (high < most))
    radix = table.shape[1] + 2
    kinds = ((sizes * radix + low.clip(0)) * radix + np.minimum(high, sizes))[may_fail]
    if len(kinds) and kinds.min() < kinds.max():
        order = kinds.argsort(kind="stable")
        may_fail, kinds = may_fail[order], kinds[order]
    cuts = np.flatnonzero(kinds[1:] != kinds[:-1]) + 1
    for rows in np.split(may_fail, cuts) if len(kinds) else ():
        size, at_least, at_most = (int(column[rows[0]]) for column in (sizes, low, high))
        literals = table[rows, table.shape[1] - size :]
        yield Simplified(
            places[rows], literals, max(at_least, 0), at_most if at_most < size else None
        )


def _sizes(table: Literals) -> Indices:
    if not table.size or table[:, 0].min() >= 0:
        return np.full(len(table), table.shape[1])
    sizes: Indices = (table >= 0).sum(1)
    return sizes


def _drop(table: Literals, where: Mask) -> None:
    table[where] = FALSE
    table.sort(1)


def _range(table: Literals, sizes: Indices, repeats: Mask, atoms: Atoms) -> tuple[Indices, Indices]:
    """Bounds on each row's count, given that a one-of variable has exactly one value."""
    least, most = np.zeros_like(sizes), sizes.copy()
    if not any(block.values for block in atoms.blocks) or table.shape[1] < 2:
        return least, most
    variable, values = atoms.variables(table.clip(0) >> 1)
    same = (variable[:, :-1] == variable[:, 1:]) & (table[:, :-1] >= 0)
    rows = np.flatnonzero(same.any(1) & ~repeats.any(1))
    if len(rows):
        starts = np.flatnonzero(~np.pad(same[rows], [(0, 0), (1, 0)]))
        literals, row, values = table[rows].ravel(), starts // table.shape[1], values[rows].ravel()
        positive, negative = (
            np.add.reduceat((literals >= 0) & (literals & 1 == side), starts, dtype=np.int64)
            for side in (0, 1)
        )
        whole = np.where(values[starts] > 1, values[starts], -1)
        lowest = np.where(negative > 0, negative - 1, positive == whole)
        highest = negative + (positive > 0) - (negative == whole)
        least[rows], most[rows] = np.bincount(row, lowest), np.bincount(row, highest)
    return least, most
