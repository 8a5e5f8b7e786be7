"""A knowledge base that has seen many shapes gives what a fresh one gives, from few plans."""

import random

import pytest
import torch

import iltn
from iltn.logic.engine import chunks, plan_cache, reduction, selection
from tests.logic import random_formulas as formulas

TAGS = "predicate tag(_, one of 3)\n"
RULES = [
    "forall t where t + 1 < n: tag(t + 1, 2) -> tag(t, 1) | tag(t, 2)",
    "forall s, t where t = s + 1: tag(t, 2) -> ~tag(s, 0)",
    "forall t where t > 0: tag(t, 2) -> ~tag(t - 1, 0)\n~tag(0, 2)",
    "forall t where real(t): tag(t, 1) -> exists s where s > t: tag(s, 2)",
    "forall s, t, u: tag(s, 0) & tag(t, 1) -> tag(u, 2)",
    "forall t in Token where t % 2 = 0: at most 1 k: tag(t, k) & k > 0",
    "at most 2 t where t < n: tag(t, 1)\nforall k: at least 1 t: tag(t, k)",
    "move [soft=cost(a, b)]: forall t, a, b where t + 1 < n: ~(tag(t, a) & tag(t + 1, b))",
]


@pytest.fixture
def plans(monkeypatch):
    """The plans that have been made."""
    made, build = [], plan_cache.Plan
    monkeypatch.setattr(plan_cache, "Plan", lambda *given: made.append(build(*given)) or made[-1])
    return made


def sentences(kb, batch, length):
    found = {
        "tag": iltn.Logits(torch.randn(batch, length, 3, requires_grad=True)),
        "n": torch.randint(length + 1, (batch,)),
        "real": torch.rand(batch, length) < 0.7,
        "cost": torch.rand(3, 3),
        "Token": length,
    }
    return {name: value for name, value in found.items() if name in kb.vocabulary.symbols}


@pytest.mark.parametrize(
    ("semantics", "host_sync"), [("product", False), ("godel", True), ("log", True)]
)
@pytest.mark.parametrize("text", RULES)
def test_new_lengths_and_batch_sizes_give_what_a_fresh_plan_gives(
    text, semantics, host_sync, monkeypatch
):
    monkeypatch.setattr(reduction, "CPU_CHUNK", 256)
    kb = iltn.parse(TAGS + text, semantics=semantics)
    kb.host_sync = host_sync
    for batch, length in [(4, 9), (4, 10), (4, 12), (2, 11), (3, 3), (1, 40), (5, 1), (0, 6)]:
        given, results = sentences(kb, batch, length), []
        for rules in (kb, kb.with_semantics(semantics)):
            loss = rules(**given).loss
            slope = torch.autograd.grad(loss.sum(), given["tag"].source)
            results.append([loss, slope, rules.holds(**given)])
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("kb", [*RULES, "tagging"])
def test_twenty_lengths_take_two_plans(kb, plans):
    kb = iltn.kb.tagging(["O", "B", "I"], mask="real") if kb == "tagging" else iltn.parse(TAGS + kb)
    for length in range(9, 29):
        kb(**sentences(kb, 4, length))
    assert len(plans) == 2


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_on_batches_of_changing_size(seed, large, monkeypatch):
    if large:
        for module, limit in [
            (chunks, "CPU_CHUNK"),
            (reduction, "CPU_CHUNK"),
            (reduction, "MIN_EINSUM"),
            (selection, "FEW"),
        ]:
            monkeypatch.setattr(module, limit, 8)
    semantics = formulas.SEMANTICS[seed % len(formulas.SEMANTICS)]
    kb = iltn.KnowledgeBase(
        [formulas.random_formula(random.Random(seed), depth=3)], semantics=semantics
    )
    for batch in (2, 3, 4, 5):
        given = formulas.World(seed, (batch,)).groundings(kb)
        torch.testing.assert_close(kb(**given).value, kb.with_semantics(semantics)(**given).value)


def test_faults_are_named_as_before():
    kb = iltn.parse(TAGS + "late: tag(5, 0)\nforall t: real(t) -> tag(t, 1)")
    for length in range(9, 13):
        kb(**sentences(kb, 2, length))
    for length in (4, 5):
        with pytest.raises(ValueError, match=f"rule 'late'.*5.* 0 to {length - 1}"):
            kb(**sentences(kb, 2, length))
    with pytest.raises(ValueError, match="has 14 entries along t, but real has 13"):
        kb(**sentences(kb, 2, 14) | {"real": torch.ones(2, 13)})
