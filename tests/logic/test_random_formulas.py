"""Random formulas: the planner against the plain evaluator, plain Python, and LTNtorch."""

import functools
import itertools
import math
import operator
import random

import ltn
import pytest
import torch
from ltn import fuzzy_ops

from iltn.logic import (
    And,
    Atom,
    Classifier,
    Compare,
    Counting,
    Domain,
    Exists,
    Facts,
    Forall,
    Function,
    Godel,
    Iff,
    Implies,
    KnowledgeBase,
    LearnedCost,
    Log,
    Logits,
    Lukasiewicz,
    Not,
    Or,
    Predicate,
    Product,
    Truth,
    Variable,
    between,
    exists,
    forall,
    paired,
    parse,
)
from iltn.logic.algebra import means, min_max
from iltn.logic.engine import chunks, reduction, scales, selection
from iltn.logic.engine import rules as lowering
from iltn.logic.syntax.terms import Apply, Arithmetic, Constant, Number
from tests.logic.plain import plain_value

SIZE = 3
THINGS = Domain("Thing", SIZE)
VARIABLES = [Variable(name, THINGS) for name in "xyzw"]
ARITIES = {"a": 0, "b": 1, "c": 1, "r": 2, "s": 2, "t": 3, "net": 2, "kind": 2, "edge": 2}
ORDERS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
SEMANTICS = [
    kind(residuated=r) for kind in (Product, Lukasiewicz, Godel, Log) for r in (False, True)
]


def random_term(rng, scope):
    roll = rng.random()
    if not scope or roll < 0.1:
        return Number(rng.randrange(SIZE))
    variable = rng.choice(scope)
    return (
        Function("next")(variable)
        if roll < 0.17
        else (variable + 1) % SIZE
        if roll < 0.22
        else variable
    )


def random_atom(rng, scope, names):
    name = rng.choice(names)
    return Predicate(name)(*[random_term(rng, scope) for _ in range(ARITIES[name])])


def random_guard(rng, scope):
    parts = [
        random_atom(rng, scope, ["edge", "edge", "s", "b"])
        if rng.random() < 0.6
        else Compare(rng.choice(["=", "!=", "<"]), rng.choice(scope), random_term(rng, scope))
        for _ in range(rng.randint(1, 3))
    ]
    parts = [~part if rng.random() < 0.15 else part for part in parts]
    return (Or if rng.random() < 0.15 else And)(parts)


def random_bound(rng, scope):
    return rng.choice([0, 1, 1, 2, 3, 8, 1.5, Constant("k"), random_term(rng, scope)])


def random_graded(rng, scope):
    sides = Function("size")(random_term(rng, scope)), Number(rng.choice([-0.5, 0.25]))
    return Compare(rng.choice(list(ORDERS)), *rng.sample(sides, 2), rng.choice([0.5, 2.0]))


def random_formula(rng, scope=(), depth=4):
    roll, unused = rng.random(), VARIABLES[len(scope) :]
    if unused and depth and roll < (0.3 if scope else 0.9):
        own = unused[: rng.randint(1, 3)]
        inner = [*scope, *own]
        over = paired(*own) if rng.random() < 0.15 else own
        guard = random_guard(rng, inner) if rng.random() < 0.5 else None
        p = rng.choice([None, None, 1, 1.5, 3, 6, 40, math.inf])
        body = random_formula(rng, inner, depth - 1)
        if rng.random() < 0.35:
            low, high = random_bound(rng, scope), random_bound(rng, scope)
            bounds = rng.choice(
                [(low, None), (0, high), (low, low), (low, low + high), (low, high)]
            )
            return between(*bounds, over, body, where=guard)
        return rng.choice([forall, exists])(over, body, where=guard, p=p)
    if rng.random() < 0.05:
        return random_graded(rng, scope)
    if not depth or roll > 0.9:
        return random_atom(rng, scope, list(ARITIES)) if roll < 0.99 else Truth(roll < 0.995)
    a, b, c = (random_formula(rng, scope, rng.randrange(depth)) for _ in range(3))
    return rng.choice([~a, a & b, a & b & c, a | b, a >> b, (a & b) >> c, a.iff(b), a ^ b])


