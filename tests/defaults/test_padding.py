"""What the guards exclude has no effect: a padded batch gives what its samples give when cut."""

import math

import pytest
import torch
from torch import nn

import iltn

LENGTHS = torch.tensor([[4, 2], [3, 1]])
REAL = torch.arange(4) < LENGTHS[..., None]
FILLERS = [math.nan, math.inf, -math.inf, -1e9]
RULES = {
    "one-of": """
        predicate tag(_, one of 3)
        inside: forall s, t where t = s + 1 & real(s) & real(t): tag(t, 2) -> ~tag(s, 0)
        some: exists t where real(t): tag(t, 1)
        marked: forall t where real(t): hint(t) -> ~tag(t, 0)
    """,
    "independent": """
        predicate tag(_, 3)
        each: forall t where real(t): exists k: tag(t, k) & ~tag(t, (k + 1) % 3)
        once: forall s where real(s): forall t where t < s: ~(tag(s, 0) & tag(t, 0))
        marked: forall t where real(t) & hint(t): tag(t, 1) <-> tag(t, 2)
    """,
    "counting and soft": """
        predicate tag(_, one of 3)
        few: at most 1 t where real(t): tag(t, 0) & hint(t)
        [soft=0.7]: forall t where t > 0 & real(t): tag(t, 1) -> tag(t - 1, 1)
        [soft=price(t)]: forall t where real(t): ~tag(t, 2)
    """,
}


class Batch:
    """Logits and a given predicate, both padded with the same filler."""

    def __init__(self, rules, filler):
        self.kb = iltn.parse(RULES[rules])
        self.logits = torch.randn(2, 2, 4, 3).masked_fill(~REAL[..., None], filler).requires_grad_()
        self.given = {"real": REAL, "hint": torch.rand(2, 2, 4).masked_fill(~REAL, filler)}
        if "price" in RULES[rules]:
            self.given["price"] = torch.randn(2, 2, 4).masked_fill(~REAL, filler)

    def cut(self):
        """Each sample's place in the batch, its rows, and its logits and givens without padding."""
        for place in [(0, 0), (0, 1), (1, 0), (1, 1)]:
            rows = (*place, slice(int(LENGTHS[place])))
            given = {name: tensor[rows] for name, tensor in self.given.items()}
            yield place, rows, self.logits[rows], given

    def gradient(self, value):
        return torch.autograd.grad(value.sum(), self.logits)[0]


@pytest.fixture(params=[(rules, filler) for rules in RULES for filler in FILLERS], ids=str)
def batch(request):
    return Batch(*request.param)


@pytest.mark.parametrize(
    ("semantics", "looks"), [("product", True), ("log", True), ("log", False), ("godel", False)]
)
def test_the_loss_and_its_gradient(batch, semantics, looks):
    kb = batch.kb.with_semantics(semantics)
    kb.host_sync = looks
    loss = kb(tag=iltn.Logits(batch.logits), **batch.given).loss
    cut = torch.stack([kb(tag=iltn.Logits(z), **given).loss for _, _, z, given in batch.cut()])
    torch.testing.assert_close(loss.flatten(), cut)
    torch.testing.assert_close(batch.gradient(loss), batch.gradient(cut))


def test_the_audit(batch):
    world = {"tag": iltn.Logits(batch.logits), **batch.given}
    report, holds = batch.kb.check(**world), batch.kb.holds(**world)
    for place, _, logits, given in batch.cut():
        cut = batch.kb.check(tag=iltn.Logits(logits), **given)
        assert report.ok[place] == holds[place] == cut.ok
        for name, rule in cut.rules.items():
            assert report[name].violations[place] == rule.violations


