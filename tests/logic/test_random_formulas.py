"""Random formulas: the planner against the plain evaluator and plain Python."""

import math
import random

import pytest
import torch

from iltn.logic import (
    Forall,
    Function,
    Godel,
    KnowledgeBase,
    LearnedCost,
    Log,
    Lukasiewicz,
    Predicate,
    Product,
    forall,
    parse,
)
from iltn.logic.algebra import means, min_max
from iltn.logic.engine import chunks, reduction, scales, selection
from iltn.logic.engine import rules as lowering
from iltn.logic.syntax.terms import Constant
from tests.logic.by_hand import by_hand, term_by_hand, tuples_of
from tests.logic.plain import plain_value
from tests.logic.random_formulas import (
    SEMANTICS,
    SIZE,
    VARIABLES,
    World,
    random_formula,
    random_guard,
)


@pytest.fixture(params=["as usual", "as if large", "without the host"])
def mode(request, monkeypatch):
    """Small tables would take none of the paths that are meant for large ones."""
    if request.param != "as usual":
        monkeypatch.setattr(chunks, "CPU_CHUNK", 1)
        monkeypatch.setattr(reduction, "CPU_CHUNK", 1)
        monkeypatch.setattr(reduction, "MIN_EINSUM", 0)
        monkeypatch.setattr(selection, "FEW", 0)
        monkeypatch.setattr(scales, "_FEW_LOGITS", 0)
        for module in (means, lowering, min_max):
            monkeypatch.setattr(module, "SMALL", 0)
    return request.param


def derivatives(value, parameters):
    """The gradient, and the Hessian's product with a fixed direction."""
    found, anchor = [], sum(parameter.sum() ** 3 * 0 for parameter in parameters)
    for _ in range(2):
        gradients = torch.autograd.grad(value.sum() + anchor, parameters, create_graph=True)
        found.append(torch.cat([gradient.flatten() for gradient in gradients]))
        value = found[-1] * torch.arange(len(found[-1])).cos()
    return found


@pytest.mark.parametrize("seed", [*range(96), 2203])  # The last nests its slices thrice.
def test_planned_equals_plain_in_value_gradient_and_second_derivative(seed, mode):
    formula, semantics = random_formula(random.Random(seed)), SEMANTICS[seed % len(SEMANTICS)]
    kb = KnowledgeBase({"rule": formula}, semantics=semantics)
    kb.host_sync = mode != "without the host"
    world = World(seed, batch=(2,) if seed % 3 else ())
    planned = kb(**world.groundings(kb)).value
    plain = plain_value(kb, **world.groundings(kb))
    torch.testing.assert_close(planned.double(), plain.double(), rtol=1e-6, atol=1e-7)
    parameters = list(world.logits.values())
    torch.testing.assert_close(
        derivatives(planned, parameters), derivatives(plain, parameters), rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(1000, 1080))
def test_values_and_the_exact_check_equal_those_found_tuple_by_tuple(seed, mode):
    formula, semantics = random_formula(random.Random(seed)), SEMANTICS[seed % len(SEMANTICS)]
    kb = KnowledgeBase({"rule": formula}, semantics=semantics)
    kb.host_sync = mode != "without the host"
    world = World(seed, batch=(2,))
    groundings = world.groundings(kb)
    values, holds = kb(**groundings).value.expand(2), kb.holds(**groundings).expand(2)
    whole = kb.check(**groundings)
    report = whole["rule"]
    for sample in range(2):
        tables = world.tables(sample)
        assert values[sample].item() == pytest.approx(
            by_hand(formula, tables, semantics, {}), abs=1e-6
        )
        assert holds[sample] == report.holds.expand(2)[sample] == by_hand(formula, tables, None, {})
        body, places = formula, [{}]
        while isinstance(body, Forall):
            body, places = body.body, [t for at in places for t in tuples_of(body, tables, at)]
        broken = [at for at in places if not by_hand(body, tables, None, at)]
        assert report.violations.expand(2)[sample] == len(broken)
        assert bool(report.worst) >= bool(broken)
        assert all(e.variables in broken for e in report.worst if e.sample in [(), (sample,)])
        rows = [row for row in whole.rows() if row["sample"] in (None, sample)]
        assert sorted(row["where"] for row in rows) == sorted(map(as_text, broken))


def as_text(binding):
    return ", ".join(f"{name}={position}" for name, position in binding.items())


