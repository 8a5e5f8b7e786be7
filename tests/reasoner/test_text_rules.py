"""Reasoning with rules written as text, against enumeration and forward chaining."""

import math
import random

import pytest
import torch

import iltn
from iltn.ground import formulas as ground_formulas
from iltn.search import solver
from tests.oracles import HARD, assignments, clue_logits, read_grid

SIZE = 3


def random_formula(rng, bound, depth):
    """Its text, and a function of a world and a binding that evaluates it in plain Python."""
    if not bound or (depth and len(bound) < 3 and rng.random() < 0.35):
        name, word = "xyz"[len(bound)], rng.choice(["forall", "exists"])
        text, body = random_formula(rng, bound + name, max(depth - 1, 1))
        guard, admits = "", lambda w, e: True
        if bound and rng.random() < 0.4:
            guard, admits = f" where {name} < {bound[-1]}", lambda w, e: e[name] < e[bound[-1]]

        def quantified(w, e):
            cases = [{**e, name: i} for i in range(SIZE)]
            return (all if word == "forall" else any)(body(w, c) for c in cases if admits(w, c))

        return f"({word} {name} in D{guard}: {text})", quantified
    if not depth:
        u, v = rng.choice(bound), rng.choice(bound)
        return rng.choice(
            [
                (f"a({u})", lambda w, e: w["a"][e[u]]),
                (f"b({u})", lambda w, e: w["b"][e[u]]),
                (f"~a({u})", lambda w, e: not w["a"][e[u]]),
                (f"r({u}, {v})", lambda w, e: w["r"][e[u]][e[v]]),
                (f"({u} = {v})", lambda w, e: e[u] == e[v]),
            ]
        )
    (left, f), (right, g) = (random_formula(rng, bound, rng.randrange(depth)) for _ in range(2))
    symbol, join = rng.choice(
        [("&", min), ("|", max), ("->", lambda p, q: p <= q), ("<->", lambda p, q: p == q)]
    )
    flip = rng.random() < 0.25
    return (
        f"{'~' * flip}({left} {symbol} {right})",
        lambda w, e: flip != join(bool(f(w, e)), bool(g(w, e))),
    )


@pytest.mark.parametrize("seed", range(120))
def test_random_rules_give_the_most_probable_model(seed, monkeypatch):
    if seed % 4 < 2:
        monkeypatch.setattr(solver, "SLOWER", 0)
    if seed % 3 == 0:
        monkeypatch.setattr(ground_formulas, "EAGER_INSTANCES", 0)
        monkeypatch.setattr(ground_formulas, "EAGER_INSTANCES_PER_ATOM", 0)
    rng = random.Random(seed)
    text, holds = random_formula(rng, "", 5)
    # The first rule says nothing, and only brings in all three predicates.
    kb = iltn.parse(
        f"domain D = 3\npredicate a(D)\npredicate b(D)\npredicate r(D, D)\n"
        f"forall x: a(x) | ~a(x) | b(x) | r(x, x)\n{text}"
    )
    torch.manual_seed(seed)
    facts = torch.rand(4 if seed % 2 else 1, SIZE, SIZE) < 0.5
    logits = torch.randn(4, 2 * SIZE)
    reasoner, given = iltn.Reasoner(kb), {"r": facts.float().squeeze(0)}
    solution = reasoner.solve({"a": logits[:, :SIZE], "b": logits[:, SIZE:]}, given)
    trace = reasoner({"a": logits[:, :SIZE], "b": logits[:, SIZE:]}, 3, given)
    final = torch.cat([trace.logits["a"][-1], trace.logits["b"][-1]], 1)
    assert not final.isnan().any()
    for sample, r in enumerate(facts.expand(4, -1, -1).tolist()):
        models = [
            x
            for x in assignments(2 * SIZE, 2).tolist()
            if holds({"a": x[:SIZE], "b": x[SIZE:], "r": r}, {})
        ]
        assert solution.status[sample] == (
            iltn.Status.SOLVED if models else iltn.Status.NO_SOLUTION
        ), text
        if models:
            best = (
                torch.tensor(max(models, key=lambda x: logits[sample] @ torch.tensor(x).float()))
                > 0
            )
            assert torch.equal(
                torch.cat([solution.assignment[name][sample] for name in "ab"]), best
            ), text
            assert (final[sample] != torch.where(best, -math.inf, math.inf)).all(), text


@pytest.mark.parametrize("size", [20, 150])
def test_horn_rules_in_a_closed_world_give_what_forward_chaining_gives(size):
    kb = iltn.parse("""
        forall x, y: parent(x, y) -> ancestor(x, y)
        forall x, y, z: ancestor(x, y) & ancestor(y, z) -> ancestor(x, z)
    """)
    parent = closure = torch.rand(3, size, size) < 0.9 / size
    for _ in range(8):
        closure = closure | (closure.float() @ closure.float() > 0)
    solution = iltn.Reasoner(kb).solve(-torch.ones(size, size), given={"parent": parent})
    assert solution.optimal.all()
    assert torch.equal(solution.assignment, closure)


