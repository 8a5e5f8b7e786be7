"""`optimal`, each status and the audit mean what they say."""

import itertools
import math
import random

import pytest
import torch
from torch import nn

import iltn
from tests.oracles import assignments, obeys, random_clauses

ANIMALS = "domain Animal = {cat, dog, fish}\n"
UNSURE = torch.tensor([[0.3, 0.25, 0.45], [0.4, 0.35, 0.25]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("huge", "small"), [(1e6, 1), (1e9, 1e-9), (1e30, 1), (3e38, 1e-3)])
def test_overruled_huge_logits_do_not_hide_the_small_ones(huge, small, dtype):
    clauses = random_clauses(random.Random(0), 9, 20)
    models = torch.tensor([x for x in assignments(9, 2).tolist() if obeys(clauses, x)]).double()
    logits = small * torch.randn(12, 12, dtype=dtype)
    logits[:, 9:] = torch.tensor([huge, huge, -huge], dtype=dtype)
    # Whichever of the two equal logits is overruled, it costs the same.
    solution = iltn.Reasoner(iltn.kb.clauses([*clauses, [-10, -11], [12]])).solve(logits)
    assert solution.optimal.all()
    best = models[(logits[:, :9].double() @ models.T).argmax(1)]
    assert torch.equal(solution.assignment[:, :9], best > 0)


@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_mask_that_the_rules_overrule_leaves_the_best_assignment(mask):
    logits = torch.randn(8, 5, 5)
    logits[:, :2, 1:] = mask  # Two rows want the first value, and one cannot have it.
    logits[:, :2, 0] = 0
    solution = iltn.Reasoner(iltn.kb.all_different([range(5)], 5)).solve(logits)
    orders = torch.tensor([p for p in itertools.permutations(range(5)) if 0 in p[:2]])
    best = orders[logits[:, range(2, 5), orders[:, 2:]].double().sum(-1).argmax(1)]
    assert solution.optimal.all()
    assert torch.equal(solution.assignment[:, 2:], best[:, 2:])


def test_an_answer_that_search_had_no_time_to_improve_is_not_called_optimal():
    reasoner, logits = iltn.Reasoner(iltn.kb.latin_square(4)), torch.randn(30, 4, 4, 4)
    best, hasty = reasoner.solve(logits), reasoner.solve(logits, patience=1)
    assert best.optimal.all()
    assert torch.equal(hasty.assignment[hasty.optimal], best.assignment[hasty.optimal])


def identity():
    layer = nn.Linear(3, 3, bias=False)
    nn.init.eye_(layer.weight)
    return layer


@pytest.mark.parametrize(
    ("declared", "groundings"),
    [
        ("one of Animal", lambda: {"label": UNSURE}),
        ("one of Animal", lambda: {"label": iltn.Logits(UNSURE.log() - 50)}),
        ("one of Animal", lambda: {"label": iltn.Logits(UNSURE.bfloat16() + 9)}),
        ("one of Animal", lambda: {"label": iltn.LogProbs(UNSURE.log())}),
        ("Animal", lambda: {"label": iltn.Classifier(UNSURE.log())}),
        ("Animal", lambda: {"label": iltn.Classifier(UNSURE, gives="truths")}),
        ("Animal", lambda: {"label": iltn.Classifier(identity()), "x": UNSURE.log()}),
    ],
)
def test_an_unsure_class_is_read_as_it_is_predicted(declared, groundings):
    kb = iltn.parse(f"""
        {ANIMALS}predicate label(_, {declared})
        dry: forall x: ~label(x, fish)
        some: exists x: label(x, cat)
        guarded: forall x where label(x, fish): wet(x)
    """)
    world = groundings() | {"wet": torch.tensor([0.0, 1.0])}
    report = kb.check(**world)
    assert [name for name, rule in report.rules.items() if not rule.holds] == ["dry", "guarded"]
    assert [example.variables for example in report["dry"].worst] == [{"x": 0}]
    assert not kb.holds(**world)
    assert kb(**world).axioms["guarded"] == 0


def test_independent_labels_still_count_above_one_half():
    kb = iltn.parse(f"{ANIMALS}predicate label(_, Animal)\nforall x: ~label(x, fish)")
    assert kb.holds(label=UNSURE)
    assert kb.holds(label=iltn.Classifier(UNSURE.logit(), exclusive=False))


@pytest.mark.parametrize("row", [[0.0, 0.0, 0.0], [1.0, 1.0, 0.0], [0.9, 0.8, 0.1]])
def test_a_row_that_is_no_distribution_fails_one_of(row):
    kb = iltn.parse("predicate kind(one of 3)\n~kind(2)")
    assert not kb.holds(kind=torch.tensor(row))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_the_audit_and_decode_agree_on_a_plug_in_even_at_ties(scale):
    kb, logits = iltn.kb.all_different([range(3)], 3), scale * torch.randint(3, (200, 3, 3)).float()
    predicted = logits.argmax(-1)
    valid = predicted.sort().values.eq(torch.arange(3)).all(-1)
    assert valid.any()
    assert torch.equal(kb.check(value=iltn.Logits(logits)).ok, valid)
    assert torch.equal(kb.holds(value=logits.double().softmax(-1)), valid)
    torch.testing.assert_close(iltn.Reasoner(kb).decode(logits), (predicted, valid))


def test_truths_are_named_and_shaped_like_the_logits():
    kb = iltn.parse("predicate kind(_, one of 2)\nforall x: pet(x) <-> kind(x, 0)")
    logits = {"kind": torch.randn(3, 2, 2, 2), "pet": torch.randn(3, 2, 2)}
    solution = iltn.Reasoner(kb).solve(logits)
    assert kb.check(**solution.truths).ok.tolist() == [[True] * 2] * 3
    assert torch.equal(solution.truths["kind"].long().argmax(-1), solution.assignment["kind"])
    assert torch.equal(solution.truths["pet"], solution.assignment["pet"])


@pytest.mark.parametrize(
    "kind", [UNSURE, iltn.Logits(UNSURE.log()), iltn.Classifier(UNSURE.log())], ids=type
)
def test_an_unsure_given_class_has_its_likeliest_value(kind):
    kb = iltn.parse("predicate kind(2, one of 3)\nforall x: kind(x, 0) <-> pet(x)")
    solution = iltn.Reasoner(kb).solve(torch.tensor([1.0, -1.0]), {"kind": kind})
    assert solution.status == iltn.Status.SOLVED
    assert solution.assignment.tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "logits", "given"),
    [
        ("predicate p(2, one of 2)\np(0, 0)", [[0, 0], [-math.inf, -math.inf]], {}),
        ("forall x: p(x) | q(x)\nexists x: q(x)", [0.0, 0.0], {"q": [0.0, 0.0]}),
        ("predicate q(one of 2)\nforall x: q(0) -> p(x)", [0.0, 0.0], {"q": [1.0, 1.0]}),
        ("predicate q(one of 2)\nforall x: q(0) -> p(x)", [0.0, 0.0], {"q": [0.0, 0.0]}),
        ("exists x where x > 5: p(x)", [0.0, 0.0], {}),
    ],
)
def test_what_no_answer_can_mend_is_no_solution(text, logits, given):
    solution = iltn.Reasoner(iltn.parse(text)).solve(torch.tensor(logits), given)
    assert solution.status == iltn.Status.NO_SOLUTION
    assert not solution.solved
    assert not solution.optimal


