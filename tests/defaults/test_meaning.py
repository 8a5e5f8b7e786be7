"""Rule text means what it looks like, and a semantics is its operators and nothing else."""

import pytest
import torch

import iltn

SEMANTICS = [iltn.Product, iltn.Log, iltn.Godel, iltn.Lukasiewicz, iltn.Boolean]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("a <- b", "b -> a"),
        ("a<-b", "b -> a"),
        ("a ← b", "b -> a"),
        ("a | b <- c & ~d", "c & ~d -> a | b"),
        ("~a <- (b)", "b -> ~a"),
        ("a <-\n  b", "b -> a"),
        ("(a <- b) <-> c", "(b -> a) <-> c"),
        ("forall x: p(x) <- exists y: r(x, y)", "forall x: (exists y: r(x, y)) -> p(x)"),
        ("forall x: p(x) <- x > 2", "forall x: x > 2 -> p(x)"),
        ("forall x: p(x) <- f(x) <-1", "forall x: f(x) < -1 -> p(x)"),
        ("forall x: f(x) > 1 <- p(x)", "forall x: p(x) -> f(x) > 1"),
        ("forall x: f(x) <-1", "forall x: f(x) < (-1)"),
        ("forall x: f(x) < -g(x)", "forall x: f(x) < (-g(x))"),
        ("forall x, y where x <-y + 3: p(x)", "forall x, y where x < (-y) + 3: p(x)"),
    ],
)
def test_a_left_arrow_between_formulas_is_an_implication(text, meaning):
    kb = iltn.parse(text)
    assert kb.rules == iltn.parse(meaning).rules == iltn.parse(str(kb)).rules


def test_arrows_that_meet_need_parentheses():
    with pytest.raises(iltn.ParseError, match="parentheses"):
        iltn.parse("a <- b -> c")


def theory(semantics):
    """Enough rules to take each shortcut: einsums, tables of clauses, and plug-ins."""
    clauses = "\n".join(f"label({i}) | ~label({i + 1})" for i in range(20))
    text = f"forall x, y, z: r(x, y) & r(y, z) -> r(x, z)\nforall x: exists y: ~r(x, y)\n{clauses}"
    kb = iltn.parse(text) + iltn.kb.clauses([[1, -2, 3]]) + iltn.kb.exactly(2, [range(5)])
    return (kb + iltn.kb.sudoku(4)).with_semantics(semantics)


@pytest.fixture
def world():
    shapes = {"r": (40, 40), "label": (21,), "value": (4, 4, 4)}
    return {name: iltn.Logits(torch.randn(2, *shape)) for name, shape in shapes.items()}


@pytest.mark.parametrize("base", SEMANTICS)
@pytest.mark.parametrize("name", ["Mine", "Product", "Log"])
def test_an_empty_subclass_changes_nothing_whatever_its_name(base, name, world):
    ours, theirs = theory(base()), theory(type(name, (base,), {})())
    torch.testing.assert_close(theirs(**world).losses, ours(**world).losses, atol=0, rtol=0)


@pytest.mark.parametrize("base", SEMANTICS[:4])
def test_the_layer_does_not_notice_an_empty_subclass(base):
    kb, logits = iltn.kb.latin_square(3), torch.randn(2, 3, 3, 3)
    ours, theirs = (
        iltn.Reasoner(kb.with_semantics(kind()), refine=iltn.GradientRefine()).step(logits)
        for kind in (base, type("Mine", (base,), {}))
    )
    assert torch.equal(ours, theirs)


def test_an_overridden_quantifier_changes_only_the_rules_that_use_it(world):
    class Strict(iltn.Product):
        def exists(self, values, p, *others, **options):
            return super().exists(values, torch.inf, *others, **options)

    ours, theirs = (theory(semantics)(**world).axioms for semantics in (iltn.Product(), Strict()))
    assert (theirs.pop("rule2") > ours.pop("rule2")).all()
    torch.testing.assert_close(theirs, ours)


@pytest.mark.parametrize("base", [iltn.Product, iltn.Godel, iltn.Lukasiewicz])
def test_an_overridden_conjunction_is_used_even_in_large_rules(base):
    class Einstein(base):
        def conjoin(self, a, b):
            return a * b / (1 + (1 - a) * (1 - b))

    r, conjoin = torch.rand(50, 50), Einstein().conjoin
    kb = iltn.parse("exists x, y, z: r(x, y) & r(y, z) & r(x, z)", semantics=Einstein(), p=1)
    expected = conjoin(conjoin(r[:, :, None], r[None]), r[:, None]).mean()
    torch.testing.assert_close(kb(r=r).value, expected)
