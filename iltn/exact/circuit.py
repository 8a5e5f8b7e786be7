"""A compiled program: layers of sums of products, as index tensors.

All numbers of one evaluation lie in one table ``[rows, B]``. Its rows are the constants zero and
one, the weights of the atoms' values, the penalties of soft rules, and then the nodes.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from ..ground.program import Program
from ..logic.constraints.literals import Indices, run_starts
from ..logic.modes import ordinary_tensors
from .blocks import Block, Blocks
from .flatten import LAYER_COST, flattened, node_cost
from .leaves import Leaves
from .variables import FIRST_WEIGHT, ONE, ZERO

# A layer is cut at this many edges, so that what it computes stays in the cache.
_CPU_EDGES, _DEVICE_EDGES = 1 << 12, 1 << 18
# A set of nodes that are padded alike may start at about this many different fan-ins.
_MOST_CUTS = 32


class Bags(NamedTuple):
    """Sums of rows of a table, as ``embedding_bag`` takes them."""

    rows: Tensor
    #: Where each bag starts among the rows, and the bag that each row is in.
    starts: Tensor
    owners: Tensor


class Layer(NamedTuple):
    """Nodes ``start`` to ``stop``. Each sums ``fan_in`` terms, and each term multiplies rows."""

    start: int
    stop: int
    fan_in: int
    #: For each of ``[fan_in, groups]`` terms, its factors. Without a matrix, a group is one node.
    factors: Bags
    #: The rows that are factors, and for each the terms that it is a factor of.
    read: Tensor
    readers: Bags
    #: ``[fan_in, groups, nodes of a group]``: one more factor for each pair of a term and a node.
    matrix: Tensor | None


class Circuit:
    """The valid answers of a program, as a smooth, deterministic and decomposable circuit."""

    #: Those that exist, by ``number``, since a compiled graph can hold a number and not an object.
    numbered: ClassVar[WeakValueDictionary[int, Circuit]] = WeakValueDictionary()
    _numbers = itertools.count()

    def __init__(self, program: Program, leaves: Leaves, blocks: Blocks) -> None:
        self.number = next(self._numbers)
        self.numbered[self.number] = self
        self.program, self.blocks = program, flattened(blocks.blocks, leaves.memo)
        variables = leaves.variables
        #: For each open variable, the rows of the weights of its values.
        self.variables = variables.weights[: variables.open]
        #: The rows of the weights and of the penalties.
        self.weights = slice(FIRST_WEIGHT, variables.weight_rows)
        self.penalties = slice(self.weights.stop, self.weights.stop + len(leaves.penalties))
        self._costs = list(leaves.penalties)
        self.edges = sum(block.sums.edges.shape[1] for block in self.blocks)
        self.depth = max([block.level for block in self.blocks], default=0)
        self.is_dense = any(block.sums.dense for block in self.blocks)
        #: The row of each node, as the blocks number them.
        self.rows = np.zeros(blocks.size, dtype=np.int64)
        self.rows[: len(leaves.inputs)] = leaves.inputs
        self.size = self.penalties.stop
        self._layers = [
            layer for level in grouped(self.blocks, _level) for layer in self._level(level)
        ]
        self.root = int(self.rows[blocks.root])
        self._placed: dict[tuple[str, torch.device], Any] = {}

    def __repr__(self) -> str:
        return f"<Circuit of {self.edges:,} edges, {self.depth} deep>"

    def layers(self, device: torch.device) -> list[Layer]:
        most = _CPU_EDGES if device.type == "cpu" else _DEVICE_EDGES
        return self.on(
            device, "layers", lambda: [p for one in self._layers for p in _cut(*one, most)]
        )

    def costs(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Pairs of a penalty and a cost that is part of it."""

        def pairs() -> tuple[Tensor, Tensor]:
            penalties = np.arange(len(self._costs)).repeat([len(paid) for paid in self._costs])
            return tensor(penalties), tensor(np.fromiter(itertools.chain(*self._costs), np.int64))

        return self.on(device, "costs", pairs)

    def on[Part](self, device: torch.device, name: str, build: Callable[[], Part]) -> Part:
        """Some constants of this circuit, which are built once for each device."""
        if (name, device) not in self._placed:
            with ordinary_tensors():
                self._placed[name, device] = _moved(build(), device)
        part: Part = self._placed[name, device]
        return part

    def _level(self, blocks: list[Block]) -> Iterator[tuple[int, Indices, Indices | None]]:
        """Each layer's first row, factors ``[fan_in, groups, factors]`` and matrix."""
        dense = [block for block in blocks if block.sums.dense]
        for alike in grouped(dense, _dense_shape):
            parts = [(*block.sums.dense, block.bases) for block in alike if block.sums.dense]
            factors = np.stack([terms.T + bases[: len(terms)] for terms, _, bases in parts], 1)
            matrix = np.stack([weights for _, weights, _ in parts], 1)
            yield self._number(_nodes(alike)), self.rows[factors], self.rows[matrix]
        sparse = [block for block in blocks if not block.sums.dense]
        if not sparse:
            return
        nodes, fan_in, edges = self.edges_of(sparse)
        first = run_starts(fan_in) + 1
        for chosen in buckets(fan_in, lambda count, terms: node_cost(count, terms) + LAYER_COST):
            offsets = np.arange(fan_in[chosen].max())[:, None]
            padded = np.where(offsets < fan_in[chosen], first[chosen] + offsets, 0)
            yield self._number(nodes[chosen]), edges[padded], None

    def _number(self, nodes: Indices) -> int:
        start, self.size = self.size, self.size + len(nodes)
        self.rows[nodes] = np.arange(start, self.size)
        return start

    def edges_of(self, blocks: list[Block]) -> tuple[Indices, Indices, Indices]:
        """The nodes of some blocks, their fan-in, and the rows that their edges multiply.

        Those are ``[1 + edges, factors]``. The first edge has weight zero, and is for padding.
        """
        width = max(1, *[len(block.bases) for block in blocks])
        edges = np.full((1 + sum(b.sums.edges.shape[1] for b in blocks), width), ONE, np.int64)
        edges[0, 0], start, parts = ZERO, 1, []
        for alike in grouped(blocks, lambda block: id(block.sums), ordered=False):
            sums, arity = alike[0].sums, len(alike[0].bases)
            bases = np.array([block.bases for block in alike], dtype=np.int64)
            stop = start + len(alike) * sums.edges.shape[1]
            own = self.rows[sums.edges.T + bases[:, None]]
            edges[start:stop, :arity], start = own.reshape(stop - start, arity), stop
            parts.append((_nodes(alike), np.tile(sums.fan_in, len(alike))))
        nodes, fan_in = map(np.concatenate, zip(*parts, strict=True))
        return nodes, fan_in, edges


