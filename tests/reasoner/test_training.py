import math

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

import iltn
from tests.oracles import EASY, blanked, clue_logits, random_sudokus, read_grid

RECIPES = {"default": iltn.Reasoner, "paper": iltn.Reasoner.paper}


def test_steps_alone_solve_an_easy_grid():
    reasoner, logits = iltn.Reasoner(iltn.kb.sudoku(9)), clue_logits(read_grid(EASY), 9)[None]
    trace = reasoner(logits, steps=10)
    assert trace.logits.shape == (10, 1, 9, 9, 9)
    torch.testing.assert_close(
        trace.logits.logsumexp(-1), torch.zeros(10, 1, 9, 9), atol=1e-5, rtol=0
    )
    assert reasoner.decode(trace.logits[-1])[1].all()
    assert not reasoner.decode(logits)[1].any()


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_parameter_gets_a_gradient(recipe):
    grids = random_sudokus(4, 4)
    model = nn.ModuleList([nn.Linear(4, 4), RECIPES[recipe](iltn.kb.sudoku(4))])
    hard = clue_logits(blanked(grids, 0.2), 4)
    trace = model[1](model[0](torch.randn(4, 4, 4, 4)) + hard, steps=6)
    horizons = iltn.sample_horizons(4, 2, 6)
    (iltn.trace_loss(trace, grids, horizons=horizons) + iltn.halting_loss(trace, grids)).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any(), name


