import math
import random

import pytest
import torch
from torch.nn.functional import one_hot

import iltn
from iltn import kb as plugins
from tests.oracles import cage_holds, is_latin, random_cages, random_sudokus


def test_each_sample_has_its_own_cages_and_they_are_met():
    rng = random.Random(0)
    puzzles = [random_cages(rng, grid) for grid in random_sudokus(6)]
    given = {"cages": plugins.pack_cages(9, puzzles)}
    solution = iltn.Reasoner(plugins.kenken(9)).solve(torch.zeros(6, 9, 9, 9), given)
    assert solution.solved.all()
    for grid, cages in zip(solution.assignment, puzzles, strict=True):
        assert is_latin(grid)
        assert all(
            cage_holds(op, goal, [int(grid[c]) + 1 for c in cells]) for op, goal, cells in cages
        )


def test_a_cage_has_its_exact_probability_whatever_shares_its_batch():
    beliefs = torch.randn(3, 3, 3).softmax(-1)
    small = [("*", 6, [(0, 0), (2, 1)])]
    large = [("+", 18, [(r, c) for r in range(3) for c in range(3)])]
    expected = beliefs[0, 0, 1] * beliefs[2, 1, 2] + beliefs[0, 0, 2] * beliefs[2, 1, 1]
    kb = plugins.cages(3).with_semantics("product", p=math.inf)
    torch.testing.assert_close(
        kb(value=beliefs, cages=plugins.pack_cages(3, [small, large])).value[0], expected
    )


def test_the_audit_names_the_broken_cage():
    cages = plugins.pack_cages(2, [[("+", 3, [(0, 0), (0, 1)]), ("+", 4, [(1, 0), (1, 1)])]])
    report = plugins.kenken(2).check(
        value=one_hot(torch.tensor([[0, 1], [1, 0]])).float(), cages=cages[0]
    )
    assert not report.ok
    assert "the cage at row 1, column 0" in str(report)


def test_a_sum_of_400_digit_numbers_neither_underflows_nor_explodes():
    size, rng = 400, random.Random(0)
    numbers = [rng.randrange(10**size) for _ in range(2)]
    kb = plugins.linear_equation([(1, range(size)), (1, range(size, 2 * size))], sum(numbers))
    ways = min(sum(numbers), 2 * (10**size - 1) - sum(numbers)) + 1
    loss = kb.with_semantics("log")(digit=iltn.Logits(torch.zeros(2 * size, 10))).loss
    assert loss.item() == pytest.approx(2 * size * math.log(10) - math.log(ways), rel=1e-4)


def test_send_more_money():
    s, e, n, d, m, o, r, y = range(8)
    kb = plugins.linear_equation([(1, [s, e, n, d]), (1, [m, o, r, e]), (-1, [m, o, n, e, y])])
    kb += plugins.all_different([range(8)], 10, predicate="digit") + iltn.parse(f"~digit({m}, 0)")
    assert iltn.Reasoner(kb).solve(torch.zeros(8, 10)).assignment.tolist() == [
        9,
        5,
        6,
        7,
        1,
        0,
        8,
        2,
    ]


