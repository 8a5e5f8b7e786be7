"""In which order to sum the columns out. It decides the circuit's size and depth."""

from __future__ import annotations

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..ground.deadline import check_time
from .leaves import Leaf

Key = tuple[float, ...]

# A step of up to this many bits costs less than one more layer of the circuit.
_CHEAP_BITS = 6.5
# Fill is not worked out for more neighbours than this.
_CROWD = 48


class Order(NamedTuple):
    columns: list[int]
    #: The logarithm of the edges that it would take if no rule ruled anything out.
    bits: float


class _Graph:
    """Columns, which are neighbours while some table has both."""

    def __init__(self, scopes: Iterable[Sequence[int]], bits: Mapping[int, float]) -> None:
        self.bits, self.work = bits, 0
        self.neighbours: dict[int, set[int]] = defaultdict(set)
        for scope in scopes:
            for column in scope:
                self.neighbours[column].update(scope)
        #: The bits of the table that summing each column out would take.
        self.width = {one: self._bits(others) for one, others in self.neighbours.items()}
        self.depth = dict.fromkeys(self.neighbours, 0)
        for column, others in self.neighbours.items():
            others.remove(column)

    def remove(self, column: int) -> set[int]:
        others = self.neighbours.pop(column)
        self.work += len(others) ** 2
        for other in others:
            own = self.neighbours[other]
            own.remove(column)
            new = others - own - {other}
            own |= new
            self.width[other] += self._bits(new) - self.bits[column]
            self.depth[other] = max(self.depth[other], self.depth[column] + 1)
        return others

    def by_width(self, column: int) -> Key:
        """Cheap steps go side by side, so that a chain of Booleans is halved again and again."""
        width, depth = round(self.width[column], 6), self.depth[column]
        cheap = width <= _CHEAP_BITS and len(self.neighbours[column]) <= 2
        return (-1, depth, width) if cheap else (width, depth)

    def by_fill(self, column: int) -> Key:
        """The fewest pairs of columns that become neighbours."""
        others = self.neighbours[column]
        if len(others) > _CROWD:
            return len(others) ** 2, self.width[column]
        self.work += len(others) ** 2
        fill = sum([len(others - self.neighbours[other]) - 1 for other in others])
        return fill, round(self.width[column], 6)

    def _bits(self, columns: Iterable[int]) -> float:
        return sum(map(self.bits.__getitem__, columns))


def orders(
    scopes: Sequence[Sequence[int]], bits: Mapping[int, float], work: int
) -> Iterator[Order]:
    """Elimination orders for tables with these columns, by one heuristic after another.

    They end when about ``work`` steps have been taken in all, so there may be none.
    """
    for key in _heuristics(scopes):
        work -= sum([len(scope) ** 2 + 16 for scope in scopes])
        if work < 0:
            return
        graph = _Graph(scopes, bits)
        if order := _greedy(graph, key, work):
            yield order
        work -= graph.work


def sweep_order(leaves: Sequence[Leaf]) -> list[Leaf]:
    """A breadth-first order, in which few rules are begun and not yet complete.

    Short rules lead to the next variable sooner than long ones do. A leaf that is not a variable's
    follows as soon as its variables are there.
    """
    own = {
        c: place for place, leaf in enumerate(leaves) if not leaf.is_factor for c in leaf.columns
    }
    needs = [
        {own[c] for c in leaf.columns if c >= 0 and c in own} if leaf.is_factor else {place}
        for place, leaf in enumerate(leaves)
    ]
    counts: dict[int, set[int]] = defaultdict(set)
    for leaf, needed in zip(leaves, needs, strict=True):
        for column in leaf.columns:
            counts[column] |= needed if column < 0 else set()
    # A count waits for its variables, and so does a factor, or else for those of its count.
    rules: list[tuple[Leaf | None, set[int]]] = [(None, waiting) for waiting in counts.values()]
    rules += [
        (leaf, needed or set().union(*[counts[column] for column in leaf.columns]))
        for leaf, needed in zip(leaves, needs, strict=True)
        if leaf.is_factor
    ]
    rules_of = defaultdict(list)
    for rule in rules:
        for place in rule[1]:
            rules_of[place].append(rule)
    left = {place for place, leaf in enumerate(leaves) if not leaf.is_factor}
    heap, begun = [(math.inf, place) for place in sorted(left)], set()
    order = [factor for factor, waiting in rules if factor and not waiting]
    while heap:
        if (place := heapq.heappop(heap)[1]) not in left:
            continue
        left.remove(place)
        order.append(leaves[place])
        for factor, waiting in rules_of[place]:
            waiting.remove(place)
            order += [factor] if factor and not waiting else []
            for other in () if id(waiting) in begun else waiting:
                heapq.heappush(heap, (2 * len(waiting) - len(left), other))
            begun.add(id(waiting))
    return order


def _heuristics(scopes: Sequence[Sequence[int]]) -> Iterator[Callable[[_Graph, int], Key]]:
    yield _Graph.by_width
    yield _Graph.by_fill
    # The order of the atoms themselves sweeps a grid, which no greedy choice finds.
    last = {column: place for place, scope in enumerate(scopes) for column in scope}
    yield lambda graph, column: (last[column],)
    rng = random.Random(0)
    while True:
        yield lambda graph, column: (graph.by_fill(column)[0] * rng.uniform(1, 1.5), rng.random())


def _greedy(graph: _Graph, key: Callable[[_Graph, int], Key], work: int) -> Order | None:
    keys = {column: key(graph, column) for column in graph.neighbours}
    heap = [(own, abs(column), column) for column, own in keys.items()]
    heapq.heapify(heap)
    columns, widths = [], [0.0]
    while heap:
        own, _, column = heapq.heappop(heap)
        if keys.get(column) != own:
            continue
        check_time()
        del keys[column]
        columns.append(column)
        widths.append(graph.width[column])
        for other in graph.remove(column):
            if (own := key(graph, other)) != keys[other]:
                keys[other] = own
                heapq.heappush(heap, (own, abs(other), other))
        if graph.work > work:
            return None
    peak = max(widths)
    return Order(columns, peak + math.log2(sum([2 ** (width - peak) for width in widths])))
