"""Counting, soft rules, graded comparisons and the audit's rows, beside the same by hand."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

import iltn

from .measure import Case, Settings, same_gradients, with_gradients

BY_HAND = "torch by hand"


def _trained(
    name: str,
    kb: iltn.KnowledgeBase,
    world: Mapping[str, Any],
    by_hand: Callable[[], Tensor] | None,
) -> Case:
    """A forward and a backward pass to every tensor and parameter that takes a gradient."""
    sources = [getattr(grounding, "source", grounding) for grounding in world.values()]
    trained = [s for s in [*sources, *kb.parameters()] if getattr(s, "requires_grad", False)]
    peers = {} if by_hand is None else {BY_HAND: with_gradients(by_hand, trained)}
    ours = with_gradients(lambda: kb(**world).loss.sum(), trained)
    return Case(name, ours, peers, same_gradients)


def _at_most_by_hand(logits: Tensor, bounds: Tensor, in_logs: bool) -> Tensor:
    """The loss of ``forall row: at most bound member``, by the usual pass over the members."""
    # The library's log zero is -inf. Here that would give NaN gradients.
    zero, squash = (-1e30, logsigmoid) if in_logs else (0.0, torch.sigmoid)
    sums = logits.new_full((*logits.shape[:-1], int(bounds.max()) + 1), zero)
    sums[..., 0] = 0.0 if in_logs else 1.0
    for true, false in zip(*(squash(z).split(1, -1) for z in (logits, -logits)), strict=True):
        more = pad(sums[..., :-1], (1, 0), value=zero)
        sums = torch.logaddexp(sums + false, more + true) if in_logs else sums * false + more * true
    too_many = torch.arange(sums.shape[-1], device=sums.device) > bounds[..., None]
    kept = sums.masked_fill(too_many, zero)
    return (-kept.logsumexp(-1) if in_logs else 1 - kept.sum(-1)).mean(-1).sum()


def counting(settings: Settings) -> Iterator[Case]:
    device = settings.device
    sizes = [(1, 24, 28, 4), (256, 24, 28, 4), (128, 1, 100, 10), (1, 1, 10_000, 100)]
    for batch, rows, members, bound in [(2, 3, 9, 2)] if settings.quick else sizes:
        centre = math.log(bound / (members - bound))
        logits = (torch.randn(batch, rows, members, device=device) + centre - 0.4).requires_grad_()
        fixed = torch.tensor(bound, device=device)
        each = torch.randint(bound // 2, bound + 1, (batch, rows), device=device)
        size = f"{bound} of {members:,}, {batch * rows:,} rows"
        for semantics in ("product", "log"):
            kb = iltn.parse(f"forall n: at most {bound} d: a(n, d)", semantics=semantics, p=1)
            by_hand = partial(_at_most_by_hand, logits, fixed, semantics == "log")
            yield _trained(f"at most {size}, {semantics}", kb, {"a": iltn.Logits(logits)}, by_hand)
        kb = iltn.parse("forall n: at most cap(n) d: a(n, d)", semantics="log")
        world = {"a": iltn.Logits(logits), "cap": each}
        by_hand = partial(_at_most_by_hand, logits, each, True)
        yield _trained(f"a bound for each row, up to {size}, log", kb, world, by_hand)
        yield _trained(f"the same up to {size}, godel", kb.with_semantics("godel"), world, None)
        yield Case(f"holds, up to {size}", partial(kb.holds, a=logits > 0, cap=each))
    for nodes in (settings.size(1000, 10), settings.size(100_000, 30)):
        # A few nodes have most of the edges, as in real graphs.
        ends = torch.stack([torch.rand(3 * nodes) ** 4, torch.rand(3 * nodes)], 1) * nodes
        edge = iltn.Facts(ends.long(), shape=(nodes, nodes))
        kb = iltn.parse("forall x: at most 2 y where edge(x, y): on(y)", semantics="log")
        world = {
            "edge": edge,
            "on": iltn.Logits(torch.randn(nodes, device=device).requires_grad_()),
        }
        yield _trained(f"at most 2 neighbours, {len(edge):,} facts, log", kb, world, None)


def _soft_chain_by_hand(r: Tensor, cost: Tensor) -> Tensor:
    broken = torch.einsum("xy,yz,xz->", r, r, 1 - r) / len(r) ** 3
    return broken * -(-cost).expm1()


def _moves_by_hand(logits: Tensor, costs: Tensor) -> Tensor:
    tags = logits.softmax(-1)
    both = tags[:, :-1, :, None] * tags[:, 1:, None, :]
    return (both * -(-costs).expm1()).mean((1, 2, 3)).sum()


def soft_rules(settings: Settings) -> Iterator[Case]:
    device = settings.device
    for n in (settings.size(20, 3), settings.size(500, 5)):
        kb = iltn.parse("[learned soft=2]: forall x, y, z: r(x, y) & r(y, z) -> r(x, z)", p=1)
        r, (cost,) = torch.rand(n, n, device=device).requires_grad_(), kb.to(device).parameters()
        by_hand = partial(_soft_chain_by_hand, r, cost)
        yield _trained(f"soft transitivity, learned cost, n={n}", kb, {"r": r}, by_hand)
    for batch, length in [
        (1, settings.size(20, 3)),
        (settings.size(256, 2), settings.size(128, 4)),
    ]:
        head = f"[soft=cost(a, b)]: forall t, a, b where t + 1 < {length}"
        text = f"predicate tag(_, one of 9); {head}: ~(tag(t, a) & tag(t + 1, b))"
        logits = torch.randn(batch, length, 9, device=device).requires_grad_()
        costs = torch.rand(9, 9, device=device).requires_grad_()
        world = {"tag": iltn.Logits(logits), "cost": costs}
        name = f"a cost for each pair of 9 tags, {batch} by {length} tokens"
        yield _trained(name, iltn.parse(text, p=1), world, partial(_moves_by_hand, logits, costs))
    for rules in (settings.size(20, 3), settings.size(2000, 9)):
        triples = torch.randint(50, (rules, 3)).tolist()
        text = "\n".join(f"[learned soft=1]: a({i}) & a({j}) -> a({k})" for i, j, k in triples)
        world = {"a": torch.rand(32, 50, device=device).requires_grad_()}
        yield _trained(
            f"{rules:,} soft clauses, learned costs", iltn.parse(text).to(device), world, None
        )


def _caps_by_hand(price: Tensor, cap: Tensor) -> Tensor:
    return -logsigmoid((cap - price) / 0.1).mean()


def comparisons(settings: Settings) -> Iterator[Case]:
    kb = iltn.parse("forall x: price(x) <=[scale=0.1] cap(x)", semantics="log")
    for rows in (settings.size(64, 3), settings.size(1_000_000, 9)):
        price, cap = torch.randn(2, rows, device=settings.device)
        world = {"price": price.clone().requires_grad_(), "cap": cap}
        by_hand = partial(_caps_by_hand, world["price"], cap)
        yield _trained(f"a graded comparison, {rows:,} rows", kb, world, by_hand)


def _count_rows(kb: iltn.KnowledgeBase, r: Tensor) -> int:
    return sum(1 for _ in kb.check(r=r).rows())


def audits_and_text(settings: Settings) -> Iterator[Case]:
    kb = iltn.parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)")
    for n in (settings.size(20, 4), settings.size(150, 6)):
        r = torch.rand(n, n, device=settings.device)
        name = f"audit, and each of {int(kb.check(r=r)['rule1'].violations):,} violations as a row"
        yield Case(name, partial(_count_rows, kb, r), memory=False)
    for rules in (settings.size(10, 1), settings.size(1000, 2)):
        text = "\n".join(f"∀x ∀y (A{i}(x) ∧ R(x, y) → B{i}(y) ⊕ C(y))" for i in range(rules))
        yield Case(f"parse {rules:,} textbook formulas", partial(iltn.parse, text), memory=False)


def cases(settings: Settings) -> Iterator[Case]:
    for group in (counting, soft_rules, comparisons, audits_and_text):
        yield from group(settings)
