"""Find groups of variables that take different values."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..logic import Counts, Signature
from .chance import Floats, Integers, evidence, needed, noise_explains, together
from .progress import progress_bar
from .rules import Finding

Group = tuple[int, ...]

#: How many partial groups the search from one variable keeps.
BEAM = 24


def all_different_groups(
    rows: Integers, signature: Signature, noise: float, progress: bool
) -> dict[str, Finding]:
    """Few, large groups that cover what never agrees in ``rows [N, variables]``; -1 is unknown.

    In few examples many pairs differ by chance, but hardly any large group does. So the largest
    groups are accepted first, and a later one must stand on the pairs that it adds.
    """
    values = signature.shape[-1]
    pairs = _Agreements(rows, values, noise)
    with progress_bar("searching for groups", None, progress) as bar:
        while True:
            scores, candidates = pairs.scores(), set[Group]()
            for seed in np.flatnonzero((scores > 0).any(1)):
                candidates.update(_beam_search(scores, int(seed), values))
                bar.update()
            if not pairs.accept_largest(candidates):
                break
    return {
        f"group{number}": _finding(group, rows, signature)
        for number, group in enumerate(sorted(pairs.groups), 1)
    }


class _Agreements:
    """How often each pair of variables agrees, and which pairs the accepted groups cover."""

    def __init__(self, rows: Integers, values: int, noise: float) -> None:
        self.known = rows >= 0
        seen = np.unique(rows[self.known])
        self.trials = together(self.known, self.known)
        self.agreements = np.zeros_like(self.trials)
        counts = np.zeros((rows.shape[1], len(seen)))
        for place, value in enumerate(seen):
            has = rows == value
            self.agreements += together(has, has)
            counts[:, place] = has.sum(0)
        # A few examples say little of one variable's values, so lean on those of all variables.
        counts += len(seen) * counts.sum(0) / counts.sum()
        shares = counts / counts.sum(1, keepdims=True)
        #: The probability that two variables agree if they are independent.
        self.chance = np.minimum(shares @ shares.T, 1 - 1e-9)
        #: The probability that they agree in spite of a rule, because one of them is wrong.
        self.slip = 2 * noise / (values - 1)
        self.possible = noise_explains(self.agreements, self.slip * self.trials)
        np.fill_diagonal(self.possible, False)
        #: Rules make some other pairs agree seldom. This is the lowest rate, as a share of chance.
        shares = self.agreements / np.maximum(self.chance * self.trials, 1e-9)
        self.rarest = shares[shares > 0].min(initial=1)
        self.values, self.covered = values, np.zeros_like(self.possible)
        self.groups: list[Group] = []

    def scores(self) -> Floats:
        """Each uncovered pair's log-likelihood ratio, of a rule against chance."""
        slip = np.clip(self.slip, 1e-12, self.chance / 2)
        ratios = self.agreements * np.log(slip / self.chance)
        ratios += (self.trials - self.agreements) * np.log((1 - slip) / (1 - self.chance))
        gains: Floats = np.where(self.covered, 0, np.where(self.possible, ratios, -np.inf))
        return gains

    def accept_largest(self, candidates: set[Group]) -> bool:
        """Accept candidates of the largest size at which any passes, the best first."""
        for _, alike in itertools.groupby(sorted(candidates, key=lambda g: (-len(g), g)), len):
            queue, accepted = [(-math.inf, group) for group in alike], False
            while queue:
                # Each acceptance lowers the margins of the others, so look again at the best.
                _, group = heapq.heappop(queue)
                if (margin := self._margin(group)) <= 0:
                    continue
                if queue and margin < -queue[0][0]:
                    heapq.heappush(queue, (-margin, group))
                else:
                    self.groups.append(group)
                    self.covered[np.ix_(group, group)] = True
                    accepted = True
            if accepted:
                return True
        return False

    def _margin(self, group: Group) -> float:
        """By how much the evidence for the group's uncovered pairs exceeds what is needed."""
        block, variables = np.ix_(group, group), len(self.chance)
        others = ~np.eye(len(group), dtype=bool)
        agreements, chance = self.agreements[block] * others, self.chance[block] * others
        new, old = np.triu(~self.covered[block], 1), np.triu(self.covered[block], 1)
        trials, slip = self.trials[block][new].sum(), self.slip
        if old.sum() > 2 * new.sum():
            # Rules make their near copies nearly true, so allow only the noise that they show.
            apart = np.triu(self.covered, 1)
            slip = min(slip, self.agreements[apart].sum() / max(self.trials[apart].sum(), 1))
        if not trials or not noise_explains(agreements[new].sum(), slip * trials):
            return 0
        known, enough = self.known[:, group].astype(np.float64), needed(variables, len(group))
        # Each member must belong, or a true group would take in a lucky stranger.
        cases = known.sum(0)
        clash = (known @ chance * known).sum(0) / np.maximum(cases, 1)
        if evidence(agreements.sum(0), cases, clash).min() < needed(variables, 1):
            return 0
        if old.any() and len(group) == self.values:
            # As a known group with some members changed, it was one of fewer choices.
            changed = min(len({*group} - {*other}) for other in self.groups)
            choices = len(self.groups) * math.comb(len(group), changed)
            enough = min(enough, needed(variables, changed) + math.log(choices))
        elif old.any():
            chance = np.where(new, chance * self.rarest, chance)
        # The chance that a member repeats an earlier one, given the rules accepted so far.
        clash = known @ (chance * new) / np.maximum(1 - known @ (chance * old), 1e-9)
        clash = (np.minimum(clash, 1) * known).sum(0) / np.maximum(cases, 1)
        found = evidence((agreements * new).sum(0), cases, np.minimum(clash, 1 - chance.max()))
        return float(found.sum()) - enough


