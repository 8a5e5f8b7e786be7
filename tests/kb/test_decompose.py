"""Each plug-in's decomposition, against its exact check on every assignment."""

import math
import random

import pytest
import torch
from torch.nn.functional import one_hot

import iltn
from iltn import kb as plugins
from tests.kb.ground import broken, decomposed, propagated
from tests.kb.test_brute_force import CASES, Parity
from tests.oracles import assignments


class Listed(iltn.Factor):
    """Each sample and scope has its own truth table."""

    def satisfaction(self, beliefs, tables):
        return torch.einsum("...sx,...sy,...sz,...sxyz->...s", *beliefs.unbind(-2), tables)


def only(kb):
    (rule,) = kb.rules.values()
    return rule


def some_cages(rng):
    cells = [(row, column) for row in range(3) for column in range(2)]
    rng.shuffle(cells)
    return [
        (rng.choice("-/"), rng.randrange(4), cells[:2]),
        (rng.choice("+*"), rng.choice([4, 6, 7]), cells[2 : rng.randrange(3, 7)]),
    ]


def scans():
    for name, case in CASES.items():
        for rule in case.kb.rules.values():
            if isinstance(rule, iltn.Factor):
                yield name, (rule, {key: value[None] for key, value in case.given.items()})
    rng, seeded = random.Random(0), torch.Generator().manual_seed(0)
    puzzles = [some_cages(rng) for _ in range(8)] + [[]]
    yield "many_puzzles", (only(plugins.cages(3)), {"cages": plugins.pack_cages(3, puzzles)})
    equation = plugins.linear_equation([(1, [0, 1, 2]), (-2, [3, 0])], "total", base=3)
    yield "many_totals", (only(equation), {"total": torch.tensor([-40, -3, 0, 5, 5, 11, 90])})
    carry = plugins.linear_equation([(1, [0, 0, 1])], "total", base=3)
    yield "carry_only", (only(carry), {"total": torch.arange(10, 16)})
    scopes = [[0, 1, 2], [3, 1, 3], [2, 2, 2]]
    for batch, signature in [(1, ("v", (4, 3), True)), (5, ("v", (4, 3), True)), (5, ("v", (4,)))]:
        rule = Listed(iltn.Signature(*signature), scopes, {"tables": 4})
        tables = torch.rand(batch, 3, *[rule.values] * 3, generator=seeded) < 0.6
        yield f"listed_{batch}_{rule.values}", (rule, {"tables": tables.float()})


RULES = dict(scans())


def every_world(rule):
    every = assignments(rule.variables, rule.values)
    truths = one_hot(every, rule.values) if rule.signature.one_of else every
    return truths.view(-1, *rule.signature.shape).bool()


def holds(rule, given, sample, worlds):
    own = {
        name: value[sample].expand(len(worlds), *value.shape[1:]) for name, value in given.items()
    }
    return rule.holds(worlds, rule.prepare(own))


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_the_rows_of_each_ground_constraint_hold_just_when_it_does(name, general):
    rule, given = RULES[name]
    program, truths = decomposed(rule, given, general=general)
    worlds = every_world(rule)
    worlds = worlds[torch.randperm(len(worlds))[:2000]]
    for sample in range(truths.shape[1]):
        expected = holds(rule, given, sample, worlds)
        assert torch.equal(~broken(program, truths[:, sample], worlds, expected.shape[1]), expected)


@pytest.mark.parametrize(
    "name", ["table", "sum", "signed_sum", "many_totals", "cages", "user_factor"]
)
def test_unit_propagation_leaves_just_the_values_of_valid_assignments(name):
    rule, given = RULES[name]
    program, truths = decomposed(rule, given)
    worlds = every_world(rule)
    for sample in range(truths.shape[1]):
        valid = worlds[holds(rule, given, sample, worlds).all(1)].flatten(1, -2)
        for possible in torch.rand(20, rule.variables, rule.values) < 0.8:
            fitting = valid[(valid <= possible).flatten(1).all(1)]
            found = propagated(program, truths[:, sample], possible)
            if len(fitting):
                assert torch.equal(found, fitting.any(0))
            else:
                assert found is None


def literal_count(rule):
    return sum(table.literals.size for table in decomposed(rule)[0].tables)


def test_the_size_follows_the_graph_and_not_the_assignments():
    def addition(digits):
        numbers = [(1, range(digits)), (1, range(digits, 2 * digits))]
        return only(plugins.linear_equation(numbers, 10**digits // 3))

    assert literal_count(addition(40)) < 2.2 * literal_count(addition(20))
    assert literal_count(Parity(iltn.Signature("label", (14,)), [range(14)])) < 14 * 40
    pairs = [(a, b) for a in range(9) for b in range(9) if math.gcd(a, b) == 1]
    assert not decomposed(only(plugins.table([[0, 1]], pairs, 9)))[0].gates


def test_a_wide_factor_writes_nothing_and_says_so():
    assert not Parity(iltn.Signature("label", (17,)), [range(17)]).decompose(None, None, ())


def test_strategies_are_redundant_and_decompose_to_nothing():
    rules = plugins.kenken(4, "hard").rules
    needed = {name for name, rule in rules.items() if not rule.redundant}
    assert needed == {"rows", "columns", "cages"}
    assert all(rules[name].decompose(None, None, ()) for name in rules.keys() - needed)
