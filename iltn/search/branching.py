"""What search does once propagation stalls: try the likeliest answer, or pick an atom to guess."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ground.grounder import Grounded
from ..logic.constraints.cardinality import Cardinality, PartialAssignment
from ..logic.constraints.literals import Indices, Mask
from .bounds import Evidence
from .solution import Floats

#: From normalised logits ``[atoms, lanes]`` to better ones. It cannot make an answer wrong.
Guide = Callable[[Tensor, Grounded], Tensor]


class Choice(NamedTuple):
    """For each lane, the atom to guess, its value, and the belief in that."""

    atom: Indices
    value: Mask
    belief: Floats


class Brancher:
    """Chooses guesses. In its ``logits``, a one-of variable's hard clues are all ``-inf``."""

    def __init__(self, grounded: Grounded, logits: Tensor, guide: Guide, seed: int) -> None:
        self.grounded, self._guide, self._seed = grounded, guide, seed
        self.atoms, self.propagator = grounded.program.atoms, grounded.kernels.propagator
        self.roots = self.propagator.start(logits, grounded.truths)
        self.evidence = Evidence(grounded, logits)

    @cached_property
    def _noise(self) -> Tensor:
        """All samples share one draw, so that none depends on its place in the batch."""
        like = self.grounded.truths.new_empty(self.atoms.count, 1)
        return self.atoms.gumbel(like, torch.Generator(like.device).manual_seed(self._seed))

    @cached_property
    def _independent(self) -> Tensor:
        """``[atoms, 1]``: 1 for the atoms that are not values of a one-of variable."""
        return self.atoms.map(torch.zeros_like, torch.ones_like, self._noise)

    def guess(
        self, assignment: PartialAssignment, sample: Indices, proving: Mask, guided: Mask
    ) -> tuple[Choice | None, PartialAssignment, Floats]:
        """A choice, unless no lane needs one; the likeliest values; and how many rows those
        break, which is NaN where they were not tried.

        A lane is ``proving`` if the opposite of its guess will have to be searched too.
        """
        atoms, evidence, device = self.atoms, self.evidence, assignment.table.device
        samples = torch.from_numpy(sample).to(device)
        true, false = assignment.table[:, : atoms.count].unbind()
        signs = (true * self._independent).sub_(false)
        logits = signs.div_(1 - signs.abs())  # Dividing by zero makes decided atoms infinite.
        if evidence.any:
            logits += evidence.logits(samples)[: atoms.count]
        probe, broken, needless = assignment, np.full(len(sample), np.nan), true + false
        if evidence.any or not atoms.all_one_of:
            probe, likeliest = assignment.clone(), atoms.likeliest(logits).view(torch.uint8)
            probe.true[: atoms.count], probe.false[: atoms.count] = likeliest, 1 - likeliest
            faults, blame = self.propagator.blame(probe, self.grounded.select(samples).instances)
            # A sample without evidence does as it would in a batch of its own.
            tried = evidence.weighted[sample] | (not atoms.all_one_of)
            broken[tried] = faults.cpu().numpy()[tried]
            if not broken.any() and evidence.likeliest_is_best:
                return None, probe, broken
            # An independent atom that breaks nothing may never need a guess.
            needless += 0.5 * self._independent * (1 - blame[: atoms.count].sign())

        # The evidence and the number of values left come first, since they keep the search small.
        # The guide breaks their ties, and Gumbel noise breaks the rest.
        logits = atoms.normalise(logits)
        rank = self._beliefs(logits)
        if guided.any():
            lanes = torch.from_numpy(np.flatnonzero(guided)).to(device)
            better = self._guide(
                logits.index_select(1, lanes), self.grounded.select(samples[lanes])
            )
            logits.index_copy_(1, lanes, better)
        beliefs = self._beliefs(logits)
        rank.add_(beliefs, alpha=1e-2).add_(self._noise, alpha=1e-5).nan_to_num_(0.0)
        # A one-of variable shows how constrained it is by its values left. An atom cannot.
        if proving.any() and not atoms.all_one_of:
            score = _branching_score(self.propagator.counts, assignment, atoms.count)
            rank.addcmul_(score.mul_(torch.from_numpy(proving).to(device)), self._independent)
        atom = rank.clamp_(-1, 2).sub_(needless, alpha=8).max(0, keepdim=True).indices
        value = (self._independent[atom, 0] == 0) | (logits.gather(0, atom) > 0)
        belief = beliefs.gather(0, atom).nan_to_num_(0.5).clamp_(1e-6, 1 - 1e-6)
        return Choice._make(row[0].cpu().numpy() for row in (atom, value, belief)), probe, broken

    def _beliefs(self, logits: Tensor) -> Tensor:
        """In each value of a one-of variable, and in the likelier side of any other atom."""
        return self.atoms.map(torch.exp, lambda z: z.abs().sigmoid(), logits)


def _branching_score(counts: Cardinality, assignment: PartialAssignment, atoms: int) -> Tensor:
    """``[atoms, B]``, from 0 to 1: how much follows from deciding each open atom, either way.

    A row counts for more the nearer it is to full, and not at all once it cannot be broken.
    """
    over = counts.count(assignment.literals).sub_(counts.bounds).clamp_(max=0)
    weights = over.add_(over).exp2_().mul_(counts.excess(assignment.possible()))
    by_literal = counts.count.T(weights).view_as(assignment.table)
    true, false = by_literal.mul_(1 - assignment.true - assignment.false)[:, :atoms]
    # The product favours atoms that shorten the search on both of their branches.
    both = torch.addcmul(true + false, true, false, value=16)
    return both.div_(both.amax(0).clamp_(min=1e-9))
