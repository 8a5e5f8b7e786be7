"""Tagging beside pytorch-crf with the same transitions forbidden, and what a new length costs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchcrf import CRF

import iltn

from .measure import Case, Settings, same_gradients, with_gradients

PEER = "pytorch-crf"
#: Sentences, tokens and types of entity.
SIZES = [(1, 20, 4), (32, 40, 6), (128, 128, 4), (32, 512, 18)]
TEXTS = {
    "text with lengths": "forall t where t + 1 < n: tag(t + 1, 2) -> tag(t, 1) | tag(t, 2)",
    "text with pairs": "forall s, t where t = s + 1 & t < n: tag(t, 2) -> tag(s, 1) | tag(s, 2)",
    "text that counts": "at most 3 t where t < n: tag(t, 1)",
}


def bio(types: int) -> list[str]:
    return ["O", *[f"{letter}-{kind}" for kind in range(types) for letter in "BI"]]


def crf_of(tags: Sequence[str]) -> Any:
    """A CRF whose only scores forbid what BIO forbids. It has no way to say minus infinity."""
    crf = CRF(len(tags), batch_first=True).requires_grad_(False)
    banned = torch.tensor([[b[0] == "I" and a[2:] != b[2:] for b in tags] for a in tags])
    crf.transitions.copy_(-1e4 * banned)
    crf.start_transitions.copy_(-1e4 * banned[0])
    crf.end_transitions.zero_()
    return crf


def _same_tags(solution: iltn.Solution, peers: Mapping[str, Any]) -> None:
    for ours, theirs in zip(solution.assignment.tolist(), peers[PEER], strict=True):
        if ours[: len(theirs)] != theirs:
            raise AssertionError("the likeliest tags differ")


def tagging(sentences: int, tokens: int, types: int, device: torch.device) -> Iterator[Case]:
    tags = bio(types)
    kb, crf = iltn.kb.tagging(tags, length="n").with_semantics("log"), crf_of(tags).to(device)
    reasoner = iltn.Reasoner(kb).to(device).eval()
    logits = torch.randn(sentences, tokens, len(tags), device=device, requires_grad=True)
    lengths = torch.randint(tokens // 2, tokens + 1, (sentences,), device=device)
    mask = torch.arange(tokens, device=device) < lengths[:, None]
    gold, given = torch.zeros_like(mask, dtype=torch.long), {"n": lengths}
    size = f"{sentences} by {tokens} tokens, {len(tags)} tags"

    def likelihood() -> Tensor:
        """Of the gold tags among the valid ones, which is what a CRF is trained on."""
        logs = logits.log_softmax(-1).gather(2, gold[..., None])[..., 0]
        return (logs * mask).sum() + kb(tag=iltn.Logits(logits), n=lengths).loss.sum()  # type: ignore[no-any-return]

    peers = {PEER: with_gradients(lambda: crf(logits, gold, mask), [logits])}
    yield Case(f"loss, {size}", with_gradients(likelihood, [logits]), peers, same_gradients)
    scores = logits.detach()
    decode = {PEER: partial(crf.decode, scores, mask)}
    yield Case(f"solve, {size}", partial(reasoner.solve, scores, given), decode, _same_tags)
    yield Case(f"holds, {size}", partial(kb.holds, tag=iltn.Logits(scores), **given))
    yield Case(f"a step of the layer, {size}", partial(reasoner.step, scores, given))


def new_lengths(name: str, build: Callable[[], iltn.KnowledgeBase], settings: Settings) -> Case:
    """Training steps that each have a length never seen before, planning included."""
    device, lengths = settings.device, (10 + torch.randperm(settings.size(120, 3))).tolist()
    batches = [
        (
            torch.randn(32, length, 9, device=device, requires_grad=True),
            torch.randint(1, length + 1, (32,), device=device),
        )
        for length in lengths
    ]

    def train(rules: Sequence[iltn.KnowledgeBase]) -> Tensor:
        steps = zip(rules, batches, strict=True)
        losses = ((kb(tag=iltn.Logits(z), n=n).loss.sum(), z) for kb, (z, n) in steps)
        return torch.stack([torch.autograd.grad(*pair)[0].norm() for pair in losses])

    # Each of these knowledge bases sees one length only.
    fixed = [build().to(device) for _ in batches]
    return Case(
        f"a new length at each step, {name}",
        lambda: train([build().to(device)] * len(batches)),
        {"a fixed length": partial(train, fixed)},
        lambda ours, peers: torch.testing.assert_close(ours, peers["a fixed length"]),
        len(batches),
        memory=False,
    )


def cases(settings: Settings) -> Iterator[Case]:
    for size in [(2, 5, 2)] if settings.quick else SIZES:
        yield from tagging(*size, settings.device)
    plugin = iltn.kb.tagging(bio(4), length="n")
    yield new_lengths("tagging", partial(plugin.with_semantics, "log"), settings)
    for name, text in TEXTS.items():
        kb = iltn.parse(f"predicate tag(_, one of 9)\n{text}")
        yield new_lengths(name, partial(kb.with_semantics, "product"), settings)
