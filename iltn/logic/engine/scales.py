"""From what a grounding gives to what a semantics takes."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, threshold

from ..algebra.means import Axes, log_complement, log_power_mean
from ..algebra.scalars import one_minus
from ..algebra.semantics import Semantics
from ..groundings import GroundingError, Scale
from ..modes import looking_is_free

_RANGES = {"truths": (0.0, 1.0), "logits": (-math.inf, math.inf), "log_probs": (-math.inf, 0.0)}
#: On each scale, the number that stands for a truth of one half.
HALF = {"truths": 0.5, "logits": 0.0, "log_probs": math.log(0.5)}
# The floats in a CPU's vector, and how many logits do not repay moving an axis.
_VECTOR, _FEW_LOGITS = 16, 512


def widened(values: Tensor, dtype: torch.dtype) -> Tensor:
    """At least float32, in which a sum of many truths is still accurate."""
    return values if values.dtype == dtype else values.to(torch.promote_types(values.dtype, dtype))


def validate(values: Tensor, scale: Scale, names: tuple[str, ...], host_sync: bool) -> Tensor:
    """Refuse numbers that are not on the scale, and forgive rounding.

    With several names, ``values`` stacks one tensor for each. Where the host may not look, a
    bad number becomes NaN, so that it cannot pass for a truth.
    """
    if values.dtype == torch.bool or not values.numel():
        return values
    low, high = _RANGES[scale]
    if host_sync:
        least, most = values.detach().aminmax()
        if low <= least.item() and most.item() <= high:
            return values
    slack = max(1e-5, 2 * torch.finfo(values.dtype).eps) if values.is_floating_point() else 1e-5
    if host_sync:
        _refuse(values, ~((values >= low - slack) & (values <= high + slack)), scale, names)
    if scale == "logits":
        return values
    # Rounding is taken off the value alone, so that such a truth keeps its gradient.
    fixed = widened(values.detach(), torch.float32)
    correction = fixed.clamp(low, high).sub_(fixed) if scale == "truths" else fixed.relu().neg_()
    # A correction too large to be rounding becomes NaN: first a negative one, then a positive one.
    # `threshold` does that without a Boolean mask, which is slow on a CPU.
    for _ in range(2):
        threshold(correction, -1.01 * slack, math.nan, inplace=True).neg_()
    return values + correction


def _refuse(values: Tensor, bad: Tensor, scale: Scale, names: tuple[str, ...]) -> None:
    if not bad.any():
        return
    place = int(bad.flatten().nonzero()[0])
    name, found = names[place * len(names) // values.numel()], values.flatten()[place].item()
    if math.isnan(found):
        raise GroundingError(f"{name} gives NaN where {scale} are expected; check its logits")
    low, high = _RANGES[scale]
    raise GroundingError(
        f"{name} gives {found:g}, but {scale} lie in [{low:g}, {high:g}]; "
        "if these are logits, wrap the grounding in iltn.Logits(...)"
    )


def softmax(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """Truths of which exactly one holds along the last axis."""
    return _normalised(torch.softmax, widened(logits, dtype), 0.0)


def log_softmax(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """The logarithms of those truths."""
    return _normalised(torch.log_softmax, widened(logits, dtype), -math.inf)


def _normalised(function: Callable[[Tensor, int], Tensor], logits: Tensor, zero: float) -> Tensor:
    if not logits.numel() or (looking_is_free(logits) and math.isfinite(logits.detach().sum())):
        return _over_classes(function, logits)
    safe, lacking = without_hard_rows(logits, logits.detach().amax(-1, keepdim=True))
    # A NaN is passed on, for the check that follows if a rule reads it, but gets no gradient.
    return torch.where(lacking == 0, _over_classes(function, safe), lacking.exp() + zero)


def without_hard_rows(logits: Tensor, peak: Tensor) -> tuple[Tensor, Tensor]:
    """Logits that a softmax can take, and each row's ``peak`` if it is ``-inf`` or NaN, or else 0.

    ``+inf`` is a hard clue: only the values that have it remain. A row with no value becomes even.
    """
    hard = torch.zeros_like(logits).masked_fill(logits.detach() < peak, -math.inf)
    return torch.where(peak.isfinite(), logits, hard), peak.masked_fill(peak > -math.inf, 0)


def likeliest(scores: Tensor, scale: Scale) -> Tensor:
    """Truths with a 1 at each row's likeliest value, the first among equals.

    A row of truths that is no distribution, or one with a NaN, stays for the check that follows.
    """
    if not scores.numel() or (scale == "truths" and not scores.is_floating_point()):
        return scores
    scores = widened(scores.detach(), torch.float32)
    peak, index = scores.max(-1, keepdim=True)
    chosen = (index == torch.arange(scores.shape[-1], device=scores.device)).to(scores.dtype)
    if scale == "truths":
        sums_to_one = (scores.abs().sum(-1, keepdim=True) - 1).abs() < 0.02
        return torch.where(sums_to_one & (scores.amin(-1, keepdim=True) > -1e-5), chosen, scores)
    return torch.where(peak > -math.inf, chosen, peak.exp())


def _over_classes(function: Callable[[Tensor, int], Tensor], logits: Tensor) -> Tensor:
    # A CPU is ten times slower along a last axis that is too short to fill its vectors.
    if logits.is_cpu and logits.numel() > _FEW_LOGITS and logits.shape[-1] < _VECTOR:
        return function(logits.movedim(-1, 0), 0).movedim(0, -1)
    return function(logits, -1)


def softmax_logits(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """The log-odds of each class after a softmax, accurate even for one that is nearly certain."""
    logs = log_softmax(logits, dtype)
    leads = logs > math.log(0.75)
    rest = log_power_mean(torch.where(logs <= math.log(0.75), logs, -math.inf), Axes((-1,)), 1, 1)
    others = torch.where(leads | logs.isnan(), -1, logs)
    return logs - torch.where(leads, rest[..., None], log_complement(others))


def convert(
    values: Tensor, scale: Scale, positive: bool, semantics: Semantics, dtype: torch.dtype
) -> Tensor:
    """The value of an atom, or of its negation, taken from the scale with no needless rounding."""
    if semantics.carrier == "boolean":
        true = values if values.dtype == torch.bool else values > HALF[scale]
        return true if positive else ~true
    values = widened(values, dtype)
    in_logs = semantics.carrier == "log"
    if scale == "logits":
        signed = values if positive else -values
        return logsigmoid(signed) if in_logs else semantics.encode(signed.sigmoid())
    if scale == "truths":
        return semantics.encode(values if positive else one_minus(values))
    if in_logs:
        return values if positive else log_complement(values)
    return semantics.encode(values.exp() if positive else -values.expm1())
