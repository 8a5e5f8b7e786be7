"""Writing a ground program, a table of rows at a time."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..logic import Constraint
from ..logic.constraints.literals import (
    FALSE,
    TRUE,
    Bound,
    Indices,
    LiteralRows,
    Literals,
    Ragged,
    run_starts,
)
from ..logic.devices import moved_to
from ..logic.modes import on_host
from .atoms import Atoms
from .deadline import check_time
from .program import CountTable, Program
from .simplify import Simplified, row_count, simplified

#: The most literals that one rule may ground to.
MOST_LITERALS = 1 << 26
#: Equal gates are looked for among this many, past which the search would outweigh the gates.
_REMEMBERED_GATES = 1 << 20


class Builder:
    """The :class:`~iltn.logic.constraints.literals.Decomposition` that makes a :class:`Program`.

    Args:
        atoms: The open atoms.
        general: Keep an atom for a given truth that has a batch axis, even where all samples
            agree, so that the program serves other batches too.
        costs: How many places among the costs are taken, by rules whose instances share one.
        merge: Whether equal gates are one gate even under different bindings. Given facts can make
            them equal in one sample only, which would then get other messages alone.
    """

    def __init__(
        self, atoms: Atoms, general: bool = False, costs: int = 0, merge: bool = True
    ) -> None:
        self.atoms, self.general, self._merge = atoms, general, merge
        self.factors: dict[str, Constraint] = {}
        self.members: dict[tuple[str, str], Sequence[str]] = {}
        self.partial: set[str] = set()
        #: If a recipe is being made: by a table's id, the table and the step that computed it.
        self.origins: dict[int, tuple[Tensor, Any]] | None = None
        #: Once finished: the tables of given truths, each with those of its rows that are used.
        self.truth_tables: list[tuple[Tensor, Tensor]] = []
        self.cost_tables: list[Tensor] = []
        self.begin("")
        self._next_cost = costs
        self._counts: list[CountTable] = []
        self._gates: list[CountTable] = []
        self._known_gates: dict[tuple[int, int | None], dict[bytes, int]] = defaultdict(dict)
        self._given: list[tuple[int, Tensor]] = []
        # For each atom past the open ones, its level as a gate, or 0 if it is given.
        self._levels = array("i")

    def begin(self, rule: str, cost: int | None = None) -> None:
        """What is written from now on belongs to this rule, which with a ``cost`` is soft."""
        self.rule, self._cost, self._spent = rule, cost, 0

    def afford(self, literals: int) -> None:
        """Refuse a rule that this many more literals would take past the limit."""
        check_time()
        if self._spent + literals > MOST_LITERALS:
            raise ValueError(
                f"rule {self.rule!r} is too large to reason with: it has at least "
                f"{self._spent + literals:,} ground literals, and the limit is {MOST_LITERALS:,}. "
                "Narrow its variables with a given relation or a guard"
            )

    def require(
        self,
        rows: LiteralRows,
        at_least: Bound = 1,
        at_most: Bound | None = None,
        *,
        binding: Mapping[str, Indices] | None = None,
        cost: Indices | None = None,
    ) -> None:
        """In each row, so many literals must hold, or with a ``cost`` should."""
        if cost is None and self._cost is not None:
            cost = np.full(row_count(rows), self._cost)
        for part in self._simplified(rows, at_least, at_most):
            table = self._table(part, binding)
            self._counts.append(table if cost is None else replace(table, cost=cost[part.rows]))

    def require_clauses(self, clauses: Mapping[str, Sequence[int]]) -> None:
        """Many rules at once, each of them one hard clause."""
        rules, flat = list(clauses), itertools.chain.from_iterable(clauses.values())
        lengths = np.fromiter(map(len, clauses.values()), dtype=np.int64)
        for part in simplified(Ragged(np.fromiter(flat, np.int32), lengths), 1, None, self.atoms):
            for row, literals in zip(part.rows.tolist(), part.literals[:, None], strict=True):
                self._counts.append(CountTable(rules[row], literals, 1, None))

    def costs(self, costs: Tensor) -> Indices:
        """The place of each row of ``costs [rows, B or 1]``, as :meth:`require` takes it."""
        self.cost_tables.append(costs)
        self._next_cost += len(costs)
        return np.arange(self._next_cost - len(costs), self._next_cost)

    def gate(
        self,
        rows: LiteralRows,
        at_least: Bound = 1,
        at_most: Bound | None = None,
        *,
        binding: Mapping[str, Indices] | None = None,
    ) -> Literals:
        """For each row, a literal that holds just when so many of the row's literals do."""
        outputs = np.full(row_count(rows), TRUE, dtype=np.int32)
        for part in self._simplified(rows, at_least, at_most):
            width = part.literals.shape[1]
            # "All" and "none" are negated clauses, so that equal gates look alike.
            negated = width > 1 and (part.at_least == width or part.at_most == 0)
            if negated:
                part = Simplified(part.rows, part.literals ^ (part.at_most != 0), 1, None)
            if width < 2:
                outputs[part.rows] = part.literals[:, 0] if width else FALSE
            else:
                outputs[part.rows] = 2 * self._outputs(part, binding) + negated
        return outputs

    def given(self, truths: Tensor) -> Literals:
        """A literal for each row of ``truths [rows, B or 1]``: a constant where that is certain."""
        literals = np.zeros(len(truths), dtype=np.int32)
        kept = truths.requires_grad or (self.general and truths.shape[1] != 1)
        if not kept and (known := on_host(truths)) is not None:
            literals[(known == 1).all(1)], literals[(known == 0).all(1)] = TRUE, FALSE
        varying = np.flatnonzero(literals == 0)
        if len(varying) < len(truths):
            truths = truths.index_select(0, torch.from_numpy(varying).to(truths.device))
        if len(varying):
            self._given.append((self._new_atoms(len(varying), 0), truths))
            literals[varying] = 2 * (self._given[-1][0] + np.arange(len(varying)))
        return literals

    def all_given(self, columns: Sequence[Literals]) -> Literals:
        """For each row, one given literal for the conjunction of its given literals."""
        if len(columns) == 1:
            return columns[0]
        return self.given(
            self.truths(np.concatenate(columns)).unflatten(0, (len(columns), -1)).prod(0)
        )

    def truths(self, literals: Literals) -> Tensor:
        """``[n, B or 1]``: the truths of constants, and of literals that :meth:`given` gave."""
        firsts = np.array([-1, *[first for first, _ in self._given]])
        tables = [torch.ones(1, 1, device="cpu"), *[truths for _, truths in self._given]]
        table = np.searchsorted(firsts, literals >> 1, side="right") - 1
        used, which = np.unique(table, return_inverse=True)
        tables = [tables[place] for place in used]
        device = next((t.device for t in tables if not t.is_cpu), torch.device("cpu"))
        width = max(truths.shape[1] for truths in tables)
        starts = run_starts(np.array([len(truths) for truths in tables]))
        rows = torch.from_numpy(starts[which] + (literals >> 1) - firsts[table]).to(device)
        found = torch.cat([moved_to(device, t * 1.0).expand(-1, width) for t in tables])[rows]
        return found * torch.from_numpy(literals != FALSE).to(device)[:, None]

    def finish(self) -> tuple[Program, list[Tensor], list[Tensor]]:
        """The program, without the atoms that nothing reads; its given truths; and its costs."""
        start, tables, truths = self.atoms.count, self._counts, []
        size = given = start
        if self._levels:
            used = np.zeros(start + len(self._levels), dtype=bool)
            for table in self._counts:
                used[table.literals >> 1] = True
            for table in reversed(self._gates):
                used[table.literals[used[_output_span(table)]] >> 1] = True
            number = np.arange(len(used), dtype=np.int32)

            def renumber(span: slice) -> Indices:
                nonlocal size
                rows = np.flatnonzero(used[span])
                number[span.start + rows], size = size + np.arange(len(rows)), size + len(rows)
                return rows

            for first, values in self._given:
                read = torch.from_numpy(renumber(slice(first, first + len(values))))
                self.truth_tables.append((values, read := read.to(values.device)))
                truths.append(values.index_select(0, read))
            given, gates = size, []
            for table in sorted(self._gates, key=lambda table: (table.level, *table_kind(table))):
                if len(rows := renumber(_output_span(table))):
                    binding = {name: column[rows] for name, column in table.binding.items()}
                    literals, output = table.literals[rows], size - len(rows)
                    gates.append(replace(table, literals=literals, binding=binding, output=output))
            tables = gates + self._counts
            for table in tables:
                table.literals[:] = np.sort(2 * number[table.literals >> 1] + (table.literals & 1))
        parts = tables, self.factors, self.members, frozenset(self.partial)
        return Program(self.atoms, given - start, size, *parts), truths, self.cost_tables

    def _simplified(
        self, rows: LiteralRows, at_least: Bound, at_most: Bound | None
    ) -> list[Simplified]:
        self.afford((rows.literals if isinstance(rows, Ragged) else rows).size)
        parts = list(simplified(rows, at_least, at_most, self.atoms))
        self._spent += sum(part.literals.size for part in parts)
        return parts

    def _table(self, part: Simplified, binding: Mapping[str, Indices] | None) -> CountTable:
        columns = {name: column[part.rows] for name, column in (binding or {}).items()}
        return CountTable(self.rule, part.literals, part.at_least, part.at_most, columns)

    def _outputs(self, part: Simplified, binding: Mapping[str, Indices] | None) -> Indices:
        """The output atom of each row's gate, which is made unless an equal one exists."""
        first = self.atoms.count + len(self._levels)
        outputs = first + np.arange(len(part.rows))
        if len(self._levels) + len(outputs) <= _REMEMBERED_GATES:
            known, rows = self._known_gates[part.at_least, part.at_most], part.literals
            offset = first - len(known)
            apart = [] if self._merge or not binding else [c[part.rows] for c in binding.values()]
            wide = np.column_stack([rows, *[~column.astype(np.int32) for column in apart]])
            keys = np.ascontiguousarray(wide).view(f"V{wide[0].nbytes}").ravel().tolist()
            outputs = np.array([known.setdefault(key, offset + len(known)) for key in keys])
            atoms, places = np.unique(outputs, return_index=True)
            new = places[atoms >= first]
            part = part._replace(rows=part.rows[new], literals=rows[new])
        if len(part.rows):
            inner = (part.literals[part.literals >= 2 * self.atoms.count] >> 1) - self.atoms.count
            level = 1 + int(np.asarray(self._levels)[inner].max(initial=0))
            self._new_atoms(len(part.rows), level)
            self._gates.append(replace(self._table(part, binding), output=first, level=level))
        return outputs

    def _new_atoms(self, count: int, level: int) -> int:
        self._levels.extend(array("i", [level]) * count)
        return self.atoms.count + len(self._levels) - count


def table_kind(table: CountTable) -> tuple[int, int, int]:
    """Equal for tables that one kernel can take together: their bounds, and roughly their width."""
    width = table.literals.shape[1]
    at_most = -1 if table.at_most is None else table.at_most
    return table.at_least, at_most, (width - 1).bit_length()


def _output_span(gates: CountTable) -> slice:
    assert gates.output is not None
    return slice(gates.output, gates.output + len(gates))
