import itertools

import pytest
import torch

import iltn
from iltn.learn import fit_weights, pseudo_likelihood

METHODS = ["exact", "pseudo"]
TOWN = """
    predicate smokes(4)
    predicate mood(4, one of 3)
    few [learned soft=0]: forall x: ~smokes(x)
    alike [learned soft=0]: forall x, y where knows(x, y): smokes(x) <-> smokes(y)
    calm [learned soft=0]: forall x: (smokes(x) & mood(x, 0)) | (~smokes(x) & ~mood(x, 1))
    crowd [learned soft=0]: forall m: between 1 and 2 x: mood(x, m)
    fixed [soft=0.7]: forall x: ~mood(x, 2)
    priced [soft=price(x)]: forall x: smokes(x)
    hard: at most 3 x: smokes(x)
"""
COSTS = torch.tensor([0.6, 0.9, -0.5, 1.2], dtype=torch.float64)
PRICE = torch.tensor([0.1, -0.4, 0.5, 0.0], dtype=torch.float64)
RING = torch.eye(4, dtype=torch.bool).roll(1, 1)


def score(costs, smokes, mood, knows, bias=0.0):
    """The town's rules, written out."""
    sizes = (mood[..., None] == torch.arange(3)).sum(-2)
    broken = [
        smokes.sum(-1),
        (knows & (smokes[..., None] != smokes[..., None, :])).sum((-1, -2)),
        torch.where(smokes, mood != 0, mood == 1).sum(-1),
        ((sizes < 1) | (sizes > 2)).sum(-1),
    ]
    total = -sum(cost * count for cost, count in zip(costs, broken, strict=True))
    total = total - 0.7 * (mood == 2).double().sum(-1) + (smokes * bias - ~smokes * PRICE).sum(-1)
    return total.masked_fill(smokes.all(-1), -torch.inf)


EVERY = torch.tensor(list(itertools.product(*[range(2)] * 4, *[range(3)] * 4)))
SMOKES, MOOD = EVERY[:, :4].bool(), EVERY[:, 4:]


def towns(count):
    drawn = score(COSTS, SMOKES, MOOD, RING).softmax(0).multinomial(count, True)
    return {"smokes": SMOKES[drawn], "mood": MOOD[drawn]}


def log_likelihood(method, costs, smokes, mood, knows, bias):
    own = score(costs, smokes, mood, knows, bias)
    if method == "exact":
        return (own - score(costs, SMOKES[:, None], MOOD[:, None], knows, bias).logsumexp(0)).sum()
    total = 0
    for here in torch.eye(4, dtype=torch.bool):
        for choices in (
            [(smokes, mood), (smokes ^ here, mood)],
            [(smokes, mood.masked_fill(here, value)) for value in range(3)],
        ):
            scores = torch.stack([score(costs, *world, knows, bias) for world in choices])
            total += (own - scores.logsumexp(0)).sum()
    return total