def _level(block: Block) -> int:
    return block.level


def _dense_shape(block: Block) -> tuple[int, ...]:
    assert block.sums.dense
    return *block.sums.dense[0].shape, *block.sums.dense[1].shape


def grouped(
    blocks: Sequence[Block], key: Callable[[Block], Any], ordered: bool = True
) -> list[list[Block]]:
    groups = defaultdict(list)
    for block in blocks:
        groups[key(block)].append(block)
    return [groups[name] for name in (sorted(groups) if ordered else groups)]


def _nodes(alike: Sequence[Block]) -> Indices:
    firsts = np.array([block.first for block in alike])
    return (firsts[:, None] + np.arange(len(alike[0].sums.fan_in))).ravel()


def buckets(fan_in: Indices, cost: Callable[[int, int], int]) -> list[Indices]:
    """Places in a few sets, each of which is to be padded to its own largest fan-in.

    ``cost`` is that of one set, from how many members it has and their fan-in.
    """
    kinds, kind_of, sizes = np.unique(fan_in, False, True, True)
    fan_ins, below = kinds.tolist(), [0, *sizes.cumsum().tolist()]
    # The cheapest way to cover each number of the smallest kinds, and where its last set starts.
    best = [(0, 0)]
    for stop, widest in enumerate(fan_ins, 1):
        starts = range(stop - 1, -1, -1 - stop // _MOST_CUTS)
        best.append(min((best[s][0] + cost(below[stop] - below[s], widest), s) for s in starts))
    found, stop = list[Indices](), len(fan_ins)
    while stop:
        found.append(np.flatnonzero((best[stop][1] <= kind_of) & (kind_of < stop)))
        stop = best[stop][1]
    return found


def _cut(start: int, factors: Indices, matrix: Indices | None, most: int) -> Iterator[Layer]:
    fan_in, groups, arity = factors.shape
    nodes = 1 if matrix is None else matrix.shape[2]
    parts = -(-groups * fan_in * nodes // most)
    step = -(-groups // parts)
    for first in range(0, groups, step):
        own = factors[:, first : first + step].reshape(-1, arity)
        terms, places = np.nonzero(own != ONE)
        rows = own[terms, places]
        order = np.flatnonzero(rows != ZERO)
        order = order[rows[order].argsort(kind="stable")]
        read, owners = np.unique(rows[order], return_inverse=True)
        span = start + first * nodes, start + min(first + step, groups) * nodes
        weights = None if matrix is None else tensor(matrix[:, first : first + step])
        readers = _bags(terms[order], owners, len(read))
        yield Layer(*span, fan_in, _bags(rows, terms, len(own)), tensor(read), readers, weights)


def _bags(rows: Indices, owners: Indices, count: int) -> Bags:
    return Bags(tensor(rows), tensor(owners.searchsorted(np.arange(count))), tensor(owners))


def _moved(part: Any, device: torch.device) -> Any:
    """Tensors within lists and tuples, on a device."""
    if isinstance(part, list | tuple) and device.type != "cpu":
        return getattr(part, "_make", type(part))([_moved(one, device) for one in part])
    return part.to(device) if isinstance(part, Tensor) else part


def tensor(indices: Indices) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(indices, dtype=np.int64))