@pytest.mark.parametrize("budget", [1, 3, 10, 1000])
def test_out_of_budget_means_that_the_budget_is_spent(budget):
    clauses = random_clauses(random.Random(1), 12, 45)
    models = torch.tensor([x for x in assignments(12, 2).tolist() if obeys(clauses, x)]) > 0
    barred = torch.rand(20, 12) < 0.15
    possible = ~(barred[:, None] & models).any(-1).all(-1)
    logits = torch.zeros(20, 12).masked_fill(barred, -math.inf)
    solution = iltn.Reasoner(iltn.kb.clauses(clauses)).solve(logits, budget=budget)
    spent = solution.status == iltn.Status.OUT_OF_BUDGET
    assert (solution.steps[spent] >= budget).all()
    assert torch.equal((solution.status == iltn.Status.SOLVED)[~spent], possible[~spent])
    assert budget < 1000 or not spent.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("huge", [1e4, 1e9, 1e30])
def test_an_overruled_huge_logit_leaves_the_best_tags(huge, dtype):
    reasoner = iltn.Reasoner(iltn.kb.tagging(["O", "B-X", "I-X", "B-Y", "I-Y"]))
    logits = 1e-3 * torch.randn(8, 40, 5, dtype=dtype)
    logits[:, 0] = 0
    expected = reasoner.solve(logits).assignment[:, 1:]
    logits[:, 0, 2] = huge  # No sentence may start with it.
    solution = reasoner.solve(logits)
    assert solution.optimal.all()
    assert torch.equal(solution.assignment[:, 1:], expected)
