"""Writing one formula into the ground program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..logic import Atom, Counting, Formula, Iff, Term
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
from ..logic.engine.scene import Scene
from ..logic.syntax.normal_form import leading_foralls
from ..logic.vocabulary import slots
from .bindings import Binder, Bindings, Matches, tuples
from .builder import Builder
from .lookup import Lookup, binders_of, known
from .parts import Part, clauses_of, disjuncts_of
from .rows import Column, Switched, as_ragged, by_cases, disjunctions, side_by_side
from .selection import Selector

#: A clause is grounded lazily if it has more instances than this, and than this many for each atom.
EAGER_INSTANCES, EAGER_INSTANCES_PER_ATOM = 1 << 14, 24


class Count(NamedTuple):
    """So many literals of each row hold."""

    rows: LiteralRows
    at_least: Bound = 1
    at_most: Bound | None = None


class FormulaGrounder:
    """Grounds one rule. Each method works on all the bindings of a subformula at once.

    Args:
        crisp: Whether a given truth counts as true above 0.5, instead of as a probability.
        refuted: For lazy grounding, which literals of open atoms some answer has made false. A
            large clause is then kept only where each of its literals has been.
    """

    def __init__(
        self,
        scene: Scene,
        builder: Builder,
        rule: Formula,
        cost: object,
        crisp: bool,
        refuted: Mask | None,
    ) -> None:
        self._rule, self._builder, self._crisp, self._refuted = rule, builder, crisp, refuted
        self._open, self._sorts = builder.atoms.signatures.keys(), scene.layout.sorts(rule, cost)
        self._lookup = Lookup(scene, self._sorts, builder.origins)
        self._select = Selector(self._lookup, builder, scene.reader, crisp)
        #: The gates of each subformula so far, so that one which is shared is grounded once.
        self._written: dict[tuple[object, ...], list[tuple[Bindings, Literals]]] = {}
        scene.reader.rule = ""  # The caller names the rule in errors.
        for variable, sort in self._sorts.items():
            if (domain := scene.layout.vocabulary.domains.get(sort.name or "")) and domain.members:
                builder.members[builder.rule, variable] = domain.members

    def write_hard(self) -> None:
        for clause in clauses_of([Part(self._rule, True, {})], self._sorts, self._open):
            rows, parts = self._select_clause(clause, Bindings())
            binders = [binder for part in parts for binder in part.binders]
            rows = self._select.bound(self._lazily(rows, binders, parts), binders, len(parts))
            if rows.count:
                counts, rows, _ = self._root(parts, rows)
                for count in counts:
                    self._builder.require(*count, binding=rows.by_name)

    def write_soft(self, cost: Term | None) -> None:
        """Without a term, each instance has the cost that the builder holds for the rule."""
        body = Part(self._rule, True, {})
        binders: list[Binder] = []
        guards: list[Part] = []
        for _ in leading_foralls(self._rule)[0]:
            own, guard, body = body.opened(self._sorts)
            binders, guards = binders + own, guards + [~condition for condition in guard]
        rows, parts = self._select_clause(disjuncts_of([*guards, body]), Bindings())
        rows = self._select.bound(rows, binders, len(parts))
        if not rows.count:
            return
        places = None
        if cost is not None:
            keys, which = rows.distinct(binders_of(cost.free_variables, body.scope))
            costs = self._lookup.numbers(cost, "the cost", body.scope, keys, finite=True)
            places = self._builder.costs(costs)[which]
        counts, rows, instance = self._root(parts, rows)
        places = None if places is None else places[instance]
        count = counts[0] if len(counts) == 1 else Count(self._all_hold(counts, rows)[:, None])
        self._builder.require(*count, binding=rows.by_name, cost=places)

    def _select_clause(self, clause: Sequence[Part], rows: Bindings) -> tuple[Bindings, list[Part]]:
        """The bindings at which no given fact satisfies a clause, and its other parts."""
        closed = [~part for part in clause if not part.is_open(self._open)]
        return self._select.where(rows, closed), [p for p in clause if p.is_open(self._open)]

    def _lazily(self, rows: Bindings, binders: Sequence[Binder], parts: Sequence[Part]) -> Bindings:
        atoms, refuted = self._builder.atoms, self._refuted
        most = max(EAGER_INSTANCES, EAGER_INSTANCES_PER_ATOM * atoms.count)
        if refuted is None or rows.count * tuples(rows.unbound(binders)) <= most:
            return rows

        def share(part: Part) -> float:
            start, end = atoms.spans[min(part.formula.predicates & self._open)]
            return float(refuted[2 * start + (not part.positive) : 2 * end : 2].mean())

        for part in sorted((p for p in parts if isinstance(p.formula, Atom)), key=share):
            self._builder.partial.add(self._builder.rule)
            new, (keys, which) = rows.unbound(part.binders), rows.distinct(part.binders)
            literals = self._literals(part, self._select.bound(keys, new))
            known = (literals >= 0) & (literals < len(refuted))
            places = np.flatnonzero(np.where(known, refuted[literals * known], literals != TRUE))
            rows = self._select.join(rows, which, Matches.of(keys, new, places))[0]
        return rows

    def _root(
        self, parts: Sequence[Part], rows: Bindings
    ) -> tuple[list[Count], Bindings, Indices | slice]:
        """A clause that no gate reads. If one atom differs between samples, each case becomes a
        row of its own, which needs no gate. Also gives the new rows, and the old row of each."""
        if not all(isinstance(part.formula, Atom) for part in parts):
            return self._clause(parts, rows), rows, slice(None)
        columns = self._columns(parts, rows)
        varying = [column for column in columns if isinstance(column, Switched)]
        if len(varying) != 1:
            return [Count(disjunctions(columns, rows.count, self._builder))], rows, slice(None)
        (cases, lengths), switches = varying[0]
        old = np.repeat(np.arange(rows.count), lengths)
        fixed = [column[old] for column in columns if isinstance(column, np.ndarray)]
        return [Count(np.stack([*fixed, cases, switches ^ 1], 1))], rows.take(old), old

    def _clause(self, parts: Sequence[Part], rows: Bindings) -> list[Count]:
        """Counts that all hold just when a row fails its conditions, or some part holds."""
        if len(parts) == 1 and not rows.conditions:
            formula, positive = parts[0].signed
            if isinstance(formula, Iff) or (isinstance(formula, Counting) and positive):
                return self._counts(parts[0], rows)
        return [Count(disjunctions(self._columns(parts, rows), rows.count, self._builder))]

    def _columns(self, parts: Sequence[Part], rows: Bindings) -> list[Column]:
        """What each row's clause is made of."""
        columns: list[Column] = [condition ^ 1 for condition in rows.conditions]
        for part in parts:
            if isinstance(part.formula, Atom) and part.is_open(self._open):
                columns.append(self._atom(part, rows))
            elif part.is_existential and len(part.binders) == len(rows.columns):
                # No other row could share it, so a quantifier's instances join the clause itself.
                columns += self._witnesses(part, rows)
            else:
                columns.append(self._literals(part, rows))
        return columns

    def _literals(self, part: Part, rows: Bindings) -> Literals:
        """For each row, a literal that holds just when the part does."""
        formula, is_open = part.formula, part.is_open(self._open)
        if not rows.count:
            return np.empty(0, dtype=np.int32)
        if is_open and isinstance(formula, Atom):
            if isinstance(found := self._atom(part, rows), Switched):
                return self._builder.gate(found.plain(self._builder), binding=rows.by_name)
            return found
        if len(operands := part.operands(False)) == 1 and operands[0].formula is not formula:
            return self._literals(operands[0], rows)
        negated_count = isinstance(formula, Counting) and not part.positive
        if is_open and len(operands) == 1 and (part.is_conjunction or negated_count):
            return self._literals(~part, rows) ^ 1
        keys, which = rows.distinct(part.binders)
        if not is_open:
            crisp = self._crisp or part.is_guard
            truths = self._lookup.truths(part.signed, part.scope, keys, (), crisp)
            return self._builder.given(truths)[which]
        key = id(formula), part.positive, part.is_guard, *part.binders
        written = self._written.setdefault(key, [])
        literals = next((own for earlier, own in written if earlier.equals(keys)), None)
        if literals is None:
            written.append((keys, literals := self._all_hold(self._clause(operands, keys), keys)))
        return literals[which]

    def _all_hold(self, counts: Sequence[Count], rows: Bindings) -> Literals:
        gates = [self._builder.gate(*count, binding=rows.by_name) for count in counts]
        return self._conjunction(gates, rows)

    def _conjunction(self, columns: Sequence[Literals], rows: Bindings) -> Literals:
        if len(columns) == 1:
            return columns[0]
        negations = side_by_side([column ^ 1 for column in columns], rows.count)
        return self._builder.gate(negations, binding=rows.by_name) ^ 1

    def _witnesses(self, part: Part, rows: Bindings) -> list[Ragged | Switched]:
        """For each row, the literals of a quantifier's tuples that meet its guard and its body."""
        binders, guard, body = part.opened(self._sorts)
        is_count = isinstance(part.formula, Counting)
        outer = rows.nested().take(np.arange(rows.count if tuples(binders) else 0))
        inner, against = self._select_clause([~p for p in (*guard, *body.operands(True))], outer)
        needed = binders if is_count else [binder for p in against for binder in p.binders]
        inner = self._select.bound(inner, needed, len(against))
        origin = np.asarray(inner.origin)

        def gathered(column: Column) -> Ragged | Switched:
            if isinstance(column, Switched):
                return column._replace(rows=gathered(column.rows))  # type: ignore[arg-type]
            literals, lengths = as_ragged(column)
            return Ragged(literals, np.bincount(origin, lengths, rows.count).astype(np.int64))

        if len(against) == 1 and inner.count and not (is_count or inner.conditions):
            return list(map(gathered, self._columns((~against[0]).operands(False), inner)))
        members = self._conjunction([self._literals(~part, inner) for part in against], inner)
        if not (inner.conditions and inner.count):
            return [gathered(members)]
        return [gathered(Switched(as_ragged(members), self._builder.all_given(inner.conditions)))]

    def _counts(self, part: Part, rows: Bindings) -> list[Count]:
        """An equivalence or its negation, or a counting quantifier."""
        formula = part.formula
        if isinstance(formula, Iff):
            sides = (
                part._replace(formula=formula.left),
                part._replace(formula=formula.right, positive=False),
            )
            return [Count(np.stack([self._literals(side, rows) for side in sides], 1), 1, 1)]
        assert isinstance(formula, Counting)
        (members,), bounds = self._witnesses(part, rows), []
        members = members.plain(self._builder) if isinstance(members, Switched) else members
        for term, rounded in zip(formula.bounds, (np.ceil, np.floor), strict=False):
            keys, which = rows.distinct(binders_of(term.free_variables, part.scope))
            numbers = known(self._lookup.numbers(term, "the bound", part.scope, keys))
            whole = rounded(numbers.astype(float))[which]
            bounds.append(whole.clip(-1, members.lengths[:, None] + 1).astype(np.int64))
        if all(bound.shape[1] == 1 for bound in bounds):
            return [Count(members, *[bound[:, 0] for bound in bounds])]
        for_messages = not self._crisp and (bounds[0] > 0).any()
        if len(bounds) == 2 and (for_messages or np.array_equal(*bounds)):
            return [self._in_range(members, bounds[0], bounds[1], rows)]
        (enough, low), *rest = (self._with_one_bound(members, bound) for bound in bounds)
        return [Count(enough, low), *[Count(padded, 0, high) for padded, high in rest]]

    def _in_range(self, members: Ragged, low: Indices, high: Indices, rows: Bindings) -> Count:
        """A count for each width that a row's range ``[rows, B]`` has in some sample.

        One count for each end would form a cycle, and send other messages than a sample gets alone.
        """
        padded, start = self._with_one_bound(members, low)
        widths, cases = (high - low).clip(-1), []
        pending = np.ones(widths.shape, dtype=bool)
        while pending.any():
            width = widths.max(1, where=pending, initial=-1)
            chosen = pending & (widths == width[:, None])
            cases.append((torch.from_numpy(chosen), Count(padded, start, start + width)))
            pending = pending & ~chosen
        if len(cases) == 1:
            return cases[0][1]
        pairs = [[self._builder.given(on), self._all_hold([count], rows)] for on, count in cases]
        return Count(np.stack([self._conjunction(pair, rows) for pair in pairs], 1))

    def _with_one_bound(self, members: Ragged, bounds: Indices) -> tuple[LiteralRows, Indices]:
        """The greatest of each row's bounds ``[rows, B]``, with given literals that make up the
        difference in the other samples."""
        least, most = bounds.min(1), bounds.max(1)
        if self._builder.general and bounds.shape[1] > 1:
            least, most = np.full_like(least, -1), members.lengths + 1
        row = np.repeat(np.arange(len(least)), most - least)
        steps = np.arange(len(row)) - run_starts(most - least)[row]
        extra = self._builder.given(torch.from_numpy((most[row] - steps)[:, None] > bounds[row]))
        return side_by_side([members, Ragged(extra, most - least)], len(most)), most

    def _atom(self, part: Part, rows: Bindings) -> Literals | Switched:
        """The literal of an open atom. Where an argument is out of range, the atom is false."""
        atoms, atom = self._builder.atoms, part.formula
        assert isinstance(atom, Atom)
        flat: Indices = np.zeros((rows.count, 1), dtype=np.int32)
        shape, start = atoms.signatures[atom.predicate].shape, atoms.spans[atom.predicate][0]
        for (slot, term), size in zip(slots(atom), shape, strict=True):
            positions = self._lookup.positions(slot, term, part.scope, rows)
            flat = flat * np.int32(size) + positions
            if positions.min() < 0 or flat.min() < 0:
                flat = np.where((positions < 0) | (flat < 0), np.int32(-1), flat)
        if flat.shape[1] > 1 and rows.active is not None:
            # A sample that the guards exclude needs no case of its own.
            flat = np.where(
                rows.active, flat, flat.max(1, keepdims=True, where=rows.active, initial=-1)
            )
        literals = np.where(flat < 0, np.int32(FALSE), 2 * (flat + np.int32(start)))
        literals ^= np.int32(not part.positive)
        return literals[:, 0] if flat.shape[1] == 1 else by_cases(literals, self._builder)
