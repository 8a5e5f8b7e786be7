"""A ground program as hard counts alone, which is what SAT and integer-programming solvers read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..logic.constraints.literals import Indices, Literals, Mask, to_dimacs
from .program import CountTable, Program, one_value_each

#: Lists of clauses, with ``None``, and of rows in which at most so many literals hold.
Dimacs = list[tuple[list[list[int]], int | None]]


class _Definition(NamedTuple):
    """Each output atom is true just when at least so many literals of its row are."""

    outputs: Indices
    literals: Literals
    at_least: int

    def implications(self, converse: bool) -> Iterator[CountTable]:
        yield _implies(2 * self.outputs, self.literals, self.at_least)
        if converse:
            spare = self.literals.shape[1] - self.at_least
            yield _implies(2 * self.outputs + 1, self.literals ^ 1, spare + 1)


class HardCounts:
    """After the program's atoms come one for each soft row, and then helpers, up to ``size``."""

    def __init__(self, program: Program) -> None:
        self._soft_tables = [table for table in program.tables if table.cost is not None]
        costs = [np.asarray(table.cost) for table in self._soft_tables]
        #: For each soft row, its place among the costs.
        self.cost_places = np.concatenate([np.empty(0, np.int64), *costs])
        self.soft = slice(program.size, program.size + len(self.cost_places))
        self.size, first = self.soft.stop, self.soft.start
        self._gates = [one for t in program.gates for one in self._defined(t, t.output or 0)]
        self._soft: list[list[_Definition]] = []
        for table in self._soft_tables:
            self._soft.append(self._defined(table, first))
            first += len(table)
        self._rules = [table for table in program.tables if table.is_hard]
        #: What makes an answer valid.
        self.hard = _merged(
            [
                *one_value_each(program.atoms),
                *self._rules,
                *[table for gate in self._gates for table in gate.implications(converse=True)],
            ]
        )

    def soft_rows(self, costs: NDArray[np.float64]) -> list[CountTable]:
        """What ties a soft row to its atom. Only a reward needs more than "true implies holds"."""
        return [
            rows
            for table, definitions in zip(self._soft_tables, self._soft, strict=True)
            for definition in definitions
            for rows in definition.implications(converse=bool((costs[table.cost] < 0).any()))
        ]

    def completed(self, truths: Mask) -> Mask:
        """The truth of every atom, from those of the open and the given ones."""
        state = np.zeros(self.size, dtype=bool)
        state[: len(truths)] = truths
        for definitions in (self._gates, *self._soft):
            for outputs, literals, at_least in definitions:
                state[outputs] = _count(literals, state) >= at_least
        return state

    def hold(self, state: Mask) -> bool:
        """Whether a completed answer obeys the hard rows."""
        counts = ((table, _count(table.literals, state)) for table in self._rules)
        return all(
            count.min() >= table.at_least and count.max() <= table.most for table, count in counts
        )

    @cached_property
    def dimacs(self) -> Dimacs:
        """The hard rows, as :func:`as_dimacs` gives them."""
        return as_dimacs(self.hard)

    def _defined(self, table: CountTable, first: int) -> list[_Definition]:
        outputs, literals = first + np.arange(len(table)), table.literals
        sides = [(literals, table.at_least), (literals ^ 1, literals.shape[1] - table.most)]
        sides = [side for side in sides if side[1] > 0]
        if len(sides) == 1:
            return [_Definition(outputs, *sides[0])]
        helpers = self.size + np.arange(2 * len(table)).reshape(2, -1)
        self.size += helpers.size
        halves = [_Definition(own, *side) for own, side in zip(helpers, sides, strict=True)]
        return [*halves, _Definition(outputs, 2 * helpers.T, 2)]


def as_dimacs(tables: Sequence[CountTable]) -> Dimacs:
    lists: Dimacs = []
    for table in tables:
        rows, width = to_dimacs(table.literals), table.literals.shape[1]
        for signed, least in ((rows, table.at_least), (-rows, width - table.most)):
            if least == 1:
                lists.append((signed.tolist(), None))
            elif least:
                lists.append(((-signed).tolist(), width - least))
    return lists


def _implies(conditions: Literals, literals: Literals, at_least: int) -> CountTable:
    """A condition that fails counts for all that is needed."""
    if at_least == literals.shape[1] > 1:  # A clause for each literal has a tighter relaxation.
        return _implies(conditions.repeat(at_least), literals.reshape(-1, 1), 1)
    excuses = (conditions ^ 1)[:, None].repeat(at_least, 1)
    return CountTable("", np.sort(np.hstack([literals, excuses])), at_least, None)


def _count(literals: Literals, state: Mask) -> Indices:
    counts: Indices = (state[literals >> 1] ^ (literals & 1)).sum(1)
    return counts


def _merged(tables: Sequence[CountTable]) -> list[CountTable]:
    """One table for each width and pair of bounds."""
    kinds: dict[tuple[int, int, int | None], list[Literals]] = {}
    for table in tables:
        kind = table.literals.shape[1], table.at_least, table.at_most
        kinds.setdefault(kind, []).append(table.literals)
    return [CountTable("", np.concatenate(rows), *kind[1:]) for kind, rows in kinds.items()]