class World:
    """Groundings of every kind, and the same truths as plain tables."""

    def __init__(self, seed, batch=()):
        generator = torch.Generator().manual_seed(seed)
        self.logits = {
            name: torch.randn(
                (*(batch if name in "abs" else ()), *[SIZE] * arity),
                generator=generator,
                dtype=torch.float64,
            ).requires_grad_()
            for name, arity in (ARITIES | {"size": 1}).items()
            if name != "edge"
        }
        self.edges = torch.rand(SIZE, SIZE, generator=generator) < 0.4
        self.next = torch.randint(SIZE, (SIZE,), generator=generator)
        self.k = torch.randint(SIZE + 1, batch, generator=generator)

    def groundings(self, kb):
        found = {name: logits.sigmoid() for name, logits in self.logits.items()} | {
            "c": Logits(self.logits["c"]),
            "net": lambda x, y: self.logits["net"][x, y].sigmoid(),
            "kind": Classifier(lambda x: self.logits["kind"][x]),
            "edge": Facts(self.edges.nonzero()),
            "k": self.k,
            "next": self.next,
            "size": self.logits["size"],
        }
        return {name: value for name, value in found.items() if name in kb.vocabulary.symbols}

    def tables(self, sample=()):
        tables = {n: t[sample if n in "abs" else ()].sigmoid() for n, t in self.logits.items()}
        return tables | {
            "kind": self.logits["kind"].softmax(-1),
            "edge": self.edges.double(),
            "k": self.k[sample],
            "next": self.next,
            "size": self.logits["size"],
        }


def term_by_hand(node, tables, at):
    parts = [term_by_hand(part, tables, at) for part in node.children]
    if isinstance(node, Apply | Constant):
        return tables[node.function if parts else node.name][tuple(parts)].item()
    if isinstance(node, Arithmetic):
        return {"+": operator.add, "%": operator.mod, "*": operator.mul}[node.operator](*parts)
    return node.value if isinstance(node, Number) else at[node.name]


def count_by_hand(truths, low, high, name, conjoin):
    allowed = [count for count in range(len(truths) + 2) if low <= count <= high]
    if name not in ("godel", "lukasiewicz"):
        chances = [1.0]
        for t in truths:
            chances = [
                a * (1 - t) + b * t for a, b in zip([*chances, 0], [0, *chances], strict=True)
            ]
        return min(sum(chances[count] for count in allowed if count < len(chances)), 1)
    # At least k hold if the earlier members have k, or they have k - 1 and this one holds.
    enough = [1.0] + [0.0] * (len(truths) + 2)
    for t in truths:
        enough[1:] = [1 - conjoin(1 - a, 1 - conjoin(b, t)) for b, a in itertools.pairwise(enough)]
    return conjoin(enough[allowed[0]], 1 - enough[allowed[-1] + 1]) if allowed else 0.0


def by_hand(formula, tables, semantics, at):
    """A formula's truth, tuple by tuple, in Python's floats."""
    name = semantics.name if semantics else "boolean"
    conjoin = {"lukasiewicz": lambda a, b: max(a + b - 1, 0), "godel": min}.get(name, operator.mul)

    def implies(a, b):
        if not (semantics and semantics.residuated):
            return 1 - conjoin(a, 1 - b)
        return 1 if a <= b + 1e-12 else {"godel": b, "lukasiewicz": 1 - a + b}.get(name, b / a)

    def term(node):
        return term_by_hand(node, tables, at)

    def truth(node):
        return by_hand(node, tables, semantics, at)

    match formula:
        case Atom(predicate, arguments):
            place = tuple(map(term, arguments))
            if predicate == "kind" and not semantics:
                return float(tables["kind"][place[0]].argmax() == place[1])
            value = tables[predicate][place].item()
            return value if semantics else float(value > 0.5)
        case Truth(value):
            return float(value)
        case Compare(symbol, left, right, scale):
            if not (scale and semantics):
                return float(ORDERS[symbol](term(left), term(right)))
            gap = (term(left) - term(right)) / scale
            if symbol in ("=", "!="):
                return math.exp(-abs(gap)) if symbol == "=" else -math.expm1(-abs(gap))
            return 1 / (1 + math.exp(gap if "<" in symbol else -gap))
        case Not(operand):
            return 1 - truth(operand)
        case And(operands):
            return functools.reduce(conjoin, map(truth, operands))
        case Or(operands):
            return 1 - functools.reduce(conjoin, [1 - truth(operand) for operand in operands])
        case Implies(premise, conclusion):
            return implies(truth(premise), truth(conclusion))
        case Iff(left, right):
            a, b = truth(left), truth(right)
            return conjoin(implies(a, b), implies(b, a))
    values = [
        by_hand(formula.body, tables, semantics, inner) for inner in tuples_of(formula, tables, at)
    ]
    if isinstance(formula, Counting):
        high = math.inf if formula.at_most is None else term(formula.at_most)
        return count_by_hand(values, term(formula.at_least), high, name, conjoin)
    p = (formula.p or semantics.default_p) if semantics else math.inf

    def mean(numbers):
        top = max(numbers, default=0)
        if top in (0, math.inf) or p == math.inf:
            return top
        return top * (sum((max(n, 0) / top) ** p for n in numbers) / len(numbers)) ** (1 / p)

    if isinstance(formula, Exists):
        return mean(values)
    if name == "log":
        return math.exp(-mean([-math.log(v) if v > 0 else math.inf for v in values]))
    return 1 - mean([1 - value for value in values])


