"""The ground program: what the layer, search and exact inference read in place of the rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice

import numpy as np

from ..logic import Constraint
from ..logic.constraints.literals import Indices, Literals
from .atoms import Atoms

#: A printed program shows at most this many lines.
MOST_LINES = 200
#: The name of the rule that a one-of declaration makes.
ONE_VALUE_EACH = "one value each"


@dataclass(frozen=True)
class CountTable:
    """Ground constraints of one rule: in each row, from ``at_least`` to ``at_most`` literals hold.

    A table is one of three kinds. A *hard* row must hold. A *soft* row costs something if it does
    not. A *gate* demands nothing: its output atom is true just when its row holds.
    """

    rule: str
    #: ``[rows, width]``. A row is sorted, has no constant, and repeats a literal that counts twice.
    literals: Literals
    at_least: int
    at_most: int | None
    #: For each variable of the rule, its value in each row. A plug-in has a ``number`` instead.
    binding: Mapping[str, Indices] = field(default_factory=dict)
    #: If soft, each row's place among the costs that come with a batch.
    cost: Indices | None = None
    #: If gates, the first row's output atom. Those of the other rows follow it.
    output: int | None = None
    #: If gates, a number above the level of every gate that they read.
    level: int = 0

    @property
    def is_clauses(self) -> bool:
        """Whether each row says "at least one" and no more."""
        return self.at_least == 1 and self.at_most is None

    @property
    def most(self) -> int:
        """The upper bound, which is the width if there is none."""
        return self.literals.shape[1] if self.at_most is None else self.at_most

    @property
    def is_hard(self) -> bool:
        return self.cost is None and self.output is None

    def __len__(self) -> int:
        return len(self.literals)


def one_value_each(atoms: Atoms) -> list[CountTable]:
    """The rows that one-of declarations make."""
    return [
        CountTable(ONE_VALUE_EACH, 2 * np.arange(start, end, dtype=np.int32).reshape(-1, n), 1, 1)
        for start, end, n in atoms.blocks
        if n
    ]


@dataclass(frozen=True)
class Program:
    """Rules written out over numbered atoms. It holds no number that differs between samples.

    The open atoms come first, and then ``given`` atoms, whose truth each sample states. The rest,
    up to ``size``, are the outputs of gates. Each variable of a one-of predicate takes exactly one
    value, which no table repeats.
    """

    atoms: Atoms
    given: int
    size: int
    #: The gates, level by level, and then the hard and soft counts.
    tables: Sequence[CountTable]
    #: The plug-ins that bring their own algorithm, by the name of their rule.
    factors: Mapping[str, Constraint]
    #: For a rule and one of its variables, the names of the members that it ranges over.
    members: Mapping[tuple[str, str], Sequence[str]] = field(default_factory=dict)
    #: The rules of which only some instances are here, because they are grounded lazily.
    partial: frozenset[str] = frozenset()

    @cached_property
    def literals(self) -> int:
        """How many literals its tables have."""
        return sum(table.literals.size for table in self.tables)

    @property
    def gates(self) -> list[CountTable]:
        return [table for table in self.tables if table.output is not None]

    @property
    def levels(self) -> list[list[CountTable]]:
        """The gates, level by level. The outputs of a level are consecutive atoms."""
        return [list(tables) for _, tables in groupby(self.gates, lambda table: table.level)]

    @cached_property
    def may_force(self) -> bool:
        """Whether unit propagation could decide an atom before any open one is known."""
        return (
            bool(self.factors)
            or any(block.values == 1 for block in self.atoms.blocks)
            or any(self._may_be_tight(table) for table in self.tables if table.is_hard)
        )

    def _may_be_tight(self, table: CountTable) -> bool:
        """Whether given facts and gates alone could leave some row no choice."""
        width, others = table.literals.shape[1], 0
        if self.size > self.atoms.count:
            others = int((table.literals >= 2 * self.atoms.count).sum(1).max())
        return width - others <= table.at_least or (
            table.at_most is not None and table.at_most <= others
        )

    def literal_name(self, literal: int) -> str:
        """A literal as text."""
        atom, first_gate = literal >> 1, self.atoms.count + self.given
        if atom < self.atoms.count:
            name = self.atoms.name(atom)
        else:
            name = (
                f"given{atom - self.atoms.count}"
                if atom < first_gate
                else f"gate{atom - first_gate}"
            )
        return "~" * (literal & 1) + name

    def binding_of(self, table: CountTable, row: int) -> dict[str, int | str]:
        """Each variable's member in a row, by name if it has one and otherwise by position."""
        places = {variable: int(column[row]) for variable, column in table.binding.items()}
        return {
            variable: names[place] if (names := self.members.get((table.rule, variable))) else place
            for variable, place in places.items()
        }

    def row_text(self, table: CountTable, row: int) -> str:
        """What one row says."""
        names = [self.literal_name(literal) for literal in table.literals[row].tolist()]
        if table.is_clauses:
            return " | ".join(names) or "false"
        low, high = table.at_least, table.at_most
        bounds = f"between {low} and {high}" if low else f"at most {high}"
        bounds = f"at least {low}" if high is None else f"exactly {low}" if low == high else bounds
        return f"{bounds} of {{{', '.join(names)}}}"

    def _lines(self) -> Iterator[str]:
        for name, factor in self.factors.items():
            redundant = ", redundant" * factor.redundant
            yield f"{name}: <{type(factor).__name__} on {factor.signature.name}{redundant}>"
        for table in self.tables:
            for row in range(len(table)):
                where = ", ".join(f"{v}={m}" for v, m in self.binding_of(table, row).items())
                head = table.rule + (f"[{where}]" if where else "")
                if table.output is not None:
                    head += f": {self.literal_name(2 * (table.output + row))} <->"
                else:
                    head += ":" if table.cost is None else f" [soft=cost{table.cost[row]}]:"
                yield f"{head} {self.row_text(table, row)}"

    def __str__(self) -> str:
        more = len(self.factors) + sum(map(len, self.tables)) - MOST_LINES
        return "\n".join([*islice(self._lines(), MOST_LINES), *[f"and {more:,} more"] * (more > 0)])
