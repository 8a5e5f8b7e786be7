"""A compiled program: layers of sums of products, as index tensors.

All numbers of one evaluation lie in one table ``[rows, B]``. Its rows are the constants zero and
one, the weights of the atoms' values, the penalties of soft rules, and then the nodes.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..ground.program import Program
from ..logic.constraints.literals import Indices, run_starts
from ..logic.modes import ordinary_tensors
from .blocks import Block, Blocks
from .leaves import Leaves
from .variables import FIRST_WEIGHT, ONE, ZERO

Part = TypeVar("Part")

# One more layer takes as long as this many more factors in a layer, at a batch of about a hundred.
_LAYER_COST = 600
# A layer is cut at this many edges, so that what it computes stays in the cache.
_CPU_EDGES, _DEVICE_EDGES = 1 << 12, 1 << 18
# With up to this many terms, one call for all factors is quicker than a call for each.
_FEW_TERMS = 96


class Layer(NamedTuple):
    """Nodes ``start`` to ``stop``. Each sums ``fan_in`` terms, and each term multiplies rows."""

    start: int
    stop: int
    fan_in: int
    #: ``[fan_in, groups, factors]``, flattened. Without a matrix, each node is a group of its own.
    factors: Tensor
    #: Where each term starts among those.
    bags: Tensor
    #: If the layer is large, each term's first factor, each term's second, and so on.
    columns: tuple[Tensor, ...]
    #: ``[fan_in, groups, nodes of a group]``: one more factor for each pair of a term and a node.
    matrix: Tensor | None


class Step(NamedTuple):
    """Blocks ``start`` to ``stop``, for a walk down from the root: none reads another."""

    start: int
    stop: int
    #: ``[1 + edges, factors]``. The first edge has weight zero, and pads.
    edges: Tensor
    #: ``0, 1, ...``, up to the most edges of a node.
    offsets: Tensor


class Walk(NamedTuple):
    """What it takes to follow one answer down. It has one slot for each block, top down, then one
    for each open variable, and a last one for whatever else."""

    steps: list[Step]
    #: ``[rows]``: each row's slot, and each node's first edge and how many it has.
    slots: Tensor
    first_edges: Tensor
    fan_in: Tensor
    #: ``[slots]``: the row that each holds at the start.
    initial: Tensor


class Circuit:
    """The valid answers of a program, as a smooth, deterministic and decomposable circuit."""

    def __init__(self, program: Program, leaves: Leaves, blocks: Blocks) -> None:
        self.program, self._blocks = program, blocks.blocks
        variables = leaves.variables
        self._values = variables.weights[: variables.open]
        #: The rows of the weights and of the penalties.
        self.weights = slice(FIRST_WEIGHT, variables.weight_rows)
        self.penalties = slice(self.weights.stop, self.weights.stop + len(leaves.penalties))
        self._costs = list(leaves.penalties)
        self.edges = sum(block.sums.edges.shape[1] for block in self._blocks)
        self.blocks = len(self._blocks)
        self.depth = max([block.level for block in self._blocks], default=0)
        self.is_dense = any(block.sums.dense for block in self._blocks)
        self._rows = np.zeros(blocks.size, dtype=np.int64)
        self._rows[: len(leaves.inputs)] = leaves.inputs
        self.size = self.penalties.stop
        self._layers = [
            layer for level in _grouped(self._blocks, _level) for layer in self._level(level)
        ]
        self.root = int(self._rows[blocks.root])
        self._placed: dict[tuple[str, torch.device], Any] = {}

    def __repr__(self) -> str:
        return f"<Circuit of {self.edges:,} edges, {self.depth} deep>"

    def layers(self, device: torch.device) -> list[Layer]:
        most = _CPU_EDGES if device.type == "cpu" else _DEVICE_EDGES
        return self.on(
            device, "layers", lambda: [p for one in self._layers for p in _cut(*one, most)]
        )

    def walk(self, device: torch.device) -> Walk:
        return self.on(device, "walk", self._walk)

    def costs(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Pairs of a penalty and a cost that is part of it."""

        def pairs() -> tuple[Tensor, Tensor]:
            penalties = np.arange(len(self._costs)).repeat([len(paid) for paid in self._costs])
            return _tensor(penalties), _tensor(np.fromiter(itertools.chain(*self._costs), np.int64))

        return self.on(device, "costs", pairs)

    def on(self, device: torch.device, name: str, build: Callable[[], Part]) -> Part:
        """Some constants of this circuit, which are built once for each device."""
        if (name, device) not in self._placed:
            with ordinary_tensors():
                self._placed[name, device] = tree_map_only(Tensor, lambda x: x.to(device), build())
        part: Part = self._placed[name, device]
        return part

    def _level(self, blocks: list[Block]) -> Iterator[tuple[int, Indices, Indices | None]]:
        """Each layer's first row, factors ``[fan_in, groups, factors]`` and matrix."""
        dense = [block for block in blocks if block.sums.dense]
        for alike in _grouped(dense, _dense_shape):
            parts = [(*block.sums.dense, block.bases) for block in alike if block.sums.dense]
            factors = np.stack([terms.T + bases[: len(terms)] for terms, _, bases in parts], 1)
            matrix = np.stack([weights for _, weights, _ in parts], 1)
            yield self._number(_nodes(alike)), self._rows[factors], self._rows[matrix]
        sparse = [block for block in blocks if not block.sums.dense]
        if not sparse:
            return
        nodes, fan_in, arity, edges = self._edges(sparse)
        first = run_starts(fan_in) + 1
        for chosen in _buckets(fan_in, arity):
            offsets = np.arange(fan_in[chosen].max())[:, None]
            padded = np.where(offsets < fan_in[chosen], first[chosen] + offsets, 0)
            yield self._number(nodes[chosen]), edges[:, : arity[chosen].max()][padded], None

    def _number(self, nodes: Indices) -> int:
        start, self.size = self.size, self.size + len(nodes)
        self._rows[nodes] = np.arange(start, self.size)
        return start

    def _edges(self, blocks: list[Block]) -> tuple[Indices, Indices, Indices, Indices]:
        """The nodes, their fan-in and factors, and their edges as in :class:`Step`."""
        width = max(1, *[len(block.bases) for block in blocks])
        edges = np.full((1 + sum(b.sums.edges.shape[1] for b in blocks), width), ONE, np.int64)
        edges[0, 0], start, parts = ZERO, 1, []
        for alike in _grouped(blocks, lambda block: id(block.sums), ordered=False):
            sums, arity = alike[0].sums, len(alike[0].bases)
            bases = np.array([block.bases for block in alike], dtype=np.int64)
            stop = start + len(alike) * sums.edges.shape[1]
            own = self._rows[sums.edges.T + bases[:, None]]
            edges[start:stop, :arity], start = own.reshape(stop - start, arity), stop
            fan_in = np.tile(sums.fan_in, len(alike))
            parts.append((_nodes(alike), fan_in, np.full(len(fan_in), max(arity, 1))))
        nodes, fan_in, arities = map(np.concatenate, zip(*parts, strict=True))
        return nodes, fan_in, arities, edges

    def _walk(self) -> Walk:
        count = len(self._blocks)
        slots = np.full(self.size, count + len(self._values))
        first_edges, fan_ins = np.zeros((2, self.size), dtype=np.int64)
        steps, initial = [], list[int]()
        for blocks in _grouped(self._blocks, _step):
            nodes, fan_in, _, edges = self._edges(blocks)
            rows = self._rows[nodes]
            first_edges[rows], fan_ins[rows] = run_starts(fan_in) + 1, fan_in
            steps.append(
                Step(
                    len(initial),
                    len(initial) + len(blocks),
                    _tensor(edges),
                    torch.arange(fan_in.max()),
                )
            )
            for block in blocks:
                rows = self._rows[block.first : block.first + len(block.sums.fan_in)]
                slots[rows] = len(initial)
                initial.append(rows[0])
        for rows_of_values in self._values:
            slots[rows_of_values] = len(initial)
            initial.append(rows_of_values[0])
        tables = slots, first_edges, fan_ins, np.array([*initial, ZERO])
        return Walk(steps, *map(_tensor, tables))


