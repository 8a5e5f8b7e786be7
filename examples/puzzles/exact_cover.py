"""A small exact-cover search, with which the generators prove that a solution is unique.

It shares nothing with the reasoner, so generated puzzles are no favour to it.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_


class ExactCover:
    """Choose options so that each item is covered once. A set of options is an integer's bits.

    Args:
        options: For each option, the items that it covers.
    """

    def __init__(self, options: Sequence[Sequence[Hashable]]) -> None:
        covering: dict[Hashable, int] = defaultdict(int)
        for option, items in enumerate(options):
            for item in items:
                covering[item] |= 1 << option
        self._items = list(covering.values())
        self._compatible = [
            ~reduce(or_, (covering[item] for item in items)) | 1 << option
            for option, items in enumerate(options)
        ]
        self._everything = (1 << len(options)) - 1

    def solutions(
        self,
        chosen: Iterable[int] = (),
        banned: int | None = None,
        rng: random.Random | None = None,
    ) -> Iterator[list[int]]:
        """The covers with all of ``chosen`` and without ``banned``; shuffled, given ``rng``."""
        alive = self._everything if banned is None else self._everything ^ 1 << banned
        for option in chosen:
            alive &= self._compatible[option]
        return self._search(alive, self._items, rng)

    def _search(
        self, alive: int, items: list[int], rng: random.Random | None
    ) -> Iterator[list[int]]:
        while True:
            undecided = []
            for item in items:
                count = (options := item & alive).bit_count()
                if count > 1:
                    undecided.append(options)
                elif count:
                    alive &= self._compatible[options.bit_length() - 1]
                else:
                    return
            if len(undecided) == len(items):
                break
            items = undecided
        if not items:
            yield _bits(alive)
            return
        branches = _bits(min(items, key=int.bit_count))
        if rng:
            rng.shuffle(branches)
        for option in branches:
            yield from self._search(alive & self._compatible[option], items, rng)


def _bits(mask: int) -> list[int]:
    positions = []
    while mask:
        positions.append(mask.bit_length() - 1)
        mask ^= 1 << positions[-1]
    return positions[::-1]
