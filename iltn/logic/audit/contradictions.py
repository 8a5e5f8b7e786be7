"""Finding rules that contradict each other, whatever the data.

A suspect rule's variables are taken as fresh constants, the universal rules are instantiated on
them, and unit propagation looks for a conflict with the suspect's premise. So what is reported is
proved, but a contradiction that needs a long case analysis is not found.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from ..engine.layout import Sort
from ..syntax.formulas import And, Atom, Exists, Forall, Formula, Iff, Implies, Junction, Not, Truth
from ..syntax.terms import Variable

#: Bounds on the work for one audit: suspects, clauses for each, and clauses of one formula.
MAX_SUSPECTS, MAX_CLAUSES, MAX_EXPANSION = 20, 20_000, 64

Literal = tuple[Hashable, bool]
Clause = frozenset[Literal]
Binding = Mapping[str, Hashable]


def find_contradictions(
    formulas: Mapping[str, Formula],
    sorts: Mapping[str, Mapping[str, Sort]],
    suspects: Iterable[str],
) -> dict[str, list[str]]:
    """For each suspect that provably cannot hold where it applies, the rules that prevent it."""
    chosen = list(itertools.islice(suspects, MAX_SUSPECTS))
    universals = {name: _opened(rule, Forall) for name, rule in formulas.items()}
    instances: dict[Hashable, list[tuple[str, Clause]]] = {}
    found = {}
    for name in chosen:
        variables, body = _opened(
            formulas[name], Exists if isinstance(formulas[name], Exists) else Forall
        )
        constants = tuple(
            (place, sorts[name][variable]) for place, variable in enumerate(variables)
        )
        if any(sort.size == 0 for _, sort in constants):
            continue
        if constants not in instances:
            every = (
                (other, clause)
                for other, (bound, formula) in universals.items()
                for binding in _bindings(bound, sorts[other], constants)
                for clause in _clauses(formula, True, binding) or [frozenset({(other, True)})]
            )
            instances[constants] = list(itertools.islice(every, MAX_CLAUSES))
        binding = dict(zip(variables, constants, strict=True))
        applies = isinstance(body, Implies) and not isinstance(formulas[name], Exists)
        assumed = And((body.premise, body)) if applies and isinstance(body, Implies) else body
        own = [(name, clause) for clause in _clauses(assumed, True, binding)]
        if (culprits := _conflict(own + instances[constants])) and name in culprits:
            found[name] = [other for other in formulas if other in culprits - {name}] or [name]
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


def _clauses(formula: Formula, positive: bool, binding: Binding) -> list[Clause]:
    """Clauses that follow from a formula or its negation. What is too complex gives none."""
    parts: list[tuple[Formula, bool]]
    match formula:
        case Atom(predicate, arguments):
            key = [
                binding[t.name]
                if isinstance(t, Variable)
                else (str(t), *[binding[v] for v in t.free_variables])
                for t in arguments
            ]
            return [frozenset({((predicate, *key), positive)})]
        case Truth(value):
            return [] if value == positive else [frozenset()]
        case Not(operand):
            return _clauses(operand, not positive, binding)
        case Junction(operands):
            conjunction, parts = (
                isinstance(formula, And) == positive,
                [(f, positive) for f in operands],
            )
        case Implies(premise, conclusion):
            conjunction, parts = not positive, [(premise, not positive), (conclusion, positive)]
        case Iff(left, right) if not any(
            isinstance(n, Iff) for f in (left, right) for n in f.walk()
        ):
            return _clauses(And((Implies(left, right), Implies(right, left))), positive, binding)
        case _:
            return []
    each = [_clauses(*part, binding) for part in parts]
    if conjunction:
        return [clause for clauses in each for clause in clauses]
    products = itertools.islice(itertools.product(*each), MAX_EXPANSION)
    return [frozenset[Literal]().union(*chosen) for chosen in products]


def _conflict(clauses: Sequence[tuple[str, Clause]]) -> set[str] | None:
    """The rules from which unit propagation derives a conflict, if it does."""
    watching: dict[Literal, list[tuple[str, Clause]]] = defaultdict(list)
    for entry in clauses:
        for literal in entry[1]:
            watching[literal].append(entry)
    refuted: dict[Literal, set[str]] = {}
    pending = [entry for entry in reversed(clauses) if len(entry[1]) < 2]
    while pending:
        name, clause = pending.pop()
        left = [literal for literal in clause if literal not in refuted]
        if len(left) < 2:
            reasons = {name}.union(*[refuted[literal] for literal in clause if literal in refuted])
            if not left:
                return reasons
            opposite = left[0][0], not left[0][1]
            if opposite not in refuted:
                refuted[opposite] = reasons
                pending += watching[opposite]
    return None