def test_symbols_are_learned_from_blank_cells_alone():
    codes, reader = torch.randn(4, 8), nn.Linear(8, 4)
    reasoner = iltn.Reasoner(iltn.kb.sudoku(4))
    optimiser = torch.optim.Adam(reader.parameters(), 0.05)
    for _ in range(60):
        grids = random_sudokus(8, 4)
        shown = torch.rand(grids.shape) < 0.5
        loss = iltn.trace_loss(
            reasoner(reader(codes[grids]) * shown[..., None], steps=3), grids, mask=~shown
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert reader(codes).argmax(1).tolist() == [0, 1, 2, 3]


def test_the_trained_head_halts_sooner_on_easier_puzzles_and_each_sample_alone():
    reasoner, grids = iltn.Reasoner(iltn.kb.sudoku(9)), random_sudokus(48)
    easy, harder = (clue_logits(blanked(grids, keep), 9) for keep in (0.85, 0.45))
    assert (reasoner(easy, steps=6).steps == 6).all()
    optimiser = torch.optim.Adam(reasoner.halt.parameters(), 0.05)
    for _ in range(30):
        chosen = torch.randint(24, (8,))
        trace = reasoner(torch.cat([easy[chosen], harder[chosen]]), steps=6)
        optimiser.zero_grad()
        iltn.halting_loss(trace, grids[chosen].repeat(2, 1, 1)).backward()
        optimiser.step()
    trace = reasoner.eval()(torch.cat([easy[24:], harder[24:]]), steps=10)
    easy_steps, harder_steps = trace.steps.float().view(2, -1).mean(1)
    assert easy_steps + 2 < harder_steps
    for sample, steps in enumerate(trace.steps):
        assert torch.equal(trace.logits[-1, sample], trace.logits[steps - 1, sample])


@pytest.mark.parametrize("recipe", RECIPES)
def test_forward_starts_with_the_public_step_and_samples_do_not_interact(recipe):
    reasoner, logits = RECIPES[recipe](iltn.kb.sudoku(4)).eval(), 2 * torch.randn(5, 4, 4, 4)
    together, alone = reasoner(logits, steps=3).logits[:, 3], reasoner(logits[3], steps=3).logits
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(reasoner.step(logits[3]), alone[0], atol=1e-4, rtol=1e-4)


def test_the_paper_preset_takes_three_gradient_steps_on_lukasiewicz_satisfaction():
    kb, logits = iltn.kb.latin_square(3), 3 * torch.randn(3, 3, 3, dtype=torch.float64)
    beliefs = logits.softmax(-1)
    for _ in range(3):
        beliefs = beliefs.detach().requires_grad_()
        loss = 1 - kb.with_semantics("lukasiewicz")(value=beliefs).value
        beliefs = (beliefs - 0.1 * torch.autograd.grad(loss, beliefs)[0]).clamp(min=1e-12)
        beliefs = beliefs / beliefs.sum(-1, keepdim=True)
    reasoner = iltn.Reasoner.paper(kb)
    reasoner.commit.temperature = 0.5
    expected = (logits.softmax(-1) + (beliefs.log() / 0.5).softmax(-1)) / 2
    torch.testing.assert_close(reasoner.step(logits).exp(), expected)


def test_the_head_says_the_same_step_by_step_as_for_a_whole_trace():
    reasoner = iltn.Reasoner(iltn.kb.sudoku(4), commit=iltn.Commit(mix=0))
    logits = torch.randn(3, 4, 4, 4)
    at_once, in_steps = (reasoner.train(mode)(logits, steps=4) for mode in (True, False))
    torch.testing.assert_close(at_once, in_steps)
    assert at_once.steps.tolist() == [4, 4, 4]


def test_stages_are_replaceable():
    class Count(nn.Module):
        calls = 0

        def forward(self, logits, problem):
            self.calls += 1
            return logits

    class Always(nn.Module):
        def forward(self, logits, previous, problem):
            return logits.new_ones(logits.shape[1])

    reasoner = iltn.Reasoner(
        iltn.kb.sudoku(4), refine=Count(), commit=iltn.Commit(mix=0), halt=Always()
    )
    logits = torch.randn(2, 4, 4, 4)
    trace = reasoner(logits, steps=3)
    torch.testing.assert_close(trace.logits[-1], logits.log_softmax(-1))
    assert trace.steps.tolist() == [1, 1]
    assert reasoner.solve(torch.zeros(4, 4, 4), search=False).solved
    assert reasoner.refine.calls > 3


def test_contradictory_clues_leave_no_nan_and_do_not_disturb_other_samples():
    reasoner, weights = (
        iltn.Reasoner(iltn.kb.sudoku(4)).eval(),
        torch.randn(3, 4, 4, 4, requires_grad=True),
    )
    hard = torch.zeros(3, 4, 4, 4)
    hard[0, 0, :2, 1:] = hard[1, 2, 2] = -math.inf
    trace = reasoner(weights + hard, steps=4)
    iltn.trace_loss(trace, random_sudokus(3, 4)).backward()
    assert not trace.logits.isnan().any()
    assert weights.grad.isfinite().all()
    torch.testing.assert_close(
        trace.logits[:, 2], reasoner(weights[2], steps=4).logits, atol=1e-4, rtol=1e-4
    )


def saved_bytes_and_gradient(reasoner, **options):
    torch.manual_seed(1)
    logits, grids, saved = torch.randn(4, 9, 9, 9, requires_grad=True), random_sudokus(4), {}

    def count(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        trace = reasoner(logits, steps=12, generator=torch.Generator().manual_seed(2), **options)
    return sum(saved.values()), torch.autograd.grad(iltn.trace_loss(trace, grids), logits)[0]


def test_checkpointing_and_first_order_keep_less_for_the_backward_pass():
    reasoner = iltn.Reasoner(iltn.kb.sudoku(9))
    full, gradient = saved_bytes_and_gradient(reasoner)
    checkpointed, same = saved_bytes_and_gradient(reasoner, checkpoint=True)
    first_order, rough = saved_bytes_and_gradient(reasoner, first_order=True)
    torch.testing.assert_close(same, gradient)
    assert checkpointed < full / 4
    assert first_order < full * 0.75
    assert (rough * gradient).sum() > 0


def test_the_paper_preset_can_be_checkpointed():
    reasoner, logits = (
        iltn.Reasoner.paper(iltn.kb.sudoku(4)).eval(),
        (3 * torch.randn(2, 4, 4, 4)).requires_grad_(),
    )
    plain, checkpointed = (
        torch.autograd.grad(reasoner(logits, 3, checkpoint=flag).logits[..., 0].sum(), logits)[0]
        for flag in (False, True)
    )
    torch.testing.assert_close(checkpointed, plain)


def test_trace_loss_is_the_papers_discounted_sum():
    logits, target = torch.randn(4, 2, 5, 3).log_softmax(-1), torch.randint(3, (2, 5))
    trace, horizons = iltn.Trace(logits, torch.zeros(4, 2), torch.full((2,), 4)), [2, 4]
    expected = sum(
        0.9 ** (horizon - t) * cross_entropy(logits[t - 1, sample], target[sample])
        for sample, horizon in enumerate(horizons)
        for t in range(1, horizon + 1)
    )
    torch.testing.assert_close(
        iltn.trace_loss(trace, target, horizons=torch.tensor(horizons), discount=0.9), expected / 2
    )
    with pytest.raises(ValueError, match="horizons"):
        iltn.trace_loss(trace, target, horizons=torch.tensor([2, 5]))
    with pytest.raises(ValueError, match="target has shape"):
        iltn.trace_loss(trace, one_hot(target, 4))


def test_trace_loss_on_independent_labels_is_binary_cross_entropy():
    logits, target = torch.randn(1, 6, 4), torch.rand(6, 4) < 0.5
    trace = iltn.Trace({"label": logits}, torch.zeros(1, 6), torch.ones(6).long())
    expected = nn.functional.binary_cross_entropy_with_logits(logits[0], target.float())
    torch.testing.assert_close(iltn.trace_loss(trace, {"label": target}), expected)


def test_schedules_and_horizons_default_to_the_papers():
    assert [iltn.linear_schedule()(t) for t in (0, 25, 50, 99)] == pytest.approx(
        [1, 0.55, 0.1, 0.1]
    )
    assert [iltn.exponential_schedule()(t) for t in (0, 25, 99)] == pytest.approx(
        [1, 0.1**0.5, 0.1]
    )
    assert iltn.sample_horizons(2000).unique().tolist() == list(range(5, 21))
