"""``Exact`` under PyTorch's transforms and tools."""

import copy
import io
import pickle

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import iltn

RULES = """
    predicate tag(_, one of 4)
    stay [learned soft=0.7]: forall t, a where t + 1 < 5: tag(t, a) -> tag(t + 1, a)
    rare: at most 2 t: tag(t, 0)
"""
CRF = """
    predicate tag(_, one of 4)
    move [soft=cost(a, b)]: forall t, a, b where t + 1 < n: ~(tag(t, a) & tag(t + 1, b))
"""


@pytest.fixture
def exact():
    return iltn.Exact(iltn.parse(RULES))


@pytest.fixture
def logits():
    return torch.randn(3, 5, 4, requires_grad=True)


def everything(dist):
    mode, (answers, log_probs) = dist.mode, dist.topk(2)
    differentiable = dist.log_satisfaction, dist.marginals, dist.entropy(), dist.log_prob(mode)
    return *differentiable, log_probs.movedim(0, -1), mode, answers[1]


def with_gradients(results, inputs):
    loss = sum(result.square().sum() for result in results[:5])
    return results, torch.autograd.grad(loss, inputs)


def test_vmap(exact, logits):
    inputs = [logits, *exact.parameters()]
    mapped = torch.vmap(lambda z: everything(exact(z)))(logits)
    expected = with_gradients(everything(exact(logits)), inputs)
    torch.testing.assert_close(with_gradients(mapped, inputs), expected)
    drawn = torch.vmap(lambda z: exact(z).sample((4,)), randomness="different")(logits)
    assert exact(logits).log_prob(drawn.transpose(0, 1)).isfinite().all()
    with pytest.raises(ValueError, match="cannot return a distribution"):
        torch.vmap(exact)(logits)


def test_vmap_over_costs_and_lengths(logits):
    exact, costs, lengths = (
        iltn.Exact(iltn.parse(CRF)),
        torch.randn(3, 4, 4),
        torch.tensor([5, 2, 3]),
    )

    def total(logits, cost, n):
        return exact(logits, {"cost": cost, "n": n}).log_satisfaction

    each = torch.vmap(torch.func.grad(total, (0, 1)))(logits, costs, lengths)
    together = total(logits, costs.requires_grad_(), lengths).sum()
    torch.testing.assert_close(each, torch.autograd.grad(together, [logits, costs]))


def test_second_and_forward_derivatives(exact, logits):
    exact, logits = exact.double(), logits[:1].detach().double().requires_grad_()

    def total(logits):
        return exact(logits).log_satisfaction.sum()

    assert torch.autograd.gradgradcheck(total, logits, fast_mode=True)
    assert torch.autograd.gradcheck(
        lambda z: exact(z).marginals, logits, check_forward_ad=True, fast_mode=True
    )
    expected = torch.autograd.functional.hessian(total, logits)
    torch.testing.assert_close(torch.func.hessian(total)(logits), expected)


def test_compile_makes_one_graph(exact, logits):
    inputs = [logits, *exact.parameters()]
    compiled = torch.compile(lambda z: everything(exact(z)), backend="aot_eager", fullgraph=True)
    found = with_gradients(compiled(logits), inputs)
    torch.testing.assert_close(found, with_gradients(everything(exact(logits)), inputs))
    torch.testing.assert_close(compiled(logits[:2].detach())[1], found[0][1][:2])


def test_compile_with_given_tensors(logits):
    exact, cost = iltn.Exact(iltn.parse(CRF)), torch.randn(4, 4, requires_grad=True)
    compiled = torch.compile(exact, backend="aot_eager")
    for lengths in ([5, 2, 3], [1, 5, 4]):
        given = {"cost": cost, "n": torch.tensor(lengths)}
        results = [everything(module(logits, given)) for module in (compiled, exact)]
        torch.testing.assert_close(*[with_gradients(one, [logits, cost]) for one in results])


def test_autocast_loses_no_precision(logits):
    exact, halves = iltn.Exact(iltn.parse(CRF)), logits.bfloat16()
    given = {"cost": torch.randn(4, 4), "n": 5}
    with torch.autocast("cpu", torch.bfloat16):
        found = everything(exact(halves, given))
    torch.testing.assert_close(found, everything(exact(halves.float(), given)))


def test_a_first_call_in_inference_mode_does_not_spoil_training(exact, logits):
    with torch.inference_mode():
        expected = everything(exact(logits))
    found = checkpoint(lambda z: everything(exact(z)), logits, use_reentrant=False)
    torch.testing.assert_close(with_gradients(found, [logits])[0], expected)


def test_copies_and_saved_weights(exact, logits):
    with torch.no_grad():
        next(exact.parameters()).add_(1)
    expected, file, loaded = exact(logits).marginals, io.BytesIO(), iltn.Exact(iltn.parse(RULES))
    torch.save(exact.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for other in (loaded, copy.deepcopy(exact), pickle.loads(pickle.dumps(exact))):
        torch.testing.assert_close(other(logits).marginals, expected)


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"static_graph": True}])
@pytest.mark.usefixtures("group_of_one")
def test_distributed_training_reduces_the_gradients_of_costs(exact, logits, options):
    (expected,) = torch.autograd.grad(exact(logits).entropy().sum(), list(exact.parameters()))

    def doubled(_, bucket):
        future = torch.futures.Future()
        future.set_result(2 * bucket.buffer())
        return future

    parallel = torch.nn.parallel.DistributedDataParallel(exact, **options)
    parallel.register_comm_hook(None, doubled)
    for _ in range(3):
        exact.zero_grad()
        parallel(logits).entropy().sum().backward()
        torch.testing.assert_close(next(exact.parameters()).grad, 2 * expected)
