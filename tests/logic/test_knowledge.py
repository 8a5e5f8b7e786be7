import math

import pytest
import torch
from torch import nn

from iltn.logic import (
    MLP,
    Classifier,
    Counts,
    Facts,
    GroundingError,
    KnowledgeBase,
    LearnedWeight,
    Logits,
    LogProbs,
    Predicate,
    Signature,
    Similarity,
    Variable,
    networks,
    parse,
)

TRANSITIVE = "transitive: forall x, y, z: r(x, y) & r(y, z) -> r(x, z)"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Counting(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.rows = network, []

    def forward(self, *inputs):
        self.rows.append(len(inputs[0]))
        return self.network(torch.cat(inputs, 1))


@pytest.mark.parametrize("semantics", ["product", "log", "boolean"])
def test_truths_logits_and_log_probabilities_agree(semantics):
    kb, logits = parse("forall x: a(x, 0) -> a(x, 1)", semantics=semantics), torch.randn(6, 5, 2)
    expected = kb(a=logits.sigmoid()).value
    for grounding in (Logits(logits), LogProbs(logits.sigmoid().log()), logits.sigmoid().numpy()):
        torch.testing.assert_close(kb(a=grounding).value, expected)
    one_of = kb + parse("predicate a(_, one of 2)")
    torch.testing.assert_close(one_of(a=Logits(logits)).value, kb(a=logits.softmax(-1)).value)


def test_a_classifier_is_called_once_for_each_input():
    network, images = Counting(nn.Linear(4, 3)), torch.randn(8, 4)
    labels = torch.randint(3, (8,))
    kb = parse(
        """
        supervised: forall (x, y): label(x, y)
        some: forall x: exists c: label(x, c)
        forall x: label(x, 0) -> ~label(x, 1)
        forall x: label(x, 2) -> ~label(x, 0)
        """,
        p=1,
    ).ground(label=Classifier(network))
    axioms = kb(x=images, y=labels).axioms
    assert network.rows == [8]
    torch.testing.assert_close(
        axioms["supervised"], network(images).softmax(1)[range(8), labels].mean()
    )
    assert axioms["some"].item() == pytest.approx(1 / 3)


def test_a_guard_does_not_make_a_network_see_an_input_twice():
    network, x, y = Counting(nn.Linear(4, 10)), torch.randn(6, 4), torch.randn(6, 4)
    sums = torch.tensor([0, 3, 9, 9, 12, 18], dtype=torch.uint8)
    kb = parse("forall (x, y, n): exists a, b where a + b = n: digit(x, a) & digit(y, b)", p=1)
    value = kb(x=x, y=y, n=sums, digit=Classifier(network)).value
    assert network.rows == [6, 6]
    joint = network(x).softmax(1)[:, :, None] * network(y).softmax(1)[:, None]
    totals = torch.arange(10)[:, None] + torch.arange(10)
    torch.testing.assert_close(
        value, sum(j[totals == n].mean() for j, n in zip(joint, sums, strict=True)) / 6
    )


def test_a_predicate_is_called_once_for_both_orders_and_only_on_guarded_tuples():
    network, rows = Counting(nn.Linear(4, 1)), torch.randn(50, 2)
    parse("forall x, y in P: r(x, y) -> r(y, x)")(P=rows, r=Logits(network))
    parse("forall x, y in P where e(x, y): r(x, y)")(P=rows, r=Logits(network), e=torch.eye(50))
    assert network.rows == [2500, 50]


def test_the_ready_mlp_is_a_perceptron_on_the_concatenation():
    network, people = MLP(2), nn.Embedding(4, 64)
    kb = parse("domain P = {a, b, c, d}\npredicate r(P, P)").ground(P=people, r=network)
    pairs = people(torch.cartesian_prod(torch.arange(4), torch.arange(4))).view(4, 4, 128)
    expected = network.rest[0](nn.functional.elu(network.first(pairs))).sigmoid()[..., 0]
    torch.testing.assert_close(kb.query("r(x, y)").values, expected)
    torch.testing.assert_close(kb.query("r(c, 1)").values, expected[2, 1])
    assert kb.query("r(x, y) & x = y").values.count_nonzero() == 4
    triples = (kb + parse("forall (h, t): r(h, t)", p=1))(h=[0, 3], t=[1, 1])
    torch.testing.assert_close(triples.value, expected[[0, 3], 1].mean())


def test_functions_and_fuzzy_equality_do_regression():
    x, line = torch.randn(5, 3), nn.Linear(3, 1)
    kb = parse("forall (x, y): close(f(x), y)", p=1).ground(f=line, close=Similarity(2))
    assert kb(x=x, y=line(x)[:, 0].detach() + 0.5).value.item() == pytest.approx(math.exp(-1))
    kb(x=x, y=line(x).detach()).loss.backward()
    assert line.weight.grad.isfinite().all()


def test_a_constant_may_differ_from_sample_to_sample():
    truths = torch.rand(3, 4)
    assert torch.equal(
        parse("a(c)")(a=truths, c=torch.tensor([2, 0, 3])).value, truths[range(3), [2, 0, 3]]
    )


def test_sparse_premises_cost_what_they_list():
    size = 1_000_000
    kb = parse("forall x, y, z: parent(x, y) & parent(y, z) -> old(x)", p=1)
    parent = Facts([(0, 1), (1, 2), (1, 3), (7, 8)], shape=(size, size))
    old = torch.full((size,), 0.25, dtype=torch.float64)
    assert kb(parent=parent, old=old).loss.item() == pytest.approx(1.5 / size**3, abs=0)
    assert kb.check(parent=parent, old=old)["rule1"].violations == 2


def test_a_guard_of_equalities_costs_what_it_selects():
    kb = parse("forall x, y, z where y = x + 1 & z = 2 * y: a(x) & a(y) -> a(z)", p=1)
    a = torch.rand(200_000)
    x = torch.arange(99_999)
    torch.testing.assert_close(kb(a=a).loss, (a[x] * a[x + 1] * (1 - a[2 * x + 2])).mean())


def test_p_can_change_during_training():
    kb, a = parse("one: exists x: a(x)\ntwo: exists[p=sharp] x: a(x)"), torch.tensor([0.0, 1.0])
    for kb.p, sharp in [(1, 2), (2, 1), (1, math.inf)]:
        values = [value.item() for value in kb(a=a, sharp=sharp).axioms.values()]
        assert values == pytest.approx([0.5 ** (1 / kb.p), 0.5 ** (1 / sharp)])


def test_weights_give_a_weighted_mean_of_the_errors():
    a, b, c = (Predicate(name)() for name in "abc")
    weight = LearnedWeight(3)
    kb = KnowledgeBase({"a": a, "b": b, "c": c}, weights={"a": weight, "c": 0})
    loss = kb(a=0.5, b=0.75, c=0.0).loss
    loss.backward()
    assert loss.item() == pytest.approx(math.sqrt((3 * 0.25 + 0.0625) / 4))
    assert weight.log_weight.grad > 0
    assert not kb.holds(a=1, b=1, c=0)


def test_a_knowledge_base_with_no_rules_is_true():
    for semantics in ("product", "log", "boolean"):
        assert KnowledgeBase(semantics=semantics)().value == 1
    assert KnowledgeBase().check().ok


def test_adding_keeps_every_rule_and_shares_groundings():
    first = parse("r [weight=2]: forall x: a(x)").ground(a=Logits(nn.Parameter(torch.zeros(2))))
    both = sum([first, parse("r [weight=3]: a(0)\nr_2: a(1)", semantics="godel"), first])
    assert list(both.rules) == ["r", "r_3", "r_2", "r_4"]
    assert dict(both.weights) == {"r": 2, "r_3": 3, "r_4": 2}
    assert both.semantics.name == "godel"
    assert [*map(id, both.with_semantics("log").parameters())] == [*map(id, first.parameters())]
    assert (list(first.rules), first.semantics.name) == (["r"], "product")


def test_adding_refuses_what_cannot_be_reconciled():
    with pytest.raises(ValueError, match="semantics Product"):
        parse("a", semantics="product") + parse("a", semantics="godel")
    with pytest.raises(ValueError, match=r"p 2\.0 and 3\.0"):
        parse("a", p=2) + parse("a", p=3)
    with pytest.raises(ValueError, match="different groundings of a"):
        parse("a").ground(a=torch.rand(())) + parse("a").ground(a=torch.rand(()))


def test_plug_ins_over_different_variables_combine_with_text():
    def clause(size, *literals):
        return KnowledgeBase(Counts(Signature("v", (size,), extensible=True), [literals], 1))

    kb = clause(2, 1, 2) + clause(3, -3) + parse("v(0) -> v(2)")
    atoms = torch.tensor([[[0, 1, 0], [1, 1, 0]], [[0, 0, 0], [0, 1, 1]]], dtype=torch.bool)
    assert kb.holds(v=atoms).tolist() == [[True, False], [False, False]]
    assert kb.open_predicates["v"].shape == (3,)
    for semantics in ("product", "log"):
        axioms = kb.with_semantics(semantics)(v=torch.full((3,), 0.5)).axioms
        assert [value.item() for value in axioms.values()] == pytest.approx([0.75, 0.5, 0.75])
    with pytest.raises(GroundingError, match=r"v must have shape \[\.\.\., 3 or more\], got \[2\]"):
        kb(v=torch.ones(2))


@pytest.mark.parametrize("name", ["training", "values", "type", "self", "a.b"])
def test_a_symbol_may_have_any_name(name):
    assert parse(f'"{name}"').ground(**{name: torch.tensor(0.25)})().value == 0.25


def test_a_repeated_query_follows_its_groundings_and_exponent():
    kb = parse("forall x, y: r(x, y)")
    text = "exists y: r(x, (y + 1) % 3) & r(x, y)"
    with torch.inference_mode():
        kb.query(text, r=torch.rand(2, 3))
    for rows, kb.p in [(2, 2), (2, 2), (5, 2), (5, 3)]:
        r = torch.rand(rows, 3, requires_grad=True)
        found = kb.query(text, r=r).values
        expected = (r.roll(-1, 1) * r).pow(kb.p).mean(1) ** (1 / kb.p)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*[torch.autograd.grad(v.sum(), r) for v in (found, expected)])


