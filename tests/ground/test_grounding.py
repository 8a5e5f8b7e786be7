"""Guards, facts, functions and batches mean to the reasoner what they do to the loss."""

import math
import subprocess
import sys

import pytest
import torch
from torch import nn

import iltn
from iltn.ground.builder import Builder

TRANSITIVE = "forall x, y, z: r(x, y) & r(y, z) -> r(x, z)"


def reasoner_of(text):
    return iltn.Reasoner(iltn.parse(text)).eval()


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("forall t where t + 1 < 5: on(t + 1) -> on(t)", {}),
        ("forall t where t > 0: on(t) -> on(t - 1)", {}),
        ("forall t where up(t) >= 0: on(t) -> on(up(t))", {"up": torch.arange(5) - 1}),
        ("forall t: ~on(t) | forall u where u + 1 = t: on(u)", {"u": 5}),
        (
            "forall t where real(t): on(t) & w(t) -> on(t - 1)",
            {"real": torch.arange(5) > 0, "w": torch.tensor([math.nan, 1, 1, 1, 1])},
        ),
    ],
)
def test_a_guard_protects_what_it_excludes(text, given):
    reasoner, logits = reasoner_of(text), torch.tensor([-1.0, -1.0, -1.0, 9.0, -1.0])
    assert reasoner.solve(logits, given).assignment.tolist() == [True] * 4 + [False]
    assert (reasoner(logits, 12, given).logits[-1] > 0).tolist() == [True] * 4 + [False]


def test_an_unguarded_offset_is_refused_by_name():
    with pytest.raises(ValueError, match=r"rule 'next'.*t \+ 1"):
        reasoner_of("next: forall t: on(t) -> on(t + 1)").solve(torch.zeros(3))


def test_a_two_hop_join_costs_what_its_facts_list():
    members, chain = 1_000_000, [(7, 70), (70, 700), (700, 7000), (7000, 1)]
    rules = reasoner_of("forall x, y, z: e(x, y) & e(y, z) & s(x) -> s(z)")
    logits, given = -torch.ones(members), {"e": iltn.Facts(chain, shape=(members, members))}
    logits[7] = math.inf
    assert rules.solve(logits, given).assignment.nonzero()[:, 0].tolist() == [1, 7, 700]
    assert (rules(logits, 2, given).logits[-1] > 0).nonzero()[:, 0].tolist() == [1, 7, 700]


def test_parity_grounds_to_a_gate_for_each_equivalence():
    reasoner = reasoner_of(" <-> ".join(f"a({i})" for i in range(60)))
    logits = torch.randn(60)
    assert reasoner.ground(logits).program.size < 2 * 60
    assert reasoner.solve(logits).assignment.logical_not().sum() % 2 == 0


def test_a_subformula_of_two_rules_is_one_gate():
    problem = reasoner_of("p <-> a & b\nq | r | a & b").ground(
        dict.fromkeys("pqrab", torch.zeros(()))
    )
    assert str(problem).count("<->") == 1


def test_the_program_prints_each_row_with_its_rule_and_binding():
    text = "domain P = {ann, bob}\npredicate calm(P)\nfew [soft=2]: forall x in P: calm(x)"
    assert str(reasoner_of(text).ground(torch.zeros(2))).splitlines() == [
        "few[x=ann] [soft=cost0]: calm(ann)",
        "few[x=bob] [soft=cost0]: calm(bob)",
    ]


def test_a_network_with_dropout_is_run_once():
    calls, network = [], nn.Sequential(nn.Linear(3, 16), nn.Dropout(0.5), nn.Linear(16, 1))
    network.register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0])))
    given = {"seen": iltn.Logits(network), "x": torch.randn(50, 3)}
    rules = reasoner_of("forall x: seen(x) -> a(x)\nforall x: a(x) -> seen(x)")
    assert rules.solve(torch.zeros(50), given).solved
    assert calls == [50]


def per_sample(samples, size):
    return {
        "n": torch.randint(1, size + 1, samples),
        "f": torch.randint(size, (*samples, size)),
        "e": torch.rand(*samples, size, size) < 0.4,
    }


