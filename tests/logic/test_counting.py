"""Counting quantifiers at the edges. Random ones are in test_random_formulas.py."""

import math

import pytest
import torch

from iltn.logic import Facts, GroundingError, Logits, Semantics, parse

SEMANTICS = ["product", "log", "godel", "lukasiewicz"]


@pytest.mark.parametrize("semantics", ["product", "log"])
@pytest.mark.parametrize(("low", "high"), [(0, 0), (0, 3), (2, 5), (7, 7), (6, 99), (4, 2), (9, 9)])
def test_the_value_and_its_gradient_are_those_of_a_sum_over_all_worlds(semantics, low, high):
    logits = (3 * torch.randn(4, 8, dtype=torch.float64)).requires_grad_()
    worlds = torch.cartesian_prod(*[torch.tensor([0.0, 1.0], dtype=torch.float64)] * 8)
    chances = (logits @ worlds.T).softmax(-1)
    expected = chances[:, (low <= worlds.sum(-1)) & (worlds.sum(-1) <= high)].sum(-1)
    found = parse(f"between {low} and {high} x: a(x)", semantics=semantics)(a=Logits(logits)).value
    torch.testing.assert_close(
        *[(v, torch.autograd.grad(v.sum(), logits)) for v in (found, expected)]
    )


@pytest.mark.parametrize("text", ["exactly 3 x: a(x)", "~(at least 4 x: a(x))"])
def test_a_tiny_probability_keeps_its_logarithm_and_its_gradient(text):
    logits = torch.zeros(5000, requires_grad=True)
    loss = parse(text, semantics="log")(a=Logits(logits)).loss
    ways = sum(math.comb(5000, k) for k in ([3] if "exactly" in text else range(4)))
    assert loss.item() == pytest.approx(5000 * math.log(2) - math.log(ways), rel=1e-5)
    assert torch.autograd.grad(loss, logits)[0].tolist() == pytest.approx([0.4994] * 5000, abs=2e-3)


def test_a_probability_near_one_keeps_its_small_loss():
    loss = parse("at most 1 x: a(x)", semantics="log")(a=Logits(torch.full((3,), -20.0))).loss
    assert loss.item() == pytest.approx(3 * math.exp(-40), rel=1e-4, abs=0)


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_a_padded_sample_gets_what_it_gets_alone(semantics):
    kb = parse("between low and high t where t < n: a(t)", semantics=semantics)
    n, low, high = torch.tensor([[5, 2, 0, 6], [1, 2, 0, 2.5], [2, math.inf, 0, 4]])
    real = torch.arange(6) < n[:, None]
    logits = torch.randn(4, 6).masked_fill(~real, math.nan).requires_grad_()
    together = kb(a=Logits(logits), n=n.long(), low=low, high=high).value
    alone = [
        kb(a=Logits(logits[i, real[i]]), n=6, low=low[i], high=high[i]).value for i in range(4)
    ]
    both = [(v, torch.autograd.grad(v.sum(), logits)) for v in (together, torch.stack(alone))]
    torch.testing.assert_close(*both)


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_certain_members_give_certain_values_and_finite_derivatives(semantics):
    truths = torch.tensor([[1.0, 1, 0], [1, 0, 0], [1, 1, 1]], requires_grad=True)
    value = parse("exactly 2 x: a(x)", semantics=semantics)(a=truths).value
    assert value.tolist() == [1, 0, 0]
    (first,) = torch.autograd.grad((value * truths.sum(-1)).sum(), truths, create_graph=True)
    assert torch.autograd.grad(first.square().sum(), truths)[0].isfinite().all()


def test_tied_members_share_the_gradient_of_the_kth_greatest():
    truths = torch.tensor([0.9, 0.6, 0.6, 0.1], requires_grad=True)
    parse("at least 2 x: a(x)", semantics="godel")(a=truths).value.backward()
    assert truths.grad.tolist() == [0, 0.5, 0.5, 0]


def test_a_users_semantics_counts_by_probability():
    class Einstein(Semantics):
        def conjoin(self, a, b):
            return a * b / (1 + (1 - a) * (1 - b))

    assert parse("exactly 1 x: a(x)", semantics=Einstein())(a=torch.full((3,), 0.5)).value == 0.375


