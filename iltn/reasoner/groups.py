"""Counting constraints of all rules, merged so that a step costs a few sparse sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..logic.algebra.scalars import one_minus, scalar
from ..logic.algebra.semiring import MESSAGE_FLOOR
from .incidence import Incidence, Indices, Mask, occurring
from .layout import FALSE, TRUE

_WATCHED_LANES = 64

Product = Callable[[Incidence, Tensor], Tensor]


class Groups(NamedTuple):
    """Groups of literals with a bound each. A literal is ``2 * atom``, plus 1 if negated."""

    group: Indices
    literal: Indices
    bound: Indices

    @classmethod
    def merged(cls, parts: Sequence[Groups]) -> Groups:
        starts = np.cumsum([0, *(len(part.bound) for part in parts)])
        nothing = np.empty(0, dtype=np.int64)
        return cls(
            np.concatenate([nothing, *(p.group + s for p, s in zip(parts, starts, strict=False))]),
            np.concatenate([nothing, *(part.literal for part in parts)]),
            np.concatenate([nothing, *(part.bound for part in parts)]),
        )

    def negated(self) -> Groups:
        """Turn lower bounds into upper ones: at least k of n hold if at most n - k fail."""
        sizes = np.bincount(self.group, minlength=len(self.bound))
        return Groups(self.group, self.literal ^ 1, sizes - self.bound)

    def subset(self, keep: Mask) -> Groups:
        if keep.all():
            return self
        edges = keep[self.group]
        return Groups((keep.cumsum() - 1)[self.group[edges]], self.literal[edges], self.bound[keep])

    def incidence(self, atoms: int, device: torch.device) -> Incidence:
        """From the rows of a flattened pair to the groups."""
        rows = (self.literal & 1) * atoms + (self.literal >> 1)
        return Incidence.of(rows, self.group, 2 * atoms, len(self.bound), device)

    def column(self, device: torch.device) -> Tensor:
        return torch.from_numpy(self.bound).to(device, torch.float32)[:, None]


class Limits:
    """Exact reasoning on upper bounds: once a group is full, its other literals are false."""

    def __init__(self, groups: Groups, atoms: int, device: torch.device) -> None:
        self.count, self.bound = groups.incidence(atoms, device), groups.column(device)
        self._sides = []
        for side in (FALSE, TRUE):
            part = groups.subset(
                occurring(groups.group[groups.literal & 1 == side], len(groups.bound))
            )
            own = part.literal & 1 == side
            members = Incidence.of(
                part.group[own], part.literal[own] >> 1, len(part.bound), atoms, device
            )
            self._sides.append(
                (side, part.incidence(atoms, device), 1 - part.column(device), members)
            )

    def eliminate(self, decided: Tensor) -> None:
        """Update a pair in place. The second half already sees what the first half found."""
        self._sweep(decided.flatten(0, 1), decided.unbind(), Incidence.__call__)

    def settle(self, decided: Tensor, passes: int) -> bool:
        """Eliminate up to ``passes`` times, with no derivative. True if more would be idle."""
        literals, sides = decided.flatten(0, 1), decided.unbind()
        # Among many lanes one is sure to move, and on a device each look would wait.
        looks = decided.is_cpu and decided.shape[2] <= _WATCHED_LANES
        known = decided.sum().item() if looks else 0
        everything = decided.shape[1] if decided.shape[2] == 1 else None
        for _ in range(passes):
            self._sweep(literals, sides, Incidence.plain)
            if looks:
                before, known = known, decided.sum().item()
                if known in (before, everything):
                    return True
        return False

    def _sweep(self, literals: Tensor, sides: Sequence[Tensor], product: Product) -> None:
        for side, count, offset, members in self._sides:
            full = product(count, literals).add_(offset).relu_()
            # A full group spares the literals that hold in it.
            sides[1 - side].clamp_min_(product(members, full).sign_().sub_(sides[side]))

    def pressure(self, decided: Tensor) -> Tensor:
        """``[atoms, B]``, from 0 to 1: how much follows from deciding each open atom, either way.

        A group counts for more the nearer it is to full, and not at all once it cannot be broken.
        """
        over = self.count(decided.flatten(0, 1)).sub_(self.bound).clamp_(max=0)
        weights = over.add_(over).exp2_().mul_(self.excess(one_minus(decided.flip(0))))
        true, false = self.count.T(weights).view_as(decided).mul_(one_minus(decided.sum(0)))
        # The product favours atoms that shorten the search on both of their branches.
        both = torch.addcmul(true + false, true, false, value=16)
        return both.div_(both.amax(0).clamp_(min=1e-9))

    def leaders(self, scores: Tensor) -> Tensor:
        """Which rows of a flattened pair of scores are the highest in each of their groups."""
        return self.count.T.maximum(self.count.maximum(scores)) <= scores

    def excess(self, decided: Tensor) -> Tensor:
        """``[groups, B]``: by how many literals each group is over its bound."""
        return self.count(decided.flatten(0, 1)).sub_(self.bound).relu_()


class Rivals:
    """Messages of groups in which at most one literal holds. A bound of 1 makes it exactly one."""

    def __init__(self, groups: Groups, atoms: int, device: torch.device) -> None:
        self._signed = bool((groups.literal & 1).any())
        count = groups.incidence(atoms, device)
        self._count = (
            count if self._signed else Incidence(count.source, count.target, atoms, count.targets)
        )
        own, group = self._count.per_edge()
        # Each edge adds its group's total and its own negated odds, in one product.
        self._others = Incidence(
            torch.cat([group.source, own.source + group.sources]),
            group.target.repeat(2),
            group.sources + own.sources,
            group.targets,
        )
        self._collect = own.T
        self._none = 1 - groups.column(device) + MESSAGE_FLOOR

    def messages(self, truths: Tensor) -> Tensor:
        """A literal's odds are divided by the odds that another one, or none, takes its place."""
        literals = torch.cat([truths, one_minus(truths)]) if self._signed else truths
        odds = literals / (scalar(1 + MESSAGE_FLOOR, literals) - literals)
        rivals = self._others(torch.cat([self._count(odds) + self._none, -odds]))
        against = self._collect(rivals.log())
        return against[len(truths) :] - against[: len(truths)] if self._signed else -against