def _beam_search(scores: Floats, seed: int, largest: int) -> Iterator[Group]:
    """For each size, the groups around ``seed`` whose pairs have the highest sum of scores."""
    pool = np.flatnonzero(scores[seed] > -np.inf)
    pool = pool[pool != seed]
    among = scores[np.ix_(pool, pool)]
    np.fill_diagonal(among, -np.inf)
    # A group's key is the sum of its members' random tags, the same in whatever order it grew.
    tags = np.random.default_rng(0).integers(1 << 48, size=len(pool))
    members, totals, gains = np.empty((1, 0), np.int64), np.zeros(1), scores[None, seed, pool]
    for _ in range(largest - 1):
        grown = (totals[:, None] + gains).ravel()
        best = np.flatnonzero(grown > 0)
        best = best[np.argsort(-grown[best], kind="stable")[: 8 * BEAM]]
        if not len(best):
            return
        parent, added = np.divmod(best, len(pool))
        members = np.column_stack([members[parent], added])
        first = np.sort(np.unique(tags[members].sum(1), return_index=True)[1])
        members, totals = members[first], grown[best[first]]
        gains = gains[parent[first]] + among[added[first]]
        yield from (tuple(sorted([seed, *pool[row].tolist()])) for row in members[:3])
        # Look ahead: part of a true group has many other variables that would fit it too.
        kept = np.argsort(-totals - np.maximum(gains, 0).sum(1), kind="stable")[:BEAM]
        members, totals, gains = members[kept], totals[kept], gains[kept]


def _finding(group: Group, rows: Integers, signature: Signature) -> Finding:
    values = signature.shape[-1]
    atoms = [[variable * values + value + 1 for variable in group] for value in range(values)]
    # A group with as many variables as values uses every value.
    rule = Counts(signature, atoms, at_least=int(len(group) == values), at_most=1)
    ordered = np.sort(rows[:, group], axis=1)
    cases = int((ordered[:, -2] >= 0).sum())
    broken = int(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(1).sum())
    places = np.transpose(np.unravel_index(group, signature.shape[:-1])).tolist()
    listed = " ".join(",".join(map(str, place)) for place in places)
    return Finding(rule, cases - broken, cases, f"all different: {listed}")
