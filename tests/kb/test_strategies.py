import math
import random

import pytest
import torch
from torch.nn.functional import one_hot

import iltn
from iltn import kb as plugins
from tests.oracles import blanked, clue_logits, random_cages, random_sudokus

HARD = plugins.sudoku(9, "hard")
TIERS = ("easy", "moderate", "hard")


def removed_by(rule, candidates):
    kept, _ = rule.support(candidates[None], torch.ones_like(candidates)[None], ())
    return {tuple(atom) for atom in (candidates & ~kept[0]).nonzero().tolist()}


def everything():
    return torch.ones(9, 9, 9, dtype=torch.bool)


@pytest.mark.parametrize(("k", "name"), [(2, "pairs"), (3, "triples"), (4, "quads")])
def test_subsets_remove_exactly_what_the_pattern_says(k, name):
    columns = [0, 3, 6, 8][:k]
    rest = [c for c in range(9) if c not in columns]
    naked, hidden = everything(), everything()
    naked[0, columns, k:] = False
    hidden[0, rest, :k] = False
    assert removed_by(HARD.rules[f"naked_{name}"], naked) == {
        (0, c, v) for c in rest for v in range(k)
    }
    assert removed_by(HARD.rules[f"hidden_{name}"], hidden) == {
        (0, c, v) for c in columns for v in range(k, 9)
    }


@pytest.mark.parametrize(("k", "name"), [(2, "x_wing"), (3, "swordfish"), (4, "jellyfish")])
def test_fish_remove_exactly_what_the_pattern_says(k, name):
    candidates = everything()
    candidates[:k, k:, 5] = False
    expected = {(r, c, 5) for r in range(k, 9) for c in range(k)}
    assert removed_by(HARD.rules[name], candidates) == expected
    assert removed_by(HARD.rules[name], candidates.transpose(0, 1)) == {
        (c, r, v) for r, c, v in expected
    }


def test_locked_candidates_point_and_claim():
    pointing, claiming = everything(), everything()
    pointing[1:3, :3, 4] = False
    claiming[0, 3:, 4] = False
    assert removed_by(HARD.rules["locked_candidates"], pointing) == {(0, c, 4) for c in range(3, 9)}
    assert removed_by(HARD.rules["locked_candidates"], claiming) == {
        (r, c, 4) for r in (1, 2) for c in range(3)
    }


def test_xy_wing_removes_the_value_that_both_pincers_see():
    candidates = everything()
    for cell, pair in {(0, 0): [0, 1], (0, 5): [0, 2], (4, 0): [1, 2]}.items():
        candidates[cell] = one_hot(torch.tensor(pair), 9).any(0)
    assert removed_by(HARD.rules["xy_wing"], candidates) == {(4, 5, 2)}


def test_a_cage_that_needs_a_value_clears_its_line():
    given = {"cages": plugins.pack_cages(6, [[("*", 20, [(0, 0), (0, 1), (0, 2)])]])}
    easy, moderate = (
        iltn.Reasoner(plugins.kenken(6, tier))
        .solve(torch.zeros(1, 6, 6, 6), given, guess=False)
        .logits[0]
        for tier in TIERS[:2]
    )
    assert (easy[0, 3:, 4] > -math.inf).all()
    assert (moderate[0, 3:, 4] == -math.inf).all()


def assert_tiers_are_sound_and_nested(build, grids, logits, given):
    truth, left = one_hot(grids) > 0, []
    for tier in TIERS:
        possible = (
            iltn.Reasoner(build(9, tier)).solve(logits, given, guess=False).logits > -math.inf
        )
        assert possible[truth].all()
        left.append(possible)
    assert (left[2] <= left[1]).all()
    assert (left[1] <= left[0]).all()
    assert left[1].sum() < left[0].sum()


def test_sudoku_tiers_never_remove_a_true_value():
    grids = random_sudokus(40)
    assert_tiers_are_sound_and_nested(
        plugins.sudoku, grids, clue_logits(blanked(grids, 0.4), 9), {}
    )


def test_kenken_tiers_never_remove_a_true_value():
    grids, rng = random_sudokus(4), random.Random(1)
    given = {"cages": plugins.pack_cages(9, [random_cages(rng, grid) for grid in grids])}
    assert_tiers_are_sound_and_nested(plugins.kenken, grids, torch.zeros(4, 9, 9, 9), given)


def test_strategies_are_axioms_true_of_valid_grids_with_a_gradient_elsewhere():
    grids = one_hot(random_sudokus(3)).float()
    assert all((truth == 1).all() for truth in HARD(value=grids).axioms.values())
    logits = (6 * one_hot(torch.randint(9, (9, 9))) + torch.randn(9, 9, 9)).requires_grad_()
    for name, truth in HARD(value=iltn.Logits(logits)).axioms.items():
        assert truth < 1, name
        assert torch.autograd.grad(truth, logits, retain_graph=True)[0].abs().sum() > 0, name
