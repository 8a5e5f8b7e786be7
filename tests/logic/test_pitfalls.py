"""Inputs on which differentiable-logic libraries are known to go wrong."""

import functools
import math
import operator

import pytest
import torch

from iltn.logic import (
    And,
    Classifier,
    Domain,
    Facts,
    GroundingError,
    KnowledgeBase,
    Logits,
    LogProbs,
    ParseError,
    Predicate,
    Product,
    Variable,
    forall,
    parse,
)

FUZZY = ["product", "lukasiewicz", "godel", "log"]


def value_and_derivatives(kb, truths, name="a", **others):
    """Fails, through anomaly detection, on any NaN in the first or second backward pass."""
    truths = torch.as_tensor(truths).requires_grad_()
    with torch.autograd.set_detect_anomaly(True):
        value = kb(**{name: truths}, **others).value
        (first,) = torch.autograd.grad(
            value.sum() + 0 * truths.nan_to_num().pow(3).sum(), truths, create_graph=True
        )
        (second,) = torch.autograd.grad(first.sum(), truths)
    assert first.isfinite().all()
    assert second.isfinite().all()
    return value.item(), first.detach()


@pytest.mark.parametrize(
    ("text", "truths", "expected"),
    [
        ("exists[p=100] x: a(x)", [0.1, 0.2, 0.3], 0.296722),
        ("forall[p=1000] x: a(x)", [0.9, 0.8, 0.7], 0.700329),
        ("exists[p=inf] x: a(x)", [0.2, 0.8], 0.8),
    ],
)
def test_large_exponents_neither_underflow_nor_lose_the_gradient(text, truths, expected):
    value, gradient = value_and_derivatives(parse(text), truths)
    assert value == pytest.approx(expected, abs=1e-6)
    assert gradient[-1] > 0.9


@pytest.mark.parametrize("p", [2, 8, 100])
def test_an_einsum_of_small_truths_does_not_underflow(p):
    kb = parse("exists x, y, z: r(x, y) & r(y, z)", p=p)
    assert kb(r=torch.full((30, 30), 1e-12)).value.item() == pytest.approx(1e-24, rel=1e-4, abs=0)


def test_without_the_host_only_a_number_off_its_scale_becomes_nan():
    kb, inf, nan = parse("a"), math.inf, math.nan
    kb.host_sync = False
    truths = torch.tensor([0, 1 + 2e-7, -1e-7, 1.1, -0.1, inf, -inf, nan])
    logs = torch.tensor([-inf, 2e-7, 0.1, inf, nan])
    found = torch.cat([kb(a=truths).value, kb(a=LogProbs(logs)).value])
    expected = torch.tensor([0, 1, 0, *[nan] * 5, 0, 1, *[nan] * 3])
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_a_power_that_only_just_fits_in_a_float_has_a_finite_gradient():
    truths = torch.tensor([-5.8, -1.0]).exp().requires_grad_()
    parse("forall x: a(x)", semantics="log", p=50)(a=truths).loss.backward()
    assert truths.grad.isfinite().all()


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 100, math.inf])
@pytest.mark.parametrize("semantics", FUZZY)
def test_certain_truths_stay_exact_with_finite_derivatives(semantics, p):
    for quantifier in ("forall", "exists"):
        for truth in (0.0, 1.0):
            for body, shape in {"x: a(x)": [7], "x, y, z: a(x, y) & a(y, z)": [21, 21]}.items():
                kb = parse(f"{quantifier} {body}", semantics=semantics, p=p)
                assert value_and_derivatives(kb, torch.full(shape, truth))[0] == truth


@pytest.mark.parametrize("p", [0, -1, 0.5, math.nan])
def test_an_exponent_below_one_is_refused(p):
    with pytest.raises(ValueError, match="p must be a number from 1 to inf"):
        parse("exists x: a(x)", p=p)
    with pytest.raises(ValueError, match="p must be a number from 1 to inf"):
        parse("exists[p=sharp] x: a(x)")(a=torch.ones(2), sharp=p)


def test_goguen_false_implies_false():
    kb = parse("a(0) -> a(1)", semantics=Product(residuated=True))
    assert value_and_derivatives(kb, [0.0, 0.0])[0] == 1


def test_two_hundred_halves_keep_their_value_and_equal_gradients_in_log_space():
    halves = torch.full((200,), 0.5, requires_grad=True)
    loss = KnowledgeBase(And([Predicate("a")(i) for i in range(200)]), semantics="log")(
        a=halves
    ).loss
    assert loss.item() == pytest.approx(138.63, abs=0.005)
    assert torch.autograd.grad(loss, halves)[0].tolist() == [-2.0] * 200


