"""A knowledge graph as sorted arrays, and the sparse joins that walk it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .chance import Floats, Integers

Triple = tuple[str, str, str]

#: How many paths are held at once, where the work can be split.
BLOCK = 1 << 20
#: How many paths of one length may start at one entity.
MOST_PATHS = 1 << 24


class Paths(NamedTuple):
    """Paths of one length that visit no entity twice.

    A step is twice a relation's number, plus 1 if it runs from tail to head. A chain is a sequence
    of steps, written as one number by :meth:`Graph.encode`.
    """

    #: ``[n]``: which of the starting entities each began at.
    origin: Integers
    #: ``[n]``
    chain: Integers
    #: ``[length + 1, n]``
    entities: Integers

    def where(self, kept: Any) -> Paths:
        return Paths(self.origin[kept], self.chain[kept], self.entities[:, kept])


class Graph:
    """Each fact as two edges, one for each direction, sorted by source, step and target."""

    def __init__(self, triples: Iterable[Sequence[Any]]) -> None:
        heads, relations, tails = zip(*_checked(triples), strict=True)
        self.entities = {name: n for n, name in enumerate(sorted({*heads, *tails}))}
        self.relations = {name: n for n, name in enumerate(sorted(set(relations)))}
        head, tail = (np.array([self.entities[e] for e in ends]) for ends in (heads, tails))
        relation = np.array([self.relations[name] for name in relations])
        self.size, self.steps = len(self.entities), 2 * len(self.relations)
        edges = np.hstack([[head, 2 * relation, tail], [tail, 2 * relation + 1, head]])
        self.source, self.step, self.target = edges[:, np.lexsort(edges[::-1])].astype(np.int64)
        # A run is the edges that share a source and a step.
        runs, starts = np.unique(self.source * self.steps + self.step, return_index=True)
        self._run_step, self._run_edges = runs % self.steps, np.append(starts, len(self.step))
        self._entity_runs = np.searchsorted(runs, np.arange(self.size + 1) * self.steps)

    def encode(self, steps: Iterable[int]) -> int:
        chain = 0
        for step in steps:
            chain = chain * (self.steps + 1) + step + 1
        return chain

    def decode(self, chain: int) -> list[int]:
        rest, last = divmod(chain, self.steps + 1)
        return [*self.decode(rest), last - 1] if chain else []

    def walk_counts(self, length: int) -> Floats:
        """For each entity, an upper bound on the paths of this length that start there."""
        counts = np.ones(self.size)
        for _ in range(length):
            counts = np.bincount(self.source, counts[self.target], self.size).astype(np.float64)
        return counts

    def start(self, entities: Integers) -> Paths:
        return Paths(np.arange(len(entities)), np.zeros_like(entities), entities[None])

    def extend(self, paths: Paths, chains: Integers | None = None) -> tuple[Paths, Integers]:
        """The paths one step longer, along ``chains`` only, and the chains of those that close."""
        ends = paths.entities[-1]
        parent, run = spread(self._entity_runs[ends], self._entity_runs[ends + 1])
        chain = paths.chain[parent] * (self.steps + 1) + self._run_step[run] + 1
        if chains is not None:
            wanted = np.flatnonzero(np.isin(chain, chains))
            parent, run, chain = parent[wanted], run[wanted], chain[wanted]
        which, edge = spread(self._run_edges[run], self._run_edges[run + 1])
        parent, chain, target = parent[which], chain[which], self.target[edge]
        entities = np.vstack([paths.entities.take(parent, axis=1), target])
        repeats = entities[:-1] == target
        longer = Paths(paths.origin[parent], chain, entities)
        return longer.where(np.flatnonzero(~repeats.any(0))), chain[repeats[0]]


def spread(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """All members of many ranges: which range each is in, and its value.

    >>> spread(np.array([5, 0]), np.array([7, 1]))
    (array([0, 0, 1]), array([5, 6, 0]))
    """
    sizes = stops - starts
    if (total := int(sizes.sum())) > 4 * MOST_PATHS:
        raise ValueError(
            f"one join would give {total:,} rows, and the limit is {4 * MOST_PATHS:,}; "
            "use shorter rules, or leave out the entities with the most facts"
        )
    which = np.repeat(np.arange(len(sizes)), sizes)
    return which, np.arange(total) + (stops - sizes.cumsum())[which]


def join(keys: Integers, ordered: Integers) -> tuple[Integers, Integers]:
    """All pairs of a position in ``keys`` and one in the sorted ``ordered`` with equal values."""
    return spread(ordered.searchsorted(keys), ordered.searchsorted(keys, side="right"))


def blocks(work: Floats) -> Iterator[Integers]:
    """Consecutive positions, in blocks whose ``work`` is about :data:`BLOCK`."""
    numbers = (work.cumsum() - work) // BLOCK
    yield from np.split(np.arange(len(work)), np.flatnonzero(np.diff(numbers)) + 1)


def _checked(triples: Iterable[Sequence[Any]]) -> set[Triple]:
    found = set()
    for number, triple in enumerate(triples.tolist() if hasattr(triples, "tolist") else triples):
        parts = tuple(triple) if isinstance(triple, Iterable) and type(triple) is not str else ()
        if len(parts) != 3 or not all(isinstance(p, str | int | np.integer) for p in parts):
            raise ValueError(
                f"triple {number} must be three names, (head, relation, tail); got {triple!r:.80}"
            )
        found.add((str(parts[0]), str(parts[1]), str(parts[2])))
    if len(found) < 2:
        raise ValueError(f"rules need at least 2 different facts, got {len(found)}")
    return found
