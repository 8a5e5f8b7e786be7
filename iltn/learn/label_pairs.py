"""What pairs of labels show: the level of noise, implications and exclusions."""

from __future__ import annotations

import numpy as np

from .chance import Flags, Floats, evidence, needed, noise_explains, together


class LabelPairs:
    """The clauses on two labels that ``true [N, L]`` and ``false [N, L]`` support.

    Attributes:
        noise: The share of flipped entries, judged by the exceptions to the clearest clauses.
        implies: ``[L, L]``: ``a -> b`` holds, and chance does not explain it.
        excludes: No more than noise speaks against ``~a | ~b``.
        either: ``a | b`` holds, and chance does not explain it.
    """

    def __init__(self, true: Flags, false: Flags, most_noise: float) -> None:
        self.both, self.only = together(true, true), together(true, false)
        self.neither = together(false, false)
        both, only, neither, other = self.both, self.only, self.neither, self.only.T
        clauses = [
            _Clauses(only, both, neither, other),
            _Clauses(both, only, other, neither),
            _Clauses(neither, only, other, both),
        ]
        measured = _noise_level(clauses, most_noise)
        self.noise = most_noise if measured is None else measured
        self.noise_is_measured = measured is not None
        implies, self.excludes, either = (kind.fit(self.noise) for kind in clauses)
        self.implies = _corroborated(implies & clauses[0].significant, true, false, self.noise)
        self.either = either & clauses[2].significant
        #: ``[L, L]``: two labels hold together less often than chance explains.
        self.repels = clauses[1].significant


class _Clauses:
    """One kind of clause on every pair, from the four counts of the pair's values.

    The clause forbids one combination. Two others are one flip away from it.
    """

    def __init__(self, forbidden: Floats, near: Floats, also_near: Floats, far: Floats) -> None:
        self.exceptions, self.exposure = forbidden, near + also_near
        rows = np.maximum(forbidden + self.exposure + far, 1)
        first, second = forbidden + near, forbidden + also_near
        self.evidence = evidence(
            forbidden, np.minimum(first, second), np.maximum(first, second) / rows
        )
        np.fill_diagonal(self.evidence, 0)
        self.significant = self.evidence > needed(len(rows), 2) + np.log(4)

    def fit(self, noise: float) -> Flags:
        fits = noise_explains(self.exceptions, noise * self.exposure)
        np.fill_diagonal(fits, False)
        return fits


def _corroborated(implies: Flags, true: Flags, false: Flags, noise: float) -> Flags:
    """The implications that also fit the rows in which a label's rarest ancestor holds.

    Flips can outnumber the true cases of a rare label, and would excuse any tendency of it. Few
    of those flips happen to fall where its ancestor holds.
    """
    vouched = true[:, np.where(implies, true.sum(0), np.inf).argmin(1)]
    exposure = together(vouched & true, true) + together(vouched & false, false)
    return implies & noise_explains(together(vouched & true, false), noise * exposure)


def _noise_level(clauses: list[_Clauses], most: float) -> float | None:
    """Exceptions per entry that could cause one, or ``None`` if no clause is clear enough to tell.

    A level that is too high would pass mere tendencies, above all of rare labels, as rules.
    """
    # Each label has one witness: its cleanest implication, or else its clearest other clause.
    labels = np.arange(len(clauses[0].evidence))
    exceptions, exposure = np.zeros((2, len(labels)))
    for kind in clauses:
        clear = kind.significant & kind.fit(most)
        rates = kind.exceptions / np.maximum(kind.exposure, 1)
        best = np.where(clear, rates if kind is clauses[0] else -kind.evidence, np.inf).argmin(1)
        new = clear.any(1) & (exposure == 0)
        exceptions[new] = kind.exceptions[labels, best][new]
        exposure[new] = kind.exposure[labels, best][new]
    if not exposure.any():
        return None
    # Some witnesses are mere tendencies. Drop the worst until the rest agree on one level.
    while True:
        level = float(exceptions.sum() / exposure.sum())
        if (fits := noise_explains(exceptions, level * exposure)).all():
            return min(level, most)
        exceptions, exposure = exceptions[fits], exposure[fits]
