"""Wrong clues and confident logits give finite gradients, and broken rules still push."""

import math

import pytest
import torch

import iltn
from tests.defaults.problems import Lookup

X = iltn.Signature("x", (3, 3), one_of=True)
FIRST_TWO_DIFFER = (torch.eye(3) == 0)[..., None].expand(3, 3, 3)
CAGE = iltn.kb.pack_cages(3, [[("+", 5, [(0, 0), (0, 1)])]])[0]
#: Rules on a one-of predicate `x` that cannot hold if its first two variables take value 0.
RULES = {
    "text": lambda: iltn.parse("predicate x(3, one of 3)\nx(0, 0) -> x(1, 1) & x(2, 1) | x(1, 2)"),
    "count": lambda: iltn.parse("predicate x(3, one of 3)\nat least 2 of {x(0,1), x(1,1), x(2,1)}"),
    "all_different": lambda: iltn.kb.all_different([range(3)], 3, predicate="x"),
    "table": lambda: iltn.kb.table([[0, 1, 2]], [(0, 1, 2), (1, 0, 0)], 3, predicate="x"),
    "equation": lambda: iltn.kb.linear_equation([(1, [0, 1]), (1, [2])], 6, base=3, predicate="x"),
    "factor": lambda: iltn.KnowledgeBase(Lookup(X, [[0, 1, 2]], FIRST_TWO_DIFFER)),
    "sudoku": lambda: iltn.kb.sudoku(4, "hard", predicate="x"),
    "kenken": lambda: iltn.kb.kenken(3, "moderate", predicate="x").ground(cages=CAGE),
}


def with_a_wrong_sample(name, confidence):
    shape = {"sudoku": (4, 4, 4), "kenken": (3, 3, 3)}.get(name, (3, 3))
    logits = torch.randn(2, *shape)
    logits[1].view(-1, shape[-1])[:2, 0] = confidence
    return RULES[name](), logits.requires_grad_()


@pytest.mark.parametrize("confidence", [20, 100, 1e30, math.inf])
@pytest.mark.parametrize("name", RULES)
class TestOneSampleIsSureOfAWrongValue:
    def test_the_loss(self, name, confidence):
        kb, logits = with_a_wrong_sample(name, confidence)
        for rules in (kb, kb.with_semantics("log")):
            losses = [rules(x=iltn.Logits(z)).loss for z in (logits, logits[:1])]
            both, alone = (torch.autograd.grad(loss.sum(), logits)[0] for loss in losses)
            assert losses[0][1] > 0
            assert both.isfinite().all()
            torch.testing.assert_close(both[0], alone[0])

    def test_the_layer(self, name, confidence):
        kb, logits = with_a_wrong_sample(name, confidence)
        reasoner, target = iltn.Reasoner(kb), torch.randint(3, logits.shape[:-1])
        trace = reasoner(logits, 3)
        (iltn.trace_loss(trace, target) + iltn.halting_loss(trace, target)).backward()
        assert all(z.grad.isfinite().all() for z in (logits, *reasoner.parameters()))
        torch.testing.assert_close(reasoner.step(logits)[0], reasoner.step(logits[0]))


@pytest.mark.parametrize("confidence", [20.0, 100.0, 1e4])
@pytest.mark.parametrize("name", ["text", "count", "all_different", "table", "equation", "factor"])
def test_a_confident_mistake_costs_its_confidence_and_keeps_its_gradient(name, confidence):
    kb, logits = with_a_wrong_sample(name, confidence)
    loss = kb.with_semantics("log")(x=iltn.Logits(logits[1])).loss
    assert confidence / 20 < loss < 3 * confidence
    assert torch.autograd.grad(loss, logits)[0][1, :2, 0].sum() > 0.05


@pytest.mark.parametrize(
    ("kb", "start", "direction"),
    [
        (lambda: iltn.kb.exactly(10, [range(200)]), 0.0, -1),
        (lambda: iltn.kb.exactly(190, [range(200)]), -3.0, 1),
        (lambda: iltn.kb.at_most(3, [range(200)]), 8.0, -1),
        (lambda: iltn.kb.at_most(1, [range(200)]), 8.0, -1),
        (lambda: iltn.kb.at_least(150, [range(200)]), -8.0, 1),
        (lambda: iltn.kb.clauses([range(1, 201)]), -8.0, 1),
    ],
)
def test_a_count_that_is_far_from_holding_moves_every_atom_its_way(kb, start, direction):
    logits = start + 0.3 * torch.randn(200)
    moved = direction * (iltn.Reasoner(kb()).step(logits) - logits)
    assert moved.min() > 0.1


