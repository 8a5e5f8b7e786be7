import math
import random

import pytest
import torch
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from pysat.solvers import Cadical153

import iltn
from iltn import Status
from iltn.search import answers
from tests.oracles import (
    EASY,
    HARD,
    blanked,
    clue_logits,
    is_sudoku,
    obeys,
    random_clauses,
    random_sudokus,
    read_grid,
)

SUDOKU = iltn.Reasoner(iltn.kb.sudoku(9))
PUZZLES = torch.stack([read_grid(EASY), read_grid(HARD)])


def test_answers_are_valid_and_keep_the_clues():
    clues = torch.cat([PUZZLES, blanked(random_sudokus(20), 0.3)])
    solution = SUDOKU.solve(clue_logits(clues, 9))
    assert solution.solved.all()
    assert all(is_sudoku(grid) for grid in solution.assignment)
    assert torch.equal(solution.assignment[clues >= 0], clues[clues >= 0])


def test_contradictory_clues_fail_their_own_sample_alone():
    logits = clue_logits(PUZZLES[[0, 0, 0, 1]], 9)
    logits[0, 0, 2] = logits[0, 0, 0]
    logits[2, 4, 4] = -math.inf
    # A wrong digit that breaks no rule at sight.
    logits[3, 0, 1] = clue_logits(torch.tensor(1), 9)
    assert SUDOKU.solve(logits).status.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(
    "options", [{"budget": 0}, {"budget": 3}, {"search": False}, {"guess": False}]
)
def test_solved_is_never_true_of_an_invalid_grid(options):
    clues = torch.cat(
        [PUZZLES, blanked(random_sudokus(30), 0.35), blanked(torch.randint(9, (10, 9, 9)), 0.15)]
    )
    solution = SUDOKU.solve(clue_logits(clues, 9), **options)
    assert solution.status[1] == Status.OUT_OF_BUDGET
    assert all(is_sudoku(grid) for grid in solution.assignment[solution.solved])
    assert (solution.status[:32] != Status.NO_SOLUTION).all()


def test_the_exact_check_overrules_a_plugin_that_misleads_search():
    class Lax(iltn.Factor):
        def satisfaction(self, beliefs):
            return beliefs[..., 0, 1]

        def support(self, may_hold, may_fail, instance):
            return may_hold, may_fail

    kb = iltn.KnowledgeBase({"lax": Lax(iltn.Signature("label", (1,)), [[0]])})
    assert iltn.Reasoner(kb).solve(torch.tensor([[-1.0], [1.0]])).solved.tolist() == [False, True]


def test_without_search_exactly_the_samples_with_no_retraction_are_solved():
    logits = clue_logits(torch.cat([PUZZLES, blanked(random_sudokus(30), 0.3)]), 9)
    assert torch.equal(
        SUDOKU.solve(logits, search=False).solved, SUDOKU.solve(logits).retractions == 0
    )


@pytest.mark.parametrize("seed", range(12))
def test_satisfiability_agrees_with_a_sat_solver(seed):
    clauses = random_clauses(random.Random(seed), 30, 132)
    solution = iltn.Reasoner(iltn.kb.clauses(clauses, 30)).solve(torch.zeros(30))
    with Cadical153(bootstrap_with=clauses) as solver:
        assert solution.status == (Status.SOLVED if solver.solve() else Status.NO_SOLUTION)
    assert obeys(clauses, solution.assignment) == bool(solution.solved)


@pytest.mark.parametrize("count", [30, 70, 100])
def test_the_answer_is_the_optimum_of_a_maxsat_solver(count):
    clauses = random_clauses(random.Random(count), 32, count, widths=(2, 3, 3, 3, 4, 5))
    weights = torch.randint(1, 200, (8, 32)) * (2 * torch.randint(2, (8, 32)) - 1)
    solution = iltn.Reasoner(iltn.kb.clauses(clauses, 32)).solve(weights / 32)
    assert solution.optimal.all()
    for row, answer in zip(weights, solution.assignment, strict=True):
        problem = WCNF()
        problem.extend(clauses)
        for variable, weight in enumerate(row.tolist(), 1):
            problem.append([variable if weight > 0 else -variable], abs(weight))
        with RC2(problem) as solver:
            solver.compute()
            assert row.abs()[answer != (row > 0)].sum() == solver.cost


def test_clauses_as_text_reason_like_the_plugin():
    clauses = random_clauses(random.Random(0), 12, 30, widths=(2, 3, 4))
    lines = (" | ".join(f"{'~' * (x < 0)}label({abs(x) - 1})" for x in row) for row in clauses)
    text, plugin = map(iltn.Reasoner, [iltn.parse("\n".join(lines)), iltn.kb.clauses(clauses, 12)])
    logits = torch.randn(6, 12)
    torch.testing.assert_close(text.step(logits), plugin.step(logits))
    assert torch.equal(text.solve(logits).assignment, plugin.solve(logits).assignment)


def test_a_single_attempt_starts_with_the_most_confident_atom():
    # The first label is in most clauses, but the evidence is surest of the last.
    reasoner = iltn.Reasoner(iltn.kb.clauses([[1, 2], [-1, 3], [1, 3], [-1, 2], [-1, -4]]))
    explanation = reasoner.explain(torch.tensor([0.5, -0.1, -0.1, 3.0]), search=False)
    assert explanation.guesses[0].atom == "label(3)"


def test_a_misread_clue_is_overruled():
    clues, answer = PUZZLES[0], SUDOKU.solve(clue_logits(PUZZLES[0], 9)).assignment
    logits = 8.0 * (clues[..., None] == torch.arange(9))
    logits[0, 0, 0] = 11.0
    solution = SUDOKU.solve(logits)
    assert solution.optimal
    assert torch.equal(solution.assignment, answer)


