"""From what a grounding gives to what a semantics takes."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, threshold

from ..groundings import GroundingError, Scale
from ..means import Axes, log_complement, log_power_mean
from ..scalars import one_minus
from ..semantics import Boolean, Log, Semantics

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
    # A threshold on each side turns more than rounding into NaN, and needs no slow Booleans.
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
    return _over_classes(torch.softmax, widened(logits, dtype))


def log_softmax(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """The logarithms of those truths."""
    return _over_classes(torch.log_softmax, widened(logits, dtype))


def _over_classes(function: Callable[[Tensor, int], Tensor], logits: Tensor) -> Tensor:
    # A CPU is ten times slower along a last axis that is too short to fill its vectors.
    if logits.is_cpu and logits.numel() > _FEW_LOGITS and logits.shape[-1] < _VECTOR:
        return function(logits.movedim(-1, 0), 0).movedim(0, -1)
    return function(logits, -1)


def softmax_logits(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """The log-odds of each class after a softmax, accurate even for one that is nearly certain."""
    logs = log_softmax(logits, dtype)
    leads = logs > math.log(0.75)
    rest = log_power_mean(torch.where(leads, -math.inf, logs), Axes((-1,)), 1, 1)
    return logs - torch.where(leads, rest[..., None], log_complement(torch.where(leads, -1, logs)))


def convert(
    values: Tensor, scale: Scale, positive: bool, semantics: Semantics, dtype: torch.dtype
) -> Tensor:
    """The value of an atom, or of its negation, taken from the scale with no needless rounding."""
    if isinstance(semantics, Boolean):
        true = values if values.dtype == torch.bool else values > HALF[scale]
        return true if positive else ~true
    values = widened(values, dtype)
    in_logs = isinstance(semantics, Log)
    if scale == "logits":
        signed = values if positive else -values
        return logsigmoid(signed) if in_logs else semantics.encode(signed.sigmoid())
    if scale == "truths":
        return semantics.encode(values if positive else one_minus(values))
    if in_logs:
        return values if positive else log_complement(values)
    return semantics.encode(values.exp() if positive else -values.expm1())
