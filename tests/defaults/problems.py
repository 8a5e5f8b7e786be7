"""Small random problems with awkward logits, and their answers by enumeration."""

import itertools
import math
import random
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from operator import eq, ge, le
from typing import NamedTuple

import torch
from torch.nn.functional import one_hot

import iltn

BATCHES = [(), (4,), (2, 3), (2, 1, 2)]
SCALES = [1e-9, 1e-3, 1.0, 1.0, 30.0, 1e6, 1e9, 1e18, 1e30]


class Lookup(iltn.Factor):
    """A user's own factor: a table of allowed values of three slots."""

    def __init__(self, signature, scopes, allowed):
        super().__init__(signature, scopes)
        self.register_buffer("allowed", allowed, persistent=False)

    def satisfaction(self, beliefs):
        a, b, c = beliefs.unbind(-2)
        pairs = (a[..., None] * b[..., None, :]).flatten(-2)
        return (pairs @ self.allowed.to(beliefs.dtype).flatten(0, 1) * c).sum(-1)


class Rule(NamedTuple):
    kb: iltn.KnowledgeBase
    holds: Callable


class Problem:
    """Variables of the predicate `x`, which are one-of or Boolean, and ways to draw rules on them.

    A world is a tuple with each variable's value. Rules may name a variable several times.
    """

    def __init__(self, seed, one_of=None):
        torch.manual_seed(seed)
        self.rng = rng = random.Random(seed)
        self.one_of = rng.random() < 0.5 if one_of is None else one_of
        self.variables, self.values = (4, 3) if self.one_of else (6, 2)
        self.shape = (4, 3) if self.one_of else (6,)
        self.signature = iltn.Signature("x", self.shape, one_of=self.one_of)
        self.worlds = list(itertools.product(range(self.values), repeat=self.variables))

    def _scope(self, length):
        return self.rng.choices(range(self.variables), k=length)

    def _literals(self, length):
        """Their texts, and a function from a world to their truths."""
        rng = self.rng
        chosen = [
            (variable, rng.randrange(3) if self.one_of else 1, rng.random() < 0.4)
            for variable in self._scope(length)
        ]
        atom = "x({}, {})" if self.one_of else "x({})"
        texts = ["~" * negated + atom.format(*place) for *place, negated in chosen]
        return texts, lambda world: [(world[v] == value) != negated for v, value, negated in chosen]

    def _parse(self, rule):
        return iltn.parse(f"predicate x({'4, one of 3' if self.one_of else 6})\n{rule}")

    def count(self):
        texts, truths = self._literals(self.rng.randint(2, 7))
        low, high = sorted(self.rng.choices(range(len(texts)), k=2))
        bound, low, high = self.rng.choice(
            [
                (f"between {low} and {high}", low, high),
                (f"exactly {high}", high, high),
                (f"at most {high}", 0, high),
                (f"at least {low + 1}", low + 1, math.inf),
            ]
        )
        kb = self._parse(f"{bound} of {{{', '.join(texts)}}}")
        return Rule(kb, lambda world: low <= sum(truths(world)) <= high)

    def formula(self):
        texts, truths = self._literals(4)
        text, meaning = self.rng.choice(
            [
                ("{} | {} | {} | {}", lambda a, b, c, d: a or b or c or d),
                ("{} & {} <- {} | {}", lambda a, b, c, d: (a and b) or not (c or d)),
                ("({} <-> {}) | {} & {}", lambda a, b, c, d: a == b or (c and d)),
            ]
        )
        return Rule(self._parse(text.format(*texts)), lambda world: meaning(*truths(world)))

    def quantifier(self):
        """A counting quantifier over the variables, under a premise."""
        rng, (premise,), given = self.rng, *self._literals(1)
        value, skipped, most = rng.randrange(3), rng.randrange(4), rng.randint(0, 3)
        word, allows = rng.choice([("at most", le), ("at least", ge), ("exactly", eq)])
        atom, value = (f"x(i, {value})", value) if self.one_of else ("x(i)", 1)
        kb = self._parse(f"{premise} -> {word} {most} i where i != {skipped}: {atom}")

        def holds(world):
            count = world.count(value) - (world[skipped] == value)
            return not given(world)[0] or allows(count, most)

        return Rule(kb, holds)

    def automaton(self):
        rng = self.rng
        moves = {(s, v): rng.randrange(3) for s in range(3) for v in range(3) if rng.random() < 0.8}
        moves |= {(0, 0): 1, (1, 1): 2}
        triples = [(*key, state) for key, state in moves.items()]
        kb = iltn.kb.automaton(triples, 3, accepting=[0, 2], predicate="x")
        return Rule(kb, lambda world: reduce(lambda *key: moves.get(key), world, 0) in (0, 2))

    def soft(self, costs):
        """Soft clauses, and the exact cost of a world."""
        drawn = [(self.rng.choice(costs), *self._literals(2)) for _ in range(3)]
        kb = self._parse("\n".join(f"[soft={cost}]: {a} | {b}" for cost, (a, b), _ in drawn))
        return kb, lambda world: sum(Fraction(c) for c, _, own in drawn if not any(own(world)))

    def factor(self):
        scope, allowed = self._scope(3), torch.rand((self.values,) * 3) < 0.6
        kb, table = iltn.KnowledgeBase(Lookup(self.signature, [scope], allowed)), allowed.tolist()
        return Rule(kb, lambda world: table[world[scope[0]]][world[scope[1]]][world[scope[2]]])

    def equation(self):
        rng = self.rng
        terms = [(rng.choice([-2, -1, 1, 1, 3]), self._scope(rng.randint(1, 3))) for _ in range(2)]

        def total(world):
            return sum(c * int("".join(str(world[v]) for v in digits), 3) for c, digits in terms)

        goal = total(rng.choice(self.worlds))
        kb = iltn.kb.linear_equation(terms, goal, base=3, variables=4, predicate="x")
        return Rule(kb, lambda world: total(world) == goal)

    def table(self):
        first, second = self.rng.sample(range(4), 2)
        pairs = [tuple(self.rng.choices(range(3), k=2)) for _ in range(6)]
        kb = iltn.kb.table([[first, second]], pairs, 3, variables=4, predicate="x")
        return Rule(kb, lambda world: (world[first], world[second]) in pairs)

    def different(self):
        group = self.rng.sample(range(4), self.rng.randint(2, 3))
        kb = iltn.kb.all_different([group], 3, variables=4, predicate="x")
        return Rule(kb, lambda world: len({world[v] for v in group}) == len(group))

    def rules(self):
        """A few rules of any kinds, together."""
        kinds = [self.count, self.formula, self.quantifier, self.factor]
        kinds += [self.equation, self.table, self.different, self.automaton] * self.one_of
        rules = [kind() for kind in self.rng.choices(kinds, k=self.rng.randint(1, 3))]
        return Rule(sum(r.kb for r in rules), lambda world: all(r.holds(world) for r in rules))

    def logits(self, scales=SCALES, dtype=None):
        """A batch in which samples have mixed scales or ties, and perhaps masks or hard clues."""
        rng, batch = self.rng, self.rng.choice(BATCHES)

        def sample():
            tied, clues = rng.random() < 0.3, rng.choice([0, 0, 0.2])
            own = rng.sample(scales, min(len(scales), rng.randint(1, 3)))
            for _ in range(math.prod(self.shape)):
                size = rng.randint(-1, 1) if tied else rng.gauss(0, 1)
                clue = rng.choice([math.inf, -math.inf, -math.inf])
                yield clue if rng.random() < clues else size * rng.choice(own)

        numbers = [number for _ in range(math.prod(batch)) for number in sample()]
        dtype = dtype or rng.choice([torch.float32, torch.float64])
        return torch.tensor(numbers, dtype=dtype).view(*batch, *self.shape)

    def samples(self, tensor):
        """A tensor shaped like the logits, with one batch axis."""
        return tensor.reshape(-1, *self.shape)

    def scores(self, logits):
        """The exact sum of one sample's logits in each world that its hard clues allow."""
        rows = []
        for row in logits.tolist() if self.one_of else [[0, z] for z in logits.tolist()]:
            if math.inf in row:
                rows.append({value: 0 for value, z in enumerate(row) if z == math.inf})
            else:
                rows.append({value: Fraction(z) for value, z in enumerate(row) if z > -math.inf})
        return {
            world: sum(row[value] for row, value in zip(rows, world, strict=True))
            for world in itertools.product(*rows)
        }

    def truths(self, worlds):
        """Booleans `[worlds, *shape]`."""
        values = torch.tensor(worlds, dtype=torch.long).view(-1, self.variables)
        return (one_hot(values, 3) if self.one_of else values) > 0

    def log_probability(self, holds, logits):
        """Of one sample obeying a rule, with its gradient. It is None if no world does."""
        worlds = [world for world in self.scores(logits) if holds(world)]
        if not worlds:
            return None
        rows = logits if self.one_of else torch.stack([torch.zeros_like(logits), logits], -1)
        clued = (rows == math.inf).any(-1, keepdim=True)
        rows = torch.where(clued, (rows == math.inf).to(rows.dtype).log(), rows).log_softmax(-1)
        return rows.gather(1, torch.tensor(worlds).T).sum(0).logsumexp(0)
