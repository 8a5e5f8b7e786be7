"""Random formulas against LTNtorch."""

import functools
import random

import ltn
import pytest
import torch
from ltn import fuzzy_ops

from iltn.logic import (
    And,
    Atom,
    Forall,
    Iff,
    Implies,
    KnowledgeBase,
    Not,
    Or,
    Predicate,
    exists,
    forall,
)
from tests.logic.random_formulas import (
    SEMANTICS,
    SIZE,
    VARIABLES,
    World,
)


def in_ltntorch(formula, tables, semantics):
    conjoin, disjoin, strong, residuated = {
        "product": (
            fuzzy_ops.AndProd(stable=False),
            fuzzy_ops.OrProbSum(stable=False),
            fuzzy_ops.ImpliesReichenbach(stable=False),
            fuzzy_ops.ImpliesGoguen(stable=False),
        ),
        "lukasiewicz": (fuzzy_ops.AndLuk(), fuzzy_ops.OrLuk(), *[fuzzy_ops.ImpliesLuk()] * 2),
        "godel": (
            fuzzy_ops.AndMin(),
            fuzzy_ops.OrMax(),
            fuzzy_ops.ImpliesKleeneDienes(),
            fuzzy_ops.ImpliesGodel(),
        ),
    }[semantics.name]
    implies = residuated if semantics.residuated else strong
    operators = {
        And: conjoin,
        Or: disjoin,
        Implies: implies,
        Iff: fuzzy_ops.Equiv(conjoin, implies),
    }

    def variables(nodes):
        return [ltn.Variable(node.name, torch.arange(SIZE)) for node in nodes]

    def truth(node):
        if isinstance(node, Atom):
            table = tables[node.predicate]
            predicate = ltn.Predicate(func=lambda *rows: table[tuple(row[:, 0] for row in rows)])
            return predicate(*variables(node.arguments))
        if isinstance(node, Not):
            return ltn.Connective(fuzzy_ops.NotStandard())(truth(node.operand))
        if type(node) in operators:
            return functools.reduce(
                ltn.Connective(operators[type(node)]), map(truth, node.children)
            )
        mean = fuzzy_ops.AggregPMeanError if isinstance(node, Forall) else fuzzy_ops.AggregPMean
        quantifier = ltn.Quantifier(
            mean(node.p, stable=False), "f" if isinstance(node, Forall) else "e"
        )
        guard = {}
        if node.guard is not None:
            guard = {
                "cond_vars": variables(node.guard.children),
                "cond_fn": lambda a, b: a.value < b.value,
            }
        return quantifier(variables(v for (v,) in node.binders), truth(node.body), **guard)

    return truth(formula).value


@pytest.mark.parametrize("seed", range(48))
def test_values_equal_ltntorch(seed):
    rng, (x, y, z, _) = random.Random(seed), VARIABLES
    r, s, t, b = map(Predicate, "rstb")
    parts = [r(x, y), s(y, z), t(z, x, y), b(x), r(z, y)]
    rng.shuffle(parts)
    while len(parts) > 1:
        first, second = parts.pop(), parts.pop()
        options = [first & second, first | ~second, first >> second, first.iff(second)]
        parts.insert(rng.randrange(len(parts) + 1), rng.choice(options))
    outer, inner = rng.choices([forall, exists], k=2)
    body = inner([y, z], parts[0], where=x < y if seed % 4 == 0 else None, p=rng.choice([1, 2, 5]))
    formula, semantics = outer(x, body, p=rng.choice([1, 2, 3])), SEMANTICS[seed % 6]
    kb, world = KnowledgeBase([formula], semantics=semantics), World(seed)
    expected = in_ltntorch(formula, world.tables(), semantics).item()
    assert kb(**world.groundings(kb)).value.item() == pytest.approx(expected, abs=1e-5)
