"""The rules as the smallest tables: one for each variable, and one for each narrow scope.

Rows on a few variables are tabulated together. Each other row becomes a count: a column to which
its literals add. So a chain of transitions is a matrix a step, and "10 of 100" has 11 states.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..ground.deadline import check_time
from ..logic.constraints.literals import Indices, Mask
from .rows import Row
from .tables import FAILS, HOLDS, Count, Memo
from .variables import ONE, Scope, TruthTables, Variables

# Limits on the assignments of a scope whose rows are tabulated: for any, and for a lone clause.
_MOST_ENTRIES, _CLAUSE_ENTRIES = 1 << 21, 64
_MOST_GIVEN = 3
# A variable in more counts than this, for each of its values, is cheaper to carry than they are.
_COUNTS_PER_VALUE = 4


class Leaf(NamedTuple):
    rule: str
    #: What each column holds: a variable's number, or ``~c`` for count ``c``.
    columns: tuple[int, ...]
    #: ``[columns, states]``
    states: Indices
    #: ``[1, states]``: each state's weight, as a place in ``Leaves.inputs`` less ``base``.
    #: ``[0, states]`` if they have none.
    weights: Indices
    base: int = 0
    #: The leaves of the given variables among its columns. Each use of a given has its own copy,
    #: which is sound because a sample fixes its value, and keeps it from tying its uses together.
    given: tuple[Leaf, ...] = ()
    #: Whether its weights come from costs alone, and so may be the same for all samples.
    is_factor: bool = False


class Leaves:
    """All the leaves of some rows. If ``whole``, a variable adds to all its counts in one leaf."""

    def __init__(
        self, variables: Variables, rows: Sequence[Row], memo: Memo, whole: bool = False
    ) -> None:
        self.variables, self.rows, self.memo = variables, rows, memo
        self.leaves: list[Leaf] = []
        self.counts: list[Count] = []
        #: The row of the circuit's weights that each numbered input reads.
        self.inputs = [0, ONE]
        #: Each set of costs that are paid together, and the input that holds minus their sum.
        self.penalties: dict[tuple[int, ...], int] = {}
        #: What the hard rules allow on each scope without givens.
        self.allowed: dict[Scope, Mask] = {}
        self._counted_rules: list[str] = []
        self._copies = itertools.count(len(variables.weights))
        self._addends: dict[int, list[tuple[str, int, Indices]]] = defaultdict(list)

        by_scope: dict[Scope, dict[Scope, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            scope = variables.support(row.literals)
            given = tuple([one for one in scope if one in variables.given])
            if len(given) > _MOST_GIVEN:
                self._add_count(row)
            else:
                by_scope[tuple([one for one in scope if one not in given])][given].append(row)
        for scope, groups in sorted(by_scope.items(), key=lambda item: len(item[0])):
            self._add_scope(scope, groups)
        for variable, gate in variables.wide_gates.items():
            self._add_count(gate, variable)
        if not whole:
            self._split_busy_variables()
        self._add_variables()

    def bits(self, column: int) -> float:
        """The logarithm of how many values a column can take."""
        if column < 0:
            return math.log2(self.counts[~column].states) + self.counts[~column].reified
        if (allowed := self.allowed.get((column,))) is not None:
            return math.log2(max(int(allowed.sum()), 1))
        return math.log2(len(self.variables.weights[column]))

    def blame(self, columns: Iterable[int]) -> str:
        """The rule that does most to tie these columns together."""
        tied, shares = set(columns), Counter[str]()
        for column in tied:
            if column < 0:
                shares[self._counted_rules[~column]] += 2
        for leaf in self.leaves:
            if leaf.is_factor and len(leaf.columns) - len(leaf.given) > 1:
                shares[leaf.rule] += len(tied.intersection(leaf.columns))
        return max(shares, key=shares.__getitem__, default=self.leaves[0].rule)

    def _add_scope(self, scope: Scope, groups: dict[Scope, list[Row]]) -> None:
        check_time()
        rows = [row for group in groups.values() for row in group]
        entries = math.prod(self.variables.shape(scope))
        clauses = all(row.is_clause for row in rows) and (
            len(scope) <= 3 or entries <= _CLAUSE_ENTRIES
        )
        # With so many rows, their counts would tell as much as the values do.
        crowded = len(rows) >= math.log2(entries)
        # A gate on the whole scope would be tabulated in any case.
        gated = any(self.variables.support([one]) == scope for row in rows for one in row.literals)
        if entries > _MOST_ENTRIES or not (len(scope) <= 2 or clauses or crowded or gated):
            for row in rows:
                self._add_count(row)
            return
        given: set[int] = set()
        rows = []
        for own, group in groups.items():
            if len(given.union(own)) > _MOST_GIVEN:
                self._add_factor(scope + tuple(sorted(given)), rows)
                given, rows = set(), []
            given.update(own)
            rows += group
        self._add_factor(scope + tuple(sorted(given)), rows)

    def _add_factor(self, scope: Scope, rows: list[Row]) -> None:
        tables = TruthTables(self.variables, scope)
        holds, costs = tables.everywhere, defaultdict(list)
        for row in rows:
            if row.cost is None:
                holds &= tables.of_row(row)
            else:
                for entry in tables.entries(tables.of_row(row) ^ tables.everywhere):
                    costs[entry].append(row.cost)
        domains = [self.allowed.get((variable,)) for variable in scope]

        def tabulate() -> tuple[Mask, Indices, Indices]:
            allowed = tables.unpack(holds).reshape(tables.shape)
            for axis, domain in enumerate(domains):
                if domain is not None:
                    allowed = allowed & domain.reshape(-1, *[1] * (len(scope) - axis - 1))
            states = np.argwhere(allowed).T.astype(np.int32, order="C")
            return self.memo.shared(allowed), np.flatnonzero(allowed), self.memo.shared(states)

        key = "factor", tables.shape, holds, *map(id, domains)
        allowed, entries, states = self.memo.once(key, tabulate)
        if holds != tables.everywhere and not any(one in self.variables.given for one in scope):
            self.allowed[scope] = allowed
        weights = np.full((min(len(costs), 1), tables.size), ONE, dtype=np.int32)
        if costs:
            weights[0, list(costs)] = [self._penalty(tuple(paid)) for paid in costs.values()]
        self._add_leaf(rows[0].rule, scope, states, weights[:, entries])

    def _add_count(self, row: Row, output: int | None = None) -> None:
        """A hard or soft row, or a gate whose truth is the variable ``output``."""
        groups: dict[Scope, list[int]] = defaultdict(list)
        for literal in row.literals:
            groups[self.variables.support([literal])].append(literal)
        column, least, most = ~len(self.counts), 0, 0
        for scope, literals in groups.items():
            tables = TruthTables(self.variables, scope)
            truths = tuple(map(tables.of_literal, literals))
            low, high, added = self.memo.once(
                ("sum", tables.size, truths),
                lambda: _summed(tables, truths),  # noqa: B023
            )
            least, most = least + low, most + high - low
            if len(scope) == 1 and scope[0] not in self.variables.given:
                self._addends[scope[0]].append((row.rule, column, added))
            else:
                self._add_addend(row.rule, scope, column, added)
        low, high = max(row.low - least, 0), min(row.high - least, most)
        if low > high:  # No sum will do.
            low, high = most + 1, most
        count = Count(low, high, most, output is not None or row.cost is not None)
        self.counts.append(count)
        self._counted_rules.append(row.rule)
        truth = np.array([FAILS, HOLDS], dtype=np.int32) * count.unit
        if output is not None:
            self._addends[output].append((row.rule, column, truth))
        elif row.cost is not None:
            weights = np.array([[self._penalty((row.cost,)), ONE]], dtype=np.int32)
            self._add_leaf(row.rule, (column,), truth[None], weights)

    def _add_addend(self, rule: str, scope: Scope, column: int, added: Indices) -> None:
        values = np.indices(self.variables.shape(scope), dtype=np.int32).reshape(len(scope), -1)
        self._add_leaf(rule, (*scope, column), np.vstack([values, added]), values[:0])

    def _add_leaf(self, rule: str, scope: Scope, states: Indices, weights: Indices) -> None:
        copies = {one: next(self._copies) for one in scope if one in self.variables.given}
        given = tuple(self._variable(one, rule, (copy,), []) for one, copy in copies.items())
        columns = tuple([copies.get(one, one) for one in scope])
        shared = self.memo.shared(states), self.memo.shared(weights)
        self.leaves.append(Leaf(rule, columns, *shared, given=given, is_factor=True))

    def _split_busy_variables(self) -> None:
        for variable, addends in self._addends.items():
            if len(addends) > _COUNTS_PER_VALUE * len(self.variables.weights[variable]):
                for rule, column, added in addends:
                    self._add_addend(rule, (variable,), column, added)
                addends.clear()

    def _add_variables(self) -> None:
        variables = self.variables
        carried = {column for leaf in self.leaves for column in leaf.columns}
        for variable in [*range(variables.open), *variables.wide_gates, *variables.choices]:
            addends = self._addends.get(variable, [])
            rule = addends[0][0] if addends else ""
            own = (variable,) * (variable in carried)
            self.leaves.append(self._variable(variable, rule, own, addends))

    def _variable(
        self, variable: int, rule: str, own: Scope, addends: list[tuple[str, int, Indices]]
    ) -> Leaf:
        weights = self.variables.weights[variable]
        domain, added = self.allowed.get((variable,)), [self.memo.shared(a[2]) for a in addends]

        def tabulate() -> tuple[Indices, Indices]:
            values = np.arange(len(weights), dtype=np.int32)[None]
            states = np.vstack([values[: len(own)], *added])
            if domain is not None:
                states, values = states[:, domain], values[:, domain]
            return self.memo.shared(states), self.memo.shared(values)

        key = "variable", len(weights), len(own), id(domain), *map(id, added)
        states, values = self.memo.once(key, tabulate)
        base = len(self.inputs)
        self.inputs += weights
        return Leaf(rule, own + tuple([addend[1] for addend in addends]), states, values, base)

    def _penalty(self, costs: tuple[int, ...]) -> int:
        if costs not in self.penalties:
            self.inputs.append(self.variables.weight_rows + len(self.penalties))
            self.penalties[costs] = len(self.inputs) - 1
        return self.penalties[costs]


def _summed(tables: TruthTables, truths: Sequence[int]) -> tuple[int, int, Indices]:
    """The fewest and the most of some literals that hold, and how many more than the fewest do."""
    sums = np.sum([tables.unpack(truth) for truth in truths], 0, dtype=np.int32)
    return int(sums.min()), int(sums.max()), sums - sums.min()
