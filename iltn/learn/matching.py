"""Apply mined rules to the facts: every instance whose body holds, for a batch of queries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .chance import Integers
from .graph import Graph, join
from .mining import Records


class Instances(NamedTuple):
    """Instances of rules whose bodies are equally long."""

    #: ``[n]`` each: the position of the query, the entity that answers it, and the rule's number.
    query: Integers
    answer: Integers
    rule: Integers
    #: ``[steps + 1, n]``: the entities along the body, from x on.
    entities: Integers


class Matcher:
    """The rules that say where one ``step`` leads."""

    def __init__(self, graph: Graph, rules: Records, step: int) -> None:
        self.graph, self.rules, self.step = graph, rules, step
        is_chain = rules["head_constant"] < 0
        self._forward = np.flatnonzero(~is_chain & (rules["head"] == step))
        self._forward = self._forward[self._bodies(self._forward).argsort()]
        self._backward = np.flatnonzero(~is_chain & (rules["head"] == step ^ 1))
        self._backward = self._backward[rules["head_constant"][self._backward].argsort()]

        numbers = np.flatnonzero(is_chain & (rules["head"] // 2 == step // 2))
        bodies = [graph.decode(body) for body in rules["body"][numbers].tolist()]
        if step % 2:
            bodies = [[other ^ 1 for other in reversed(body)] for body in bodies]
        chains = np.array([graph.encode(body) for body in bodies], dtype=np.int64)
        self._chains, self._numbers = np.sort(chains), numbers[chains.argsort()]
        #: For each length, the chains with which some body begins.
        self.prefixes = [
            np.unique([graph.encode(body[:length]) for body in bodies if len(body) >= length])
            for length in range(1, max(map(len, bodies), default=0) + 1)
        ]

    def instances(self, entities: Integers, hidden: Integers) -> Iterator[Instances]:
        """What the rules answer for ``entities``, without each one's step to its ``hidden``."""
        yield from self._along_chains(entities, hidden)
        yield self._to_constants(entities, hidden)
        yield self._from_constants(entities, hidden)

    def _along_chains(self, entities: Integers, hidden: Integers) -> Iterator[Instances]:
        paths = self.graph.start(entities)
        for length, prefixes in enumerate(self.prefixes, 1):
            paths, _ = self.graph.extend(paths, prefixes)
            if length == 1:  # A path never returns to its start, so no later step is hidden.
                uses = (paths.chain == self.step + 1) & (paths.entities[1] == hidden[paths.origin])
                paths = paths.where(~uses)
            path, place = join(paths.chain, self._chains)
            along = paths.entities.take(path, axis=1)
            body = along[::-1] if self.step % 2 else along
            yield Instances(paths.origin[path], along[-1], self._numbers[place], body)

    def _to_constants(self, entities: Integers, hidden: Integers) -> Instances:
        """The query is about x, and the head's constant answers it."""
        graph = self.graph
        query, edge = join(entities, graph.source)
        # A fact that joins an entity to itself leaves it in both directions.
        loops = (graph.step[edge] == self.step ^ 1) & (graph.target[edge] == entities[query])
        visible = ~((graph.step[edge] == self.step) | loops) | (graph.target[edge] != hidden[query])
        query, edge = query[visible], edge[visible]
        properties = graph.target[edge] * graph.steps + graph.step[edge]
        which, place = join(properties, self._bodies(self._forward))
        query, rule = query[which], self._forward[place]
        body = np.stack([entities[query], self.rules["body_constant"][rule]])
        return Instances(query, self.rules["head_constant"][rule], rule, body)

    def _from_constants(self, entities: Integers, hidden: Integers) -> Instances:
        """The query is about the head's constant, and each x with the body's property answers."""
        graph, rules = self.graph, self.rules
        query, place = join(entities, rules["head_constant"][self._backward])
        rule = self._backward[place]
        constant, back = rules["body_constant"][rule], (rules["body"][rule] - 1) ^ 1
        which, edge = join(constant * graph.steps + back, graph.source * graph.steps + graph.step)
        query, rule, x = query[which], rule[which], graph.target[edge]
        uses = (x == entities[query]) & (constant[which] == hidden[query])
        kept = ~(uses & (back[which] == self.step ^ 1))
        body = np.stack([x, constant[which]])
        return Instances(query[kept], x[kept], rule[kept], body[:, kept])

    def _bodies(self, numbers: Integers) -> Integers:
        rules = self.rules[numbers]
        return np.asarray(rules["body_constant"] * self.graph.steps + rules["body"] - 1)
