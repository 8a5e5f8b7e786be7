"""Every use of the rules against enumeration, on the awkward inputs of `problems`."""

import math

import pytest
import torch

import iltn
from tests.defaults.problems import Problem

KINDS = [("count", False), ("count", True), ("factor", False), ("factor", True)]
KINDS += [("equation", True), ("table", True), ("automaton", True)]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("kind", "one_of"), KINDS)
def test_a_plug_in_gives_the_probability_of_its_constraint(kind, one_of, seed):
    problem = Problem(seed, one_of)
    kb, holds = getattr(problem, kind)()
    logits = problem.logits([1e-9, 1.0, 10.0, 1e3, 1e6], torch.float64).requires_grad_()
    value = kb(x=iltn.Logits(logits)).value
    loss = kb.with_semantics("log")(x=iltn.Logits(logits)).loss
    assert value.shape == loss.shape == logits.shape[: -len(problem.shape)]
    (gradients,) = torch.autograd.grad(loss.sum(), logits)
    assert gradients.isfinite().all()
    for index, sample in enumerate(problem.samples(logits.detach())):
        if not problem.scores(sample):  # Some variable has no value left.
            continue
        expected = problem.log_probability(holds, sample.requires_grad_())
        if expected is None:
            assert value.flatten()[index].item() == pytest.approx(0, abs=1e-12)
            assert loss.flatten()[index] == math.inf
            continue
        torch.testing.assert_close(value.flatten()[index], expected.exp())
        torch.testing.assert_close(loss.flatten()[index], -expected)
        (gradient,) = torch.autograd.grad(-expected, sample)
        torch.testing.assert_close(problem.samples(gradients)[index], gradient)


