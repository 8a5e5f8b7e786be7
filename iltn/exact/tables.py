"""Sparse tables of states, and the join of two of them.

A table stands for some of the variables and rules. A state says all that the rest needs to know
about them: the values of the variables that they share with it, and how far each count has got.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..logic.constraints.literals import Indices, Mask, run_starts

#: Pairs of states are tried this many at a time.
CHUNK = 1 << 19
#: What a reified count adds to its column, in units of ``Count.unit``, once its truth is known.
HOLDS, FAILS = 1, 2


class Count(NamedTuple):
    """A sum that must lie from ``low`` to ``high``. If reified, one leaf says whether it does."""

    low: int
    high: int
    #: The most that it can come to.
    most: int
    reified: bool

    @property
    def unit(self) -> int:
        return 2 * self.most + 3

    @property
    def states(self) -> int:
        """About how many partial sums have to be told apart."""
        needed = self.low if self.high >= self.most else self.high
        return max(min(needed, self.most - self.low + (self.high < self.most)), 1) + 1

    def settled(self, largest: int, rest: int) -> Indices:
        """For each partial sum, with up to ``rest`` to come, one that ends alike, or else -1."""
        truth, sums = np.divmod(np.arange(largest + 1, dtype=np.int32), self.unit)
        holds = (sums >= self.low) & (sums + rest <= self.high)
        fails = (sums > self.high) | (sums + rest < self.low)
        sums[holds] = self.low
        if not self.reified:
            return np.where(fails, -1, sums)
        sums[fails] = self.high + 1
        clash = (holds & (truth == FAILS)) | (fails & (truth == HOLDS))
        return np.where(clash, -1, sums + truth * self.unit)


class Column(NamedTuple):
    """One column of a join: its place on each side, or -1, and whether the result keeps it."""

    left: int
    right: int
    kept: bool
    counted: Count | None = None
    rest: int = 0


class Filter(NamedTuple):
    """A hard rule on some of a join's columns, by which impossible states go early."""

    columns: tuple[int, ...]
    allowed: Mask


class Join(NamedTuple):
    """An edge pairs a state of each side and leads to a state of the result, by which they are
    sorted."""

    left: Indices
    right: Indices
    result: Indices
    #: How many states the two sides and the result have.
    sizes: tuple[int, int, int]


class Memo:
    """Makes equal arrays one object, so that work on them is done once, and found by their ids.

    Rules repeat, so a chain of a thousand steps needs only a few different joins.
    """

    def __init__(self) -> None:
        self._arrays: dict[Hashable, Any] = {}
        self._results: dict[Hashable, Any] = {}

    def shared[Array: NDArray[Any]](self, array: Array) -> Array:
        # A large one is unlikely to come again, and its key would double its memory.
        content = array.tobytes() if array.size < 1 << 18 else id(array)
        same: Array = self._arrays.setdefault((array.shape, array.dtype, content), array)
        return same

    def once[Result](self, key: Hashable, work: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = work()
        result: Result = self._results[key]
        return result

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Forget what is worked out in here if that fails, so that its memory is freed."""
        before = dict(self._arrays), dict(self._results)
        try:
            yield
        except Exception:
            self._arrays, self._results = before
            raise


def fingerprints(states: Indices) -> NDArray[np.int64]:
    """A 64-bit hash of each of ``states [columns, n]``, which stands in for it when sorting."""
    if not len(states):
        return np.zeros(states.shape[1], dtype=np.int64)
    hashes: NDArray[np.int64] = np.einsum("c,cn->n", _multipliers(len(states)), states)
    return hashes


def join(
    left: Indices,
    right: Indices,
    columns: tuple[Column, ...],
    filters: list[Filter],
    afford: Callable[[int, int], None],
) -> tuple[Indices, Join]:
    """The states ``[kept columns, n]`` that the compatible pairs of states lead to, and the edges.

    ``afford`` is told how many pairs will be tried and how many edges there are so far.
    """
    largest = left.max(1, initial=0), right.max(1, initial=0)
    settled = {
        column: column.counted.settled(
            int(largest[0][column.left]) + (column.right >= 0 and int(largest[1][column.right])),
            column.rest,
        )
        for column in columns
        if column.counted and column.left >= 0 and (column.right >= 0 or not column.kept)
    }

    def values(column: Column, lefts: Indices, rights: Indices) -> Indices:
        side, place, rows = (
            (right, column.right, rights) if column.left < 0 else (left, column.left, lefts)
        )
        own: Indices = side[place].take(rows)
        if column not in settled:
            return own
        sums = own + right[column.right].take(rights) if column.right >= 0 else own
        own = settled[column].take(sums)
        return own

    found, edges = [], 0
    for pairs, lefts, rights in _matches(left, right, columns, afford):
        for column in settled:
            if (possible := values(column, lefts, rights) >= 0).all():
                continue
            lefts, rights = lefts[possible], rights[possible]
        for places, allowed in filters:
            possible = allowed[tuple(values(columns[place], lefts, rights) for place in places)]
            lefts, rights = lefts[possible], rights[possible]
        found.append((lefts, rights))
        edges += len(lefts)
        afford(pairs, edges)
    lefts, rights = (np.concatenate(side) for side in zip(*found, strict=True))

    kept = [column for column in columns if column.kept]
    keys = np.zeros(edges, dtype=np.int64)
    for multiplier, column in zip(_multipliers(len(kept)), kept, strict=True):
        keys += multiplier * values(column, lefts, rights)
    order = keys.argsort(kind="stable")
    lefts, rights, keys = lefts[order], rights[order], keys[order]
    first = np.ones(edges, dtype=bool)
    first[1:] = keys[1:] != keys[:-1]
    examples = lefts[first], rights[first]
    states = np.empty((len(kept), len(examples[0])), dtype=np.int32)
    for place, column in enumerate(kept):
        states[place] = values(column, *examples)
    sizes = left.shape[1], right.shape[1], states.shape[1]
    return states, Join(lefts, rights, first.cumsum(dtype=np.int32) - 1, sizes)


def _matches(
    left: Indices, right: Indices, columns: tuple[Column, ...], afford: Callable[[int, int], None]
) -> Iterator[tuple[int, Indices, Indices]]:
    """The pairs that agree on shared variables and complete exact counts, with how many in all."""
    wanted, offered = [], []
    for column in columns:
        if column.left < 0 or column.right < 0:
            continue
        if (count := column.counted) is None:
            wanted.append(left[column.left])
        elif count.low == count.high and not (column.kept or count.reified):
            wanted.append(count.low - left[column.left])
        else:
            continue
        offered.append(right[column.right])
    asked, keys = (
        fingerprints(np.stack(rows) if rows else states[:0])
        for rows, states in ((wanted, left), (offered, right))
    )
    order = keys.argsort(kind="stable").astype(np.int32)
    keys = keys[order]
    first = keys.searchsorted(asked)
    partners = keys.searchsorted(asked, "right") - first
    pairs = int(partners.sum())
    afford(pairs, 0)
    cuts = partners.cumsum().searchsorted(range(CHUNK, pairs, CHUNK)).tolist()
    for start, stop in zip([0, *cuts], [*cuts, len(asked)], strict=True):
        counts = partners[start:stop]
        lefts = np.arange(start, stop, dtype=np.int32).repeat(counts)
        places = (first[start:stop] - run_starts(counts)).repeat(counts) + np.arange(len(lefts))
        yield pairs, lefts, order[places]


@functools.lru_cache(maxsize=256)
def _multipliers(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(-(2**63), 2**63, count) | 1
