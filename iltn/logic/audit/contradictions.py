"""Finding rules that contradict each other, whatever the data.

A suspect rule's variables are taken as fresh constants, the universal rules are instantiated on
them, and unit propagation looks for a conflict with the suspect's premise. So what is reported is
proved, but a contradiction that needs a long case analysis is not found.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch

from ..constraints.cardinality import Cardinality, PartialAssignment
from ..constraints.literals import Mask, Ragged
from ..engine.layout import Sort
from ..syntax.formulas import And, Atom, Exists, Forall, Formula, Iff, Implies, Truth
from ..syntax.normal_form import Signed, split
from ..syntax.terms import Variable

#: Bounds on the work for one audit: suspects, clauses for each, and clauses of one formula.
MAX_SUSPECTS, MAX_CLAUSES, MAX_EXPANSION = 20, 20_000, 64

Clause = frozenset[int]
Binding = Mapping[str, Hashable]
Constants = tuple[tuple[int, Sort], ...]


def find_contradictions(
    formulas: Mapping[str, Formula],
    sorts: Mapping[str, Mapping[str, Sort]],
    suspects: Iterable[str],
) -> dict[str, list[str]]:
    """For each suspect that provably cannot hold where it applies, the rules that prevent it."""
    by_constants: dict[Constants, dict[str, tuple[Formula, Binding]]] = defaultdict(dict)
    for name in itertools.islice(suspects, MAX_SUSPECTS):
        kind = Exists if isinstance(formulas[name], Exists) else Forall
        variables, body = _opened(formulas[name], kind)
        constants = tuple(enumerate(sorts[name][variable] for variable in variables))
        if kind is Forall and isinstance(body, Implies):
            body = And((body.premise, body))
        if all(sort.size for _, sort in constants):
            by_constants[constants][name] = body, dict(zip(variables, constants, strict=True))
    names, found = list(formulas), {}
    for constants, assumed in by_constants.items():
        theory = _Theory(len(names) + len(assumed))
        for group, (body, binding) in enumerate(assumed.values(), len(names)):
            theory.add(group, body, binding)
        for group, name in enumerate(names):
            variables, body = _opened(formulas[name], Forall)
            for binding in _bindings(variables, sorts[name], constants):
                theory.add(group, body, binding)
        together = np.vstack([np.ones((len(names), len(assumed))), np.eye(len(assumed))]) > 0
        for lane in np.flatnonzero(theory.conflicts(together)).tolist():
            name = list(assumed)[lane]
            core = theory.core([names.index(name), len(names) + lane], len(names))
            if core is not None:
                found[name] = [names[group] for group in core] or [name]
    return found


def _opened(rule: Formula, kind: type[Forall | Exists]) -> tuple[list[str], Formula]:
    """The variables of the leading quantifiers that have no guard or pairs, and their body."""
    variables: list[str] = []
    while (
        isinstance(rule, kind) and rule.guard is None and len(rule.binders) == len(rule.variables)
    ):
        variables, rule = [*variables, *rule.variables], rule.body
    return variables, rule


def _bindings(
    variables: Sequence[str], sorts: Mapping[str, Sort], constants: Sequence[tuple[int, Sort]]
) -> Iterator[Binding]:
    choices = [[c for c in constants if c[1] == sorts[variable]] for variable in variables]
    for chosen in itertools.islice(itertools.product(*choices), 4 * MAX_EXPANSION):
        yield dict(zip(variables, chosen, strict=True))


class _Theory:
    """Clauses in numbered groups. The first atoms are switches, which turn a group on."""

    def __init__(self, groups: int) -> None:
        self._groups = groups
        self._atoms: dict[Hashable, int] = {}
        self._clauses: list[Clause] = []
        #: The clauses of each subformula of the current one. It is kept, so its id stays its own.
        self._known: dict[tuple[int, bool], tuple[Signed, list[Clause]]] = {}

    def add(self, group: int, formula: Formula, binding: Binding) -> None:
        if len(self._clauses) < MAX_CLAUSES:
            self._known.clear()
            self._clauses += [c | {2 * group + 1} for c in self._implied((formula, True), binding)]

    def conflicts(self, switches: Mask) -> Mask:
        """For each column of ``switches [groups, lanes]``, whether propagation finds a conflict."""
        table = np.zeros((2, self._groups + len(self._atoms), switches.shape[1]), dtype=np.float32)
        table[:, : self._groups] = switches, ~switches
        assignment = PartialAssignment(torch.from_numpy(table))
        known = -1
        while known < (known := int(np.count_nonzero(table))):
            self._propagator.propagate(assignment)
        broken: Mask = self._propagator.excess(assignment).numpy().any(0)
        return broken

    def core(self, needed: list[int], among: int) -> list[int] | None:
        """A minimal set of the first groups that conflicts with some others, but not on its own."""
        core: list[int] = []
        while True:
            # Lane k adds the first k groups, so the first conflict shows a group that is needed.
            switches = np.arange(self._groups)[:, None] < np.arange(among + 1)
            switches[needed + core] = True
            if (among := int(self.conflicts(switches).argmax()) - 1) < 0:
                alone = np.isin(np.arange(self._groups), core)[:, None]
                return None if self.conflicts(alone)[0] else core
            core.insert(0, among)

    @cached_property
    def _propagator(self) -> Cardinality:
        lengths = np.fromiter(map(len, self._clauses), dtype=np.int32)
        negations = np.fromiter(itertools.chain.from_iterable(self._clauses), dtype=np.int32) ^ 1
        atoms = self._groups + len(self._atoms)
        return Cardinality(Ragged(negations, lengths), lengths - 1, atoms, torch.device("cpu"))

    def _implied(self, signed: Signed, binding: Binding) -> list[Clause]:
        """Clauses that follow from a formula or its negation. What is too complex gives none."""
        if (key := (id(signed[0]), signed[1])) not in self._known:
            self._known[key] = signed, list(dict.fromkeys(self._expanded(signed, binding)))
        return self._known[key][1]

    def _expanded(self, signed: Signed, binding: Binding) -> list[Clause]:
        formula, positive = signed
        if isinstance(formula, Atom):
            arguments = [
                binding[term.name]
                if isinstance(term, Variable)
                else (str(term), *[binding[name] for name in term.free_variables])
                for term in formula.arguments
            ]
            atom = self._atoms.setdefault((formula.predicate, *arguments), len(self._atoms))
            return [frozenset({2 * (self._groups + atom) + (not positive)})]
        if isinstance(formula, Truth):
            return [] if formula.value == positive else [frozenset()]
        if isinstance(formula, Iff) and sum(isinstance(n, Iff) for n in formula.walk()) > 1:
            return []
        if (parts := split(signed, True)) is not None:
            return [clause for part in parts for clause in self._implied(part, binding)]
        if (parts := split(signed, False)) is None:
            return []
        products = itertools.product(*[self._implied(part, binding) for part in parts])
        return [Clause().union(*chosen) for chosen in itertools.islice(products, MAX_EXPANSION)]
