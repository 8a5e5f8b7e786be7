"""The best answer by dynamic programming, where the rules are narrow enough for it."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from ..exact import TooWideError
from ..exact.compiler import Compiler
from ..exact.inference import Inference
from ..ground.deadline import at_most, seconds_left
from ..ground.grounder import Grounded
from ..logic import Constraint
from ..logic.constraints.literals import Mask
from ..logic.devices import widest
from .part import Part
from .solution import Outcomes, Way

# A variable that is tied to more bits than this is not worth a try.
_MOST_BITS = 24
# Search mends so many broken rows in a few steps.
_FEW_BROKEN = 8


def small_compiler() -> Compiler:
    """Past its limits, a circuit takes longer to compile than other ways take to solve."""
    return Compiler(edges=1 << 22, width=1 << 12)


def by_plugin(part: Part) -> Outcomes | None:
    """The best answer under one factor alone, if one can give it. It may break other rules."""
    grounded, atoms = part.grounded, part.grounded.program.atoms
    for name, factor in grounded.program.factors.items():
        if type(factor).best is not Constraint.best and not len(grounded.costs):
            logits = widest(part.logits)
            best = factor.best(atoms.view(logits, factor.signature), grounded.instances[name])
            if best is not None:
                truths = atoms.likeliest(part.logits)
                atoms.view(truths, factor.signature).copy_(best)
                # It adds up the logits of its answer. A barred value makes that infinite.
                return _proved(part, truths, torch.where(truths & (logits < math.inf), logits, 0))
    return None


def by_circuit(compiler: Compiler, part: Part) -> Outcomes:
    grounded = part.grounded
    circuit = None
    with suppress(TooWideError), at_most(seconds_left() / 4):
        circuit = compiler(grounded.program)
    if circuit is None:
        return part.blank()
    truths, score = Inference(circuit, part.logits, grounded.truths, grounded.costs).best()
    outcomes = _proved(part, truths, torch.cat([score[None], grounded.costs.to(score.dtype)]))
    # A sum of huge logits may overflow, which proves nothing.
    impossible = (score == -math.inf) & (
        _sizes(part).amax(0) < torch.finfo(score.dtype).max / 2**32
    )
    outcomes.settled[:] |= impossible.cpu().numpy()
    return outcomes


def _proved(part: Part, truths: Tensor, terms: Tensor) -> Outcomes:
    """The answers for which no logit or cost was lost in rounding a sum of ``terms [n, B]``."""
    rounding = terms.abs().sum(0) * (16 * torch.finfo(terms.dtype).eps)
    sizes = _sizes(part)
    least = torch.where(sizes > 0, sizes, torch.finfo(sizes.dtype).max).amin(0)
    outcomes, proved = part.blank(), (rounding < least).cpu().numpy()
    signs = truths.T.contiguous().cpu().numpy().view(np.int8)
    outcomes.signs[:], outcomes.gap[:], outcomes.way[:] = 2 * signs - 1, 0, Way.CIRCUIT
    outcomes.found[:] = outcomes.settled[:] = proved
    return outcomes


def _sizes(part: Part) -> Tensor:
    costs = part.grounded.costs.to(part.logits.dtype)
    return torch.cat([part.logits, costs]).nan_to_num_(posinf=0, neginf=0).abs_()


def is_contested(part: Part) -> Mask:
    """``[B]``: whether the likeliest values leave much to mend."""
    grounded, propagator = part.grounded, part.grounded.kernels.propagator
    if len(propagator.soft) > _FEW_BROKEN:
        return np.ones(len(part.samples), dtype=bool)
    likeliest = grounded.program.atoms.likeliest(part.logits)
    probe = propagator.start((likeliest.float() - 0.5) * math.inf, grounded.truths)
    return propagator.blame(probe, grounded.instances)[0].cpu().numpy() > _FEW_BROKEN


def is_plainly_wide(grounded: Grounded) -> bool:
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