@pytest.mark.parametrize(
    ("colours", "status"), [(2, iltn.Status.NO_SOLUTION), (3, iltn.Status.SOLVED)]
)
def test_an_odd_ring_needs_three_colours(colours, status):
    kb = iltn.parse(f"""
        domain Node = 7
        predicate colour(Node, one of {colours})
        forall x, y, c: edge(x, y) & colour(x, c) -> ~colour(y, c)
    """)
    ring = iltn.Facts([(node, (node + 1) % 7) for node in range(7)])
    assert iltn.Reasoner(kb).solve(torch.zeros(7, colours), {"edge": ring}).status == status


def test_one_of_and_independent_predicates_are_solved_together():
    kb = iltn.parse("""
        predicate kind(2, one of 3)
        forall x: flies(x) <-> kind(x, 0)
    """)
    kind = torch.tensor([[1.0, 0.0, 0.5], [1.0, 0.0, 0.5]])
    answer = iltn.Reasoner(kb).solve({"kind": kind, "flies": torch.tensor([-0.2, -2.0])}).assignment
    assert answer["kind"].tolist() == [0, 2]
    assert answer["flies"].tolist() == [True, False]


def test_a_nested_rule_sends_its_exact_derivative():
    kb = iltn.parse("(a & b) | (c & (d | ~e))")
    logits = 0.5 * torch.randn(5, dtype=torch.float64)
    worlds = assignments(5, 2)
    a, b, c, d, e = worlds.T > 0
    posterior = (
        (worlds.double() @ logits).masked_fill(~((a & b) | (c & (d | ~e))), -math.inf).softmax(0)
    )
    after = iltn.Reasoner(kb, refine=iltn.Refine(1.0)).step(dict(zip("abcde", logits, strict=True)))
    beliefs = torch.stack([after[name] for name in "abcde"]).sigmoid()
    torch.testing.assert_close(beliefs, posterior @ worlds.double(), atol=0.02, rtol=0)


def test_gradients_reach_given_truths():
    reasoner = (
        iltn.Reasoner(iltn.parse("forall x, y: friends(x, y) & smokes(x) -> smokes(y)"))
        .double()
        .eval()
    )
    friends = (0.1 + 0.8 * torch.rand(3, 3, dtype=torch.float64)).requires_grad_()
    smokes = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda s, f: reasoner(s, 2, {"friends": f}).logits, (smokes, friends)
    )
    assert torch.autograd.grad(reasoner(smokes, 1, {"friends": friends}).logits[0, 0, 0], friends)[
        0
    ].any()


def test_a_rule_too_large_to_ground_is_refused_by_name():
    kb = iltn.parse("chain: forall x, y, z: near(x, y) & near(y, z) -> near(x, z)")
    with pytest.raises(ValueError, match="rule 'chain' is too large"):
        iltn.Reasoner(kb)(torch.zeros(1000, 1000))


def test_missing_and_mismatched_facts_are_named():
    reasoner = iltn.Reasoner(
        iltn.parse("contagious: forall x, y: friends(x, y) & smokes(x) -> smokes(y)")
    )
    with pytest.raises(ValueError, match="friends needs logits, or to be given"):
        reasoner.solve({"smokes": torch.zeros(3)})
    with pytest.raises(ValueError, match="contagious"):
        reasoner.solve(torch.zeros(3), {"friends": torch.zeros(4, 4)})
    with pytest.raises(ValueError, match=r"smokes has \[2\], friends has \[5\]"):
        reasoner.solve(torch.zeros(2, 3), {"friends": torch.zeros(5, 3, 3)})


def test_sudoku_written_as_text_has_the_plugins_answer():
    kb = iltn.parse("""
        predicate value(9, 9, one of 9)
        forall r, v: exists c: value(r, c, v)
        forall c, v: exists r: value(r, c, v)
        forall r, c, i, j, v
            where (r < i | c < j) & (r = i | c = j | r // 3 = i // 3 & c // 3 = j // 3):
            ~(value(r, c, v) & value(i, j, v))
    """)
    logits = clue_logits(read_grid(HARD), 9)
    solution = iltn.Reasoner(iltn.parse(str(kb))).solve(iltn.Logits(logits))
    assert solution.solved
    assert torch.equal(
        solution.assignment, iltn.Reasoner(iltn.kb.sudoku(9)).solve(logits).assignment
    )


def test_an_explanation_calls_members_by_name():
    kb = iltn.parse(
        "domain Person = {ann, bob}\npredicate smokes(Person)\nsmokes(ann) -> smokes(bob)"
    )
    (event,) = iltn.Reasoner(kb).explain(torch.tensor([math.inf, -1])).events
    assert event.atom == "smokes(bob)"
