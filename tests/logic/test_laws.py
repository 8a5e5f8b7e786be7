import pytest
import torch

from iltn.logic import Boolean, Godel, Log, Lukasiewicz, Product, Semantics, parse
from iltn.testing import LAWS, check_laws


class Einstein(Semantics):
    def conjoin(self, a, b):
        return a * b / (1 + (1 - a) * (1 - b))


@pytest.mark.parametrize("residuated", [False, True])
@pytest.mark.parametrize("kind", [Product, Lukasiewicz, Godel, Log, Boolean])
def test_every_semantics_obeys_the_laws(kind, residuated):
    check_laws(kind(residuated=residuated), examples=12)


def test_a_users_t_norm_obeys_the_laws():
    check_laws(Einstein(), examples=12)


BROKEN = {
    "commutativity": {"conjoin": lambda self, a, b: a * b * b},
    "associativity": {"conjoin": lambda self, a, b: (a + b) / 2},
    "monotonicity": {"conjoin": lambda self, a, b: (a - b).abs()},
    "identity": {"conjoin": lambda self, a, b: a * b / 2},
    "De Morgan": {"disjoin": lambda self, a, b: a.maximum(b)},
    "residuation": {"residuum": lambda self, a, b: 1 - a + a * b},
    "quantifier duality": {"exists": lambda self, truths, p: truths.amax(-1)},
    "quantifier bounds": {"exists": lambda self, truths, p: truths.sum(-1)},
    "monotonicity in p": {"exists": lambda self, truths, p: truths.mean(-1) / p},
    "agreement with Boolean logic": {"implies": lambda self, a, b: a * b},
    "text round trip": {"conjoin": lambda self, a, b: torch.rand_like(a * b)},
}


@pytest.mark.parametrize("law", LAWS)
def test_each_law_catches_operators_that_break_it(law, monkeypatch):
    from hypothesis import Phase, settings

    # Shrinking the counterexample takes seconds and adds nothing here.
    quick = lambda **options: settings(phases=[Phase.generate], **options)  # noqa: E731
    monkeypatch.setattr("iltn.testing.settings", quick)
    with pytest.raises(AssertionError, match=f"breaks the law of {law}"):
        check_laws(type("Broken", (Product,), BROKEN[law])(), [law])


def test_replaced_operators_switch_off_the_rewrites_that_rest_on_them():
    class Minimum(Product):
        def conjoin(self, a, b):
            return a.minimum(b)

    r = torch.rand(30, 30, generator=torch.Generator().manual_seed(0))
    value = parse("exists x, y, z: r(x, y) & r(y, z)", semantics=Minimum())(r=r).value
    assert value == pytest.approx(r[:, :, None].minimum(r).square().mean().sqrt().item())


def test_a_users_quantifier_gets_the_guards_mask():
    class Median(Product):
        def forall(self, truths, p, mask=None):
            return truths.masked_fill(~mask, torch.nan).nanmedian(-1).values

    kb = parse("forall x where x > 0: a(x)", semantics=Median())
    assert kb(a=torch.tensor([0.0, 0.1, 0.25, 0.9])).value == 0.25


def test_a_trainable_operator_gets_its_gradient_at_a_size_that_is_chunked():
    sharpness = torch.tensor(1.5, requires_grad=True)

    class Powered(Semantics):
        def conjoin(self, a, b):
            return (a * b) ** sharpness

    r = torch.rand(90, 90, generator=torch.Generator().manual_seed(0)) / 2 + 0.25
    value = parse("exists x, y, z: r(x, y) & r(y, z)", semantics=Powered(), p=1)(r=r).value
    expected = ((r[:, :, None] * r) ** sharpness).mean()
    torch.testing.assert_close(*(torch.autograd.grad(v, sharpness) for v in (value, expected)))
