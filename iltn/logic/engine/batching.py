"""Merging small rules of one form into a single rule with an extra axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..syntax.formulas import Atom, Compare, Formula, Iff, Implies, Junction, Not, Quantified, Truth
from ..syntax.quantifiers import Counting
from ..syntax.terms import Variable
from ..vocabulary import Slot, naming, slots
from .frames import StackedAtom, StackedPosition
from .layout import Layout
from .soft import Excuse


class Batcher:
    """Finds the rules that differ only in their fixed positions and in tensors of one shape."""

    def __init__(self, layout: Layout, rules: Mapping[str, Formula]) -> None:
        self.layout = layout
        self._kinds: dict[str, int] = {}
        self._kind_numbers: dict[Hashable, int] = {}
        forms: dict[Hashable, list[str]] = defaultdict(list)
        for name, rule in rules.items():
            with naming(name):
                forms[self._form(rule) if len(rules) > 1 else name].append(name)
        #: The names of the rules of each form.
        self.groups = list(forms.values())
        self._pools: dict[int, dict[str, int]] = defaultdict(dict)

    def reserve(self, rules: Sequence[Formula]) -> None:
        """Note the tensors of rules that will be merged, so that all groups share one stack."""
        for name in sorted({name for rule in rules for name in rule.predicates}):
            pool = self._pools[self._kind(name)]
            pool.setdefault(name, len(pool))

    def merge(self, rules: Sequence[Formula]) -> Formula:
        """One formula for rules of one form."""
        first = rules[0]
        if isinstance(first, Atom):
            return self._merge_atoms([rule for rule in rules if isinstance(rule, Atom)])
        if isinstance(first, Excuse) and not first.children:
            return replace(first, costs=tuple(r.costs[0] for r in rules if isinstance(r, Excuse)))
        if isinstance(first, Compare | Excuse | Truth):
            return first
        parts = [self.merge(part) for part in zip(*map(_operands, rules), strict=True)]
        if isinstance(first, Quantified):
            return replace(first, body=parts[0])
        if isinstance(first, Junction):
            return type(first)(tuple(parts))
        assert isinstance(first, Not | Implies | Iff)
        return type(first)(*parts)

    def _merge_atoms(self, atoms: Sequence[Atom]) -> Atom:
        first, arguments = atoms[0], list(atoms[0].arguments)
        for place, position in enumerate(self._positions(first)):
            if position is not None:
                positions = [
                    self.layout.fixed_position(Slot(a.predicate, place), a.arguments[place])
                    for a in atoms
                ]
                if len(set(positions)) > 1:
                    arguments[place] = StackedPosition(tuple(p for p in positions if p is not None))
        if all(atom.predicate == first.predicate for atom in atoms):
            return Atom(first.predicate, tuple(arguments))
        pool = self._pools[self._kind(first.predicate)]
        choices = tuple(pool[atom.predicate] for atom in atoms)
        return StackedAtom(first.predicate, tuple(arguments), None, tuple(pool), choices)

    def _positions(self, atom: Atom) -> Iterator[int | None]:
        """Each argument's fixed position, where it indexes a tensor or a classifier's output."""
        is_tensor = self.layout.spec(atom.predicate).kind == "tensor"
        for slot, term in slots(atom):
            indexes = is_tensor or (
                slot.place == len(atom.arguments) - 1 and self.layout.reading(slot.symbol).columns
            )
            yield self.layout.fixed_position(slot, term) if indexes else None

    def _form(self, formula: Formula) -> Hashable:
        """Equal for formulas that can be merged. Those that narrow their frame never are."""
        if isinstance(formula, Atom):
            if self.layout.spec(formula.predicate).kind == "facts":
                return object()
            return self._kind(formula.predicate), *[
                None if position is not None else (isinstance(term, Variable), term.write())
                for term, position in zip(formula.arguments, self._positions(formula), strict=True)
            ]
        if isinstance(formula, Compare | Excuse | Truth):
            return formula.write()
        head: Hashable = type(formula).__name__
        if isinstance(formula, Quantified):
            if formula.guard is not None or isinstance(formula, Counting):
                return object()
            binders = [[(v.name, v.domain and v.domain.name) for v in g] for g in formula.binders]
            head = head, formula.p, *map(tuple, binders)
        return head, *map(self._form, _operands(formula))

    def _kind(self, name: str) -> int:
        """Equal for predicates whose tensors can be stacked."""
        if name not in self._kinds:
            spec, declared = self.layout.spec(name), self.layout.vocabulary.predicates.get(name)
            rank = self.layout.vocabulary.symbols[name].rank
            kind = (
                spec.shape,
                spec.dtype,
                self.layout.reading(name),
                rank,
                declared and declared.domains,
            )
            key = kind if spec.kind == "tensor" else name
            self._kinds[name] = self._kind_numbers.setdefault(key, len(self._kind_numbers))
        return self._kinds[name]


def _operands(formula: Formula) -> list[Formula]:
    return [child for child in formula.children if isinstance(child, Formula)]