@pytest.mark.parametrize("n", [1, 4, 6, 12])
def test_sudoku_boxes_are_as_near_square_as_the_side_allows(n):
    grid = iltn.Reasoner(plugins.sudoku(n)).solve(torch.zeros(n, n, n)).assignment
    height = {1: 1, 4: 2, 6: 2, 12: 3}[n]
    assert is_latin(grid)
    assert grid[:height, : n // height].unique().numel() == n


def test_lukasiewicz_all_different_is_the_papers_pairwise_rule():
    beliefs = torch.tensor([[0.9, 0.1, 0.0, 0.0], [0.6, 0.4, 0.0, 0.0], [0.3, 0.7, 0.0, 0.0]])
    kb = plugins.all_different([[0, 1, 2]], 4).with_semantics("lukasiewicz", p=1)
    assert kb(value=beliefs).value.item() == pytest.approx(1 - (0.5 + 0.2 + 0.1) / 12)


@pytest.mark.parametrize(
    "kb", [plugins.sudoku(4), plugins.exactly(2, [[0, 1, 3]]) + plugins.clauses([[1, -2]])]
)
def test_counting_plugins_print_as_text_that_parses_back(kb):
    ((name, predicate),) = kb.open_predicates.items()
    groundings = {name: iltn.Logits(torch.randn(predicate.shape))}
    torch.testing.assert_close(iltn.parse(str(kb))(**groundings).value, kb(**groundings).value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: plugins.clauses([[1, 0]]), "literal 0"),
        (lambda: plugins.clauses([[1, 5]], 3), "literal 5"),
        (lambda: plugins.clauses([1, 2]), "lists of integers"),
        (lambda: plugins.clauses([[1, 10**12]]), "limit"),
        (lambda: plugins.exactly(-1, [[0]]), "at_least"),
        (lambda: plugins.at_most(1, [[0, -1]]), "names -1"),
        (lambda: plugins.all_different([[0, 0]], 3), "twice"),
        (lambda: plugins.hierarchy([(0, 1), (1, 0)]), "cycle"),
        (lambda: plugins.table([[0, 1]], [(0, 3)], 3), "0 to 2"),
        (lambda: plugins.table([[0, 1]], [(0,)], 3), "one positive length"),
        (lambda: plugins.linear_equation([(10**i, [i]) for i in range(12)]), "partial sums"),
        (lambda: plugins.sudoku(7), "latin_square"),
        (lambda: plugins.sudoku(10_000), "from 1 to 64"),
        (lambda: plugins.sudoku(9, "fiendish"), "moderate"),
        (lambda: plugins.pack_cages(3, [[("%", 1, [(0, 0)])]]), "unknown operation '%'"),
        (lambda: plugins.pack_cages(3, [[("+", 1, [(0, 3)])]]), "off the 3x3 grid"),
        (lambda: plugins.pack_cages(3, [[("-", 1, [(0, 0), (0, 1), (0, 2)])]]), "3 cells"),
        (lambda: plugins.pack_cages(3, [[("=", 1, [(0, 0)]), ("=", 2, [(0, 0)])]]), "caged twice"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_a_hopeless_clause_keeps_its_log_truth_and_gradient():
    logits = torch.tensor([[-300.0, -300.0], [0.0, 0.0]], requires_grad=True)
    loss = plugins.clauses([[1, 2]]).with_semantics("log")(label=iltn.Logits(logits)).loss
    torch.testing.assert_close(loss, torch.tensor([300 - math.log(2), -math.log(0.75)]))
    assert torch.autograd.grad(loss[0], logits)[0][0].tolist() == pytest.approx([-0.5, -0.5])


def test_a_cell_with_two_values_or_none_fails_the_check():
    # Every row and column has each value once, but the first cell has both and its neighbour none.
    truths = torch.tensor([[[1.0, 1], [0, 0]], [[0, 0], [1, 1]]])
    report = plugins.latin_square(2).check(value=truths)
    assert not plugins.latin_square(2).holds(value=truths)
    assert report["rows"].holds
    assert report["value is one-of"].violations == 4
    assert "value(0, 1, _)" in [example.where for example in report["value is one-of"].worst]


def test_the_audit_names_the_right_clause_among_long_and_short_ones():
    report = plugins.clauses([[1, 2, 3, 4], [-1], [1, 2, -5], [2, 5]]).check(
        label=torch.tensor([0.1, 0.2, 0.9, 0.1, 0.8])
    )
    (example,) = report["clauses"].worst
    assert example.where == "{label(0), label(1), ~label(4)}"
    assert example.truth == pytest.approx(1 - 0.9 * 0.8 * 0.8)


@pytest.mark.parametrize("semantics", ["product", "log", "boolean"])
def test_many_text_clauses_have_the_values_that_each_has_alone(semantics):
    rng = random.Random(0)
    forms = ["{} | ~{}", "{} & {} -> {} | {}", "~({} & {} & ~{})", "{}", "{} & {}", "{} <-> {}"]
    lines = [
        f"r{i}: "
        + rng.choice(forms).format(
            *(f"t({rng.randrange(2)}, {rng.randrange(3)})" for _ in range(4))
        )
        for i in range(30)
    ]
    kb, given = (
        iltn.parse("\n".join(lines), semantics=semantics),
        {"t": iltn.Logits(torch.randn(4, 2, 3))},
    )
    together, report = kb(**given).axioms, kb.check(**given)
    for i, line in enumerate(lines):
        alone = iltn.parse(line, semantics=semantics)
        torch.testing.assert_close(together[f"r{i}"], alone(**given).value)
        torch.testing.assert_close(report[f"r{i}"].truth, alone(**given).value)
        assert torch.equal(report[f"r{i}"].holds, alone.holds(**given))
