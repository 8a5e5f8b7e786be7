"""From a tree of joins to the nodes of a circuit, each a sum of products of earlier nodes.

States that lead nowhere are dropped. Those with the same future, or that are equal sums, become one
node. A join that only multiplies is folded into the next, so that it costs no layer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..logic.constraints.literals import Indices, run_starts
from .tables import Join, Memo, fingerprints
from .tree import Table, Tree
from .variables import ONE, ZERO

_MOST_FACTORS = 32
# In a join with fewer edges, states with the same future are not worth looking for.
_FEW_EDGES = 256
# A join with a factor is kept as a matrix if it has this many edges and fills this share of one.
_DENSE_EDGES, _DENSE_SHARE = 32, 0.25


class Sums(NamedTuple):
    """Some nodes. Numbers of nodes count from the bases of a block, so that blocks share this."""

    #: ``[factors, edges]``: the nodes that each edge multiplies, sorted by the node that sums it.
    edges: Indices
    #: ``[nodes]``: how many edges each node sums.
    fan_in: Indices
    #: If dense, the same as products ``[factors, terms]`` and their weights ``[terms, nodes]``.
    dense: tuple[Indices, Indices] | None = None


class Block(NamedTuple):
    """The nodes of one table, numbered from ``first``. An answer passes through exactly one."""

    sums: Sums
    bases: tuple[int, ...]
    first: int
    level: int


class _Products(NamedTuple):
    """Each state of a table as a product of nodes: ``factors [factors, states]`` plus bases."""

    factors: Indices
    bases: tuple[int, ...]
    level: int


class Blocks:
    """The blocks of a tree, each after those that it reads. The inputs are the first nodes."""

    def __init__(self, tree: Tree) -> None:
        self._memo: Memo = tree.leaves.memo
        self.blocks: list[Block] = []
        self.size, self.root = len(tree.leaves.inputs), ZERO
        if not tree.tables[-1].size:
            return
        # For each state of a table, its new number, or -1 if it is dropped. None changes nothing.
        numbers: dict[Table, Indices | None] = {tree.tables[-1]: None}
        joins: dict[Table, Join] = {}
        for table in reversed(tree.tables):
            if table.join:
                left, right = table.sides
                joins[table], numbers[left], numbers[right] = self._pruned(
                    table.join, numbers[table], (not left.leaf, not right.leaf)
                )
        products: dict[Table, _Products] = {}
        for table in tree.tables:
            if leaf := table.leaf:
                weights = self._chosen(leaf.weights, numbers[table])
                products[table] = _Products(weights, (leaf.base,) * len(weights), 0)
            else:
                sides, factor = [products.pop(side) for side in table.sides], table.sides[1].leaf
                with_factor = bool(factor and factor.is_factor)
                products[table] = self._add(joins[table], sides[0], sides[1], with_factor)
        root = self._as_nodes(products[tree.tables[-1]])
        self.root = root.bases[0] + int(root.factors[0, 0])

    def _pruned(
        self, join: Join, numbers: Indices | None, may_merge: tuple[bool, bool]
    ) -> tuple[Join, Indices | None, Indices | None]:
        """The edges into the states that are left, and new numbers for the states of each side."""

        def work() -> tuple[Join, Indices | None, Indices | None]:
            edges = np.stack(join[:3])
            if numbers is not None:
                edges[2] = numbers[edges[2]]
                edges = edges[:, edges[2].argsort(kind="stable")[np.count_nonzero(edges[2] < 0) :]]
            sides, sizes = [], []
            for side in (0, 1):
                merges = may_merge[side] and edges.shape[1] >= _FEW_EDGES
                new, edges = _renumbered(edges, side, join.sizes[side], merges)
                sizes.append(int(new.max()) + 1)
                sides.append(None if sizes[-1] == len(new) else self._memo.shared(new))
            left, right, result = edges
            return (
                Join(left, right, result, (sizes[0], sizes[1], int(result[-1]) + 1)),
                sides[0],
                sides[1],
            )

        return self._memo.once(("pruned", id(join), id(numbers), may_merge), work)

    def _chosen(self, weights: Indices, numbers: Indices | None) -> Indices:
        if numbers is None:
            return weights
        key = "chosen", id(weights), id(numbers)
        return self._memo.once(key, lambda: self._memo.shared(weights[:, numbers >= 0]))

    def _add(self, join: Join, left: _Products, right: _Products, with_factor: bool) -> _Products:
        edges, (terms, _, nodes) = len(join.result), join.sizes
        dense = (
            with_factor and nodes > 2 and edges >= max(_DENSE_EDGES, _DENSE_SHARE * terms * nodes)
        )
        # Folding a product in repeats it for each edge that reads it, or each term of a matrix.
        left, right = self._folded(left, terms if dense else edges), self._folded(right, edges)

        def work() -> tuple[Sums | None, Indices]:
            factors = np.vstack([left.factors[:, join.left], right.factors[:, join.right]])
            if edges == nodes:
                return None, self._memo.shared(factors)
            sums, numbers = _reduced(factors, join.result, nodes)
            if dense and sums.edges.shape[1] >= _DENSE_SHARE * terms * nodes:
                matrix = np.full((terms, nodes), ZERO, dtype=np.int32)
                matrix[join.left, join.result] = factors[-1] if len(right.factors) else ONE
                if np.count_nonzero(matrix) == edges and len(left.factors):
                    sums = Sums(factors, np.bincount(join.result), (left.factors, matrix))
                    numbers = np.arange(nodes, dtype=np.int32)
            return sums, self._memo.shared(numbers[None])

        key = "sums", id(join), id(left.factors), id(right.factors), dense
        sums, factors = self._memo.once(key, work)
        joined = _Products(factors, left.bases + right.bases, max(left.level, right.level))
        return joined if sums is None else self._block(sums, joined)

    def _folded(self, products: _Products, uses: int) -> _Products:
        """The products as they are, or as nodes of their own if that is less work."""
        count, states = products.factors.shape
        if count <= _MOST_FACTORS // 2 and uses * (count - 1) <= states * (count + 2) + 4:
            return products
        return self._as_nodes(products)

    def _as_nodes(self, products: _Products) -> _Products:
        def work() -> tuple[Sums, Indices]:
            states = products.factors.shape[1]
            sums, numbers = _reduced(products.factors, np.arange(states), states)
            return sums, self._memo.shared(numbers[None])

        if len(products.factors) == 1:
            return products
        sums, numbers = self._memo.once(("nodes", id(products.factors)), work)
        return self._block(sums, products._replace(factors=numbers))

    def _block(self, sums: Sums, products: _Products) -> _Products:
        first, level = self.size, products.level + 1
        self.size += len(sums.fan_in)
        self.blocks.append(Block(sums, products.bases, first, level))
        return _Products(products.factors, (first,), level)


def _renumbered(edges: Indices, side: int, states: int, merges: bool) -> tuple[Indices, Indices]:
    """New numbers for the states of one side, and ``edges [3, edges]`` in those numbers."""
    kept = np.zeros(states, dtype=bool)
    kept[edges[side]] = True
    used, alike = kept, np.arange(states)
    if merges:
        futures = np.zeros(states, dtype=np.uint64)
        np.add.at(futures, edges[side], _mixed(edges[[1 - side, 2]]))
        _, first, which = np.unique(futures, True, True)
        alike = first[which]
        kept = used & (alike == np.arange(states))
        edges = edges[:, kept[edges[side]]]
    numbers = np.where(used, (kept.cumsum(dtype=np.int32) - 1)[alike], -1)
    edges[side] = numbers[edges[side]]
    return numbers, edges


def _reduced(edges: Indices, owners: Indices, states: int) -> tuple[Sums, Indices]:
    """The different sums among those of the states, and each state's number among them."""
    fan_in = np.bincount(owners, minlength=states)
    _, first, numbers = np.unique(np.add.reduceat(_mixed(edges), run_starts(fan_in)), True, True)
    if len(first) == states:
        return Sums(edges, fan_in), np.arange(states, dtype=np.int32)
    kept = np.zeros(states, dtype=bool)
    kept[first] = True
    places = kept.cumsum(dtype=np.int32) - 1
    return Sums(edges[:, kept[owners]], fan_in[kept]), places[first[numbers]]


def _mixed(edges: Indices) -> NDArray[np.uint64]:
    """A hash of each edge that is not linear, so that a sum of them stands for a set of edges."""
    hashes = (fingerprints(edges) + 1).view(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ (hashes >> np.uint64(31))