def test_the_layer_and_its_gradient(batch):
    reasoner = iltn.Reasoner(batch.kb).eval()
    nn.init.normal_([*reasoner.halt.parameters()][-2], std=0.1)  # Untrained, it ignores beliefs.
    trace, total = reasoner(batch.logits, 2, batch.given), 0
    for place, rows, logits, given in batch.cut():
        cut = reasoner(logits, 2, given)
        torch.testing.assert_close(trace.logits[-1][rows], cut.logits[-1], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(trace.halt_logits[-1][place], cut.halt_logits[-1])
        total = total + cut.logits[-1].sigmoid().sum()
    padded = batch.gradient(trace.logits[-1][REAL].sigmoid())
    torch.testing.assert_close(padded, batch.gradient(total), atol=1e-4, rtol=1e-4)


def test_training_leaves_every_gradient_finite(batch):
    reasoner = iltn.Reasoner(batch.kb)
    target = reasoner.solve(batch.logits, batch.given).assignment.long()
    target[~REAL] = -100
    trace = reasoner(batch.logits, 2, batch.given)
    (iltn.trace_loss(trace, target) + iltn.halting_loss(trace, target)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in reasoner.parameters())
    assert batch.logits.grad[REAL].isfinite().all()
    assert batch.logits.grad[~REAL].abs().max() < 1e-15


def test_solving_decoding_and_explaining(batch):
    reasoner = iltn.Reasoner(batch.kb)
    solution = reasoner.solve(batch.logits, batch.given)
    _, valid = reasoner.decode(batch.logits, batch.given)
    assert solution.optimal.all()
    assert batch.kb.holds(tag=solution.truths, **batch.given).all()
    for place, rows, logits, given in batch.cut():
        assert torch.equal(solution.assignment[rows], reasoner.solve(logits, given).assignment)
        assert valid[place] == reasoner.decode(logits, given)[1]
    assert str(reasoner.explain(batch.logits, batch.given, sample=3)).endswith("solved")


def test_the_distribution(batch):
    exact = iltn.Exact(batch.kb)
    dist, total = exact(batch.logits, batch.given), 0
    for place, rows, logits, given in batch.cut():
        cut = exact(logits, given)
        torch.testing.assert_close(dist.marginals[rows], cut.marginals)
        torch.testing.assert_close(dist.entropy()[place], cut.entropy())
        assert torch.equal(dist.mode[rows], cut.mode)
        total = total + cut.log_satisfaction
    torch.testing.assert_close(dist.log_satisfaction.sum(), total)
    torch.testing.assert_close(batch.gradient(dist.log_satisfaction), batch.gradient(total))


def test_a_nan_that_a_rule_reads_is_still_refused():
    batch = Batch("one-of", math.nan)
    given = batch.given | {"real": torch.ones(4, dtype=torch.bool), "hint": torch.zeros(4)}
    with pytest.raises(ValueError, match="tag"):
        batch.kb(tag=iltn.Logits(batch.logits), **given)
    for call in (iltn.Reasoner(batch.kb), iltn.Reasoner(batch.kb).solve):
        with pytest.raises(ValueError, match="NaN"):
            call(batch.logits, given=given)


def test_a_sample_that_is_all_padding_obeys_every_forall():
    kb = iltn.parse("predicate tag(_, one of 2)\nforall t where real(t): tag(t, 0)")
    logits, given = torch.full((3, 2), math.nan), {"real": torch.zeros(3, dtype=torch.bool)}
    assert kb(tag=iltn.Logits(logits), **given).loss == 0
    assert kb.check(tag=torch.zeros(3, 2), **given).ok
    assert iltn.Reasoner(kb).solve(logits, given).solved


@pytest.mark.parametrize("looks", [True, False])
@pytest.mark.parametrize("guard", ["y >= 0", "y != -100"])
def test_excluded_rows_and_labels_never_reach_a_network(guard, looks):
    network, x, y = nn.Linear(2, 3), torch.randn(4, 2), torch.tensor([2, -100, 0, -100])
    expected = nn.functional.cross_entropy(network(x), y)
    kb = iltn.parse(f"forall (x, y) where {guard}: label(x, y)", semantics="log")
    kb.host_sync = looks
    loss = kb(label=iltn.Classifier(network), x=x.masked_fill(y[:, None] < 0, math.nan), y=y).loss
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(z, network.weight) for z in (loss, expected)))


@pytest.mark.parametrize(
    "rule",
    [
        "forall n, d where d != 0 & n % d = 0 & n // d = 2: p(n)",
        "forall n, d where n % d = 0 & n // d = 2 & d > 0: p(n)",
        "forall d where d > 0: forall n where n // d = 2 & n % d = 0: p(n)",
        "forall n, d where d > 0: n % d = 0 & n // d = 2 -> p(n)",
        "forall n, d where d > 0 & n / d = 2: p(n)",
    ],
)
def test_a_guard_protects_a_division_in_every_use(rule):
    kb, doubles = iltn.parse(rule), torch.tensor([0, 0, 1, 0, 1, 0]) > 0
    assert kb(p=doubles.float(), d=3).value == 1
    assert kb.check(p=torch.stack([doubles, ~doubles]), d=3).ok.tolist() == [True, False]
    reasoner = iltn.Reasoner(kb)
    assert torch.equal(reasoner.solve(-torch.ones(6), {"d": 3}).assignment, doubles)
    assert torch.equal(reasoner.step(-torch.ones(6), {"d": 3}) > 0, doubles)


def test_a_division_by_zero_that_no_guard_excludes_is_refused():
    with pytest.raises(ValueError, match="divides by zero"):
        iltn.parse("forall n, d: n % d < 3")(n=3, d=3)


def test_a_guard_protects_a_position_in_every_use():
    kb = iltn.parse("forall t where t > 0 & real(t): up(t) -> up(t - 1)")
    real, logits = torch.tensor([True, True, False]), torch.tensor([-1.0, 2.0, math.nan])
    assert kb.check(up=iltn.Logits(logits), real=real)["rule1"].violations == 1
    reasoner = iltn.Reasoner(kb)
    assert reasoner.solve(logits, {"real": real}).assignment[:2].all()
    assert reasoner.step(logits, {"real": real})[0] > logits[0]