@pytest.mark.parametrize("options", [{}, {"budget": 2}, {"budget": 20}, {"guess": False}])
def test_a_sample_gets_the_answer_that_it_would_get_alone(monkeypatch, options):
    grids = [blanked(random_sudokus(6), keep) for keep in (0.1, 0.3, 0.6)]
    logits = clue_logits(torch.cat([*grids, PUZZLES, PUZZLES]), 9)
    logits[1] += torch.randn(9, 9, 9) * (torch.rand(9, 9, 1) < 0.1)
    logits[-1, 0, 1] = logits[-2, 0, 2] = clue_logits(torch.tensor(1), 9)
    together = SUDOKU.solve(logits, **options)
    for samples in (1, 5):
        monkeypatch.setattr(answers, "PART_SAMPLES", samples)
        torch.testing.assert_close(SUDOKU.solve(logits, **options), together, rtol=0, atol=0)


def test_a_loose_problem_takes_far_fewer_steps_than_it_has_variables():
    rng = random.Random(0)
    edges = [rng.sample(range(600), 2) for _ in range(1200)]
    reasoner = iltn.Reasoner(iltn.kb.all_different(edges, 6, variables=600))
    solution, explanation = (ask(torch.zeros(600, 6)) for ask in (reasoner.solve, reasoner.explain))
    assert all(solution.assignment[one] != solution.assignment[other] for one, other in edges)
    assert solution.steps < 100
    assert solution.retractions == 0
    assert not any(event.retracted for event in explanation.events)
    assert len(explanation.events) == 600 * 6


def test_the_seed_alone_decides_between_equal_answers():
    state = torch.get_rng_state()
    first, again, other = (
        SUDOKU.solve(torch.zeros(9, 9, 9), seed=seed).assignment for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_an_answer_that_is_not_proved_best_says_so():
    solution = SUDOKU.solve(torch.randn(9, 9, 9), patience=20)
    assert solution.solved
    assert not solution.optimal


def test_progress_counts_every_sample_and_batch_axes_are_kept():
    done = []
    solution = SUDOKU.solve(clue_logits(PUZZLES[0], 9).expand(2, 3, 9, 9, 9), progress=done.append)
    assert sum(done) == 6
    assert solution.assignment.shape == (2, 3, 9, 9)
    assert SUDOKU.solve(torch.zeros(0, 9, 9, 9)).assignment.shape == (0, 9, 9)


def test_rules_can_be_added_at_test_time():
    latin = iltn.Reasoner(iltn.kb.latin_square(3))
    extended = latin.with_rules(iltn.parse("forall i: value(i, i, 2)"))
    assert extended.refine is latin.refine
    assert extended.solve(torch.randn(3, 3, 3)).assignment.diagonal().tolist() == [2, 2, 2]


def test_an_explanation_names_rule_step_and_guess():
    kb = iltn.parse("wet: rain -> wet\nslippery: wet -> ~grip\ndrive: bus <-> ~car")
    logits = {name: torch.tensor(0.5) for name in ("wet", "grip", "bus", "car")}
    explanation = iltn.Reasoner(kb).explain(
        {**logits, "rain": torch.tensor(math.inf), "bus": torch.tensor(3.0)}
    )
    assert str(explanation).splitlines() == [
        "step 1: wet forces wet",
        "step 1: slippery removes grip",
        "step 2: guessed bus",
        "step 3: drive removes car",
        "solved",
    ]


def test_an_explanation_accounts_for_every_open_atom_of_the_answer():
    logits = clue_logits(PUZZLES, 9)
    explanation, answer = SUDOKU.explain(logits, sample=1), SUDOKU.solve(logits).assignment[1]
    placed = {f"value({r}, {c}, {answer[r, c]})" for r in range(9) for c in range(9)}
    assert {event.atom for event in explanation.events if event.value} == placed
    assert len(explanation.events) == (logits[1] == 0).sum()
    assert any(guess.retracted for guess in explanation.guesses)
    assert not SUDOKU.explain(logits, sample=0).guesses


def test_an_explanation_of_no_solution_names_the_rule():
    logits = torch.zeros(9, 9, 9)
    logits[[0, 8], 0, 1:] = -math.inf
    assert str(SUDOKU.explain(logits)).endswith("no solution: columns cannot hold")


@pytest.mark.parametrize("method", ["solve", "forward", "decode"])
@pytest.mark.parametrize(
    ("logits", "message"),
    [
        (torch.zeros(2, 9, 9, 8), r"value must have shape \[..., 9, 9, 9\], got \[2, 9, 9, 8\]"),
        (torch.zeros(81, 9), "must have shape"),
        (torch.zeros(9, 9, 9).long(), "floating-point"),
        (
            torch.zeros(2, 9, 9, 9).index_fill(0, torch.tensor(1), math.nan),
            r"NaN, at \[0, 0, 0\] in sample 1",
        ),
        ({"valeu": torch.zeros(9, 9, 9)}, "valeu, which is not an open predicate"),
    ],
)
def test_bad_logits_are_named(method, logits, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(SUDOKU, method)(logits)


def test_a_large_tree_is_solved_to_the_optimum_of_dynamic_programming():
    rng = random.Random(0)
    edges = [(child, rng.randint(child // 4, child // 2)) for child in range(1, 400)]
    logits = 2 * torch.randn(6, 400, dtype=torch.float64)
    subtrees = logits.clone()
    for child, parent in reversed(edges):
        subtrees[:, parent] += subtrees[:, child].relu()
    solution = iltn.Reasoner(iltn.kb.hierarchy(edges)).solve(logits)
    assert solution.optimal.all()
    torch.testing.assert_close((logits * solution.assignment).sum(1), subtrees[:, 0].relu())
