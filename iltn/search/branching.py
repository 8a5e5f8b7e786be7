"""What search does once propagation stalls: try the likeliest answer, or pick an atom to guess."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..ground.atoms import Atoms
from ..ground.grounder import Grounded
from ..ground.propagation import Propagator
from ..logic.constraints.cardinality import Cardinality, PartialAssignment
from .bounds import Evidence

#: From normalised logits ``[atoms, lanes]`` to better ones. It cannot make an answer wrong.
Guide = Callable[[Tensor, Grounded], Tensor]


class Choice(NamedTuple):
    """For each lane, as ``[1, lanes]``, the atom to guess, its value, and the belief in that."""

    atom: Tensor
    value: Tensor
    belief: Tensor


@dataclass(frozen=True)
class Brancher:
    """Chooses guesses by the evidence and a guide. ``roots`` has each sample's hard clues."""

    grounded: Grounded
    roots: PartialAssignment
    evidence: Evidence
    guide: Guide
    seed: int

    @classmethod
    def of(cls, grounded: Grounded, logits: Tensor, guide: Guide, seed: int) -> Brancher:
        """From logits in which a one-of variable's hard clues are all ``-inf``."""
        roots = grounded.kernels.propagator.start(logits, grounded.truths)
        return cls(grounded, roots, Evidence.of(grounded, logits), guide, seed)

    @property
    def atoms(self) -> Atoms:
        return self.grounded.program.atoms

    @property
    def propagator(self) -> Propagator:
        return self.grounded.kernels.propagator

    @cached_property
    def _noise(self) -> Tensor:
        """All samples share one draw, so that none depends on its place in the batch."""
        like = self.grounded.truths.new_empty(self.atoms.count, 1)
        return self.atoms.gumbel(like, torch.Generator(like.device).manual_seed(self.seed))

    @cached_property
    def _independent(self) -> Tensor:
        """``[atoms, 1]``: 1 for the atoms that are not values of a one-of variable."""
        return self.atoms.map(torch.zeros_like, torch.ones_like, self._noise)

    def guess(
        self, assignment: PartialAssignment, samples: Tensor, proving: Sequence[bool]
    ) -> tuple[Choice | None, PartialAssignment, list[bool]]:
        """A choice, unless no lane needs one; the likeliest values; and where those are valid."""
        lanes, atoms, evidence = self.grounded.select(samples), self.atoms, self.evidence
        true, false = assignment.table[:, : atoms.count].unbind()
        signs = (true * self._independent).sub_(false)
        logits = signs.div_(1 - signs.abs())  # Dividing by zero makes decided atoms infinite.
        if evidence.any:
            logits += evidence.logits(samples)[: atoms.count]
        probe, valid, needless = assignment, [False] * len(samples), true + false
        if evidence.any or not atoms.all_one_of:
            probe, likeliest = assignment.clone(), atoms.likeliest(logits).view(torch.uint8)
            probe.true[: atoms.count], probe.false[: atoms.count] = likeliest, 1 - likeliest
            broken, blame = self.propagator.blame(probe, lanes.instances)
            # A sample without evidence does as it would in a batch of its own.
            valid = [
                not faults and (evidence.weighted[sample] or not atoms.all_one_of)
                for faults, sample in zip(broken.tolist(), samples.tolist(), strict=True)
            ]
            if all(valid) and evidence.likeliest_is_best:
                return None, probe, valid
            # An independent atom that breaks nothing may never need a guess.
            needless += 0.5 * self._independent * (1 - blame[: atoms.count].sign())

        logits = atoms.normalise(logits)
        guided = self.guide(logits, lanes)
        rank = self._rank(logits, guided)
        # A one-of variable shows how constrained it is by its values left. An atom cannot.
        if any(proving) and not atoms.all_one_of:
            score = _branching_score(self.propagator.counts, assignment, atoms.count)
            rank.addcmul_(score.mul_(rank.new_tensor(proving)), self._independent)
        atom = rank.clamp_(-1, 2).sub_(needless, alpha=8).max(0, keepdim=True).indices
        return Choice(atom, *self._leaning(guided, atom)), probe, valid

    def _rank(self, logits: Tensor, guided: Tensor) -> Tensor:
        """How readily to guess each atom's likelier side: ``[atoms, lanes]``, about 0 to 1.

        The evidence and the number of values left come first, since they keep the search small.
        The guide breaks their ties, and Gumbel noise breaks the rest.
        """
        before, after = (
            self.atoms.map(torch.exp, lambda z: z.abs().sigmoid(), z) for z in (logits, guided)
        )
        return before.add_(after, alpha=1e-2).add_(self._noise, alpha=1e-5).nan_to_num_(0.0)

    def _leaning(self, guided: Tensor, atoms: Tensor) -> tuple[Tensor, Tensor]:
        """The value to guess for each of ``atoms [n, lanes]``, and the belief in it."""
        logit, one_of = guided.gather(0, atoms), self._independent[atoms, 0] == 0
        belief = torch.where(one_of, logit.exp(), logit.abs().sigmoid()).nan_to_num_(0.5)
        return one_of | (logit > 0), belief.clamp_(1e-6, 1 - 1e-6)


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
