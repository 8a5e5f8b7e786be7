"""From a tree of joins to the nodes of a circuit, each a sum of products of earlier nodes.

States that lead nowhere are dropped, states that are equal sums become one node, and a join that
only multiplies is folded into the next, so that it costs no layer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..logic.constraints.literals import Indices, Mask, run_starts
from .tables import Join, Memo, fingerprints
from .tree import Table, Tree
from .variables import ONE, ZERO

_MOST_FACTORS = 32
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
        live: dict[Table, Mask | None] = {tree.tables[-1]: None}
        joins: dict[Table, Join] = {}
        for table in reversed(tree.tables):
            if table.join:
                joins[table], live[table.sides[0]], live[table.sides[1]] = self._pruned(
                    table.join, live[table]
                )
        products: dict[Table, _Products] = {}
        for table in tree.tables:
            if leaf := table.leaf:
                weights = self._chosen(leaf.weights, live[table])
                products[table] = _Products(weights, (leaf.base,) * len(weights), 0)
            else:
                left, right = map(products.pop, table.sides)
                factor = table.sides[1].leaf
                products[table] = self._add(
                    joins[table], left, right, bool(factor and factor.is_factor)
                )
        root = self._as_nodes(products[tree.tables[-1]])
        self.root = root.bases[0] + int(root.factors[0, 0])

    def _pruned(self, join: Join, live: Mask | None) -> tuple[Join, Mask | None, Mask | None]:
        """The edges into live states, with states numbered anew, and which of each side's live."""

        def work() -> tuple[Join, Mask | None, Mask | None]:
            edges = slice(None) if live is None else live[join.result]
            ends, masks, sizes = [], [], []
            for states, size in zip(join[:3], join.sizes, strict=True):
                used = np.zeros(size, dtype=bool)
                used[states[edges]] = True
                ends.append((used.cumsum(dtype=np.int32) - 1)[states[edges]])
                sizes.append(int(np.count_nonzero(used)))
                masks.append(None if sizes[-1] == size else self._memo.shared(used))
            return (
                Join(ends[0], ends[1], ends[2], (sizes[0], sizes[1], sizes[2])),
                masks[0],
                masks[1],
            )

        return self._memo.once(("pruned", id(join), id(live)), work)

    def _chosen(self, weights: Indices, live: Mask | None) -> Indices:
        if live is None:
            return weights
        key = "chosen", id(weights), id(live)
        return self._memo.once(key, lambda: self._memo.shared(weights[:, live]))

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


def _reduced(edges: Indices, owners: Indices, states: int) -> tuple[Sums, Indices]:
    """The different sums among those of the states, and each state's number among them."""
    fan_in = np.bincount(owners, minlength=states)
    # A sum of hashes ignores the order of the edges. Mixing first keeps it from being linear.
    hashes = (fingerprints(edges) + 1).view(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(31)
    _, first, numbers = np.unique(np.add.reduceat(hashes, run_starts(fan_in)), True, True)
    if len(first) == states:
        return Sums(edges, fan_in), np.arange(states, dtype=np.int32)
    kept = np.zeros(states, dtype=bool)
    kept[first] = True
    numbers = (kept.cumsum(dtype=np.int32) - 1)[first[numbers]]
    return Sums(edges[:, kept[owners]], fan_in[kept]), numbers
