"""Propagation through clauses that are too large to ground in full."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..ground.grounder import Grounded
from ..ground.propagation import restricted
from ..logic.constraints.cardinality import PartialAssignment
from ..logic.constraints.literals import Mask
from .part import Part

# Where samples differ this much, grounding all rows once is quicker than some of them often.
_MOSTLY = 0.7


def false_literals(truths: Tensor) -> Mask:
    """``[2 * atoms]``: the literals that are false in any of the answers ``[atoms, B]``."""
    ones = truths.view(torch.uint8)
    return torch.stack([1 - ones.amin(1), ones.amax(1)], 1).cpu().numpy().view(bool).ravel()


def mended(part: Part, ground: Callable[[Mask], Grounded]) -> tuple[Part, Tensor, Tensor]:
    """Make a hard clue of each flip that the likeliest answer is forced to, until there is none.

    Gives the new part, its likeliest answers, and whether those are valid. Only rows that a
    sample's own answer breaks act on it, so the rows grounded for the others change nothing.
    """
    logits, atoms, is_whole = part.logits, part.grounded.program.atoms, False
    while True:
        likeliest = atoms.likeliest(logits)
        if not is_whole:
            refuted = false_literals(likeliest)
            grounded = ground(refuted | (is_whole := bool(refuted.mean() > _MOSTLY)))
        propagator, counts = grounded.kernels.propagator, grounded.kernels.propagator.counts
        answer = propagator.start((likeliest.view(torch.uint8) - 0.5) * math.inf, grounded.truths)
        if not (broken := propagator.blame(answer, grounded.instances)[0]).any():
            break
        propagator.evaluate_gates(known := propagator.start(logits, grounded.truths))
        forcing = counts.excess(answer).mul_(counts.count(known.literals) == counts.bounds)
        flips = (
            counts.count.T(forcing).view_as(known.table).sign_().mul_(answer.table - known.table)
        )
        after = restricted(atoms, logits, PartialAssignment(known.table + flips.flip(0)))
        if (after := torch.where(logits.isinf(), logits, after)).equal(logits):
            break
        logits = after
    return part._replace(logits=logits), likeliest, broken == 0
