"""Soft rules and graded comparisons in the loss. Random ones are in test_random_formulas.py."""

import math

import pytest
import torch

from iltn.logic import Facts, GroundingError, Logits, parse


@pytest.mark.parametrize("start", [2.0, 0.0, -1.0])
def test_the_log_loss_and_the_gradient_of_a_cost_are_those_of_the_expected_penalty(start):
    kb = parse(f"[learned soft={start}]: forall x: bird(x) -> flies(x)", semantics="log")
    (cost,), (bird, flies) = kb.parameters(), torch.rand(2, 5)
    broken = bird * (1 - flies)
    # A reward for breaking an instance is a cost for keeping it, up to a constant.
    expected = -(1 - broken + broken * (-cost).exp()).log().mean() - cost * (start < 0)
    losses = kb(bird=bird, flies=flies).loss, expected
    torch.testing.assert_close(*[(loss, torch.autograd.grad(loss, cost)) for loss in losses])


@pytest.mark.parametrize("semantics", ["product", "log", "godel", "lukasiewicz"])
@pytest.mark.parametrize("rule", ["forall x: v(x)", "at least 1 of {v(0), v(1)}, {~v(2)}"])
def test_a_great_cost_is_a_hard_rule_and_no_cost_is_no_rule(semantics, rule):
    v = torch.rand(4, 3)
    hard, great, free = (
        parse(f"predicate v(3)\nr {option}: {rule}", semantics=semantics)(v=v).loss
        for option in ("", "[soft=50]", "[soft=0]")
    )
    torch.testing.assert_close(great, hard)
    torch.testing.assert_close(free, torch.zeros(4))


def test_the_exact_answer_speaks_of_the_hard_rules_alone():
    kb = parse("must: a\nwish [soft=9]: b", semantics="boolean")
    sat = kb(a=torch.tensor([True, False]), b=torch.tensor([False, True]))
    assert (sat.value.tolist(), sat.axioms["wish"].tolist()) == ([1, 0], [0, 1])


def test_soft_rules_of_one_form_keep_their_own_costs():
    options = ["soft=1", "learned soft=2", "soft=-3", "soft=4", "learned soft=-5", "soft=w(x)"]
    texts = [f"[{option}]: forall x: a(x, {i}) -> a(x, 0)" for i, option in enumerate(options * 2)]
    world = {"a": torch.rand(2, 3, 12), "w": torch.randn(3)}
    kb, alone = parse("\n".join(texts)), [parse(text) for text in texts]
    worlds = [{name: world[name] for name in world if name in r.vocabulary.symbols} for r in alone]
    torch.testing.assert_close(
        list(kb(**world).axioms.values()),
        [r(**w).value for r, w in zip(alone, worlds, strict=True)],
    )
    torch.testing.assert_close(
        [rule.cost for rule in kb.check(**world).rules.values()],
        [r.check(**w).cost for r, w in zip(alone, worlds, strict=True)],
    )


@pytest.mark.parametrize("option", ["soft=2", "learned soft=2", "soft=2 * w(z)"])
def test_a_soft_rule_with_facts_as_its_premise_costs_what_they_list(option):
    kb = parse(f"[{option}]: ∀x ∀y ∀z (parent(x, y) ∧ parent(y, z) → old(x))", p=1)
    n = 100_000
    world = {"parent": Facts([(0, 1), (1, 2), (7, 8)], (n, n)), "old": torch.zeros(n)}
    world |= {"w": torch.ones(n)} if "w(" in option else {}
    assert kb(**world).loss.item() * n**3 == pytest.approx(-math.expm1(-2), rel=1e-5)
    assert kb.check(**world).cost == 2


def test_a_learned_cost_may_change_its_sign_between_calls():
    kb = parse("[learned soft=30]: a")
    assert kb(a=0.75).value.item() == pytest.approx(0.75)
    kb.load_state_dict({"learned_costs.0.cost": torch.tensor(-30.0)})
    assert kb(a=0.75).value.item() == pytest.approx(0.25)


def test_a_cost_alone_can_say_what_a_variable_ranges_over():
    kb = parse("[soft=w(x)]: forall x: x < 1")
    assert kb.check(w=torch.tensor([1.0, 2.0, 4.0])).cost == 6


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_cost_is_named_unless_a_guard_excludes_it(bad):
    w, a = torch.tensor([1.0, bad], requires_grad=True), torch.rand(2)
    with pytest.raises(GroundingError, match=r"rule 'r': the cost w\(x\) is"):
        parse("r [soft=w(x)]: forall x: a(x)")(w=w, a=a)
    parse("[soft=w(x)]: forall x where x < 1: a(x)")(w=w, a=a).loss.backward()
    assert w.grad[0] > 0 == w.grad[1]


def test_a_graded_comparison_trains_batched_numbers_and_stays_exact_where_it_must():
    price, cap = torch.tensor([[1.0], [2.0], [500.0]], requires_grad=True), torch.full((3,), 2.0)
    kb = parse("price <=[scale=0.5] cap", semantics="log")
    kb(price=price, cap=cap).loss.sum().backward()
    torch.testing.assert_close(price.grad, 2 * (2 * (price - 2)).sigmoid())
    assert kb.holds(price=price, cap=cap).tolist() == [True, True, False]
    assert parse("price <= cap")(price=price, cap=cap).value.tolist() == [1, 1, 0]
    guarded = parse("forall x where price(x) <=[scale=9] 2: a(x)", p=1)
    assert guarded(price=price[:, 0], a=torch.tensor([1.0, 0.5, 0.0])).value == 0.75


def test_a_graded_comparison_names_a_nan_unless_a_guard_excludes_it():
    price = torch.tensor([1.0, math.nan], requires_grad=True)
    with pytest.raises(GroundingError, match="compares NaN"):
        parse("forall x: price(x) <[scale=1] 2")(price=price)
    kb = parse("forall x where x < 1: price(x) * price(x) <[scale=1] 2 | a(x)")
    kb(price=price, a=Logits(torch.zeros(2))).loss.backward()
    assert price.grad[0] > 0 == price.grad[1]


def test_graded_equality_of_vectors_is_that_of_all_their_entries():
    kb = parse("forall (x, y): x =[scale=2] y", semantics="log")
    assert kb(x=torch.tensor([[0.0, 1.0]]), y=torch.tensor([[3.0, 0.0]])).loss == 2