@pytest.mark.parametrize("method", METHODS)
def test_known_costs_are_recovered_from_20000_samples(method):
    kb = iltn.parse(TOWN)
    fit = fit_weights(kb, towns(20_000), {"knows": RING, "price": PRICE}, method=method)
    assert fit.method == method
    assert list(fit.costs.values()) == pytest.approx(COSTS.tolist(), abs=0.1)
    again = iltn.parse(str(kb))
    assert {name: again.costs[name]().item() for name in fit.costs} == pytest.approx(
        fit.costs, 1e-4
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_fit_is_the_optimum_with_facts_and_logits_for_each_world(method, monkeypatch):
    monkeypatch.setattr(pseudo_likelihood, "BLOCK", 2000)
    worlds, knows, bias = towns(60), torch.rand(60, 4, 4) < 0.3, torch.randn(60, 4)
    logits = {"smokes": bias, "mood": torch.zeros(4, 3)}
    with torch.no_grad():
        given = {"knows": knows, "price": PRICE}
        fit = fit_weights(iltn.parse(TOWN), worlds, given, logits=logits, method=method, prior=2)
    costs = torch.tensor(list(fit.costs.values()), dtype=torch.float64, requires_grad=True)
    (log_likelihood(method, costs, *worlds.values(), knows, bias) - costs @ costs / 8).backward()
    assert costs.grad.abs().max() < 0.01


@pytest.mark.parametrize("method", METHODS)
def test_worlds_of_different_sizes_in_a_list_or_padded(method):
    text = """
        predicate tag(_, one of 3)
        stay [learned soft=0]: forall t, a where t + 1 < n: tag(t, a) -> tag(t + 1, a)
    """
    tags, lengths = torch.randint(5, (12, 6)).clamp(max=2), torch.randint(2, 7, (12,))
    padded = tags.masked_fill(torch.arange(6) >= lengths[:, None], -1)
    listed = [row[:length] for row, length in zip(tags, lengths, strict=True)]
    apart = fit_weights(
        iltn.parse(text), listed, [{"n": len(row)} for row in listed], method=method
    )
    together = fit_weights(iltn.parse(text), padded, {"n": lengths}, method=method)
    assert together.costs == pytest.approx(apart.costs, abs=1e-3)
    if method == "exact":
        stays = sum(int((row.diff() == 0).sum()) for row in listed)
        odds = 2 * stays / ((lengths - 1).sum() - stays)
        assert apart.costs["stay"] == pytest.approx(odds.log().item(), abs=0.01)


def test_rules_that_do_not_compile_are_fitted_by_pseudo_likelihood():
    kb = iltn.parse("""
        sparse [learned soft=0]: forall x, y: ~edge(x, y)
        closed [learned soft=1]: forall x, y, z: edge(x, y) & edge(y, z) -> edge(x, z)
    """)
    fit = fit_weights(kb, torch.rand(20, 16, 16) < 0.2)
    assert fit.method == "pseudo"
    assert fit.costs == pytest.approx({"sparse": 1.386, "closed": 0}, abs=0.2)


@pytest.mark.parametrize("method", METHODS)
def test_unbroken_idle_and_shared_costs(method):
    x, a, b, c = iltn.Variable("x"), *map(iltn.Predicate, "abc")
    rules = {name: iltn.forall(x, ~p(x)) for name, p in zip("abc", (a, b, c), strict=True)}
    rules["idle"] = iltn.forall(x, a(x), where=x > 9999)
    shared = iltn.LearnedCost()
    costs = {"a": shared, "b": shared, "c": iltn.LearnedCost(), "idle": iltn.LearnedCost(3)}
    worlds = {p: torch.arange(1000) < n for p, n in zip("abc", (100, 300, 0), strict=True)}
    fit = fit_weights(iltn.KnowledgeBase(rules, costs=costs), worlds, method=method)
    assert 7 < fit.costs.pop("c") < 12
    assert fit.costs == pytest.approx({"a": 1.386, "b": 1.386, "idle": 3}, abs=0.01)


def test_pseudo_likelihood_says_when_hard_rules_leave_it_no_move():
    text = "one: exactly 1 x: on(x)\nfirst [learned soft=1]: on(0)"
    worlds = torch.eye(3)[[0, 0, 1, 2]].repeat(100, 1)
    assert fit_weights(iltn.parse(text), worlds).costs["first"] == pytest.approx(0.693, abs=0.01)
    with pytest.raises(ValueError, match="cannot learn the cost of first"):
        fit_weights(iltn.parse(text), worlds, method="pseudo")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"smokes": torch.arange(3)[:, None].expand(3, 4) == 1}, "world 1 .* hard rule 'hard'"),
        ({"smokes": torch.full((3, 4), 0.5)}, "smokes has 0.5"),
        ({"smokes": torch.zeros(3, 5)}, r"shape \[worlds, 4\]"),
        ({"smokes": torch.zeros(0, 4)}, "no worlds"),
        ({"mood": torch.full((3, 4), 3)}, "world 0 .* value in range"),
        ({"modo": torch.zeros(3, 4)}, "must cover"),
    ],
)
def test_bad_worlds_are_refused_and_change_nothing(method, change, message):
    kb = iltn.parse(TOWN)
    with pytest.raises(ValueError, match=message):
        fit_weights(kb, towns(3) | change, {"knows": RING, "price": PRICE}, method=method)
    assert str(kb) == str(iltn.parse(TOWN))


def test_rules_with_nothing_to_learn_are_refused():
    with pytest.raises(ValueError, match="learned soft=1"):
        fit_weights(iltn.parse("a [soft=1]: forall x: p(x)"), torch.ones(3, 2))
