"""What search does once deduction stalls: try the likeliest answer, or pick an atom to commit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .commit import Commit, draw_noise
from .costs import Evidence
from .frontier import Aim
from .layout import FALSE, TRUE
from .nodes import Guess
from .problem import Problem


class Choice(NamedTuple):
    """For each lane, as ``[1, lanes]``, the atom to commit, its value, and the belief in that.

    ``more`` has all the guesses of those lanes that make several at once.
    """

    atom: Tensor
    value: Tensor
    belief: Tensor
    more: dict[int, list[Guess]]

    def guesses(self) -> list[list[Guess]]:
        columns = (column[0].tolist() for column in (self.atom, self.value, self.belief))
        firsts = enumerate(zip(*columns, strict=True))
        return [self.more.get(lane) or [first] for lane, first in firsts]


@dataclass(frozen=True)
class Guesser:
    """Guides search by the evidence and the reasoner's own stages."""

    problem: Problem
    evidence: Evidence
    refine: Callable[[Tensor, Problem], Tensor]
    commit: Commit
    seed: int

    @cached_property
    def _noise(self) -> Tensor:
        """All samples share one draw, so that none depends on its place in the batch."""
        layout, like = self.problem.layout, self.problem.facts
        generator = torch.Generator(like.device).manual_seed(self.seed)
        return draw_noise(layout, like.new_empty(layout.atoms, 1), generator)

    @cached_property
    def _independent(self) -> Tensor:
        return self.problem.layout.map(torch.zeros_like, torch.ones_like, self._noise)

    def guess(
        self, decided: Tensor, samples: Tensor, aims: Sequence[Aim]
    ) -> tuple[Choice | None, Tensor, list[bool]]:
        """A choice, unless no lane needs one; the likeliest values; and where those are valid."""
        lanes, layout, evidence = self.problem.select(samples), self.problem.layout, self.evidence
        own = decided[:, : layout.atoms]
        signs = (own[TRUE] * self._independent).sub_(own[FALSE])
        logits = signs.div_(1 - signs.abs())
        if evidence.any:
            logits += evidence.logits(samples)
        probe, valid, needless = decided, [False] * len(samples), own.sum(0)
        if evidence.any or not layout.all_one_of:
            probe, blame = self._probe(logits, decided, lanes)
            # A sample without evidence does as it would in a batch of its own.
            checks = zip(blame.sum(0).tolist(), samples.tolist(), strict=True)
            valid = [
                not blamed and (evidence.weighted[sample] or not layout.all_one_of)
                for blamed, sample in checks
            ]
            if all(valid) and evidence.likeliest_is_best:
                return None, probe, valid
            # An independent atom that breaks nothing may never need a guess.
            needless += 0.5 * self._independent * (1 - blame[: len(logits)].sign())

        logits = layout.normalise(logits)
        refined = self.refine(logits, lanes)
        rank = self.commit.rank(refined, logits, self._noise, lanes).nan_to_num_(0.0)
        strides, proving = zip(*aims, strict=True)
        # A one-of variable shows how constrained it is by its values left. An atom cannot.
        if any(proving) and not layout.all_one_of:
            pressure = lanes.network.limits.pressure(decided)[: layout.atoms]
            rank.addcmul_(pressure.mul_(rank.new_tensor(proving)), self._independent)
        atom = rank.clamp_(-1, 2).sub_(needless, alpha=8).max(0, keepdim=True).indices
        more = self._several(rank, refined, strides) if max(strides) > 1 else {}
        return Choice(atom, *self._leaning(refined, atom), more), probe, valid

    def _leaning(self, refined: Tensor, atoms: Tensor) -> tuple[Tensor, Tensor]:
        """The value to guess for each of ``atoms [n, lanes]``, and the belief in it."""
        logit, one_of = refined.gather(0, atoms), self._independent[atoms, 0] == 0
        belief = torch.where(one_of, logit.exp(), logit.abs().sigmoid()).nan_to_num_(0.5)
        return one_of | (logit > 0), belief.clamp_(1e-6, 1 - 1e-6)

    def _several(
        self, rank: Tensor, refined: Tensor, strides: Sequence[int]
    ) -> dict[int, list[Guess]]:
        """The best guesses of each lane with a long stride, no two of which share a group."""
        lanes = [lane for lane, stride in enumerate(strides) if stride > 1]
        rank, atoms = rank[:, lanes].sort(dim=0, descending=True, stable=True)
        values, beliefs = self._leaning(refined[:, lanes], atoms)
        network = self.problem.network
        literals = atoms + ~values * network.atoms
        # Places in the order, unlike ranks, are never tied. A needless guess has none.
        order = torch.arange(len(atoms), 0, -1, dtype=torch.float32, device=atoms.device)
        places = order[:, None] * (rank > -2)
        scores = places.new_zeros(2 * network.atoms, len(lanes)).scatter_(0, literals, places)
        chosen = network.limits.leaders(scores).gather(0, literals) & (places > 0)
        tables = (table.T.cpu().numpy() for table in (chosen, atoms, values, beliefs))
        more = {}
        for lane, kept, *columns in zip(lanes, *tables, strict=True):
            best = kept.nonzero()[0][: strides[lane]]
            more[lane] = list(zip(*(column[best].tolist() for column in columns), strict=True))
        return more

    def _probe(self, logits: Tensor, decided: Tensor, lanes: Problem) -> tuple[Tensor, Tensor]:
        """Each variable at its likeliest value, and how many broken rules each atom is in."""
        probe, likeliest = decided.clone(), lanes.layout.likeliest(logits).view(torch.uint8)
        probe[TRUE, : len(logits)], probe[FALSE, : len(logits)] = likeliest, 1 - likeliest
        limits = lanes.network.limits
        blame = limits.count.T(limits.excess(probe)).view_as(probe).sum(0)
        if lanes.network.nested or lanes.network.supporters:
            after = probe.clone()
            lanes.eliminate(after)
            blame += after[TRUE] * after[FALSE]
        return probe, blame
