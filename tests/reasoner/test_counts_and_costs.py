"""Counting quantifiers and soft rules in solve, the layer and exact inference, by enumeration."""

import itertools
import math
import random

import pytest
import torch

import iltn
from tests.logic.random_formulas import VARIABLES, World, random_formula, random_guard

PEOPLE, DAYS = 3, 3
ROSTER = """
    rest: forall n: senior(n) -> at most cap(n) d where d < days: works(n, d)
    cover [soft=fine(d)]: forall d where d < days:
        between need(d) and 2 n where able(n, d): works(n, d)
    runs [learned soft=0.75]: forall n, d where d + 1 < days: works(n, d) xor works(n, d + 1)
    open: at least 1 d where d < days: exactly 1 n: works(n, d)
"""


def rosters(seed, batch=4):
    """Logits and given facts that differ between samples, with NaN on the days that one lacks."""
    torch.manual_seed(seed)
    days = torch.randint(1, DAYS + 1, (batch,))
    padding = torch.arange(DAYS) >= days[:, None]
    logits = torch.randn(batch, PEOPLE, DAYS).double().masked_fill(padding[:, None], math.nan)
    return logits, {
        "days": days,
        "senior": torch.rand(batch, PEOPLE) < 0.8,
        "able": torch.rand(batch, PEOPLE, DAYS) < 0.8,
        "cap": torch.randint(3, (batch, PEOPLE)),
        "need": torch.randint(3, (batch, DAYS)).double().masked_fill(padding, math.nan),
        "fine": (1 + 2 * torch.randn(batch, DAYS)).double().masked_fill(padding, math.nan),
    }


def alone(logits, given, sample):
    days, own = int(given["days"][sample]), {name: table[sample] for name, table in given.items()}
    own |= {name: own[name][..., :days] for name in ("able", "need", "fine")}
    return logits[sample, :, :days], own


def every_score(logits, given, run_cost):
    """Each roster of one sample, and its score, which is -inf if it breaks a hard rule."""
    worlds = torch.tensor(list(itertools.product([False, True], repeat=logits.numel())))
    works = worlds.view(-1, *logits.shape)
    valid = (~given["senior"] | (works.sum(2) <= given["cap"])).all(1) & (works.sum(1) == 1).any(1)
    staff = (works & given["able"]).sum(1)
    fines = (((staff < given["need"]) | (staff > 2)) * given["fine"]).sum(1)
    runs = (works[..., 1:] == works[..., :-1]).sum((1, 2))
    scores = (works * logits).sum((1, 2)) - fines - run_cost * runs
    return works, scores.masked_fill(~valid, -math.inf)


@pytest.mark.parametrize("seed", range(8))
def test_solve_proves_the_best_roster_of_each_sample(seed):
    logits, given = rosters(seed)
    solution = iltn.Reasoner(iltn.parse(ROSTER)).solve(logits, given)
    for sample in range(len(logits)):
        works, scores = every_score(*alone(logits, given, sample), 0.75)
        assert solution.solved[sample] == solution.optimal[sample] == scores.max().isfinite()
        if solution.solved[sample]:
            found = solution.assignment[sample, :, : works.shape[-1]]
            assert torch.equal(found, works[scores.argmax()])


@pytest.mark.parametrize("seed", range(4))
def test_the_exact_likelihood_and_its_gradients_to_costs_are_sums_over_rosters(seed):
    (logits, given), kb = rosters(seed), iltn.parse(ROSTER).double()
    given["cap"] += 1
    costs = [given["fine"].requires_grad_(), *kb.parameters()]
    found, expected = iltn.Exact(kb)(logits, given).log_satisfaction, []
    for sample in range(len(logits)):
        own, facts = alone(logits, given, sample)
        total = every_score(own, facts, costs[1])[1].logsumexp(0)
        expected.append(total - torch.nn.functional.softplus(own).sum())
    both = [(v, torch.autograd.grad(v.sum(), costs)) for v in (found, torch.stack(expected))]
    torch.testing.assert_close(*both)


