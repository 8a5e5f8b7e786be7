"""A training step through the reasoner, beside the same update written for Sudoku alone."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import softplus

import iltn

from .measure import Case, Settings, same_gradients, with_gradients

_RATE, _MIX = 0.5, 0.1


def by_hand(logits: Tensor, steps: int, generator: torch.Generator) -> Tensor:
    """The default refine and commit on finite logits: views for groups, and the batch last."""
    beliefs, history = logits.permute(1, 2, 3, 0).contiguous().log_softmax(2), []
    boxed = (3, 3, 3, 3, 9, len(logits))
    others = 1 - torch.eye(9, device=logits.device)
    # For rows, columns and boxes: the order of axes that puts a group's cells first, and back.
    orders = [(2, 3, 0, 1, 4, 5), (0, 1, 2, 3, 4, 5), (1, 3, 0, 2, 4, 5)]
    inverses = [(2, 3, 0, 1, 4, 5), (0, 1, 2, 3, 4, 5), (2, 0, 3, 1, 4, 5)]
    sent = [beliefs.new_zeros(())] * 3
    for _ in range(steps):
        uniform = torch.rand(beliefs.shape, generator=generator, device=beliefs.device)
        noise = -(-uniform.clamp_(min=1e-20).log()).log()
        odds = (beliefs - (others @ beliefs.exp() + 1e-30).log()).view(boxed)
        refined = beliefs.view(boxed)
        for kind, (order, inverse) in enumerate(zip(orders, inverses, strict=True)):
            cavity = (odds.permute(order).reshape(9, -1) - sent[kind]).clamp(-50, 50)
            change = _RATE * (-(others @ cavity.exp() + math.exp(-30)).log() - sent[kind])
            sent[kind], refined = sent[kind] + change, refined + change.view(boxed).permute(inverse)
        refined = refined.reshape(beliefs.shape).log_softmax(2)
        ratio = (refined + noise).log_softmax(2) - refined + math.log(_MIX / (1 - _MIX))
        beliefs = refined + (softplus(ratio) + math.log(1 - _MIX))
        history.append(beliefs)
    return torch.stack(history).permute(0, 4, 1, 2, 3)


def step(batch: int, steps: int, settings: Settings, **options: bool) -> Case:
    reasoner = iltn.Reasoner(iltn.kb.sudoku(9)).to(settings.device)
    # Sharp beliefs that agree with a valid grid, since noise alone makes the steps chaotic.
    target = reasoner.solve(torch.zeros(9, 9, 9, device=settings.device)).assignment[..., None]
    logits = torch.randn(batch, 9, 9, 9, device=settings.device)
    logits = (logits + 3 * (target == torch.arange(9, device=settings.device))).requires_grad_()
    generator = torch.Generator(settings.device)

    def loss(trace: Tensor) -> Tensor:
        return -trace.gather(-1, target.expand(steps, batch, 9, 9, 1)).mean()

    def ours() -> Tensor:
        return loss(reasoner(logits, steps, generator=generator.manual_seed(0), **options).logits)

    name = ", ".join([f"{steps} steps, batch {batch}", *options])
    peer = with_gradients(lambda: loss(by_hand(logits, steps, generator.manual_seed(0))), [logits])
    peers = {} if options else {"hand-written": peer}
    return Case(name, with_gradients(ours, [logits]), peers, same_gradients)


def cases(settings: Settings) -> Iterator[Case]:
    batch, steps = settings.size(64, 2), settings.size(20, 3)
    yield step(batch, steps, settings)
    yield step(batch // 4 or 1, 5, settings)
    yield step(10 * batch, steps, settings)
    yield step(batch, 10 * steps, settings)
    yield step(batch, 10 * steps, settings, checkpoint=True)
    yield step(batch, 10 * steps, settings, first_order=True)
