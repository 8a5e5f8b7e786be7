"""The value of a formula in plain Python, tuple by tuple."""

import functools
import itertools
import math
import operator

from iltn.logic import (
    And,
    Atom,
    Compare,
    Counting,
    Exists,
    Iff,
    Implies,
    Not,
    Or,
    Truth,
)
from iltn.logic.syntax.terms import Apply, Arithmetic, Constant, Number
from tests.logic.random_formulas import (
    ORDERS,
    SIZE,
)


def term_by_hand(node, tables, at):
    parts = [term_by_hand(part, tables, at) for part in node.children]
    if isinstance(node, Apply | Constant):
        return tables[node.function if parts else node.name][tuple(parts)].item()
    if isinstance(node, Arithmetic):
        return {"+": operator.add, "%": operator.mod, "*": operator.mul}[node.operator](*parts)
    return node.value if isinstance(node, Number) else at[node.name]


def count_by_hand(truths, low, high, name, conjoin):
    allowed = [count for count in range(len(truths) + 2) if low <= count <= high]
    if name not in ("godel", "lukasiewicz"):
        chances = [1.0]
        for t in truths:
            chances = [
                a * (1 - t) + b * t for a, b in zip([*chances, 0], [0, *chances], strict=True)
            ]
        return min(sum(chances[count] for count in allowed if count < len(chances)), 1)
    # At least k hold if the earlier members have k, or they have k - 1 and this one holds.
    enough = [1.0] + [0.0] * (len(truths) + 2)
    for t in truths:
        enough[1:] = [1 - conjoin(1 - a, 1 - conjoin(b, t)) for b, a in itertools.pairwise(enough)]
    return conjoin(enough[allowed[0]], 1 - enough[allowed[-1] + 1]) if allowed else 0.0


def by_hand(formula, tables, semantics, at):
    """A formula's truth, tuple by tuple, in Python's floats."""
    name = semantics.name if semantics else "boolean"
    conjoin = {"lukasiewicz": lambda a, b: max(a + b - 1, 0), "godel": min}.get(name, operator.mul)

    def implies(a, b):
        if not (semantics and semantics.residuated):
            return 1 - conjoin(a, 1 - b)
        return 1 if a <= b + 1e-12 else {"godel": b, "lukasiewicz": 1 - a + b}.get(name, b / a)

    def term(node):
        return term_by_hand(node, tables, at)

    def truth(node):
        return by_hand(node, tables, semantics, at)

    match formula:
        case Atom(predicate, arguments):
            place = tuple(map(term, arguments))
            if predicate == "kind" and not semantics:
                return float(tables["kind"][place[0]].argmax() == place[1])
            value = tables[predicate][place].item()
            return value if semantics else float(value > 0.5)
        case Truth(value):
            return float(value)
        case Compare(symbol, left, right, scale):
            if not (scale and semantics):
                return float(ORDERS[symbol](term(left), term(right)))
            gap = (term(left) - term(right)) / scale
            if symbol in ("=", "!="):
                return math.exp(-abs(gap)) if symbol == "=" else -math.expm1(-abs(gap))
            return 1 / (1 + math.exp(gap if "<" in symbol else -gap))
        case Not(operand):
            return 1 - truth(operand)
        case And(operands):
            return functools.reduce(conjoin, map(truth, operands))
        case Or(operands):
            return 1 - functools.reduce(conjoin, [1 - truth(operand) for operand in operands])
        case Implies(premise, conclusion):
            return implies(truth(premise), truth(conclusion))
        case Iff(left, right):
            a, b = truth(left), truth(right)
            return conjoin(implies(a, b), implies(b, a))
    values = [
        by_hand(formula.body, tables, semantics, inner) for inner in tuples_of(formula, tables, at)
    ]
    if isinstance(formula, Counting):
        high = math.inf if formula.at_most is None else term(formula.at_most)
        return count_by_hand(values, term(formula.at_least), high, name, conjoin)
    p = (formula.p or semantics.default_p) if semantics else math.inf

    def mean(numbers):
        top = max(numbers, default=0)
        if top in (0, math.inf) or p == math.inf:
            return top
        return top * (sum((max(n, 0) / top) ** p for n in numbers) / len(numbers)) ** (1 / p)

    if isinstance(formula, Exists):
        return mean(values)
    if name == "log":
        return math.exp(-mean([-math.log(v) if v > 0 else math.inf for v in values]))
    return 1 - mean([1 - value for value in values])


def tuples_of(formula, tables, at):
    for places in itertools.product(range(SIZE), repeat=len(formula.binders)):
        inner = at | {
            v.name: i for group, i in zip(formula.binders, places, strict=True) for v in group
        }
        if formula.guard is None or by_hand(formula.guard, tables, None, inner):
            yield inner