@pytest.mark.parametrize("seed", range(4))
def test_in_the_layer_a_padded_sample_gets_what_it_gets_alone(seed):
    (logits, given), reasoner = rosters(seed), iltn.Reasoner(iltn.parse(ROSTER)).double().eval()
    together = reasoner(logits, given=given, steps=3).logits[-1]
    for sample in range(len(logits)):
        own, facts = alone(logits, given, sample)
        expected = reasoner(own, given=facts, steps=3).logits[-1]
        torch.testing.assert_close(together[sample, :, : expected.shape[-1]], expected)


def test_the_layers_gradients_to_costs_are_its_finite_differences():
    (logits, given), kb = rosters(0), iltn.parse(ROSTER)
    reasoner = iltn.Reasoner(kb).double().eval()
    real, (name,) = ~logits.isnan(), [n for n, _ in reasoner.named_parameters() if "cost" in n]

    def beliefs(fine, run_cost):
        options = {"given": given | {"fine": fine}, "steps": 2}
        trace = torch.func.functional_call(reasoner, {name: run_cost}, logits, options)
        return trace.logits[-1][real].sigmoid()

    costs = given["fine"].requires_grad_(), torch.tensor(0.75).double().requires_grad_()
    assert torch.autograd.gradcheck(beliefs, costs, fast_mode=True)
    assert all(g.abs().sum() > 0 for g in torch.autograd.grad(beliefs(*costs).sum(), costs))


@pytest.mark.parametrize("bounds", ["at most k", "at least k", "exactly k", "between 1 and k"])
def test_one_soft_count_moves_each_belief_the_way_that_enumeration_does(bounds):
    kb, logits = iltn.parse(f"[soft=price]: {bounds} x: on(x)"), torch.randn(6, 5).double()
    given = {
        "k": torch.tensor([1, 2, 3] * 2),
        "price": torch.tensor([2, 0.5, 30, -1, -3, 0]).double(),
    }
    worlds = torch.tensor(list(itertools.product([0.0, 1.0], repeat=5))).double()
    costs = kb.check(on=worlds[:, None], **given).cost
    exact = ((worlds @ logits.T - costs).softmax(0).T @ worlds).logit() - logits
    reasoner = iltn.Reasoner(kb).double().eval()
    moved = reasoner.step(logits, given) - reasoner.step(logits, given | {"price": torch.zeros(6)})
    assert torch.equal(moved.round(decimals=9).sign(), exact.round(decimals=9).sign())


@pytest.mark.parametrize("seed", range(40))
def test_solve_finds_the_best_world_of_random_hard_and_soft_rules(seed):
    rng, x = random.Random(seed), VARIABLES[0]
    rules = {}
    for name in ("hard", "fixed", "varying"):
        bodies = (random_formula(rng, [x], depth=2) for _ in itertools.count())
        body = next(body for body in bodies if "at " in str(body) or "exactly" in str(body))
        rules[name] = iltn.forall(x, body, where=random_guard(rng, [x]) if seed % 2 else None)
    # The guards read edge, s and b, so those are given.
    rules["uses both"] = iltn.parse("c(0) | r(0, 0) | true").rules["rule1"]
    costs = {
        "fixed": rng.choice([-1.0, 2.0]),
        "varying": iltn.Function("size")(x) * iltn.Constant("k"),
    }
    kb = iltn.KnowledgeBase(
        rules, costs=costs, declarations=[iltn.Predicate("c", 3), iltn.Predicate("r", 3, 3)]
    )
    given = {n: g for n, g in World(seed, batch=(2,)).groundings(kb).items() if n not in "cr"}
    bits = torch.tensor(list(itertools.product([False, True], repeat=12)))
    report = kb.check(c=bits[:, None, :3], r=bits[:, None, 3:].unflatten(-1, (3, 3)), **given)
    logits = torch.randn(2, 12).double()
    scores = (bits.double() @ logits.T - report.cost).masked_fill(~report.holds, -math.inf)
    solution = iltn.Reasoner(kb).solve(
        {"c": logits[:, :3], "r": logits[:, 3:].view(2, 3, 3)}, given
    )
    assert solution.solved.tolist() == solution.optimal.tolist() == report.holds.any(0).tolist()
    found = torch.cat([solution.assignment["c"], solution.assignment["r"].flatten(1)], 1)
    assert torch.equal(found[solution.solved], bits[scores.argmax(0)][solution.solved])
