"""Losses on a trace: one for the beliefs, and one for the halting head."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from ..logic.devices import tensor_on
from ..logic.modes import host_may_look
from .trace import Trace

Targets = Tensor | Mapping[str, Tensor]

# The loss of a target that a hard clue has ruled out: large, and not infinite.
_RULED_OUT = 100.0
# The target of a variable that has none, as for torch's own cross-entropy.
_IGNORED = -100


def sample_horizons(
    batch: int, low: int = 5, high: int = 20, generator: torch.Generator | None = None
) -> Tensor:
    """A number of steps ``[batch]`` for each sample, uniform from ``low`` to ``high`` inclusive."""
    device = None if generator is None else generator.device
    return torch.randint(low, high + 1, (batch,), generator=generator, device=device)


def trace_loss(
    trace: Trace,
    target: Targets,
    *,
    horizons: Tensor | None = None,
    discount: float = 0.98,
    mask: Targets | None = None,
) -> Tensor:
    """The paper's loss: the sum over steps t ≤ T of ``discount ** (T - t)`` times cross-entropy.

    Cross-entropy is the mean over a sample's variables, and the result the mean over samples.

    Args:
        trace: What the reasoner returned.
        target: The answers, shaped like ``Solution.assignment``: indices for a one-of predicate
            and truths for any other. A dictionary may leave predicates out.
        horizons: Each sample's T, ``[*batch]``. By default, the length of the trace.
        discount: How much each step counts next to the one after it.
        mask: Booleans like ``target``, or like its leading axes: which variables count. Nothing
            of the others is read. A target of -100 does not count either.
    """
    steps = len(trace.halt_logits)
    total = count = trace.halt_logits.new_zeros(())
    for logits, answers, counted in _labelled(trace, target, mask):
        if logits.dim() > answers.dim() + 1:
            losses = -logits.gather(-1, answers.expand(logits.shape[:-1])[..., None]).squeeze(-1)
            losses = losses.nan_to_num(nan=torch.nan, posinf=_RULED_OUT)
        else:
            finite = logits.nan_to_num(nan=torch.nan, posinf=_RULED_OUT, neginf=-_RULED_OUT)
            finite = torch.where(counted, finite, 0)
            losses = answers * softplus(-finite) + (1 - answers) * softplus(finite)
        total, count = total + torch.where(counted, losses, 0).sum(-1), count + counted.sum(-1)
    ends = torch.full_like(trace.steps, steps) if horizons is None else horizons.to(total.device)
    looks = horizons is not None and host_may_look(ends.device)
    if ends.shape != trace.steps.shape or (looks and ((ends < 1) | (ends > steps)).any()):
        raise ValueError(
            f"horizons must have shape {list(trace.steps.shape)} and lie from 1 to the trace's "
            f"{steps} steps, got {ends!r:.80}"
        )
    left = ends.flatten() - torch.arange(1, steps + 1, device=total.device)[:, None]
    weights = discount ** left.clamp(min=0) * (left >= 0)
    return (weights * total / count.clamp(min=1)).sum(0).mean()


def halting_loss(trace: Trace, target: Targets, *, mask: Targets | None = None) -> Tensor:
    """Teach the halting head to stop as soon as the likeliest values are the right ones.

    It trains the head alone. The arguments are those of :func:`trace_loss`.
    """
    halts = trace.halt_logits.reshape(len(trace.halt_logits), -1)
    return binary_cross_entropy_with_logits(halts, is_right(trace, target, mask).to(halts.dtype))


def is_right(trace: Trace, target: Targets, mask: Targets | None = None) -> Tensor:
    """Booleans ``[steps, B]``: whether the likeliest values are the targets."""
    right = torch.ones_like(trace.halt_logits, dtype=torch.bool).reshape(len(trace.halt_logits), -1)
    for logits, answers, counted in _labelled(trace, target, mask):
        one_of = logits.dim() > answers.dim() + 1
        agrees = logits.max(-1).indices == answers if one_of else (logits > 0) == (answers > 0.5)
        right = right & (agrees | ~counted).all(-1)
    return right


def _labelled(
    trace: Trace, target: Targets, mask: Targets | None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Logits ``[steps, B, variables]`` (and values, if one-of) with targets and mask."""
    by_name = trace.logits if isinstance(trace.logits, Mapping) else {"the trace": trace.logits}
    if not isinstance(target, Mapping):
        if len(by_name) > 1:
            raise TypeError(f"the trace has {', '.join(by_name)}: give the targets by name")
        target = dict.fromkeys(by_name, target)
    batch = trace.steps.numel()
    for name, answers in target.items():
        if name not in by_name:
            raise ValueError(
                f"there is a target for {name}, but the trace has {', '.join(by_name)}"
            )
        logits = by_name[name]
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        answers = tensor_on(logits.device, answers)
        one_of = answers.shape == logits.shape[1:-1] and not answers.is_floating_point()
        if not one_of and answers.shape != logits.shape[1:]:
            raise ValueError(
                f"the target has shape {list(answers.shape)}, but {name} needs integer indices "
                f"{list(logits.shape[1:-1])} if one-of, or else truths {list(logits.shape[1:])}"
            )
        if answers.dtype in (torch.bool, torch.uint8):
            answers = answers.long()
        counted = answers != _IGNORED
        if (chosen := mask.get(name) if isinstance(mask, Mapping) else mask) is not None:
            counted = counted & _aligned(tensor_on(logits.device, chosen), answers)
        counted = counted.reshape(batch, -1)
        answers = answers.reshape(batch, -1).masked_fill(~counted, 0)
        most = logits.shape[-1] - 1 if one_of else 1
        bad = ~((answers >= 0) & (answers <= most))
        logits = logits.reshape(len(logits), batch, -1, *([most + 1] if one_of else []))
        if not host_may_look(logits.device):
            logits = logits + torch.where(bad[..., None] if one_of else bad, torch.nan, 0.0)
            answers = answers.masked_fill(bad, 0)
        elif bad.any():
            raise ValueError(
                f"targets for {name} must lie from 0 to {most}, or be -100 or masked; "
                f"got {answers[bad][0].item()}"
            )
        yield logits, answers.long() if one_of else answers.to(logits.dtype), counted


def _aligned(mask: Tensor, target: Tensor) -> Tensor:
    """A mask with the axes of its target. One with fewer must fit in just one way."""
    missing = (1,) * (target.dim() - mask.dim())
    shapes = {
        shape
        for shape in [(*mask.shape, *missing), (*missing, *mask.shape)]
        if len(shape) == target.dim()
        and all(size in (1, wanted) for size, wanted in zip(shape, target.shape, strict=True))
    }
    if len(shapes) != 1:
        problem = "fits both the first and the last axes" if shapes else "does not fit the axes"
        raise ValueError(
            f"a mask of shape {list(mask.shape)} {problem} of a target of shape "
            f"{list(target.shape)}; give it every axis, of size 1 where it repeats"
        )
    return mask.bool().reshape(shapes.pop())
