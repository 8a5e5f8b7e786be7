"""Fewer layers, by multiplying small sums out. In torch a small layer costs as much as a large."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ..logic.constraints.literals import run_starts
from .blocks import Block, Sums
from .tables import Memo

#: One more layer takes as long as this many more factors do, at a batch of about a hundred.
LAYER_COST = 1400


def node_cost(nodes: int, fan_in: int) -> int:
    """In factors: an edge of a sum takes an exponential, and the sum a logarithm."""
    return nodes * (5 * fan_in + 8 if fan_in > 1 else 2)


def flattened(blocks: list[Block], memo: Memo) -> list[Block]:
    """The same circuit, with each level merged into the next wherever that costs less."""
    by_level = defaultdict(list)
    for block in blocks:
        by_level[block.level].append(block)
    levels: list[list[Block]] = []
    for level in sorted(by_level):
        merged = _merged(levels[-1], by_level[level], memo) if levels else None
        levels[len(levels) - bool(merged) :] = [merged or by_level[level]]
    return [block._replace(level=n) for n, level in enumerate(levels, 1) for block in level]


def _merged(lower: list[Block], upper: list[Block], memo: Memo) -> list[Block] | None:
    unread, merged, saving = {block.first: block for block in lower}, [], LAYER_COST
    for block in upper:
        for place in reversed(range(len(block.bases))):
            if (child := unread.pop(block.bases[place], None)) is None:
                continue
            sums, inner = block.sums, child.sums
            if sums.dense or inner.dense or sums.edges.size + inner.edges.size > LAYER_COST:
                return None
            key = "expanded", id(sums), id(inner), place
            expanded = memo.once(key, lambda: _expanded(sums, inner, place))  # noqa: B023
            if (saving := saving + _cost(sums) + _cost(inner) - _cost(expanded)) < 0:
                return None
            bases = block.bases[:place] + child.bases + block.bases[place + 1 :]
            block = block._replace(sums=expanded, bases=bases)
        merged.append(block)
    return merged + list(unread.values())


def _cost(sums: Sums) -> int:
    """With all nodes padded to the largest fan-in."""
    return node_cost(len(sums.fan_in), int(sums.fan_in.max())) + sums.edges.size


def _expanded(sums: Sums, inner: Sums, place: int) -> Sums:
    """Each edge once for every edge of the node that is its factor at this place."""
    counts = inner.fan_in[sums.edges[place]]
    first = run_starts(inner.fan_in)[sums.edges[place]] - run_starts(counts)
    own = sums.edges.repeat(counts, 1)
    others = inner.edges[:, first.repeat(counts) + np.arange(own.shape[1])]
    edges = np.vstack([own[:place], others, own[place + 1 :]])
    return Sums(edges, np.add.reduceat(counts, run_starts(sums.fan_in)))
