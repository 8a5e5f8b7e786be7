"""Labels and masks are read rightly or refused, and never silently misread."""

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import iltn

LOSSES = [iltn.trace_loss, iltn.halting_loss]


def trace_of(*shape, one_of=False):
    last = f"one of {shape[-1]}" if one_of else shape[-1]
    kb = iltn.parse(f"predicate has(_, {last})\nforall t: has(t, 0) -> ~has(t, 1)")
    return iltn.Reasoner(kb).eval()(torch.randn(*shape), 1)


def test_minus_100_is_ignored_as_in_a_cross_entropy():
    trace, target = trace_of(5, 3, one_of=True), torch.tensor([2, -100, 0, -100, 1])
    expected = cross_entropy(trace.logits[0], target)
    torch.testing.assert_close(iltn.trace_loss(trace, target), expected)


@pytest.mark.parametrize("dtype", [torch.long, torch.int8, torch.float32])
def test_minus_100_is_ignored_among_truths(dtype):
    trace, target = trace_of(2, 3), torch.tensor([[1, -100, 0], [-100, 0, 1]], dtype=dtype)
    kept = target >= 0
    expected = binary_cross_entropy_with_logits(trace.logits[0][kept], target[kept].float())
    torch.testing.assert_close(iltn.trace_loss(trace, target), expected)
    assert iltn.halting_loss(trace, target) == iltn.halting_loss(trace, target.relu(), mask=kept)


def test_a_batch_with_no_label_costs_nothing():
    assert iltn.trace_loss(trace_of(2, 4, 3, one_of=True), torch.full((2, 4), -100)) == 0


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("bad", "one_of"), [(-1, True), (3, True), (-1, False), (2, False)])
def test_any_other_target_out_of_range_is_refused_unless_masked(loss, bad, one_of):
    trace = trace_of(2, 3, one_of=one_of)
    target = torch.zeros((2,) if one_of else (2, 3), dtype=torch.long)
    target[1] = bad
    with pytest.raises(ValueError, match=f"got {bad}"):
        loss(trace, target)
    assert loss(trace, target, mask=target == 0) == loss(trace, target * 0, mask=target == 0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", [torch.bool, torch.long, torch.float32])
def test_a_token_mask_masks_tokens_and_a_sample_mask_samples(loss, dtype):
    trace, target = trace_of(2, 4, 3), torch.rand(2, 4, 3).round()
    tokens = torch.tensor([[1, 1, 0, 0], [1, 1, 1, 0]], dtype=dtype)
    for mask in (tokens, tokens[:, 2]):
        full = mask.view(2, -1, 1).expand(2, 4, 3)
        assert loss(trace, target, mask=mask) == loss(trace, target, mask=full)
    assert iltn.trace_loss(trace, target, mask=tokens) != iltn.trace_loss(trace, target)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(3, 3), (3,), (2,), (3, 3, 3, 3)])
def test_a_mask_that_fits_in_two_ways_or_in_none_is_refused(loss, shape):
    with pytest.raises(ValueError, match="mask"):
        loss(trace_of(3, 3, 3), torch.ones(3, 3, 3), mask=torch.ones(shape, dtype=torch.bool))


@pytest.mark.parametrize("bad", [-100, -1, 4, 11])
@pytest.mark.parametrize("wrap", [iltn.Classifier, torch.sigmoid])
def test_a_label_out_of_range_is_refused_or_spoils_its_own_sample_alone(wrap, bad):
    kb = iltn.parse("forall (x, y): label(x, y)", semantics="log")
    scores, labels = torch.randn(2, 3, 4), torch.tensor([[bad, 0, 1], [3, 0, 1]])

    def loss(scores, labels):
        return kb(label=wrap(scores), y=labels).loss

    with pytest.raises(ValueError, match=f"y.* is {bad}"):
        loss(scores[0], labels[0])
    expected = torch.stack([torch.tensor(torch.nan), loss(scores[1], labels[1])])
    torch.testing.assert_close(torch.vmap(loss)(scores, labels), expected, equal_nan=True)
    kb.host_sync = False
    assert loss(scores[0], labels[0]).isnan()
    assert not kb.holds(label=wrap(scores[0]), y=labels[0])


def test_a_target_out_of_range_is_nan_under_vmap():
    trace = trace_of(2, 3, one_of=True)
    losses = torch.vmap(lambda y: iltn.trace_loss(trace, y))(torch.tensor([[0, 3], [0, 2]]))
    assert losses.isnan().tolist() == [True, False]
