"""Random first-order rules over ten atoms, with given facts that may differ between samples."""

import itertools
import random

import torch

import iltn

SIZE, SAMPLES = 3, 3
DECLARATIONS = "domain D = 3\npredicate a(D)\npredicate c(D, one of 2)\npredicate s\n"
SHAPES = {"a": (SIZE,), "c": (SIZE, 2), "s": ()}


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"v{number}" for number in itertools.count())

    def atom(self, terms):
        term = lambda: self.random.choice([*terms, *terms, "0", "2"])  # noqa: E731
        return self.random.choice(
            [
                *[f"a({term()})"] * 3,
                *[f"c({term()}, {self.random.randrange(2)})"] * 3,
                "s",
                f"a(next({term()}))",
                "a(n - 1)",
                f"hint({term()})",
                f"edge({term()}, {term()})",
                f"{term()} < n",
            ]
        )

    def quantifier(self, head, terms, depth):
        x = next(self.names)
        other = self.random.choice([*terms, "1"])
        guard, protected = self.random.choice(
            [
                *[("", [])] * 3,
                (f" where {x} + 1 < 3", [f"{x} + 1"] * 2),
                (f" where {x} + 1 < n", [f"{x} + 1"] * 2),
                (f" where {x} > 0", [f"{x} - 1"] * 2),
                (f" where parent({x}) >= 0", [f"parent({x})"] * 2),
                (f" where edge({other}, {x})", []),
                (f" where hint({x}) & {x} != {other}", []),
                (f" where a({x})", []),
            ]
        )
        return f"{head} {x} in D{guard}: {self.formula([*terms, x, x, *protected], depth - 1)}"

    def formula(self, terms, depth):
        kind = self.random.randrange(10) if depth > 0 else 0
        if kind < 2:
            return self.random.choice(["", "~"]) + f"({self.atom(terms)})"
        if kind < 7:
            left, right = (self.formula(terms, depth - 1) for _ in range(2))
            return f"({left} {['&', '|', '|', '->', '<->'][kind - 2]} {right})"
        counts = ["at most 1", "at least 2", "exactly 1", "between 1 and 2", "at most n - 1"]
        head = self.random.choice(["forall", "exists"] * 3 + counts + ["exactly n - 1"])
        return self.random.choice(["", "", "~"]) + f"({self.quantifier(head, terms, depth)})"

    def rule(self, soft):
        cost = self.random.choice(["", " [soft=1.5]", " [soft=-0.7]", " [soft=price]"]) * soft
        return f"r{next(self.names)}{cost}: {self.quantifier('forall', [], 3)}"


def draw(seed, soft=False):
    """A knowledge base, and its given facts. Those with a batch are named in the set."""
    writer, generator = Writer(seed), torch.Generator().manual_seed(seed)
    rules = [writer.rule(soft) for _ in range(writer.random.choice([1, 2, 2, 3]))]
    kb = iltn.parse(DECLARATIONS + "\n".join(rules))

    def integers(low, high, *shape):
        return torch.randint(low, high, (SAMPLES, *shape), generator=generator)

    tables = {
        "n": integers(1, SIZE + 1),
        "next": integers(0, SIZE, SIZE),
        "parent": integers(-1, SIZE, SIZE),
        "hint": integers(0, 2, SIZE).float(),
        "edge": integers(0, 2, SIZE, SIZE).bool(),
        "price": integers(-8, 9) / 4 + 0.1,
    }
    batched = {name for name in tables if writer.random.random() < 0.5}
    given = {name: table if name in batched else table[0] for name, table in tables.items()}
    if "edge" not in batched and writer.random.random() < 0.7:
        given["edge"] = iltn.Facts(given["edge"].nonzero(), shape=(SIZE, SIZE))
    given = {name: table for name, table in given.items() if name in kb.vocabulary.symbols}
    return kb, given, batched & set(given)


def of_sample(given, batched, sample):
    return {name: table[sample] if name in batched else table for name, table in given.items()}


def worlds():
    """Every way to set the open predicates, as Booleans `[worlds, *shape]` by name."""
    bits = torch.cartesian_prod(*[torch.tensor([False, True])] * (2 * SIZE + 1))
    colours = bits[:, SIZE:-1]
    return {"a": bits[:, :SIZE], "c": torch.stack([~colours, colours], -1), "s": bits[:, -1]}


def logits_for(seed):
    generator = torch.Generator().manual_seed(seed)
    return {n: 2 * torch.randn(SAMPLES, *shape, generator=generator) for n, shape in SHAPES.items()}
