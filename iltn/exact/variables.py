"""The program's atoms as variables with values, and its literals as functions of those."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable

import numpy as np

from ..ground.program import Program
from ..logic.constraints.literals import Mask
from .rows import Row, rows_of

Scope = tuple[int, ...]

#: The first two rows of the weights of a circuit are these constants.
ZERO, ONE, FIRST_WEIGHT = 0, 1, 2
# A gate is replaced by its truth table if that is small, or has few variables and is not huge.
_SMALL_TABLE, _FEW_VARIABLES, _LARGE_TABLE = 64, 3, 1 << 14


class Variables:
    """The open variables, then one for each given atom, then one for each wide gate.

    A one-of variable has its own values. So have the gates of a plug-in of which exactly one holds,
    such as the states of a scan. Any other variable has two: 0 for false and 1 for true.
    """

    def __init__(self, program: Program) -> None:
        atoms = program.atoms
        #: For each variable, the row that holds the weight of each value.
        self.weights: list[list[int]] = []
        #: For each atom that is a variable's value, that variable and that value.
        self.places: dict[int, tuple[int, int]] = {}
        #: For each variable that stands for a gate, the gate.
        self.wide_gates: dict[int, Row] = {}
        #: The variables that stand for several gates, and the clauses that define those gates.
        self.choices: list[int] = []
        self.definitions: list[Row] = []
        #: For each of those gates, 1 if it is false at its value and true at the others.
        self._negated: dict[int, int] = {}
        self._narrow_gates: dict[int, tuple[Row, Scope]] = {}
        self._masks: dict[tuple[Scope, int, int], int] = {}

        # The weights of true atoms come first, and then those of false independent ones.
        false = FIRST_WEIGHT + atoms.count
        for start, end, values in atoms.blocks:
            for atom in range(start, end, values or 1):
                if values:
                    own = range(atom, atom + values)
                    self.places |= {one: (len(self.weights), one - atom) for one in own}
                    self.weights.append([FIRST_WEIGHT + one for one in own])
                else:
                    self._add_boolean(atom, false, FIRST_WEIGHT + atom)
                    false += 1
        self.open = len(self.weights)
        for given in range(program.given):
            self._add_boolean(atoms.count + given, false + program.given + given, false + given)
        self.given = range(self.open, len(self.weights))
        self.weight_rows = false + 2 * program.given
        # A gate is defined by clauses only if it is a clause itself.
        clause_gates = {
            atom
            for t in program.gates
            if t.is_clauses
            for atom in range(t.output or 0, (t.output or 0) + len(t))
        }
        for table in program.tables:
            if table.is_hard and table.at_least == table.at_most == 1 and "number" in table.binding:
                for row in table.literals.tolist() if clause_gates else ():
                    if all(literal >> 1 in clause_gates for literal in row):
                        self._add_choice(row)
        for table in program.gates:
            for atom, gate in enumerate(rows_of(table), table.output or 0):
                self._add_gate(atom, gate)

    def support(self, literals: Iterable[int]) -> Scope:
        """The variables on which some literals depend."""
        variables = set()
        for literal in literals:
            if place := self.places.get(literal >> 1):
                variables.add(place[0])
            else:
                variables.update(self._narrow_gates[literal >> 1][1])
        return tuple(sorted(variables))

    def shape(self, scope: Scope) -> Scope:
        return tuple([len(self.weights[variable]) for variable in scope])

    def _add_boolean(self, atom: int, false: int, true: int) -> None:
        self.places[atom] = len(self.weights), 1
        self.weights.append([false, true])

    def _add_choice(self, literals: list[int]) -> None:
        negated = {literal >> 1: literal & 1 for literal in literals}
        if len(negated) == len(literals) and self._negated.keys().isdisjoint(negated):
            self._negated |= negated
            self.places |= {atom: (len(self.weights), n) for n, atom in enumerate(negated)}
            self.choices.append(len(self.weights))
            self.weights.append([ONE] * len(literals))

    def _add_gate(self, atom: int, gate: Row) -> None:
        if atom in self._negated:
            clauses = [[2 * atom + 1, *gate.literals], *([2 * atom, x ^ 1] for x in gate.literals)]
            self.definitions += [Row(gate.rule, clause, 1, len(clause)) for clause in clauses]
            return
        scope = self.support(gate.literals)
        few = len(scope) <= _FEW_VARIABLES
        if len(scope) < 2 or math.prod(self.shape(scope)) <= (
            _LARGE_TABLE if few else _SMALL_TABLE
        ):
            self._narrow_gates[atom] = gate, scope
        else:
            self.wide_gates[len(self.weights)] = gate
            self._add_boolean(atom, ONE, ONE)


class TruthTables:
    """Truth tables over one scope, each an integer with a bit for every assignment."""

    def __init__(self, variables: Variables, scope: Scope) -> None:
        self.variables, self.scope, self.shape = variables, scope, variables.shape(scope)
        self.size = math.prod(self.shape)
        self.everywhere = (1 << self.size) - 1
        self._of_atoms: dict[int, int] = {}

    def of_literal(self, literal: int) -> int:
        atom = literal >> 1
        if (table := self._of_atoms.get(atom)) is None:
            if place := self.variables.places.get(atom):
                table = self._of_value(self.scope.index(place[0]), place[1])
                table ^= self.everywhere * self.variables._negated.get(atom, 0)
            else:
                table = self.of_row(self.variables._narrow_gates[atom][0])
            self._of_atoms[atom] = table
        return table ^ self.everywhere if literal & 1 else table

    def of_row(self, row: Row) -> int:
        tables = map(self.of_literal, row.literals)
        if row.is_clause:
            return functools.reduce(operator.or_, tables, 0)
        at_least = [self.everywhere] + [0] * (max(row.low, row.high) + 1)
        for table in tables:
            for count in range(len(at_least) - 1, 0, -1):
                at_least[count] |= at_least[count - 1] & table
        return at_least[row.low] & ~at_least[row.high + 1]

    def unpack(self, table: int) -> Mask:
        """Booleans ``[assignments]``, with the last variable changing fastest."""
        packed = np.frombuffer(table.to_bytes((self.size + 7) // 8, "little"), np.uint8)
        return np.unpackbits(packed, count=self.size, bitorder="little").view(bool)

    def entries(self, table: int) -> list[int]:
        """The assignments at which a table is true."""
        if table.bit_count() == 1:
            return [table.bit_length() - 1]
        entries: list[int] = np.flatnonzero(self.unpack(table)).tolist()
        return entries

    def _of_value(self, axis: int, value: int) -> int:
        known, key = self.variables._masks, (self.shape, axis, value)
        if key not in known:
            truths = np.zeros(self.shape, dtype=bool)
            truths[(slice(None),) * axis + (value,)] = True
            known[key] = int.from_bytes(np.packbits(truths, bitorder="little").tobytes(), "little")
        return known[key]