def test_log_space_keeps_what_even_float64_would_lose():
    logs = torch.full((24, 24), -3000.0).fill_diagonal_(0)
    kb = parse("exists x, y, z: a(x, y) & b(y, z) & c(x, z)", semantics="log")
    loss = kb(a=LogProbs(logs), b=LogProbs(logs), c=LogProbs(-3000 - logs)).loss
    table = logs[:, :, None] + logs + (-3000 - logs)[:, None]
    assert loss.item() == pytest.approx(math.log(24**3) - table.logsumexp((0, 1, 2)).item())


def test_denying_a_nearly_certain_class_has_a_finite_loss_and_a_gradient():
    logits = torch.tensor([[60.0, 0.0]], requires_grad=True)
    loss = parse("forall x: ~a(x, 0)", semantics="log")(a=Classifier(logits)).loss
    assert loss == 60
    assert torch.autograd.grad(loss, logits)[0].tolist() == [[1, -1]]


@pytest.mark.parametrize("semantics", FUZZY)
@pytest.mark.parametrize(("quantifier", "expected"), [("forall", 1), ("exists", 0)])
def test_quantifying_over_nothing(semantics, quantifier, expected):
    for binder, truths in [
        ("x", torch.zeros(0)),
        ("x, y in Nobody", torch.zeros(0)),
        ("x where x > 5", torch.rand(3)),
        ("x where ~(a(x) | ~a(x))", torch.rand(3)),
        ("x where ~(a(x) | ~a(x))", torch.rand(20_000)),
    ]:
        kb = parse(f"{quantifier} {binder}: a(x)", semantics=semantics)
        assert value_and_derivatives(kb, truths)[0] == expected


@pytest.mark.parametrize("host_sync", [True, False])
def test_a_predicate_may_be_undefined_where_the_guard_is_false(host_sync):
    kb = parse("forall x where known(x): a(x)", p=1)
    kb.host_sync = host_sync
    known = torch.tensor([True, False, True])
    value, gradient = value_and_derivatives(kb, [0.25, math.nan, 0.75], known=known)
    assert (value, gradient.tolist()) == (0.5, [0.5, 0, 0.5])

    scale = torch.tensor(1.0, requires_grad=True)
    rows = torch.tensor([0.25, -1.0, 0.25])
    value = kb(x=rows, known=known, a=lambda x: (scale * x).sqrt()).value
    assert (value.item(), torch.autograd.grad(value, scale)[0].item()) == (0.5, 0.25)


def test_a_position_may_be_out_of_range_where_the_guard_is_false():
    kb = parse("forall x where x + 1 < 3: a(x) -> a(x + 1)", p=1)
    assert kb(a=torch.tensor([1.0, 1.0, 0.0])).value == 0.5


@pytest.mark.parametrize(
    "text",
    ["forall[p=inf] x: a(x)", "exists[p=inf] x: a(x)", " & ".join(f"a({i})" for i in range(10))],
)
def test_tied_truths_share_the_gradient_of_a_minimum(text):
    _, gradient = value_and_derivatives(parse(text, semantics="godel"), torch.full((10,), 0.5))
    assert gradient.tolist() == pytest.approx([0.1] * 10)


def test_one_false_in_a_million_fails_the_check_by_name():
    kb, truths = parse("forall x: a(x)"), torch.ones(1_000_000)
    truths[123_456] = 0
    report = kb.check(a=truths)
    assert kb(a=truths).value.item() == pytest.approx(0.999)
    assert report.ok is False
    assert "x=123456" in str(report)


def test_bfloat16_logits_keep_a_gradient_and_are_reduced_in_float32():
    logit = torch.tensor([7.0], dtype=torch.bfloat16, requires_grad=True)
    sat = parse("forall x: a(x)")(a=Logits(logit))
    assert sat.value.item() == pytest.approx(1 / (1 + math.exp(-7)))
    assert torch.autograd.grad(sat.loss, logit)[0] < 0
    assert parse("exists x: a(x)", p=1)(a=torch.ones(5000, dtype=torch.bfloat16)).value == 1


def test_float64_is_kept():
    sat = parse("forall x: a(x) & x = x")(a=torch.tensor([1 - 1e-12], dtype=torch.float64))
    assert sat.loss.dtype == torch.float64
    assert sat.loss.item() == pytest.approx(1e-12, rel=1e-3, abs=0)


def test_a_truth_that_rounding_has_pushed_past_one_is_accepted():
    assert value_and_derivatives(parse("forall[p=2.5] x: a(x)"), [1 + 2e-7, 1.0])[0] == 1


@pytest.mark.parametrize("bad", [8.4, -0.5, math.nan, math.inf])
def test_a_bad_truth_is_refused_by_name(bad):
    kb, good = parse("one: forall x: a(x)\ntwo: forall x: b(x)"), torch.ones(2)
    with pytest.raises(GroundingError, match=r"b gives .*logits"):
        kb(a=good, b=torch.tensor([0.5, bad]))
    with pytest.raises(GroundingError, match=r"rule 'two': b gives .*logits"):
        kb.check(a=good, b=lambda x: torch.tensor([0.5, bad]), x=2)
    kb.host_sync = False
    assert kb(a=good, b=torch.tensor([0.5, bad])).value.isnan()