@pytest.mark.parametrize("semantics", ["product", "log"])
@pytest.mark.parametrize("p", [1, 1.5, 2, 6])
def test_the_loss_is_the_mean_of_the_losses_of_the_rules(semantics, p):
    kb = parse("forall x: a(x) -> b(x); forall x: ~b(x); forall x: a(x)", semantics=semantics, p=p)
    truths = torch.rand(2, 4, 5, dtype=torch.float64, requires_grad=True)
    sat = kb(a=truths[0], b=truths[1])
    expected = torch.stack(list(sat.losses.values())).pow(p).mean(0) ** (1 / p)
    torch.testing.assert_close(sat.loss, expected)
    gradients = [
        torch.autograd.grad(v.sum(), truths, retain_graph=True) for v in (sat.loss, expected)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("symbol", ["&", "|"])
def test_godel_ties_share_the_gradient_in_large_tables_too(symbol):
    a, b = (torch.randint(3, (5000,)).div(2).requires_grad_() for _ in range(2))
    found = KnowledgeBase(semantics="godel").query(f"a(x) {symbol} b(x)", a=a, b=b).values
    expected = torch.minimum(a, b) if symbol == "&" else torch.maximum(a, b)
    assert torch.equal(found, expected)
    torch.testing.assert_close(*[torch.autograd.grad(v.sum(), [a, b]) for v in (found, expected)])


def test_the_ready_mlp_gives_the_same_in_slices(monkeypatch):
    network, rows = MLP(3, dim=4, classes=2), torch.randn(7, 4, requires_grad=True)
    arguments = rows[:, None, None], rows[None, :5, None], rows[:, None, None].expand(7, 1, 3, 4)
    whole = network(*arguments)
    monkeypatch.setattr(networks, "_CACHED_ENTRIES", 1)
    sliced = network(*arguments)
    torch.testing.assert_close(sliced, whole)
    gradients = [torch.autograd.grad(v.square().sum(), rows) for v in (sliced, whole)]
    torch.testing.assert_close(*gradients)


def test_an_open_formula_is_queried_and_not_stored():
    x, a = Variable("x"), Predicate("a")
    table = KnowledgeBase().query(~a(x), a=torch.tensor([0.25, 1.0]))
    assert (table.variables, table.values.tolist()) == (("x",), [0.75, 0])
    with pytest.raises(ValueError, match="no quantifier binds x"):
        KnowledgeBase(a(x))


def test_explain_shows_the_plan_and_its_largest_tensor():
    r = torch.zeros(()).expand(2000, 2000)
    plans = [parse(TRANSITIVE, semantics=s).explain(r=r) for s in ("product", "lukasiewicz")]
    assert "einsum" in plans[0]
    assert "chunks" in plans[1]
    assert all("largest tensor: 4,000,000 entries, in rule transitive" in plan for plan in plans)


def test_many_rules_of_one_form_take_a_few_steps():
    kb = parse("\n".join(f"forall x: a{i}(x) -> a{i // 2}(x)" for i in range(500)))
    assert len(kb.explain(**dict.fromkeys(kb.open_predicates, torch.rand(8))).splitlines()) < 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("big: forall x, y, z, w: r(x, y) & r(y, z) & r(z, w) -> r(x, w)", "it runs through"),
        ("big: forall x, y, z: net(x, y, z) & r(x, y) & r(y, z)", "it needs a tensor"),
    ],
)
def test_a_rule_that_is_too_large_is_refused_by_name(text, message):
    kb = parse(text, semantics="godel")
    with pytest.raises(ValueError, match=f"rule 'big': {message}"):
        kb(r=torch.zeros(()).expand(1000, 1000), **({"net": max} if "net" in text else {}))