@pytest.mark.parametrize("samples", [(6,), (2, 3)])
@pytest.mark.parametrize(
    "text",
    [
        "a(n - 1)\nforall t where t + 1 < n: a(t) -> ~a(t + 1)",
        "a(0) -> a(n - 1)",
        "forall x: a(x) -> a(f(x))",
        "forall x: a(f(x)) | a(f(f(x)))",
        "forall x, y: e(x, y) & a(x) -> a(y)",
        "forall x: a(x) -> exists y where y < n: e(x, y) & a(y)",
        "forall x: at most n y where e(x, y): a(y)",
        "[soft=f(x)]: forall x where x < n: ~a(x) | ~a(f(x))",
    ],
)
def test_a_sample_gets_what_it_would_alone(text, samples):
    reasoner, logits = reasoner_of(text), torch.randn(*samples, 4)
    given = {k: v for k, v in per_sample(samples, 4).items() if k in reasoner.kb.vocabulary.symbols}
    beliefs, answers = (
        reasoner(logits, 6, given).logits[-1],
        reasoner.solve(logits, given).assignment,
    )
    for sample in range(6):
        place = tuple(map(int, torch.unravel_index(torch.tensor(sample), samples)))
        own = {name: table[place] for name, table in given.items()}
        alone = reasoner(logits[place], 6, own).logits[-1]
        torch.testing.assert_close(beliefs[place].sigmoid(), alone.sigmoid(), atol=1e-4, rtol=0)
        assert answers[place].equal(reasoner.solve(logits[place], own).assignment)
        events = reasoner.explain(logits, given, sample).events
        assert events == reasoner.explain(logits[place], own).events


def test_a_function_may_differ_between_samples_of_a_batch_that_is_solved_in_parts():
    size = torch.randint(9, (2500, 2))
    found = reasoner_of("forall x: big(x) <-> size(x) > 4").solve(
        torch.zeros(2500, 2), {"size": size}
    )
    assert found.assignment.equal(size > 4)


def test_ties_are_broken_as_they_would_be_alone():
    colouring = reasoner_of(
        "predicate c(_, one of 3)\nforall x, y, v: e(x, y) -> ~(c(x, v) & c(y, v))"
    )
    edges, blank = (torch.rand(5, 60, 60) < 0.04).triu(1), torch.zeros(5, 60, 3)
    together = colouring.solve(blank, {"e": edges}).assignment
    for sample in range(5):
        assert colouring.solve(blank[sample], {"e": edges[sample]}).assignment.equal(
            together[sample]
        )
    order = reasoner_of(TRANSITIVE + "\nforall x: ~r(x, x)")
    votes = torch.where(torch.rand(3, 30, 30) < 0.03, 1.0, -1.0)
    together = order.solve(votes).assignment
    assert all(order.solve(votes[sample]).assignment.equal(together[sample]) for sample in range(3))


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("forall x, y: e(x, y) & a(x) -> a(y)", {"e": torch.eye(3)}),
        ("forall x: a(x) -> a(f(x))", {"f": torch.tensor([[0, 1, 2], [1, 2, 0]])}),
        ("forall x: at most 3 y: a(y) & a(x)", {}),
    ],
)
def test_an_instance_that_always_holds_moves_no_belief(text, given):
    logits = torch.randn(2, 3)
    torch.testing.assert_close(reasoner_of(text)(logits, 8, given).logits[-1, 0], logits[0])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_a_rule_just_past_the_limit_is_refused_before_its_memory_is_taken():
    program = f"""
import resource, torch, iltn
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, size + 2**28))
iltn.Reasoner(iltn.parse({TRANSITIVE!r}))(torch.zeros(282, 282), 1)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "too large to reason with" in run.stderr


def test_a_subformula_that_python_shares_is_grounded_once(monkeypatch):
    x, p = iltn.Variable("x"), iltn.Predicate("p", 2, 15)
    same = p(x, 0)
    for place in range(1, 15):
        same = (same & p(x, place)) | (~same & ~p(x, place))
    kb, gates, gate = iltn.KnowledgeBase([iltn.forall(x, same)]), [], Builder.gate
    monkeypatch.setattr(Builder, "gate", lambda *a, **k: gates.append(1) or gate(*a, **k))
    world = torch.rand(20, 2, 15) < 0.5
    solution = iltn.Reasoner(kb).solve(torch.where(world, math.inf, -math.inf))
    even = (~world).sum(-1).remainder(2).eq(0).all(-1)
    assert solution.solved.tolist() == kb.check(p=world).ok.tolist() == even.tolist()
    assert 0 < len(gates) < 500  # Written out, it has 49,000.
