"""The two tests that a rule must pass: noise explains its exceptions, and chance does not."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

#: How often a search among rules of one kind may keep one that is only chance.
FALSE_DISCOVERY = 0.01
#: How often a true rule may be dropped because noise hit it unusually hard.
FALSE_REJECTION = 1e-4


def noise_explains(exceptions: ArrayLike, expected: ArrayLike) -> Flags:
    """Whether so many exceptions are plausible, where noise would cause ``expected`` on average."""
    from scipy.special import gammainc

    seen = np.asarray(exceptions)
    # This is the probability that a Poisson count reaches `seen`.
    tail = gammainc(np.maximum(seen, 1), np.asarray(expected))
    return np.asarray((seen == 0) | (tail > FALSE_REJECTION))


def evidence(exceptions: ArrayLike, trials: ArrayLike, chance: ArrayLike) -> Floats:
    """Minus the log-probability of so few exceptions, if each trial fails with this ``chance``.

    It is Chernoff's bound, which never overstates the evidence, and is exact for no exception.
    """
    from scipy.special import rel_entr

    rate = np.asarray(exceptions) / np.maximum(np.asarray(trials), 1)
    chance = np.clip(np.asarray(chance), 0, 1 - 1e-9)
    divergence = rel_entr(rate, chance) + rel_entr(1 - rate, 1 - chance)
    return np.asarray(np.where(rate < chance, divergence, 0) * np.asarray(trials))


def needed(pool: int, size: int) -> float:
    """The evidence that a rule needs, if it was the best of all on ``size`` of ``pool`` things."""
    return math.log(max(math.comb(pool, size), 1)) - math.log(FALSE_DISCOVERY)


def together(first: Flags, second: Flags) -> Floats:
    """In how many rows a column of ``first [N, A]`` and one of ``second [N, B]`` both hold."""
    counts = np.zeros((first.shape[1], second.shape[1]))
    # Blocks keep the copies small, and the sums exact in float32.
    for start in range(0, len(first), 8192):
        rows = slice(start, start + 8192)
        counts += first[rows].T.astype(np.float32) @ second[rows].astype(np.float32)
    return counts