def tuples_of(formula, tables, at):
    for places in itertools.product(range(SIZE), repeat=len(formula.binders)):
        inner = at | {
            v.name: i for group, i in zip(formula.binders, places, strict=True) for v in group
        }
        if formula.guard is None or by_hand(formula.guard, tables, None, inner):
            yield inner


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


def in_ltntorch(formula, tables, semantics):
    conjoin, disjoin, strong, residuated = {
        "product": (
            fuzzy_ops.AndProd(stable=False),
            fuzzy_ops.OrProbSum(stable=False),
            fuzzy_ops.ImpliesReichenbach(stable=False),
            fuzzy_ops.ImpliesGoguen(stable=False),
        ),
        "lukasiewicz": (fuzzy_ops.AndLuk(), fuzzy_ops.OrLuk(), *[fuzzy_ops.ImpliesLuk()] * 2),
        "godel": (
            fuzzy_ops.AndMin(),
            fuzzy_ops.OrMax(),
            fuzzy_ops.ImpliesKleeneDienes(),
            fuzzy_ops.ImpliesGodel(),
        ),
    }[semantics.name]
    implies = residuated if semantics.residuated else strong
    operators = {
        And: conjoin,
        Or: disjoin,
        Implies: implies,
        Iff: fuzzy_ops.Equiv(conjoin, implies),
    }

    def variables(nodes):
        return [ltn.Variable(node.name, torch.arange(SIZE)) for node in nodes]

    def truth(node):
        if isinstance(node, Atom):
            table = tables[node.predicate]
            predicate = ltn.Predicate(func=lambda *rows: table[tuple(row[:, 0] for row in rows)])
            return predicate(*variables(node.arguments))
        if isinstance(node, Not):
            return ltn.Connective(fuzzy_ops.NotStandard())(truth(node.operand))
        if type(node) in operators:
            return functools.reduce(
                ltn.Connective(operators[type(node)]), map(truth, node.children)
            )
        mean = fuzzy_ops.AggregPMeanError if isinstance(node, Forall) else fuzzy_ops.AggregPMean
        quantifier = ltn.Quantifier(
            mean(node.p, stable=False), "f" if isinstance(node, Forall) else "e"
        )
        guard = {}
        if node.guard is not None:
            guard = {
                "cond_vars": variables(node.guard.children),
                "cond_fn": lambda a, b: a.value < b.value,
            }
        return quantifier(variables(v for (v,) in node.binders), truth(node.body), **guard)

    return truth(formula).value


@pytest.mark.parametrize("seed", range(48))
def test_values_equal_ltntorch(seed):
    rng, (x, y, z, _) = random.Random(seed), VARIABLES
    r, s, t, b = map(Predicate, "rstb")
    parts = [r(x, y), s(y, z), t(z, x, y), b(x), r(z, y)]
    rng.shuffle(parts)
    while len(parts) > 1:
        first, second = parts.pop(), parts.pop()
        options = [first & second, first | ~second, first >> second, first.iff(second)]
        parts.insert(rng.randrange(len(parts) + 1), rng.choice(options))
    outer, inner = rng.choices([forall, exists], k=2)
    body = inner([y, z], parts[0], where=x < y if seed % 4 == 0 else None, p=rng.choice([1, 2, 5]))
    formula, semantics = outer(x, body, p=rng.choice([1, 2, 3])), SEMANTICS[seed % 6]
    kb, world = KnowledgeBase([formula], semantics=semantics), World(seed)
    expected = in_ltntorch(formula, world.tables(), semantics).item()
    assert kb(**world.groundings(kb)).value.item() == pytest.approx(expected, abs=1e-5)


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