@pytest.mark.parametrize("seed", range(3000, 3048))
def test_soft_rules_have_the_loss_and_the_costs_found_instance_by_instance(seed, mode):
    rng, (x, y, _, _) = random.Random(seed), VARIABLES
    semantics, size = SEMANTICS[seed % len(SEMANTICS)], Function("size")
    body = random_formula(rng, [x, y], depth=2)
    body = Predicate("edge")(x, y) >> body if seed % 3 == 0 else ~body
    rule = forall([x, y], body, where=random_guard(rng, [x, y]) if seed % 2 else None, p=1)
    start = rng.choice([-1.5, 2.0])
    cost = rng.choice(
        [start, LearnedCost(start), size(x), size(y) * Constant("k"), Function("next")(y)]
    )
    kb = KnowledgeBase({"rule": rule}, costs={"rule": cost}, semantics=semantics).double()
    kb.host_sync = mode != "without the host"
    world = World(seed, batch=(2,))
    values, report = kb(**world.groundings(kb)).value, kb.check(**world.groundings(kb))
    assert kb.holds(**world.groundings(kb)).all()
    assert report
    assert str(parse(str(kb))) == str(kb)
    excused = parse("(a | good) & (~a | bad)").rules["rule1"]
    for sample in range(2):
        tables, errors, broken = world.tables(sample), [], {}
        for at in tuples_of(rule, tables, {}):
            each = (
                start if isinstance(cost, float | LearnedCost) else term_by_hand(cost, tables, at)
            )
            truths = (
                by_hand(body, tables, semantics, at),
                math.exp(-max(each, 0)),
                math.exp(min(each, 0)),
            )
            named = dict(
                zip(["a", "good", "bad"], torch.tensor(truths, dtype=torch.float64), strict=True)
            )
            truth = by_hand(excused, named, semantics, {})
            errors.append(-math.log(truth) if semantics.name == "log" else 1 - truth)
            broken |= {} if by_hand(body, tables, None, at) else {as_text(at): each}
        error = sum(errors) / max(len(errors), 1)
        expected = math.exp(-error) if semantics.name == "log" else 1 - error
        assert values.expand(2)[sample].item() == pytest.approx(expected, abs=1e-6)
        assert report.cost.expand(2)[sample].item() == pytest.approx(sum(broken.values()))
        rows = [row for row in report.rows() if row["sample"] in (None, sample)]
        assert {row["where"]: row["cost"] for row in rows} == pytest.approx(broken)


@pytest.mark.parametrize("seed", range(30))
def test_rules_of_one_form_get_the_values_that_they_get_alone(seed, mode):
    rng = random.Random(seed)
    text = str(random_formula(rng, depth=3)).replace("edge", "r")

    def variant():
        swapped = text.replace("r(", rng.choice(["r(", "s("])).replace(
            "b(", rng.choice(["b(", "c("])
        )
        return swapped.replace("0)", f"{rng.randrange(SIZE)})").replace(
            "(1", f"({rng.randrange(SIZE)}"
        )

    rules, world = [f"domain Thing = {SIZE}\n{variant()}" for _ in range(5)], World(seed)
    semantics = SEMANTICS[seed % len(SEMANTICS)]
    together = parse("\n".join(rules), semantics=semantics)
    alone = [parse(rule, semantics=semantics) for rule in rules]
    assert [
        v.item() for v in together(**world.groundings(together)).axioms.values()
    ] == pytest.approx([kb(**world.groundings(kb)).value.item() for kb in alone], abs=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_printed_rules_parse_back_to_the_same_value(seed):
    kb = KnowledgeBase([random_formula(random.Random(seed))], semantics=SEMANTICS[seed % 8], p=3)
    again, world = parse(str(kb)), World(seed)
    assert again.rules == kb.rules
    assert again(**world.groundings(kb)).value == kb(**world.groundings(kb)).value


@pytest.mark.parametrize("semantics", [Product(), Lukasiewicz(), Godel(), Log()], ids=repr)
@pytest.mark.parametrize("p", [1, 2, 30])
@pytest.mark.parametrize(
    "text",
    [
        "forall x, y, z: r(x, y) & s(y, z) -> r(x, z)",
        "exists x, y, z where x != z & y != 0: r(x, y) | ~s(y, z) | b(x)",
        "forall x: exists y, z where s(x, y): r(x, y) & r(z, x) & c(z) & r(x, y)",
    ],
)
def test_three_variable_rules_equal_plain(text, p, semantics, mode):
    kb, world = parse(text, semantics=semantics, p=p), World(5, batch=(2,))
    kb.host_sync = mode != "without the host"
    values = kb(**world.groundings(kb)).value, plain_value(kb, **world.groundings(kb))
    parameters = list(world.logits.values())
    torch.testing.assert_close(*[(value, derivatives(value, parameters)) for value in values])
