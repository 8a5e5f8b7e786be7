"""KenKen's cages. Each sample brings its own, as a tensor."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import override

from ..logic import KnowledgeBase, Signature
from ..logic.algebra.semiring import Semiring
from ..logic.constraints.constraint import Instance
from ..logic.devices import built_on_cpu
from .scan import ALWAYS, FIRST_BELIEF, NEVER, Edges, Scan

Cage = tuple[str, int, Sequence[Sequence[int]]]
"""An operation, a target, and cells as ``(row, column)`` from 0."""

ADD, SUBTRACT, MULTIPLY, DIVIDE = range(4)
_SPELLINGS = {ADD: "+=", SUBTRACT: "-−–", MULTIPLY: "*xX×", DIVIDE: "/÷:"}
_OPERATIONS = {symbol: code for code, symbols in _SPELLINGS.items() for symbol in symbols}
LARGEST_SIDE = 16


def pack_cages(n: int, puzzles: Iterable[Iterable[Cage]]) -> Tensor:
    """The cages of each puzzle as one tensor ``[B, n, n, 3]``, to be given as ``cages``.

    >>> pack_cages(2, [[("+", 3, [(0, 0), (0, 1)]), ("=", 2, [(1, 0)])]]).shape
    torch.Size([1, 2, 2, 3])

    Each cell holds its cage's number, operation and target, or -1 if it is in no cage.

    Args:
        n: The side of the grid. Values run from 1 to ``n``.
        puzzles: For each puzzle its cages, as ``(operation, target, cells)``. Operations are
            ``+ - * /`` (or ``− x × ÷``), and ``=`` for a single cell. ``-`` and ``/`` take two
            cells, in either order.
    """
    grids = []
    for puzzle in puzzles:
        grid = [(-1, -1, -1)] * (n * n)
        for number, (symbol, target, cells) in enumerate(puzzle):
            try:
                places = [_place(cell, n) for cell in cells]
                entry = (number, _operation(symbol, target, len(places)), target)
                for place in places:
                    if grid[place][0] >= 0:
                        raise ValueError(f"cell {divmod(place, n)} is caged twice")
                    grid[place] = entry
            except (TypeError, ValueError) as error:
                raise ValueError(f"cage {number} ({symbol!r} {target!r}): {error}") from None
        grids.append(grid)
    return torch.from_numpy(np.array(grids, dtype=np.int64).reshape(-1, n, n, 3))


def _place(cell: Sequence[int], n: int) -> int:
    row, column = map(operator.index, cell)
    if not (0 <= row < n and 0 <= column < n):
        raise ValueError(f"cell {(row, column)} is off the {n}x{n} grid")
    return row * n + column


def _operation(symbol: str, target: int, size: int) -> int:
    if symbol not in _OPERATIONS and (symbol or size != 1):
        raise ValueError(f"unknown operation {symbol!r}; expected one of + - * / =")
    if not 0 <= operator.index(target) < 1 << 63:
        raise ValueError("the target must be an integer from 0 to 2**63 - 1")
    if size == 1:
        return ADD
    if size == 0 or symbol == "=" or (_OPERATIONS[symbol] in (SUBTRACT, DIVIDE) and size != 2):
        raise ValueError(f"{symbol!r} cannot apply to {size} cells")
    return _OPERATIONS[symbol]


@functools.lru_cache(maxsize=1 << 12)
def _graph(operation: int, target: int, size: int, n: int) -> NDArray[np.int64]:
    """Rows of slot, source, target and value.

    A state is what the other cells must still make, or for ``-`` and ``/`` the first cell's value.
    """
    done = 1 if operation == MULTIPLY else 0

    def after(state: int, value: int, slot: int) -> int:
        """The next state, or a negative number if there is none."""
        if operation == MULTIPLY:
            return state // value if state % value == 0 else -1
        if operation not in (SUBTRACT, DIVIDE):
            return state - value
        if slot == 0:
            return value
        low, high = sorted((state, value))
        return done if high == (low + target if operation == SUBTRACT else low * target) else -1

    @functools.cache
    def moves(state: int, slot: int) -> list[tuple[int, int]]:
        steps = [(value, after(state, value, slot)) for value in range(1, n + 1)]
        return [
            (value, left)
            for value, left in steps
            if left >= 0 and (moves(left, slot + 1) if slot + 1 < size else left == done)
        ]

    rows, states = [], {target: 0}
    for slot in range(size):
        following: dict[int, int] = {}
        for state, source in states.items():
            for value, left in moves(state, slot):
                rows.append((slot, source, following.setdefault(left, len(following)), value - 1))
        states = following
    return np.array(rows, dtype=np.int64).reshape(-1, 4).T


class Cages(Scan):
    """All the cages of a sample, as one graph.

    Ground constraint ``i`` is the cage whose first cell is ``i``, and is true if there is none.
    """

    def __init__(self, n: int, predicate: str = "value") -> None:
        if not 1 <= n <= LARGEST_SIDE:
            raise ValueError(f"cages need a side from 1 to {LARGEST_SIDE}, got {n}")
        super().__init__(Signature(predicate, (n, n, n), one_of=True), [range(n * n)], {"cages": 3})

    @override
    def prepare(self, given: Mapping[str, Tensor]) -> Instance:
        """Each cell's cage, each cage's last state, and then ``[B, 3, edges]`` for each layer."""
        n, packed = self.values, given["cages"]
        if packed.shape[1:] != (n, n, 3) or packed.is_floating_point():
            raise ValueError(
                f"cages must be integers [B, {n}, {n}, 3] from pack_cages, "
                f"got {packed.dtype} {list(packed.shape)}"
            )
        if len(packed) > 1 and packed.stride(0) == 0:
            shared = self.prepare({"cages": packed[:1]})
            return tuple(part.expand(len(packed), *part.shape[1:]) for part in shared)
        cages = []
        for sample, grid in enumerate(packed.flatten(1, 2).tolist()):
            cells: dict[tuple[int, ...], list[int]] = {}
            for cell, entry in enumerate(grid):
                if entry[0] >= 0:
                    cells.setdefault(tuple(entry), []).append(cell)
            cages += [
                (sample, _graph(op, goal, len(own), n), own) for (_, op, goal), own in cells.items()
            ]
        return tuple(
            torch.from_numpy(part).to(packed.device) for part in _join(cages, len(packed), n)
        )

    @override
    def layers(self, instance: Instance, slots: int) -> Sequence[Edges]:
        return [Edges(rows[:, 0], rows[:, 1], rows[:, 2], rows.shape[2]) for rows in instance[2:]]

    @override
    def ends(self, reached: Tensor, instance: Instance) -> Tensor:
        return reached.gather(1, instance[1])

    @override
    def _through(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        # A cell in no cage may take any value.
        free = (instance[0] < 0)[:, None, :, None]
        return super()._through(beliefs, instance, ring).masked_fill(free, ring.one)

    @override
    def describe(self, ground: int) -> str:
        return "the cage at row {}, column {}".format(*divmod(ground, self.values))


def _join(
    cages: list[tuple[int, NDArray[np.int64], list[int]]], batch: int, n: int
) -> list[NDArray[np.int64]]:
    """Lay the graphs of each sample's cages side by side, with samples padded to one width.

    A cage's states in a layer are numbered from the position of its first edge there, and
    position 0 is a path that always holds. A short cage is carried through the later layers.
    """
    first_cell, last_state = np.full((batch, n * n), -1), np.zeros((batch, n * n), dtype=np.int64)
    depth = max((len(cells) for _, _, cells in cages), default=1)
    sample = np.array([sample for sample, _, _ in cages], dtype=np.int64)
    sizes = np.array([len(cells) for _, _, cells in cages], dtype=np.int64)
    cells = np.array(
        [own + own[:1] * (depth - len(own)) for _, _, own in cages], dtype=np.int64
    ).reshape(-1, depth)
    first_cell[sample[:, None], cells] = cells[:, :1]
    graphs = [graph for _, graph, _ in cages]
    slot, source, target, value = np.concatenate([np.empty((4, 0), dtype=np.int64), *graphs], 1)
    cage = np.repeat(np.arange(len(cages)), [graph.shape[1] for graph in graphs])

    layers, before = [], np.zeros_like(sample)
    for level in range(depth):
        here = slot == level
        owner = cage[here]
        counts = np.bincount(owner, minlength=len(cages))
        room = np.maximum(counts, 1)
        offsets = room.cumsum() - room
        start = 1 + offsets - offsets[np.searchsorted(sample, sample)]
        layer = np.full((batch, 3, (start + room).max(initial=1)), NEVER)
        layer[:, 2, 0] = ALWAYS
        layer[sample, :, start] = np.stack(
            [before, start, np.where(sizes > level, NEVER, ALWAYS)], 1
        )
        position = start[owner] + np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
        weight = FIRST_BELIEF + cells[owner, level] * n + value[here]
        layer[sample[owner], :, position] = np.stack(
            [before[owner] + source[here], start[owner] + target[here], weight], 1
        )
        layers.append(layer)
        before = start
    last_state[sample, cells[:, 0]] = before
    return [first_cell, last_state, *layers]


@built_on_cpu
def cages(n: int, *, predicate: str = "value") -> KnowledgeBase:
    """Each cage's values make its target. Give ``cages=pack_cages(n, puzzles)`` with each call.

    A cage's truth is its exact probability, found by a scan over partial sums or divisors.

    Args:
        n: The side of the grid.
        predicate: The name of the one-of predicate ``[..., n, n, n]``. Index 0 is the value 1.
    """
    return KnowledgeBase({"cages": Cages(n, predicate)})
