"""The best answer by dynamic programming, where the rules are narrow enough for it."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from ..exact import TooWideError
from ..exact.circuit import Circuit
from ..exact.compiler import Compiler
from ..exact.inference import Inference
from ..ground.deadline import at_most, seconds_left
from ..ground.grounder import Grounded
from ..ground.program import Program
from ..logic import Constraint
from ..logic.constraints.literals import Mask
from ..logic.devices import widest
from .part import Part
from .solution import Outcomes, Way

# A variable that is tied to more bits than this is not worth a try.
_MOST_BITS = 24
#: Compiling more variables than this takes longer than HiGHS takes for a sample.
MOST_VARIABLES = 1 << 13
#: Search copes with so many broken rows, soft rows, or levels of gates.
FEW = 8


class Circuits:
    """A reasoner's compiler. Past its limits, other ways are quicker than compiling."""

    def __init__(self) -> None:
        self._compiler = Compiler(edges=1 << 22, width=1 << 12)
        self._last: tuple[Program, bool] | None = None

    def __reduce__(self) -> tuple[type[Circuits], tuple[()]]:
        return Circuits, ()

    def may_fit(self, grounded: Grounded) -> bool:
        if (last := self._last) is None or last[0] is not grounded.program:
            last = self._last = grounded.program, not _is_plainly_wide(grounded)
        return last[1]

    def solve(self, part: Part) -> Outcomes:
        with suppress(TooWideError), at_most(seconds_left() / 4):
            return _by_circuit(self._compiler(part.grounded.program), part)
        return part.blank()


def by_plugin(part: Part) -> Outcomes | None:
    """The best answer under one factor alone, if one can give it. It may break other rules."""
    grounded, atoms = part.grounded, part.grounded.program.atoms
    for name, factor in grounded.program.factors.items():
        if type(factor).best is not Constraint.best and not len(grounded.costs):
            best = factor.best(atoms.view(part.logits, factor.signature), grounded.instances[name])
            if best is not None:
                whole = best.shape[1:].numel() == atoms.count
                truths = (
                    torch.empty_like(part.logits, dtype=torch.bool)
                    if whole
                    else atoms.likeliest(part.logits)
                )
                atoms.view(truths, factor.signature).copy_(best)
                agreement = truths.view(torch.uint8).to(part.logits).sub_(0.5).mul_(part.logits)
                return answered(part, truths, agreement.amin(0) > -math.inf)
    return None


def _by_circuit(circuit: Circuit, part: Part) -> Outcomes:
    grounded = part.grounded
    truths, score = Inference(circuit, widest(part.logits), grounded.truths, grounded.costs).best()
    sizes = torch.cat([part.logits, grounded.costs]).nan_to_num_(posinf=0, neginf=0).abs_()
    # An answer is proved if no logit or cost was lost in rounding its score.
    rounding = (score.abs() + grounded.costs.abs().sum(0)) * (16 * torch.finfo(score.dtype).eps)
    least = torch.where(sizes > 0, sizes, torch.finfo(sizes.dtype).max).amin(0)
    outcomes = answered(part, truths, rounding < least)
    # A sum of huge logits may overflow, which proves nothing.
    impossible = (score == -math.inf) & (sizes.amax(0) < torch.finfo(score.dtype).max / 2**32)
    outcomes.settled[:] |= impossible.cpu().numpy()
    return outcomes


def answered(part: Part, truths: Tensor, proved: Tensor, way: Way = Way.CIRCUIT) -> Outcomes:
    outcomes = part.blank()
    outcomes.signs[:] = (2 * truths.cpu().numpy().view(np.int8) - 1).T
    outcomes.found[:] = outcomes.settled[:] = proved.cpu().numpy()
    outcomes.gap[:], outcomes.way[:] = 0, way
    return outcomes


def is_contested(part: Part) -> Mask:
    """``[B]``: whether the likeliest values leave much to mend."""
    grounded, propagator = part.grounded, part.grounded.kernels.propagator
    likeliest = grounded.program.atoms.likeliest(part.logits)
    probe = propagator.start((likeliest.float() - 0.5) * math.inf, grounded.truths)
    return propagator.blame(probe, grounded.instances)[0].cpu().numpy() > FEW


def _is_plainly_wide(grounded: Grounded) -> bool:
    """Whether a typical variable shares rows with many others, even apart from its longest row.

    The compiler would take far longer to find that out.
    """
    atoms = grounded.program.atoms
    soft = [table for table in grounded.program.tables if table.cost is not None]
    tables = [table.literals >> 1 for table in (*grounded.kernels.hard_counts.hard, *soft)]
    wide = 0
    for first, values in zip(*atoms.variables(atoms.count * np.arange(1, 6, 2) // 6), strict=True):
        rows = [own[((own >= first) & (own < first + values)).any(1)] for own in tables]
        longest = max([own[0] for own in rows if len(own)], key=len, default=np.empty(0, int))
        near = np.concatenate([[first], *[own.ravel() for own in rows]])
        apart = np.setdiff1d(atoms.variables(near)[0], atoms.variables(np.array(longest))[0])
        wide += np.log2(atoms.variables(apart[apart < atoms.count])[1].clip(2)).sum() > _MOST_BITS
    return wide > 1
