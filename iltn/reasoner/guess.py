"""What search does once deduction stalls: try the likeliest answer, or pick an atom to commit."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .commit import Commit, draw_noise
from .costs import regrets
from .layout import FALSE, TRUE
from .problem import Problem


class Guess(NamedTuple):
    """For each lane, an atom to commit, +1 or -1 for its value, and the belief in that value.

    Where ``valid``, no guess is needed: the pair ``probe`` is the best answer below the node.
    """

    atom: Tensor
    sign: Tensor
    belief: Tensor
    valid: Tensor
    probe: Tensor


class Guesser:
    """Guides search by the evidence ``[atoms, B]`` and the reasoner's refine and commit stages."""

    def __init__(
        self,
        problem: Problem,
        evidence: Tensor,
        refine: Callable[[Tensor, Problem], Tensor],
        commit: Commit,
        seed: int,
    ) -> None:
        self.problem, self._layout = problem, problem.layout
        self._refine, self._commit = refine, commit
        regret = regrets(self._layout, evidence)
        # With no finite evidence, every valid answer is as good as any other.
        self._regret = regret.flatten(0, 1).T.contiguous() if regret.any() else None
        # All samples share one draw, so that none depends on its place in the batch.
        generator = torch.Generator(evidence.device).manual_seed(seed)
        self._noise = draw_noise(problem, evidence[:, :1], generator)
        self._independent = self._layout.map(torch.zeros_like, torch.ones_like, self._noise)
        self.weighted = self._regret is not None
        self._probes = self.weighted or not self._layout.all_one_of

    def regret(self, samples: Tensor) -> Tensor | None:
        """The regrets ``[2, atoms, lanes]`` of each lane's sample, if any sample has some."""
        if self._regret is None:
            return None
        return self._regret.index_select(0, samples).T.contiguous().view(2, self._layout.atoms, -1)

    def guess(self, decided: Tensor, samples: Tensor) -> Guess:
        lanes, own = self.problem.select(samples), decided[:, : self._layout.atoms]
        signs = (own[TRUE] * self._independent).sub_(own[FALSE])
        logits = signs.div_(1 - signs.abs())
        if (regret := self.regret(samples)) is not None:
            logits += regret[TRUE] - regret[FALSE]
        probe, valid, needless = decided, torch.zeros_like(samples), own.sum(0)
        if self._probes:
            probe, blame = self._probe(logits, decided, lanes)
            valid = (blame.sum(0) == 0).long()
            # An independent atom that breaks nothing may never need a guess.
            needless += 0.5 * self._independent * (1 - blame[: len(logits)].sign())
            if valid.all():
                unused = torch.zeros_like(valid)
                return Guess(unused, unused, unused, valid, probe)

        logits = self._layout.normalise(logits)
        refined = self._refine(logits, lanes)
        rank = self._commit.rank(refined, logits, self._noise, lanes).nan_to_num_(0.0).clamp_(-1, 2)
        atom = rank.sub_(needless, alpha=8).max(0).indices
        logit, independent = refined.gather(0, atom[None])[0], self._independent[atom, 0] > 0
        belief = torch.where(independent, logit.abs().sigmoid(), logit.exp()).nan_to_num_(0.5)
        sign = torch.where(independent & (logit <= 0), -1, 1)
        return Guess(atom, sign, belief.clamp_(1e-6, 1 - 1e-6), valid, probe)

    def _probe(self, logits: Tensor, decided: Tensor, lanes: Problem) -> tuple[Tensor, Tensor]:
        """Each variable at its likeliest value, and how many broken rules each atom is in."""
        probe, likeliest = decided.clone(), self._layout.likeliest(logits).view(torch.uint8)
        probe[TRUE, : len(logits)], probe[FALSE, : len(logits)] = likeliest, 1 - likeliest
        limits = lanes.network.limits
        blame = limits.count.T(limits.excess(probe)).view_as(probe).sum(0)
        if lanes.network.nested or lanes.network.supporters:
            after = probe.clone()
            lanes.eliminate(after)
            blame += after[TRUE] * after[FALSE]
        return probe, blame