def test_a_count_pushes_harder_the_further_it_is_from_holding():
    starts = torch.tensor([-2.2, -1.0, 0.0, 2.0])[:, None].expand(4, 100)
    after = iltn.Reasoner(iltn.kb.exactly(10, [range(100)]), commit=iltn.Commit(mix=0)).step(starts)
    assert ((starts - after)[:, 0].diff() > 0).all()


def test_a_long_equation_that_is_very_unlikely_still_moves_its_digits():
    kb = iltn.kb.linear_equation([(1, range(30)), (1, range(30, 60))], 10**30 + 10**29 * 9)
    logits = torch.zeros(60, 10)
    logits[:, 0] = 5  # The leading digits must be nines.
    after = iltn.Reasoner(kb).step(logits)
    assert after[0, 9] - after[0, 0] > -4.5


@pytest.mark.parametrize("semantics", ["product", "log", "godel", "lukasiewicz", "boolean"])
@pytest.mark.parametrize("name", ["text", "count", "all_different", "table", "equation", "factor"])
def test_an_infinite_logit_is_the_same_as_ruling_out_the_others(name, semantics):
    kb, raised = RULES[name]().with_semantics(semantics), torch.randn(3, 3)
    lowered = raised.clone()
    raised[0, 1], raised[1, :2] = math.inf, math.inf
    lowered[0], lowered[1] = torch.tensor([[0, 1, 0], [1, 1, 0]]).log()
    truths = lowered.softmax(-1)
    torch.testing.assert_close(kb(x=iltn.Logits(raised)).loss, kb(x=truths).loss)
    assert kb.holds(x=iltn.Logits(raised)) == kb.holds(x=truths)
    reasoner = iltn.Reasoner(kb.with_semantics("product"))
    torch.testing.assert_close(reasoner.step(raised), reasoner.step(lowered))
    assert reasoner.solve(raised).status == reasoner.solve(lowered).status


def test_a_classifier_may_give_hard_clues():
    kb = iltn.parse("forall (x, y): label(x, y)", semantics="log")
    scores = torch.tensor([[math.inf, 0.0], [0.0, -math.inf]], requires_grad=True)
    loss = kb(label=iltn.Classifier(scores), y=torch.tensor([0, 0])).loss
    assert loss == 0
    assert not torch.autograd.grad(loss, scores)[0].any()


@pytest.mark.parametrize(
    "text",
    [
        "~x(0, 0) | x(1, 1)",
        "\n".join(f"~x({i % 3}, 0) | x({i // 3}, 1)" for i in range(9)),
        "forall i: x(i, 0) -> x((i + 1) % 3, 1)",
        "~(x(0, 0) & x(1, 0))",
        "exists i: ~x(i, 0)",
        "x(0, 0) <-> x(1, 1)",
        "at least 1 of {~x(0, 0), x(1, 1)}",
        "at most 1 of {x(0, 0), x(1, 0)}",
        "exactly 1 of {x(0, 0), x(0, 1), x(1, 0)}",
    ],
)
@pytest.mark.parametrize("values", ["3", "one of 3"])
def test_float32_does_not_round_away_the_doubt_of_a_confident_class(text, values):
    kb = iltn.parse(f"predicate x(3, {values})\n{text}", semantics="log")
    confidences = torch.tensor([8.0, 12, 15, 17, 20, 60])
    logits = torch.randn(6, 3, 3) + confidences[:, None, None] * torch.tensor([1, -0.2, 0])

    def run(logits):
        loss = kb(x=iltn.Logits(logits.requires_grad_())).loss
        return loss.float(), torch.autograd.grad(loss.sum(), logits)[0].float()

    torch.testing.assert_close(run(logits.double()), run(logits), atol=1e-3, rtol=1e-4)
