"""The default step against marginals found by enumeration."""

import random

import pytest
import torch

import iltn

TREES = {
    "hierarchy": "\n".join(f"a({child}) -> a({(child - 1) // 2})" for child in range(1, 11)),
    "chain": "forall t where t + 1 < 10: a(t) -> a(t + 1)",
    "clauses": "a(0) | a(1) | ~a(2)\na(2) | ~a(3) | a(4) | a(5)\n~a(5) | ~a(6)\na(6) <-> ~a(7)",
    "counts": "between 2 and 3 x where x < 6: a(x)\nat least 5 x where x >= 5: a(x)",
    "gates": "a(0) <-> a(1) & (a(2) | ~a(3))\na(3) | a(4) | exactly 2 x where x > 5: a(x)",
    "soft": "[soft=2]: forall t where t < 4: a(t) -> a(t + 1)\n[soft=-1]: a(4) & (a(5) <-> a(6))\n"
    "[soft=3]: at most 1 x where x > 5: a(x)",
}


def marginals(kb, logits):
    worlds = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * logits.shape[1])
    report = kb.check(a=worlds) if kb.costs else None
    scores = logits @ worlds.T - (report.cost.float() if kb.costs else 0)
    return scores.masked_fill(~kb.holds(a=worlds), -torch.inf).softmax(1) @ worlds


@pytest.mark.parametrize("name", TREES)
def test_beliefs_reach_the_marginals_of_tree_shaped_rules_and_stay(name):
    kb, logits = iltn.parse("predicate a(11)\n" + TREES[name]), 2 * torch.randn(32, 11)
    beliefs = iltn.Reasoner(kb).eval()(logits, 100).logits.sigmoid()
    for steps in (10, 100):
        torch.testing.assert_close(beliefs[steps - 1], marginals(kb, logits), atol=0.005, rtol=0)


def test_one_of_variables_reach_their_marginals():
    kb = iltn.parse("predicate c(3, one of 3)\nc(0, 0) -> c(1, 2)\n~(c(1, 1) & c(2, 0))")
    logits, worlds = (
        2 * torch.randn(3, 3),
        torch.eye(3)[torch.cartesian_prod(*[torch.arange(3)] * 3)],
    )
    scores = (worlds * logits).sum((1, 2)).masked_fill(~kb.holds(c=worlds), -torch.inf)
    expected = torch.einsum("w,wxv->xv", scores.softmax(0), worlds)
    torch.testing.assert_close(iltn.Reasoner(kb).eval()(logits, 20).logits[-1].exp(), expected)


def test_beliefs_are_near_the_marginals_of_random_clauses():
    errors = []
    for seed in range(8):
        draw = random.Random(seed)
        rows = [[v * draw.choice([-1, 1]) for v in draw.sample(range(1, 15), 3)] for _ in range(20)]
        kb, logits = iltn.kb.clauses(rows, 14, predicate="a"), 2 * torch.randn(16, 14)
        beliefs = iltn.Reasoner(kb).eval()(logits, 100).logits[[9, 99]].sigmoid()
        errors.append((beliefs - marginals(kb, logits)).abs().mean((1, 2)))
    assert torch.stack(errors).mean(0).max() < 0.04


def test_the_gradient_of_a_cost_is_that_of_the_marginal():
    kb = iltn.parse("[learned soft=1]: a(0) -> a(1)")
    beliefs = iltn.Reasoner(kb).eval()(torch.zeros(2), 20).logits[-1].sigmoid()
    (cost,) = kb.parameters()
    exact = 2 / (3 + (-cost).exp())
    torch.testing.assert_close(*(torch.autograd.grad(p, cost)[0] for p in (beliefs[1], exact)))
