import itertools

import numpy as np
import pytest
import torch
from pysat.solvers import Glucose4

import iltn
from examples.hierarchy.data import generate
from iltn.learn import constraints

CELLS = np.arange(81).reshape(9, 9)
LINES = [*CELLS, *CELLS.T]
BOXES = list(CELLS.reshape(3, 3, 3, 3).transpose(0, 2, 1, 3).reshape(9, 9))
DIAGONALS = [CELLS.diagonal(), CELLS[::-1].diagonal()]
JIGSAW = np.array(
    [*"111233333111222333144442223114555522444456666775555688977766668999777888999997888"]
)


def grids(units, count, seed=0):
    """Random grids in which each unit has every value. A SAT solver vouches for each choice."""
    atoms, rng = np.arange(1, 730).reshape(81, 9), np.random.default_rng(seed)
    groups = [*atoms.tolist(), *(group for unit in units for group in atoms[unit].T.tolist())]
    pairs = [[-a, -b] for group in groups for a, b in itertools.combinations(group, 2)]
    found = []
    with Glucose4(bootstrap_with=groups + pairs) as solver:
        for _ in range(count):
            chosen, model = [], set()
            for cell in rng.permutation(81):
                for atom in rng.permutation(atoms[cell]).tolist():
                    if atom not in model and solver.solve([*chosen, atom]):
                        model = set(solver.get_model())
                    if atom in model:
                        chosen.append(atom)
                        break
            found.append(sorted(chosen))
    return (torch.tensor(found) - 1) % 9


