"""The loop alone, with stubs for its stages; and the traces of long runs."""

import pickle
from dataclasses import dataclass

import pytest
import torch
from torch.testing import assert_close

import iltn
from iltn.reasoner.loop import iterate, unroll
from tests.reasoner.stages import learned


@dataclass
class Goals:
    """In place of a problem: the number that each sample counts up to."""

    goals: torch.Tensor

    def select(self, samples):
        return Goals(self.goals[samples])


def count_up(goals, steps, drop):
    widths = []

    def step(beliefs, noise, problem):
        widths.append(beliefs.shape[1])
        return beliefs + 1, problem

    def halt(after, before, problem):
        return 0.5 - (after[0] - problem.goals).abs()  # Positive only at the goal itself.

    start, problem = torch.zeros(1, len(goals)), Goals(torch.tensor(goals))
    results = list(iterate([step] * steps, halt, start, problem, drop))
    return [beliefs[0].tolist() for beliefs, _ in results], results[-1][1].tolist(), widths


@pytest.mark.parametrize("drop", [False, True])
def test_each_sample_keeps_the_beliefs_at_which_it_halted(drop):
    beliefs, halts, _ = count_up([2, 9, 1, 3], 4, drop)
    assert beliefs == [[1, 1, 1, 1], [2, 2, 1, 2], [2, 3, 1, 3], [2, 4, 1, 3]]
    assert halts == [0.5, -4.5, 0.5, 0.5]


def test_halted_samples_cost_nothing_and_the_last_one_ends_the_run():
    assert count_up([2, 4, 1, 2], 1000, drop=True)[2] == [4, 3, 1, 1]


def test_training_gives_each_step_its_own_noise_and_the_last_memory():
    def step(beliefs, noise, problem):
        return beliefs + noise, problem + 1

    history, memory = unroll([step] * 3, iter([1, 10, 100]).__next__, 0, 0)
    assert (history, memory) == ([1, 11, 111], 3)


@pytest.fixture
def long_run():
    """A long run, and the same samples one at a time, which is too little to count as long."""
    reasoner = learned(iltn.kb.latin_square(4), patience=None).double().eval()
    logits = torch.randn(64, 4, 4, 4, dtype=torch.float64, requires_grad=True)
    return reasoner, logits, reasoner(logits, steps=33), reasoner(logits[5], steps=33)


def test_a_long_trace_reads_like_any_other(long_run):
    _, _, trace, alone = long_run
    logits = trace.logits
    assert (logits.shape, len(logits), logits.dtype) == ((33, 64, 4, 4, 4), 33, torch.float64)
    for step in (-1, 32, 0, 7, -2):
        assert_close(logits[step][5], alone.logits[step])
        assert_close(logits.detach()[step, 5, 1], alone.logits[step, 1])
    for whole in (logits, logits + 0, torch.stack(list(logits)), torch.cat([logits, logits])[33:]):
        assert_close(whole[:, 5], alone.logits)
    assert_close(pickle.loads(pickle.dumps(logits.detach()))[:, 5], alone.logits)
    assert_close(trace.halt_logits[:, 5], alone.halt_logits)
    with pytest.raises(IndexError):
        logits[33]


def test_a_long_run_has_the_gradients_of_a_short_one(long_run):
    reasoner, logits, trace, alone = long_run
    inputs = [logits, reasoner.refine.trust]
    for step in (-1, slice(None)):
        found, expected = (
            torch.autograd.grad(own[..., 0].sum(), inputs, retain_graph=True)
            for own in (trace.logits[step, 5], alone.logits[step])
        )
        assert_close(found, expected)


def test_a_long_run_saves_no_step_even_with_gradients_on():
    reasoner, saved = learned(iltn.kb.latin_square(4), patience=None).eval(), []
    logits = torch.randn(64, 4, 4, 4)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()), id):
        last = reasoner(logits, steps=100).logits[-1]
    assert sum(saved) < 2 * logits.numel() + sum(p.numel() for p in reasoner.parameters())
    assert last.untyped_storage().nbytes() == logits.nbytes


def test_earlier_steps_are_refused_once_the_reasoner_has_changed(long_run):
    reasoner, _, trace, alone = long_run
    reasoner.refine.trust.data += 1
    assert_close(trace.logits[-1, 5], alone.logits[-1])
    with pytest.raises(RuntimeError, match="has changed since"):
        trace.logits[3]