@pytest.mark.parametrize("text", ["y where edge(x, y): on(y)", "y: edge(x, y) & on(y)"])
def test_facts_cost_what_they_list_even_with_one_large_hub(text):
    nodes, kb = 200_000, parse(f"forall x: at most 2 {text}", p=1)
    edge = Facts([(0, y) for y in range(20_000)] + [(1, 1), (1, 2), (1, 3), (2, 0)], (nodes, nodes))
    on = torch.full((nodes,), 0.5, dtype=torch.float64)
    assert kb(edge=edge, on=on).loss.item() * nodes == pytest.approx(1.125)
    assert [row["x"] for row in kb.check(edge=edge, on=on + 0.1).rows()] == [0, 1]


def test_members_from_two_lists_of_facts_are_all_their_pairs():
    kb = parse("forall x, y: exactly 2 u, v where edge(x, u) & edge(y, v): r(u, v)")
    edges, r = torch.rand(5, 5) < 0.4, torch.rand(3, 5, 5)
    torch.testing.assert_close(
        kb(edge=Facts(edges.nonzero(), (5, 5)), r=r).value, kb(edge=edges, r=r).value
    )


def test_a_bound_near_the_number_of_members_is_as_cheap_as_a_small_one():
    truths = torch.full((100_000,), 1 - 1e-5, dtype=torch.float64)
    value = parse("at least 99999 x: a(x)")(a=truths).value
    assert value.item() == pytest.approx(2 / math.e, rel=1e-4)
    with pytest.raises(GroundingError, match=r"rule 'rule1': counting 100,000 members .* limit"):
        parse("at least 50000 x: a(x)")(a=truths)


def test_counts_nested_deep_are_planned_once_each():
    text = "".join(f"at most 0 x{i} in One: " for i in range(30)) + "a(x29)"
    assert parse(f"domain One = 1\n{text}")(a=torch.tensor([0.25])).value == 0.25


def test_a_bad_bound_is_named_unless_a_guard_excludes_it():
    world = {"a": torch.rand(2, 3), "cap": torch.tensor([1.0, math.nan])}
    kb = parse("forall x: at most cap(x) y: a(x, y)")
    with pytest.raises(GroundingError, match=r"the bound cap\(x\) is NaN"):
        kb(**world)
    with pytest.raises(GroundingError, match="must be one number, got shape"):
        kb(a=world["a"], cap=lambda x: torch.ones(len(x), 2))
    kb.host_sync = False
    assert kb(**world).value.isnan()
    assert parse("forall x where x < 1: at most cap(x) y: a(x, y)")(**world).value.isfinite()


@pytest.mark.parametrize("semantics", ["log", "godel"])
def test_counts_costs_and_scales_work_under_vmap_and_the_compiler(semantics):
    text = """
        [learned soft=2]: forall x: at most cap(x) y: a(x, y)
        [soft=size(x)]: forall x: size(x) <=[scale=2] cap(x) | exactly 1 y where edge(x, y): a(y, x)
    """
    kb = parse(text, semantics=semantics).ground(edge=Facts([(0, 1), (0, 2), (2, 2)], (3, 3)))
    inputs = torch.rand(4, 3, 3), torch.randint(3, (4, 3)), torch.randn(4, 3)

    def loss(a, cap, size):
        return kb(a=a, cap=cap, size=size).loss

    torch.testing.assert_close(torch.vmap(loss)(*inputs), loss(*inputs))
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs), loss(*inputs))


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_a_plan_that_leaves_sizes_open_gives_the_same_values(semantics):
    text = """
        forall x: between 1 and cap(x) y where x != y: r(x, y)
        [soft=w(x)]: forall x: at least 2 y where edge(x, y): r(y, x) | w(y) <=[scale=1] 0
        [learned soft=1]: at most 3 x, y where y = x + 1: r(x, y)
    """
    kb, edge = parse(text, semantics=semantics), Facts([(0, 1), (0, 2), (2, 2)])
    for n in range(3, 11):
        world = {"r": torch.rand(n - 1, n, n), "cap": torch.randint(4, (n,)), "w": torch.randn(n)}
        fresh = parse(text, semantics=semantics)
        torch.testing.assert_close(kb(edge=edge, **world).axioms, fresh(edge=edge, **world).axioms)
        assert torch.equal(kb.holds(edge=edge, **world), fresh.holds(edge=edge, **world))


@pytest.mark.parametrize("n", [3, 7, 49, 10**9 + 7])
def test_members_that_are_all_alike_are_counted_exactly(n):
    kb = parse("exactly k x in D: a")
    assert kb.holds(a=True, D=n, k=torch.tensor([n - 1, n, n + 1])).tolist() == [False, True, False]
