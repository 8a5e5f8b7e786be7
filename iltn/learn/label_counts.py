"""Bounds on how many labels of a group hold."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from .chance import Flags, Floats, evidence, needed, noise_explains

Group = list[int]


class Count(NamedTuple):
    """Where the group's parent holds, between ``low`` and ``high`` of its labels do."""

    group: Group
    low: int
    high: int


class Family:
    """The counts among labels that share a parent, judged on the rows where the parent holds.

    Args:
        true: Which labels are known to hold in those rows, ``[rows, L]``.
        false: Which are known not to.
        noise: The share of entries that are flipped.
        intruders: How many of the rows are there only because the parent was flipped.
    """

    def __init__(self, true: Flags, false: Flags, noise: float, intruders: float) -> None:
        self.true, self.false, self.noise, self.intruders = true, false, noise, intruders
        self.counts: list[Count] = []

    def find_exclusions(self, pool: Group, excludes: Flags) -> None:
        """Cover the pairs ``excludes [pool, pool]`` with cliques, the commonest labels first."""
        sizes = self.true[:, pool].sum(0)
        uncovered = excludes * np.outer(sizes, sizes)
        for seed in np.argsort(-sizes, kind="stable"):
            while uncovered[seed].any():
                clique, fits, gains = [seed], excludes[seed], uncovered[seed]
                while (gains := gains * fits).any():
                    clique.append(best := gains.argmax())
                    fits, gains = fits & excludes[best], gains + uncovered[best]
                group = self._without_strangers([pool[member] for member in clique])
                uncovered[np.ix_(clique, clique)] = 0
                if len(group) < 2 or not self.test(group, len(pool), exclusive=True):
                    break

    def test(self, group: Group, pool: int, exclusive: bool = False) -> bool:
        """Keep the bounds that the group obeys, if it was chosen among ``pool`` labels."""
        group = sorted(group)
        if any(count.group == group for count in self.counts):
            return False
        blocks, size = self._blocks(group), len(group)
        high, above = self._ceiling(self.true, blocks, 0)
        absent, below = self._ceiling(self.false, blocks, self.intruders)
        low, enough = size - absent, needed(pool, size) + np.log(self.true.shape[1])
        if low == high:
            above = below = above + below
        low, high = low if below > enough else 0, high if above > enough else size
        if (low, high) == (0, size) or low > high or (exclusive and high != 1):
            return False
        self.counts.append(Count(group, low, high))
        return True

    def _blocks(self, group: Group) -> list[Group]:
        """The group in parts that chance treats as independent: known groups, and lone labels."""
        rest, blocks = set(group), []
        parts = [rest.intersection(count.group) for count in self.counts]
        while len(largest := max(parts, key=len, default=set())) > 1:
            blocks.append(sorted(largest))
            rest -= largest
            parts = [part - largest for part in parts if len(part) > 1]
        return blocks + [[label] for label in sorted(rest)]

    def _ceiling(self, flags: Flags, blocks: list[Group], spare: float) -> tuple[int, float]:
        """The lowest bound on the flags of a row that only noise breaks, and its evidence."""
        sums = [flags[:, block].sum(1) for block in blocks]
        size, rows = sum(map(len, blocks)), len(flags)
        seen = np.bincount(sum(sums), minlength=size + 1)
        beyond = rows - seen.cumsum()
        # A row at the bound crosses it if any of its other entries flips.
        crossing = seen * np.expm1(np.minimum(self.noise * (size - np.arange(size + 1)), 1))
        bound = int(noise_explains(beyond, crossing + spare).argmax())
        by_chance: Floats = functools.reduce(np.convolve, (np.bincount(s) / rows for s in sums))
        return bound, float(evidence(beyond[bound], rows, by_chance[bound + 1 :].sum()))

    def _without_strangers(self, group: Group) -> Group:
        """A rare label excludes nearly any group by chance, so each member needs evidence."""
        while len(group) > 1:
            true = self.true[:, group]
            others = true.sum(1, keepdims=True) > true
            found = evidence((true & others).sum(0), true.sum(0), others.mean(0))
            if (belongs := found > needed(1, 1)).all():
                break
            group = [label for label, stays in zip(group, belongs, strict=True) if stays]
        return group