def groups_of(kb):
    values = kb.open_predicates["value"].shape[-1]
    return {frozenset((atom - 1) // values for atom in r.groups[0]) for r in kb.rules.values()}


def as_sets(units):
    return {frozenset(map(int, unit)) for unit in units}


def flipped(labels, share):
    return labels ^ (torch.rand(labels.shape) < share)


def models(kb, size):
    worlds = torch.tensor(list(itertools.product([False, True], repeat=size)))
    return {tuple(world) for world in worlds[kb.holds(label=worlds)].tolist()}


@pytest.mark.parametrize("seed", range(3))
def test_ten_sudokus_with_their_cells_in_any_order_give_the_27_units(seed):
    order = np.random.default_rng(seed).permutation(81)
    kb = constraints(grids(LINES + BOXES, 10, seed)[:, order], values=9)
    assert groups_of(kb) == as_sets(order.argsort()[unit] for unit in LINES + BOXES)
    assert set(kb.support.values()) == {10}


@pytest.mark.parametrize("extra", [[], BOXES + DIAGONALS], ids=["latin", "diagonal"])
def test_other_grids_are_learned_unchanged(extra):
    assert groups_of(constraints(grids(LINES + extra, 30), values=9)) == as_sets(LINES + extra)


def test_jigsaw_regions_are_learned_and_the_tendencies_that_they_cause_are_not():
    units = LINES + [np.flatnonzero(region == JIGSAW) for region in "123456789"]
    seen, unseen = grids(units, 50).split(30)
    kb = constraints(seen, values=9)
    assert as_sets(units) <= groups_of(kb)
    assert len(kb.rules) < 40
    assert kb.holds(value=torch.eye(9)[unseen]).all()


def test_learned_groups_parse_back_and_solve_in_the_shape_of_the_examples():
    *seen, unseen = grids(LINES + BOXES, 11).view(-1, 9, 9)
    kb = constraints(torch.stack(seen), values=9)
    again = iltn.parse(str(kb))
    assert str(again) == str(kb)
    logits = torch.eye(9)[unseen].log().masked_fill(torch.rand(9, 9, 1) < 0.6, 0)
    assert iltn.kb.sudoku(9).holds(value=iltn.Reasoner(again).solve(logits).truths)


def test_wrong_and_unknown_cells_are_borne():
    examples = grids(LINES + BOXES, 60)
    examples[0, 0] = examples[0, 1]
    examples[torch.rand(60, 81) < 0.003] = 4
    kb = constraints(examples.masked_fill(torch.rand(60, 81) < 0.3, -1), values=9)
    assert groups_of(kb) == as_sets(LINES + BOXES)
    assert min(kb.confidence.values()) < 1
    strict = constraints(examples, values=9, noise=0)
    assert strict.holds(value=torch.eye(9)[examples]).all()


def test_groups_smaller_than_the_values_need_not_use_them_all():
    parts = [torch.rand(300, 6).argsort(1)[:, :size] for size in (2, 4)]
    examples = torch.cat([*parts, torch.randint(6, (300, 3))], 1)
    kb = constraints(examples, values=6)
    assert groups_of(kb) == as_sets([[0, 1], [2, 3, 4, 5]])
    assert kb.holds(value=torch.eye(6)[examples]).all()


@pytest.mark.parametrize("count", [3, 10, 200])
def test_independent_variables_and_labels_give_no_rules(count):
    favourites = torch.rand(40, 9) ** 4
    assert not constraints(favourites.multinomial(count, True).T, values=9).rules
    assert not constraints(torch.rand(5 * count, 40) < 0.9 * torch.rand(40) ** 3).rules


def test_a_tendency_is_no_rule():
    first = torch.randint(4, (5000,))
    second = (first + torch.tensor([0.1, 0.3, 0.3, 0.3]).multinomial(5000, True)) % 4
    assert not constraints(torch.stack([first, second], 1), values=4).rules
    rain = torch.rand(5000) < 0.3
    assert not constraints(torch.stack([rain, flipped(rain, 0.1)], 1)).rules


@pytest.mark.parametrize("unknown", [0, 0.3])
def test_a_noisy_hierarchy_allows_exactly_its_paths(unknown):
    labels = generate(5000, branches=3, depth=2).labels[:, torch.randperm(12)]
    seen = flipped(labels, 0.002).float().masked_fill(torch.rand(5000, 12) < unknown, torch.nan)
    kb = constraints(seen)
    assert models(iltn.parse(str(kb)), 12) == {tuple(row) for row in labels.tolist()}
    assert len(kb.rules) == 7


def test_counts_twins_constants_and_second_parents():
    chosen = torch.rand(4000, 4).argsort(1) < 2
    a, b, child, coin = (torch.rand(4000, 4) < 0.5).T
    rest = [a, b, a & b & child, a, coin | ~b, torch.ones_like(a)]
    labels = torch.cat([chosen, torch.stack(rest, 1)], 1)
    assert models(constraints(flipped(labels, 0.002)), 10) == set(map(tuple, labels.tolist()))


def test_support_is_what_the_audit_counts():
    labels = flipped(generate(2000, branches=2, depth=2).labels, 0.003)
    kb = constraints(labels)
    for name, rule in kb.rules.items():
        broken = (~iltn.KnowledgeBase(rule).holds(label=labels)).sum()
        assert broken == round(kb.support[name] / kb.confidence[name]) - kb.support[name]
        assert name in kb.summary()


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([[0, 1]], {}, "at least 2 examples"),
        ([0, 1, 1], {}, r"got shape \[3\]"),
        ([[0, 1], [1]], {}, "a table of numbers"),
        ([["a", "b"], ["c", "d"]], {}, "a table of numbers"),
        ([[0, 1], [2, 0]], {}, "example 1 has 2; for variables, give values="),
        ([[1, 2], [2, 3]], {"values": 3}, "count from 0 to 2"),
        ([[0.5, 1], [1, 0]], {}, "whole numbers"),
        ([[-1, -1], [-1, -1]], {}, "unknown"),
        ([[0, 1], [1, 0]], {"noise": 0.5}, "from 0 to 0.1"),
        (torch.zeros(2, 5000), {}, "the limit is 4,096"),
    ],
)
def test_bad_examples_are_refused_with_the_cause(examples, options, message):
    with pytest.raises(ValueError, match=message):
        constraints(examples, **options)
