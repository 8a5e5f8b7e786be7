"""A knowledge base is an ordinary module."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn

from iltn.logic import MLP, Classifier, Facts, Godel, Logits, parse
from tests.logic.plain import plain_value

THEORY = """
    domain Person = {ann, bob, cy, di}
    predicate knows(Person, Person)
    symmetric [learned weight=2]: forall x, y in Person where x != y: near(x, y) -> near(y, x)
    known: forall x, y: knows(x, y) -> near(x, y)
    central: exists x in Person: near(x, centre) & kind(x, 1)
    scored [weight=0.5]: forall x in Person where chosen(x): score(x) | kind(x, 0)
    predicate flag(3)
    exactly 1 of {flag(0), flag(1), ~flag(2)}
"""


def theory(seed=0, semantics="product"):
    torch.manual_seed(seed)
    return parse(THEORY, semantics=semantics).ground(
        Person=nn.Embedding(4, 8),
        near=MLP(2, dim=8, hidden=[8]),
        centre=nn.Parameter(torch.randn(8)),
        kind=Classifier(nn.Linear(8, 3)),
        knows=Facts([("ann", "bob"), ("cy", "ann")]),
        chosen=torch.tensor([True, False, True, True]),
        flag=Logits(nn.Parameter(torch.randn(3))),
    )


@pytest.fixture
def scores():
    return torch.rand(5, 4, generator=torch.Generator().manual_seed(0))


def test_every_parameter_is_registered_and_gets_a_gradient(scores):
    kb = theory()
    kb(score=scores).loss.sum().backward()
    assert len(list(kb.parameters())) == 10
    assert all(parameter.grad.abs().sum() > 0 for parameter in kb.parameters())


def test_a_saved_state_loads_with_weights_only(scores):
    kb, other, file = theory(0), theory(1), io.BytesIO()
    assert not torch.equal(kb(score=scores).value, other(score=scores).value)
    torch.save(kb.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(kb(score=scores).value, other(score=scores).value)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda kb: pickle.loads(pickle.dumps(kb))])
def test_a_copy_has_the_same_value_and_its_own_parameters(duplicate, scores):
    kb = theory()
    expected = kb(score=scores).value
    twin = duplicate(kb)
    for parameter in kb.parameters():
        nn.init.zeros_(parameter)
    assert torch.equal(twin(score=scores).value, expected)


@pytest.mark.parametrize(
    ("dtype", "result", "tolerance"),
    [(torch.float64, torch.float64, 1e-6), (torch.bfloat16, torch.float32, 1e-2)],
)
def test_it_moves_to_another_dtype(dtype, result, tolerance, scores):
    kb = theory()
    expected = kb(score=scores).value
    value = kb.to(dtype)(score=scores.to(dtype)).value
    assert value.dtype == result
    torch.testing.assert_close(value.float(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("semantics", ["product", "godel", "log"])
def test_it_runs_on_the_meta_device_which_has_no_data_to_look_at(semantics, scores):
    kb = theory(semantics=semantics).to("meta")
    loss = kb(score=scores.to("meta")).loss
    loss.sum().backward()
    assert (loss.device.type, loss.shape) == ("meta", (5,))
    assert kb.holds(score=scores.to("meta")).shape == (5,)


def test_autocast_does_not_round_the_quantifiers(scores):
    kb, r = parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)"), torch.rand(40, 40)
    expected, full = kb(r=r).value, theory()(score=scores).value
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(kb(r=r).value, expected)
        torch.testing.assert_close(theory()(score=scores).value, full, rtol=0, atol=1e-2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_plan_made_without_gradients_still_trains(mode, scores):
    kb = theory()
    with mode():
        quiet = kb(score=scores).value
    value = kb(score=scores).value
    value.sum().backward()
    assert not quiet.requires_grad
    assert torch.equal(quiet, value)


def test_vmap_gives_what_a_batch_gives(scores):
    kb = theory()
    mapped, batched = torch.vmap(lambda row: kb(score=row))(scores), kb(score=scores)
    torch.testing.assert_close((mapped.value, mapped.axioms), (batched.value, batched.axioms))


def test_functional_call_swaps_the_parameters(scores):
    kb, other = theory(0), theory(1)
    swapped = torch.func.functional_call(kb, other.state_dict(), (), {"score": scores})
    assert torch.equal(swapped.value, other(score=scores).value)


@pytest.mark.parametrize("trained", ["a", "ab"])
def test_a_large_rule_gives_a_zero_gradient_to_a_premise_that_has_none(trained):
    kb = parse("forall x, y, z: a(x, y) -> b(y, z)", semantics=Godel(residuated=True))
    tables = {name: torch.rand(90, 90, requires_grad=name in trained) for name in "ab"}
    kb(**tables).loss.backward()
    assert [bool(tables[name].grad.any()) for name in trained] == [False, True][: len(trained)]


@pytest.mark.parametrize("semantics", ["product", "lukasiewicz", "godel", "log"])
def test_function_transforms_work_on_large_rules(semantics):
    kb = parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)", semantics=semantics)
    tables = torch.rand(2, 82, 82, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    tables = (0.05 + 0.9 * tables).requires_grad_()

    def planned(r):
        return kb(r=r).value

    def plain(r):
        return plain_value(kb, r=r)

    (first,) = torch.autograd.grad(plain(tables).sum(), tables, create_graph=True)
    (second,) = torch.autograd.grad((first[0] * tables[1].detach()).sum(), tables)
    torch.testing.assert_close(torch.vmap(torch.func.grad(planned))(tables), first)
    along = torch.func.jvp(torch.func.grad(planned), (tables[0],), (tables[1],))[1]
    torch.testing.assert_close(along, second[0])


def test_second_derivatives_match_finite_differences(scores):
    kb = theory().double()
    inputs = (scores[:2].double().requires_grad_(),)
    assert torch.autograd.gradgradcheck(lambda score: kb(score=score).value, inputs)


@pytest.mark.parametrize("semantics", ["product", "log"])
def test_it_compiles_to_one_graph_for_changing_shapes_and_p(semantics, scores):
    torch.compiler.reset()
    kb = theory(semantics=semantics)
    compiled = torch.compile(kb, fullgraph=True, backend="eager")
    for batch, p in [(scores, 2), (scores[:3], 3.5)]:
        kb.p = p
        results = [
            (sat.axioms, torch.autograd.grad(sat.loss.sum(), list(kb.parameters())))
            for sat in (compiled(score=batch), kb(score=batch))
        ]
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("semantics", ["product", "lukasiewicz", "godel"])
def test_a_compiled_function_may_wrap_groundings_and_call_twice(semantics):
    torch.compiler.reset()
    kb = parse(
        "forall[p=sharp] x, y, z where x != z: r(x, y) & r(y, z) -> r(x, z)", semantics=semantics
    )

    def loss(logits, sharp):
        small = kb(r=logits[:4, :4].sigmoid(), sharp=2).axioms["rule1"]
        return kb(r=Logits(logits), sharp=sharp).loss + small + kb.holds(r=logits > 0, sharp=2)

    compiled, logits = torch.compile(loss, fullgraph=True, backend="eager"), torch.randn(130, 130)
    for sharp in (2, 3.5):
        torch.testing.assert_close(compiled(logits, sharp), loss(logits, sharp))


def test_importing_loads_no_heavy_module():
    code = (
        "import sys, torch; before = set(sys.modules); import iltn.logic; "
        "print({'hypothesis', 'sympy', 'torch._dynamo'} & (set(sys.modules) - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