ONES = torch.ones(3)


@pytest.mark.parametrize(
    ("text", "groundings", "message"),
    [
        (
            "contagious: forall x, y: friends(x, y) & smokes(x) -> smokes(y)",
            {"friends": torch.ones(10, 10), "smokes": torch.ones(12)},
            "rule 'contagious': smokes has 12 entries along x, but friends has 10",
        ),
        ("smokes(0)", {"smoke": ONES}, "did you mean 'smokes'"),
        ("smokes(0) & smoks(1)", {"smokes": ONES}, "smoks has no grounding; did you mean 'smokes'"),
        ("domain P = {anna}\na(ana)", {"a": ONES}, "did you mean 'anna'"),
        ("a(x)", {"a": ONES}, "no quantifier binds it"),
        (
            "a(0)\nlast: a(3)",
            {"a": ONES},
            "rule 'last': argument 1 of a is 3, but it must be from 0 to 2",
        ),
        ("forall x: a(x) -> a(x - 1)", {"a": ONES}, "x - 1, as an argument of a, is -1"),
        ("forall x: a(x)", {"a": ONES, "x": [0, 5]}, "x, as an argument of a, is 5"),
        ("a(0.5)", {"a": ONES}, "must be one whole number"),
        ("r(0, 0)", {"r": ONES}, "r must have shape [..., n, n], got [3]"),
        ("a & b", {"a": ONES, "b": torch.ones(2)}, "a has [3], b has [2]"),
        ("forall x: a(x)", {"a": torch.sigmoid}, "nothing says what x ranges over"),
        ("forall x: a(x)", {"a": "yes"}, "a must be a tensor"),
        ("forall x: a(x)", {"a": nn.Linear(1, 3), "x": ONES[:, None]}, "iltn.Classifier"),
        (
            "forall x: a(x, 3)",
            {"a": Classifier(nn.Linear(1, 3)), "x": ONES[:, None]},
            "the class of a is 3",
        ),
        ("forall x: e(x) -> a(x)", {"a": ONES, "e": Facts([3])}, "a fact of e is 3"),
        ("domain P = {anna}\ne(0)", {"e": Facts(["ana"])}, "did you mean 'anna'"),
        ("e(0)", {"e": Facts([(0, 1)])}, "its facts have 2"),
        (
            "domain A = 3\ndomain B = 3\npredicate a(A)\nforall x in B: a(x)",
            {"a": ONES},
            "x is in B, but argument 1 of a is in A",
        ),
    ],
)
def test_a_grounding_that_does_not_fit_is_refused_with_its_cause(text, groundings, message):
    with pytest.raises(GroundingError) as caught:
        parse(text)(**groundings)
    assert message in str(caught.value)


def test_a_large_sparse_mask_selects_exactly_its_tuples():
    kept, a = torch.rand(110, 110, 110) < 1e-4, torch.rand(110, 110, 110)
    value = parse("forall x, y, z where kept(x, y, z): a(x, y, z)", p=1)(kept=kept, a=a).value
    torch.testing.assert_close(value, a[kept].mean())
