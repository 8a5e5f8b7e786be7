"""The reasoner's step is an ordinary piece of PyTorch."""

import copy
import io
import math
import pickle

import pytest
import torch

import iltn
from tests.reasoner.stages import learned

CAGES = iltn.kb.pack_cages(3, [[("+", 5, [(0, 0), (0, 1)]), ("*", 6, [(1, 1), (2, 1), (2, 2)])]])[0]
FRIENDS = {"f": torch.rand(3, 3, generator=torch.Generator().manual_seed(0))}
MIXED = "forall x, y: f(x, y) & s(x) -> s(y) <-> ~s(0) | s(1)\n few [soft=1]: at most 1 x: s(x)"
CASES = {
    "learned": (lambda: learned(iltn.kb.latin_square(3)), (3, 3, 3), None),
    "learned text": (lambda: learned(iltn.parse(MIXED)), (3,), FRIENDS),
    "grid": (lambda: iltn.Reasoner(iltn.kb.latin_square(3)), (3, 3, 3), None),
    "paper": (lambda: iltn.Reasoner.paper(iltn.kb.latin_square(3)), (3, 3, 3), None),
    "kenken": (lambda: iltn.Reasoner(iltn.kb.kenken(3)), (3, 3, 3), {"cages": CAGES}),
    "labels": (
        lambda: iltn.Reasoner(iltn.kb.clauses([[1, -2], [2, 3]]) + iltn.kb.exactly(2, [range(4)])),
        (4,),
        None,
    ),
    "text": (
        lambda: iltn.Reasoner(iltn.parse("forall x: exists y: r(x, y) & ~r(y, x)")),
        (3, 3),
        None,
    ),
    "facts": (
        lambda: iltn.Reasoner(iltn.parse("forall x, y: f(x, y) & s(x) -> s(y)")),
        (3,),
        FRIENDS,
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    build, shape, given = CASES[request.param]
    return build(), 2 * torch.randn(2, *shape), given


def test_saving_and_copying_keep_what_was_learned(case):
    reasoner, logits, given = case
    fresh = copy.deepcopy(reasoner)
    reasoner.commit.temperature = 0.3
    for parameter in reasoner.parameters():
        parameter.data += 0.1
    expected, file = reasoner.step(logits, given), io.BytesIO()
    torch.save(reasoner.state_dict(), file)
    assert not torch.equal(fresh.step(logits, given), expected)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for other in (fresh, copy.deepcopy(reasoner), pickle.loads(pickle.dumps(reasoner))):
        assert torch.equal(other.step(logits, given), expected)


def test_dtypes_are_kept(case):
    reasoner, logits, given = case
    logits = logits.bfloat16().float()
    expected = reasoner.step(logits, given)
    with torch.autocast("cpu"):
        assert torch.equal(reasoner.step(logits, given), expected)
    torch.testing.assert_close(reasoner.step(logits.bfloat16(), given), expected.bfloat16())
    torch.testing.assert_close(
        reasoner.step(logits.double(), given), expected.double(), atol=1e-3, rtol=1e-3
    )
    for dtype in (torch.float64, torch.bfloat16):
        assert reasoner.to(dtype)(logits.to(dtype), 2, given).logits.dtype == dtype
        assert reasoner.solve(logits.to(dtype), given).solved.all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_first_call_without_gradients_does_not_spoil_later_training(case, mode):
    reasoner, logits, given = case
    with mode():
        quiet = reasoner.step(logits, given)
    after = reasoner.step(logits.requires_grad_(), given)
    torch.testing.assert_close(after, quiet)
    assert torch.autograd.grad(after.exp().square().sum(), logits)[0].any()


def test_vmap_equals_the_batch(case):
    reasoner, logits, given = case
    mapped = torch.vmap(lambda one: reasoner.step(one, given))(logits)
    torch.testing.assert_close(mapped, reasoner.step(logits, given), atol=1e-4, rtol=1e-4)


def test_second_derivatives(case):
    reasoner, logits, given = case
    logits = logits[:1].double().requires_grad_()
    barrier = torch.zeros_like(logits)
    barrier.view(-1)[0] = -math.inf

    def beliefs(z):
        return reasoner.step(z + barrier, given).sigmoid()

    assert torch.autograd.gradcheck(beliefs, logits, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(beliefs, logits, fast_mode=True)


def test_a_step_compiles_as_one_graph(case):
    reasoner, logits, given = case
    torch.compiler.reset()
    problem = reasoner.ground(logits, given) if given else None
    logits.requires_grad_()
    compiled = torch.compile(reasoner.step, fullgraph=True, backend="aot_eager")(logits, problem)
    eager = reasoner.step(logits, given)
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out.sigmoid().sum(), logits)[0] for out in (compiled, eager))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_forward_never_reads_a_value_on_the_host():
    reasoner = iltn.Reasoner(iltn.kb.sudoku(4, "hard")).to("meta")
    logits = torch.zeros(2, 4, 4, 4, device="meta", requires_grad=True)
    reasoner(logits, steps=2).logits.sum().backward()
    assert logits.grad.shape == logits.shape


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu(case):
    reasoner, logits, given = case
    expected, answer = reasoner.step(logits, given), reasoner.solve(logits, given).assignment
    given = given and {name: tensor.cuda() for name, tensor in given.items()}
    reasoner.cuda()
    torch.testing.assert_close(
        reasoner.step(logits.cuda(), given).cpu(), expected, atol=1e-3, rtol=1e-3
    )
    assert torch.equal(reasoner.solve(logits.cuda(), given).assignment.cpu(), answer)