@pytest.mark.parametrize("seed", range(20))
def test_a_loss_has_finite_gradients_and_treats_each_sample_alone(seed):
    problem = Problem(seed)
    semantics = ["log", "product", "log", "godel", "lukasiewicz"][seed % 5]
    kb, logits = problem.rules().kb.with_semantics(semantics), problem.logits()

    def run(logits):
        logits = logits.clone().requires_grad_()
        loss = kb(x=iltn.Logits(logits)).loss
        return loss, torch.autograd.grad(loss.sum(), logits)[0]

    loss, gradients = run(logits)
    assert (loss >= -1e-6).all()
    assert gradients.isfinite().all()
    for index, sample in enumerate(problem.samples(logits)):
        in_batch = loss.flatten()[index], problem.samples(gradients)[index]
        torch.testing.assert_close(in_batch, run(sample), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_the_audit_agrees_with_the_definition_on_every_world(seed):
    problem = Problem(seed)
    kb, holds = problem.rules()
    truths, valid = problem.truths(problem.worlds), [holds(world) for world in problem.worlds]
    faint = iltn.Logits(1e-9 * (2 * truths - 1))
    assert kb.holds(x=truths).tolist() == kb.check(x=faint).ok.tolist() == valid


@pytest.mark.parametrize("seed", range(40))
def test_solve_proves_the_best_answer_or_that_there_is_none(seed):
    problem = Problem(seed)
    (kb, holds), logits = problem.rules(), problem.logits()
    solution = iltn.Reasoner(kb).solve(logits)
    assert solution.status.shape == logits.shape[: -len(problem.shape)]
    answers = solution.assignment.reshape(-1, problem.variables).long().tolist()
    for index, sample in enumerate(problem.samples(logits)):
        scores = {world: score for world, score in problem.scores(sample).items() if holds(world)}
        status = iltn.Status.SOLVED if scores else iltn.Status.NO_SOLUTION
        assert solution.status.flatten()[index] == status
        assert solution.solved.flatten()[index] == bool(scores)
        assert solution.optimal.flatten()[index] == bool(scores)
        assert scores.get(tuple(answers[index])) == max(scores.values(), default=None)
    assert kb.holds(x=solution.truths)[solution.solved].all()


@pytest.mark.parametrize("seed", range(40))
def test_the_layer_keeps_valid_values_and_treats_each_sample_alone(seed):
    problem = Problem(seed)
    (kb, holds), logits = problem.rules(), problem.logits()
    reasoner = iltn.Reasoner(kb).eval()
    target = torch.randint(problem.values, (problem.variables,))

    def run(logits):
        logits, batch = logits.clone().requires_grad_(), logits.shape[: -len(problem.shape)]
        trace = reasoner(logits, 2)
        loss = iltn.trace_loss(trace, target.expand(*batch, -1)) * math.prod(batch)
        inputs = [logits, *reasoner.parameters()]
        gradients = torch.autograd.grad(loss, inputs, materialize_grads=True)
        assert all(gradient.isfinite().all() for gradient in gradients)
        return trace.logits[-1].detach(), gradients[0]

    final, gradients = map(problem.samples, run(logits))
    for index, sample in enumerate(problem.samples(logits)):
        alone = run(sample)
        torch.testing.assert_close((final[index], gradients[index]), alone, atol=1e-3, rtol=1e-3)
        assert (final[index][sample == -math.inf] == -math.inf).all()
        valid = problem.truths([world for world in problem.scores(sample) if holds(world)])
        assert (final[index][valid.any(0)] > -math.inf).all()
        assert (final[index][(~valid).any(0)] < math.inf).all()


@pytest.mark.parametrize("seed", range(20))
def test_solve_weighs_soft_rules_exactly_at_any_mix_of_scales(seed):
    problem = Problem(seed)
    (kb, holds), logits = problem.rules(), problem.logits()
    soft, cost = problem.soft([2**-20, 0.5, -1.5, 2**30])
    solution = iltn.Reasoner(kb + soft).solve(logits)
    answers = solution.assignment.reshape(-1, problem.variables).long().tolist()
    for index, sample in enumerate(problem.samples(logits)):
        scores = {w: score - cost(w) for w, score in problem.scores(sample).items() if holds(w)}
        assert solution.optimal.flatten()[index] == bool(scores)
        assert scores.get(tuple(answers[index])) == max(scores.values(), default=None)


@pytest.mark.parametrize("seed", range(20))
def test_exact_gives_the_probability_and_its_gradient(seed):
    problem = Problem(seed)
    kb, holds = problem.rules()
    logits = problem.logits([1e-9, 1.0, 10.0, 1e3, 1e6], torch.float64).requires_grad_()
    dist = iltn.Exact(kb)(logits)
    (gradients,) = torch.autograd.grad(dist.log_satisfaction.sum(), logits)
    assert gradients.isfinite().all()
    for index, sample in enumerate(problem.samples(logits.detach())):
        expected = problem.log_probability(holds, sample.requires_grad_())
        found = dist.log_satisfaction.flatten()[index]
        if expected is None:
            assert found == -math.inf
            continue
        torch.testing.assert_close(found, expected)
        (gradient,) = torch.autograd.grad(expected, sample)
        torch.testing.assert_close(problem.samples(gradients)[index], gradient)


@pytest.mark.parametrize("seed", range(20))
def test_exact_gives_valid_answers_and_probabilities_at_any_scale(seed):
    problem = Problem(seed)
    (kb, holds), logits = problem.rules(), problem.logits()
    dist = iltn.Exact(kb)(logits.requires_grad_())
    assert torch.autograd.grad(dist.entropy().sum(), logits)[0].isfinite().all()
    marginals = problem.samples(dist.marginals)
    answers = torch.stack([dist.mode, dist.sample()]).reshape(2, -1, problem.variables).long()
    for index, sample in enumerate(problem.samples(logits.detach())):
        valid = [world for world in problem.scores(sample) if holds(world)]
        assert not marginals[index][~problem.truths(valid).any(0)].any()
        if valid:
            assert all(tuple(answer) in valid for answer in answers[:, index].tolist())
            totals = marginals[index].sum(-1) if problem.one_of else marginals[index].clamp(min=1)
            torch.testing.assert_close(totals, torch.ones_like(totals), atol=1e-3, rtol=0)