def _level(block: Block) -> int:
    return block.level


def _dense_shape(block: Block) -> tuple[int, ...]:
    assert block.sums.dense
    return *block.sums.dense[0].shape, *block.sums.dense[1].shape


def _step(block: Block) -> tuple[int, int]:
    """From the top down, and apart where padding to the largest fan-in would be wasteful."""
    return -block.level, max(int(block.sums.fan_in.max()), 16).bit_length()


def _grouped(
    blocks: Sequence[Block], key: Callable[[Block], Any], ordered: bool = True
) -> list[list[Block]]:
    groups = defaultdict(list)
    for block in blocks:
        groups[key(block)].append(block)
    return [groups[name] for name in (sorted(groups) if ordered else groups)]


def _nodes(alike: Sequence[Block]) -> Indices:
    firsts = np.array([block.first for block in alike])
    return (firsts[:, None] + np.arange(len(alike[0].sums.fan_in))).ravel()


def _buckets(fan_in: Indices, arity: Indices) -> list[Indices]:
    """The nodes in a few sets, each to be padded to its own largest fan-in and arity."""

    def cost(nodes: int, terms: int, factors: int) -> int:
        # Beside its factors, a term takes an exponential, and a sum a logarithm.
        return nodes * (terms * factors + (terms > 1) * (4 * terms + 4)) + _LAYER_COST

    radix = int(arity.max()) + 1
    kinds, kind_of, sizes = np.unique(fan_in * radix + arity, False, True, True)
    buckets: list[tuple[int, int, int]] = []
    bucket_of = []
    for kind, size in zip(kinds[::-1].tolist(), sizes[::-1].tolist(), strict=True):
        own = size, *divmod(kind, radix)
        merged = [(nodes + size, terms, max(factors, own[2])) for nodes, terms, factors in buckets]
        extra = [
            cost(*after) - cost(*before) for after, before in zip(merged, buckets, strict=True)
        ]
        place = int(np.argmin([*extra, cost(*own)]))
        buckets[place : place + 1] = [[*merged, own][place]]
        bucket_of.append(place)
    places = np.array(bucket_of[::-1])[kind_of]
    return [np.flatnonzero(places == place) for place in range(len(buckets))]


def _cut(start: int, factors: Indices, matrix: Indices | None, most: int) -> Iterator[Layer]:
    fan_in, groups, arity = factors.shape
    nodes = 1 if matrix is None else matrix.shape[2]
    parts = -(-groups * fan_in * nodes // most)
    step = -(-groups // parts)
    for first in range(0, groups, step):
        own = factors[:, first : first + step].reshape(-1, arity)
        weights = None if matrix is None else _tensor(matrix[:, first : first + step])
        span = start + first * nodes, start + min(first + step, groups) * nodes
        columns = _tensor(own.T).unbind() if len(own) > _FEW_TERMS and most == _CPU_EDGES else ()
        bags = torch.arange(0, own.size, arity)
        yield Layer(*span, fan_in, _tensor(own.ravel()), bags, columns, weights)


def _tensor(indices: Indices) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(indices, dtype=np.int64))
