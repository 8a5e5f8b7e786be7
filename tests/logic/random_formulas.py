"""Random formulas, and random groundings for them."""

import math
import operator

import torch

from iltn.logic import (
    And,
    Classifier,
    Compare,
    Domain,
    Facts,
    Function,
    Godel,
    Log,
    Logits,
    Lukasiewicz,
    Or,
    Predicate,
    Product,
    Truth,
    Variable,
    between,
    exists,
    forall,
    paired,
)
from iltn.logic.syntax.terms import Constant, Number

SIZE = 3
THINGS = Domain("Thing", SIZE)
VARIABLES = [Variable(name, THINGS) for name in "xyzw"]
ARITIES = {"a": 0, "b": 1, "c": 1, "r": 2, "s": 2, "t": 3, "net": 2, "kind": 2, "edge": 2}
ORDERS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
SEMANTICS = [
    kind(residuated=r) for kind in (Product, Lukasiewicz, Godel, Log) for r in (False, True)
]


def random_term(rng, scope):
    roll = rng.random()
    if not scope or roll < 0.1:
        return Number(rng.randrange(SIZE))
    variable = rng.choice(scope)
    return (
        Function("next")(variable)
        if roll < 0.17
        else (variable + 1) % SIZE
        if roll < 0.22
        else variable
    )


def random_atom(rng, scope, names):
    name = rng.choice(names)
    return Predicate(name)(*[random_term(rng, scope) for _ in range(ARITIES[name])])


def random_guard(rng, scope):
    parts = [
        random_atom(rng, scope, ["edge", "edge", "s", "b"])
        if rng.random() < 0.6
        else Compare(rng.choice(["=", "!=", "<"]), rng.choice(scope), random_term(rng, scope))
        for _ in range(rng.randint(1, 3))
    ]
    parts = [~part if rng.random() < 0.15 else part for part in parts]
    return (Or if rng.random() < 0.15 else And)(parts)


def random_bound(rng, scope):
    return rng.choice([0, 1, 1, 2, 3, 8, 1.5, Constant("k"), random_term(rng, scope)])


def random_graded(rng, scope):
    sides = Function("size")(random_term(rng, scope)), Number(rng.choice([-0.5, 0.25]))
    return Compare(rng.choice(list(ORDERS)), *rng.sample(sides, 2), rng.choice([0.5, 2.0]))


def random_formula(rng, scope=(), depth=4):
    roll, unused = rng.random(), VARIABLES[len(scope) :]
    if unused and depth and roll < (0.3 if scope else 0.9):
        own = unused[: rng.randint(1, 3)]
        inner = [*scope, *own]
        over = paired(*own) if rng.random() < 0.15 else own
        guard = random_guard(rng, inner) if rng.random() < 0.5 else None
        p = rng.choice([None, None, 1, 1.5, 3, 6, 40, math.inf])
        body = random_formula(rng, inner, depth - 1)
        if rng.random() < 0.35:
            low, high = random_bound(rng, scope), random_bound(rng, scope)
            bounds = rng.choice(
                [(low, None), (0, high), (low, low), (low, low + high), (low, high)]
            )
            return between(*bounds, over, body, where=guard)
        return rng.choice([forall, exists])(over, body, where=guard, p=p)
    if rng.random() < 0.05:
        return random_graded(rng, scope)
    if not depth or roll > 0.9:
        return random_atom(rng, scope, list(ARITIES)) if roll < 0.99 else Truth(roll < 0.995)
    a, b, c = (random_formula(rng, scope, rng.randrange(depth)) for _ in range(3))
    return rng.choice([~a, a & b, a & b & c, a | b, a >> b, (a & b) >> c, a.iff(b), a ^ b])


class World:
    """Groundings of every kind, and the same truths as plain tables."""

    def __init__(self, seed, batch=()):
        generator = torch.Generator().manual_seed(seed)
        self.logits = {
            name: torch.randn(
                (*(batch if name in "abs" else ()), *[SIZE] * arity),
                generator=generator,
                dtype=torch.float64,
            ).requires_grad_()
            for name, arity in (ARITIES | {"size": 1}).items()
            if name != "edge"
        }
        self.edges = torch.rand(SIZE, SIZE, generator=generator) < 0.4
        self.next = torch.randint(SIZE, (SIZE,), generator=generator)
        self.k = torch.randint(SIZE + 1, batch, generator=generator)

    def groundings(self, kb):
        found = {name: logits.sigmoid() for name, logits in self.logits.items()} | {
            "c": Logits(self.logits["c"]),
            "net": lambda x, y: self.logits["net"][x, y].sigmoid(),
            "kind": Classifier(lambda x: self.logits["kind"][x]),
            "edge": Facts(self.edges.nonzero()),
            "k": self.k,
            "next": self.next,
            "size": self.logits["size"],
        }
        return {name: value for name, value in found.items() if name in kb.vocabulary.symbols}

    def tables(self, sample=()):
        tables = {n: t[sample if n in "abs" else ()].sigmoid() for n, t in self.logits.items()}
        return tables | {
            "kind": self.logits["kind"].softmax(-1),
            "edge": self.edges.double(),
            "k": self.k[sample],
            "next": self.next,
            "size": self.logits["size"],
        }
