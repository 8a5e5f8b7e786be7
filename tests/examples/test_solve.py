import gzip
import io
import json
import random

import pytest
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from pysat.solvers import Cadical153

from examples.puzzles.generate import kenken, sudokus
from examples.puzzles.sudoku_file import SYMBOLS
from examples.solve import main
from tests.oracles import random_clauses


def line(grid):
    return "".join(SYMBOLS[value] if value >= 0 else "." for value in grid.flatten().tolist())


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "input").write_text(text)
        main([str(tmp_path / "input"), *options])
        return capsys.readouterr()

    return run


def test_answers_keep_the_order_of_a_file_of_mixed_sizes(run):
    puzzles, solutions = sudokus(2, 0, random.Random(0))
    lines = [line(puzzles[0]), "1..4..1..1..4.21", "11" + "." * 79, line(puzzles[1])]
    printed = run("\n".join(lines))
    expected = [line(solutions[0]), "1234341221434321", "no solution", line(solutions[1])]
    assert printed.out.splitlines() == expected
    assert "75.0% with search" in printed.err


@pytest.mark.parametrize(("high", "wide"), [(2, 3), (4, 4), (5, 5)])
def test_other_sizes_are_answered_in_their_own_symbols(run, high, wide):
    size = high * wide
    rows = [
        "".join(SYMBOLS[(wide * (r % high) + r // high + c) % size] for c in range(size))
        for r in range(size)
    ]
    holed = [row[:r] + "." + row[r + 1 :] for r, row in enumerate(rows)]
    assert run("\n".join(holed)).out == "".join(rows) + "\n"


def test_a_spent_budget_says_unsolved(run):
    assert run("." * 81, "--budget", "1").out == "unsolved\n"


def test_kenken_of_several_sizes_are_solved(run):
    rng = random.Random(0)
    entries, expected = [], []
    for size in (5, 4, 5):
        cages, _, solution = kenken(size, 0, rng)
        named = [dict(zip(("op", "target", "cells"), cage, strict=True)) for cage in cages]
        entries.append(json.dumps({"n": size, "cages": named}))
        expected.append(line(solution))
    assert run("\n".join(entries)).out.splitlines() == expected


def test_formulas_get_the_verdict_of_a_sat_solver(run):
    rng, verdicts = random.Random(0), set()
    for _ in range(10):
        clauses = [[rng.choice([-1, 1]) * v for v in rng.sample(range(1, 9), 3)] for _ in range(42)]
        text = "p cnf 9 42\n" + "".join(f"{a} {b} {c} 0\n" for a, b, c in clauses)
        printed = run(text).out
        with Cadical153(bootstrap_with=clauses) as solver:
            verdicts.add(satisfiable := solver.solve())
        if satisfiable:
            literals = [int(word) for word in printed.split()]
            assert [abs(literal) for literal in literals] == list(range(1, 10))
            assert all(set(clause) & set(literals) for clause in clauses)
        else:
            assert printed == "no solution\n"
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("text", "answers"),
    [("p cnf 1 1\n0", ["no solution"]), ("p cnf 0 0", [""]), ("p cnf 1 0", ["1", "-1"])],
)
def test_degenerate_formulas_have_their_usual_meaning(run, text, answers):
    assert run(text).out.removesuffix("\n") in answers


def test_a_malformed_file_is_named_with_its_line_and_nothing_is_printed(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("." * 81 + "\n" + "." * 80)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.endswith("input: line 2: found 80 cells, expected 81\n")


CAGES = [{"op": "=", "target": 1, "cells": [[0, 0]]}]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("1--4\n--1-\n-1--\n4-21", "1234341221434321"),
        ("1 2 3 0\n3 4 1 0\n2 1 4 0\n4 3 2 0", "1234341221434321"),
        (json.dumps({"n": 2, "cages": CAGES}), "1221"),
        ("p cnf 2 2\n1 0\n-1 -2 0", "1 -2"),
    ],
)
def test_every_kind_is_read_compressed_and_from_standard_input(
    tmp_path, capsys, monkeypatch, text, answer
):
    data = gzip.compress(text.encode())
    (tmp_path / "input.gz").write_bytes(data)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    main([str(tmp_path / "input.gz"), "-"])
    assert capsys.readouterr().out.splitlines() == [answer] * 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["legacy", "mse22"])
def test_weighted_cnf_costs_what_a_maxsat_solver_finds(run, form, seed):
    rng, problem = random.Random(seed), WCNF()
    problem.extend(random_clauses(rng, 20, 30))
    for clause in random_clauses(rng, 20, 50, widths=(1, 2, 3)):
        problem.append(clause, rng.choice([1, 7, 10**12]))
    problem.to_fp(text := io.StringIO(), format=form)
    answer, headline = run(text.getvalue().replace("\n", "\r\n")).out.splitlines()
    true = set(map(int, answer.split()))
    assert all(true.intersection(clause) for clause in problem.hard)
    with RC2(problem) as solver:
        solver.compute()
        assert headline == f"cost: {solver.cost}"


def test_soft_clauses_alone_are_read_only_from_a_wcnf_file(run, tmp_path, capsys):
    text = "3 1 0\n2 -1 0\n4 0\n1 -1 -2 0"
    (tmp_path / "soft.wcnf").write_text(text)
    main([str(tmp_path / "soft.wcnf")])
    assert capsys.readouterr().out == "1 -2\ncost: 6\n"
    with pytest.raises(SystemExit, match="2"):
        run("1 -2 0\n2 -1 0")
    assert "name the file .wcnf" in capsys.readouterr().err
    (tmp_path / "soft.wcnf").write_text("")
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "soft.wcnf")])
    assert "no clause" in capsys.readouterr().err
    assert run("h 1 0\nh -1 0\n5 2 0").out == "no solution\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("h 1 0\n2 -1", "does not end with 0"),
        ("h 1 0\n-2 1 0", "cannot be negative"),
        ("p wcnf 1 2 9\n9 1 0", "2 clauses are declared"),
        ("* #variable= 2 #constraint= 1\n+1 x1 +1 x2 >= 1;", "OPB"),
        ("min: 1 x1;\n1 x1 -2 x2 >= 1 ;", "OPB"),
        ("p cnf 2 1\na 1 0\ne 2 0\n1 2 0", "QDIMACS"),
        ("p sp 4 4\n1 2 3 4\n3 4 1 2\n2 1 4 3\n4 3 2 1", "'p sp'"),
        ("p edge 2 1\ne 1 2", "examples.colouring"),
        ("(set-logic QF_UF)", "SMT-LIB"),
        ("1,2,3,4\n" * 8, "table of numbers"),
        ("5.1,3.5,1.4,0.2\n" * 4, "'5.1'"),
        ("1 -2 3\n2 -1 4\n3 -4 1\n4 -3 2", "found no Sudoku grid"),
        ("Dear all,\n\n-----\nthe meeting is at 10 - see you there.", "found no Sudoku grid"),
        ("", "found no Sudoku grid"),
        ("1..4..1..1..4.21".encode("utf-16-le").decode(), "not UTF-8 text"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_another_format_is_refused_with_the_cause(run, capsys, text, cause):
    with pytest.raises(SystemExit, match="2"):
        run(text)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert cause in printed.err


def test_a_missing_file_is_a_message(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "absent")])
    assert "absent: No such file" in capsys.readouterr().err
