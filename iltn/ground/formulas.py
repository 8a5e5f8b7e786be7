"""Writing one formula into the ground program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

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
from ..logic.modes import host_may_look
from ..logic.syntax.normal_form import leading_foralls
from ..logic.vocabulary import slots
from .bindings import Binder, Bindings, Matches, Scope, tuples
from .builder import Builder
from .lookup import Lookup, binders_of
from .parts import Part, clauses_of, disjuncts_of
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
        self._lookup = Lookup(scene, self._sorts)
        self._select = Selector(self._lookup, builder, scene.reader, crisp)
        scene.reader.rule = ""  # The caller names the rule in errors.
        for variable, sort in self._sorts.items():
            if (domain := scene.layout.vocabulary.domains.get(sort.name or "")) and domain.members:
                builder.members[builder.rule, variable] = domain.members

    def write_hard(self) -> None:
        for clause in clauses_of([Part(self._rule, True, {})], self._sorts, self._open):
            rows, parts = self._select_clause(clause, Bindings())
            binders = [binder for part in parts for binder in part.binders]
            rows = self._select.bound(self._lazily(rows, binders, parts), binders, len(parts))
            for count in self._clause(parts, rows) if rows.count else ():
                self._builder.require(*count, binding=rows.by_name)

    def write_soft(self, cost: Term | None) -> None:
        """Without a term, each instance has the cost that the builder holds for the rule."""
        body, binders, guards = Part(self._rule, True, {}), [], []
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
            costs = self._lookup.numbers(cost, body.scope, keys, f"the cost {cost}")
            if host_may_look(costs.device) and not costs.isfinite().all():
                found = costs[~costs.isfinite()][0].item()
                raise ValueError(
                    f"the cost {cost} is {found}; what must never happen is a hard rule"
                )
            places = self._builder.costs(costs)[which]
        counts = self._clause(parts, rows)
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

    def _clause(self, parts: Sequence[Part], rows: Bindings) -> list[Count]:
        """Counts that all hold just when a row fails its conditions, or some part holds."""
        if len(parts) == 1 and not rows.conditions:
            formula, positive = parts[0].signed
            if isinstance(formula, Iff) or (isinstance(formula, Counting) and positive):
                return self._counts(parts[0], rows)
        columns: list[Literals | Ragged] = [condition ^ 1 for condition in rows.conditions]
        for part in parts:
            # Unless other rows could share it, a quantifier's instances join the clause itself.
            inline = part.is_existential and len(part.binders) == len(rows.columns)
            columns.append(self._witnesses(part, rows) if inline else self._literals(part, rows))
        return [Count(_side_by_side(columns, rows.count))]

    def _literals(self, part: Part, rows: Bindings) -> Literals:
        """For each row, a literal that holds just when the part does."""
        formula, is_open = part.formula, part.is_open(self._open)
        if not rows.count:
            return np.empty(0, dtype=np.int32)
        if is_open and isinstance(formula, Atom):
            return self._atom(formula, part.scope, rows) ^ np.int32(not part.positive)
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
        return self._all_hold(self._clause(operands, keys), keys)[which]

    def _all_hold(self, counts: Sequence[Count], rows: Bindings) -> Literals:
        gates = [self._builder.gate(*count, binding=rows.by_name) for count in counts]
        return self._conjunction(gates, rows)

    def _conjunction(self, columns: Sequence[Literals], rows: Bindings) -> Literals:
        if len(columns) == 1:
            return columns[0]
        negations = _side_by_side([column ^ 1 for column in columns], rows.count)
        return self._builder.gate(negations, binding=rows.by_name) ^ 1

    def _witnesses(self, part: Part, rows: Bindings) -> Ragged:
        """For each row, the literals of a quantifier's tuples that meet its guard and its body."""
        binders, guard, body = part.opened(self._sorts)
        is_count = isinstance(part.formula, Counting)
        outer = rows.nested().take(np.arange(rows.count if tuples(binders) else 0))
        inner, against = self._select_clause([~p for p in (*guard, *body.operands(True))], outer)
        needed = binders if is_count else [binder for p in against for binder in p.binders]
        inner = self._select.bound(inner, needed, len(against))
        assert inner.origin is not None
        if len(against) == 1 and inner.count and not (is_count or inner.conditions):
            parts = (~against[0]).operands(False)
            if len(parts) > 1 or parts[0].is_existential:
                literals, lengths = _as_ragged(self._clause(parts, inner)[0].rows)
                return Ragged(literals, np.bincount(inner.origin, lengths, rows.count).astype(int))
        columns = [*inner.conditions, *[self._literals(~part, inner) for part in against]]
        literals = self._conjunction(columns, inner)
        return Ragged(literals, np.bincount(inner.origin, minlength=rows.count))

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
        members, bounds = self._witnesses(part, rows), []
        for term, rounded in zip(formula.bounds, (torch.ceil, torch.floor), strict=False):
            keys, which = rows.distinct(binders_of(term.free_variables, part.scope))
            numbers = (
                self._lookup.numbers(term, part.scope, keys, f"the bound {term}").detach().cpu()
            )
            if numbers.isnan().any():
                raise ValueError(f"the bound {term} is NaN")
            whole = rounded(numbers.double()).numpy()[which]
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
        return _side_by_side([members, Ragged(extra, most - least)], len(most)), most

    def _atom(self, atom: Atom, scope: Scope, rows: Bindings) -> Literals:
        """The positive literal of an open atom, or false where an argument is out of range."""
        atoms = self._builder.atoms
        flat: Indices = np.zeros((rows.count, 1), dtype=np.int32)
        for (slot, term), size in zip(
            slots(atom), atoms.signatures[atom.predicate].shape, strict=True
        ):
            positions = self._lookup.positions(slot, term, scope, rows)
            flat = flat * np.int32(size) + positions
            if positions.min() < 0 or flat.min() < 0:
                flat = np.where((positions < 0) | (flat < 0), np.int32(-1), flat)
        literals = np.where(
            flat < 0, np.int32(FALSE), 2 * (flat + np.int32(atoms.spans[atom.predicate][0]))
        )
        return literals[:, 0] if literals.shape[1] == 1 else self._by_cases(literals, rows)

    def _by_cases(self, literals: Literals, rows: Bindings) -> Literals:
        """One literal for ``[rows, B]``: for some atom, the sample names it and it holds."""
        if rows.active is not None:
            literals = np.where(
                rows.active,
                literals,
                literals.max(1, keepdims=True, where=rows.active, initial=FALSE),
            )
        ordered = np.sort(literals, 1)
        row, place = np.nonzero(np.diff(ordered, axis=1, prepend=TRUE))
        cases = ordered[row, place]
        chosen: Tensor = torch.from_numpy(literals[row] == cases[:, None])
        both = self._builder.gate(np.stack([self._builder.given(chosen), cases], 1), 2)
        return self._builder.gate(Ragged(both, np.bincount(row)), binding=rows.by_name)


def _as_ragged(rows: LiteralRows) -> Ragged:
    return (
        rows
        if isinstance(rows, Ragged)
        else Ragged(rows.ravel(), np.full(len(rows), rows.shape[1]))
    )


def _side_by_side(columns: Sequence[Literals | Ragged], count: int) -> LiteralRows:
    """Rows made of a literal from each column, and of all that each ragged one has."""
    if len(columns) == 1 and isinstance(columns[0], Ragged):
        return columns[0]
    if not any(isinstance(column, Ragged) for column in columns):
        return np.stack(columns, 1) if columns else np.empty((count, 0), dtype=np.int32)
    parts = [c if isinstance(c, Ragged) else _as_ragged(c[:, None]) for c in columns]
    lengths = np.sum([part.lengths for part in parts], 0)
    literals, starts = np.empty(lengths.sum(), dtype=np.int32), run_starts(lengths)
    for part in parts:
        shifts = np.repeat(starts - run_starts(part.lengths), part.lengths)
        literals[shifts + np.arange(len(shifts))] = part.literals
        starts += part.lengths
    return Ragged(literals, lengths)
