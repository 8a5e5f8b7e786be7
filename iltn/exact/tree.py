"""Joining the leaves, two tables at a time, until one state is left."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..logic.constraints.literals import Indices
from .budget import Budget, OverBudget
from .leaves import Leaf, Leaves
from .tables import Column, Filter, Join, fingerprints, join
from .variables import Scope

# A table picks its partner among this many of the next smallest.
_PARTNERS = 6
# Filters are looked for only in joins of more pairs than this.
_FEW_PAIRS = 32
_NOTHING = np.zeros((0, 1), dtype=np.int32)


@dataclass(eq=False, slots=True)
class Table:
    """A leaf, or the join of two tables."""

    #: For each column: how many of its leaves are inside, and the most that they add to a count.
    columns: dict[int, tuple[int, int]]
    #: ``[columns, states]``
    states: Indices
    leaf: Leaf | None = None
    join: Join | None = None
    sides: tuple[Table, ...] = ()
    depth: int = 0
    #: The leaves of its given columns, which have yet to be joined to it.
    given: tuple[Leaf, ...] = ()

    @property
    def size(self) -> int:
        return int(self.states.shape[1])


class Tree:
    """The joins of some leaves in one order. ``tables`` has each after its sides, the root last."""

    def __init__(self, leaves: Leaves, budget: Budget, most_edges: int) -> None:
        self.leaves, self.tables, self.edges = leaves, list[Table](), 0
        self._budget, self._most_edges = budget, most_edges
        self._uses = Counter(
            column
            for leaf in leaves.leaves
            for one in (leaf, *leaf.given)
            for column in one.columns
        )
        self._filters: dict[tuple[int, int], list[Scope]] = defaultdict(list)
        for scope in leaves.allowed:
            for pair in itertools.permutations(scope, 2):
                self._filters[pair[0], pair[1]].append(scope)

    def eliminate(self, order: list[int]) -> None:
        """Bucket elimination: join the tables that have a column, one column after another."""
        rank = {column: place for place, column in enumerate(order)}
        buckets: list[list[Table]] = [[] for _ in range(len(order) + 1)]

        def file(table: Table) -> None:
            first = min([rank.get(one, len(order)) for one in table.columns], default=len(order))
            buckets[first].append(table if first < len(order) else self._with_given(table))

        for leaf in self.leaves.leaves:
            file(self._summed(self._leaf(leaf)))
        for place, bucket in enumerate(buckets[:-1]):
            self._budget.report(place / len(order))
            if bucket:
                file(self._merged(bucket))
        self._merged(buckets[-1])

    def sweep(self, order: list[Leaf]) -> None:
        """Join each leaf to all those before it, as in building an ordered decision diagram."""
        tables = (self._summed(self._leaf(leaf)) for leaf in order)
        joined = next(tables)
        for place, table in enumerate(tables):
            self._budget.report(place / len(order))
            joined = self._pair(joined, table)

    def _leaf(self, leaf: Leaf) -> Table:
        counts, states = self.leaves.counts, leaf.states
        largest = self.leaves.memo.once(
            ("max", id(states)), lambda: states.max(1, initial=0).tolist()
        )
        columns = {
            column: (1, most if column < 0 and most < counts[~column].unit else 0)
            for column, most in zip(leaf.columns, largest, strict=True)
        }
        self.tables.append(Table(columns, states, leaf, given=leaf.given))
        return self.tables[-1]

    def _summed(self, table: Table) -> Table:
        """A leaf without the columns that no other has, and with each of its states only once."""
        repeats = self.leaves.memo.once(
            ("repeats", id(table.states)),
            lambda: len(np.unique(fingerprints(table.states))) < table.size,
        )
        if not repeats and all(self._uses[column] > 1 for column in table.columns):
            return table
        nothing = Leaf("", (), _NOTHING, _NOTHING)
        return self._join(self._with_given(table), self._leaf(nothing))

    def _merged(self, tables: list[Table]) -> Table:
        """The join of a bucket, smallest tables first, which also keeps the tree balanced."""
        heap = [(table.size, table.depth, place, table) for place, table in enumerate(tables)]
        heapq.heapify(heap)
        for place in range(len(tables), 2 * len(tables) - 1):
            first = heapq.heappop(heap)[-1]
            others = [heapq.heappop(heap) for _ in range(min(len(heap), _PARTNERS))]
            if len(others) > 1:
                others.sort(key=lambda entry: self._growth(first, entry[-1]))
            for entry in others[1:]:
                heapq.heappush(heap, entry)
            table = self._pair(first, others[0][-1])
            heapq.heappush(heap, (table.size, table.depth, place, table))
        return heap[0][-1]

    def _growth(self, table: Table, other: Table) -> float:
        """About how many states of the other table each of this one's will meet."""
        growth = float(other.size)
        for column in table.columns:
            if column >= 0 and column in other.columns:
                growth /= len(self.leaves.variables.weights[column])
        return max(growth, 1.0)

    def _pair(self, table: Table, other: Table) -> Table:
        if table.leaf and table.leaf.is_factor and not (other.leaf and other.leaf.is_factor):
            table, other = other, table
        table = self._with_given(table)
        if table.columns.keys() < other.columns.keys():
            # The givens go to the smaller side, so that all samples share the factor's matrix.
            return self._join(self._joined(table, other.given), other)
        return self._join(table, self._with_given(other))

    def _with_given(self, table: Table) -> Table:
        return self._joined(table, table.given)

    def _joined(self, table: Table, leaves: Iterable[Leaf]) -> Table:
        return functools.reduce(self._join, map(self._leaf, leaves), table)

    def _join(self, left: Table, right: Table) -> Table:
        places = {column: place for place, column in enumerate(right.columns)}
        names = [*left.columns, *[one for one in right.columns if one not in left.columns]]
        columns, kept = [], {}
        for place, name in enumerate(names):
            own, other = left.columns.get(name, (0, 0)), right.columns.get(name, (0, 0))
            inside, most = own[0] + other[0], own[1] + other[1]
            if is_open := inside < self._uses[name]:
                kept[name] = inside, most
            count = self.leaves.counts[~name] if name < 0 else None
            rest = max(count.most - most, 0) * is_open if count else 0
            columns.append(
                Column(place if own[0] else -1, places.get(name, -1), is_open, count, rest)
            )
        filters = self._new_filters(left, right, names)
        tried = 0

        def afford(pairs: int, edges: int) -> None:
            nonlocal tried
            large = self.edges + edges > self._most_edges or edges * len(kept) > self._budget.cells
            if large or not self._budget.spend(pairs, pairs - tried):
                raise OverBudget(self.leaves.blame(names))
            tried = pairs

        def work() -> tuple[Indices, Join]:
            states, edges = join(left.states, right.states, tuple(columns), filters, afford)
            return self.leaves.memo.shared(states), edges

        known = [(places, id(allowed)) for places, allowed in filters]
        states, edges = self.leaves.memo.once(
            (id(left.states), id(right.states), *columns, *known), work
        )
        afford(tried, len(edges.result))
        self.edges += len(edges.result)
        depth = max(left.depth, right.depth) + 1
        self.tables.append(Table(kept, states, None, edges, (left, right), depth))
        return self.tables[-1]

    def _new_filters(self, left: Table, right: Table, names: list[int]) -> list[Filter]:
        """The hard factors whose variables meet here for the first time."""
        if not self._filters or left.size * right.size <= _FEW_PAIRS:
            return []
        places = {name: place for place, name in enumerate(names)}
        lefts = [name for name in left.columns if name >= 0 and name not in right.columns]
        pairs = itertools.product(lefts, names[len(left.columns) :])
        scopes = dict.fromkeys(scope for pair in pairs for scope in self._filters.get(pair, ()))
        return [
            Filter(tuple([places[name] for name in scope]), self.leaves.allowed[scope])
            for scope in scopes
            if all(name in places for name in scope)
        ]