@pytest.mark.parametrize("semantics", FUZZY)
def test_a_subformula_used_twice_changes_nothing(semantics):
    x, a = Variable("x"), Predicate("a")
    shared = a(x) | ~a(x)
    truths = torch.tensor([0.25, 0.5], requires_grad=True)
    twice = KnowledgeBase([forall(x, shared), forall(x, shared & shared)], semantics=semantics)
    sat = twice(a=truths)
    sat.loss.backward()
    assert (truths.tolist(), truths._version) == ([0.25, 0.5], 0)
    assert (
        sat.axioms["rule1"] == parse("forall x: a(x) | ~a(x)", semantics=semantics)(a=truths).value
    )


def test_pairing_is_local_to_its_quantifier_even_after_an_error():
    kb = parse(
        """
        paired: forall (x, y): r(x, y)
        crossed: forall x, y: r(x, y)
        nested: forall (x, y): (forall (z, w): r(z, w)) & r(x, y)
        """,
        p=1,
    )
    with pytest.raises(GroundingError, match="x has 2, y has 3"):
        kb(r=torch.ones(2, 3))
    assert kb(r=torch.eye(2)).axioms == {"paired": 1, "crossed": 0.5, "nested": 1}


def test_two_variables_of_one_name_over_different_domains_are_refused():
    person, city = Variable("x", Domain("Person", 3)), Variable("x", Domain("City", 3))
    with pytest.raises(ValueError, match="two variables are called x, over Person and City"):
        KnowledgeBase(forall(person, Predicate("lives")(person, city)))


def test_and_binds_tighter_than_or():
    assert parse("a or b and c")(a=1.0, b=0.0, c=0.0).value == 1


def test_numbers_in_a_guard_compare_as_numbers():
    kb = parse("exists x where age(x) > 10: a(x)")
    assert kb(age=torch.tensor([2, 11]), a=torch.tensor([1.0, 0.25])).value == 0.25


def test_a_formula_is_no_python_boolean():
    a, x = Predicate("a")(), Variable("x")
    for misuse in (lambda: bool(a), lambda: a and a, lambda: not a, lambda: 0 < x < 3):
        with pytest.raises(TypeError, match="write &"):
            misuse()


def test_an_output_with_the_right_count_but_the_wrong_shape_is_refused():
    with pytest.raises(GroundingError, match=r"a must return shape \[6\], got \[2, 3\]"):
        parse("forall x: a(x)")(x=torch.rand(6, 4), a=lambda x: torch.ones(2, 3))


@pytest.mark.parametrize("semantics", FUZZY)
def test_each_sample_gets_the_value_and_gradient_that_it_would_get_alone(semantics):
    kb = parse("forall x: exists y where r(y, x): r(x, y)\nforall x: r(x, x)", semantics=semantics)
    batch = torch.rand(2, 3, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    values = kb(r=batch).value
    (gradients,) = torch.autograd.grad(values.sum(), batch)
    assert values.shape == (2, 3)
    for sample in [(0, 0), (1, 2)]:
        value, gradient = value_and_derivatives(kb, batch[sample].detach(), "r")
        assert values[sample].item() == pytest.approx(value)
        torch.testing.assert_close(gradients[sample], gradient)


def test_facts_are_a_closed_world():
    kb = parse("domain Person = {ann, bob}\npredicate knows(Person, Person)")
    table = kb.query("knows(x, y)", knows=Facts([("ann", "bob")]))
    assert table.values.tolist() == [[0, 1], [0, 0]]


def test_a_formula_thirty_thousand_deep_is_refused_by_name():
    deep = functools.reduce(lambda formula, _: ~formula, range(30_000), Predicate("a")())
    with pytest.raises(ValueError, match="rule 'deep': the formula is nested more than 100 deep"):
        KnowledgeBase({"deep": deep})
    for text in [
        "~" * 30_000 + "a",
        "(" * 30_000,
        "a -> " * 30_000 + "a",
        "a(" + "1 + " * 30_000 + "1)",
    ]:
        with pytest.raises(ParseError, match="nested more than 100 deep"):
            parse(text)


def test_a_formula_that_doubles_sixty_times_is_refused():
    doubled = functools.reduce(lambda formula, _: formula >> formula, range(60), Predicate("a")())
    with pytest.raises(ValueError, match="more than 1,000,000 parts"):
        KnowledgeBase(doubled)


def test_long_chains_and_the_deepest_allowed_nesting_work():
    a = Predicate("a")
    chain = functools.reduce(operator.and_, [a(i % 2) for i in range(3000)])
    assert KnowledgeBase(chain, semantics="godel")(a=torch.tensor([0.5, 1.0])).value == 0.5
    kb = parse("a <-> " * 98 + "a")
    assert kb(a=1.0).value == 1
    assert not kb.check(a=0.0).ok
    assert parse(str(kb)).rules == kb.rules
