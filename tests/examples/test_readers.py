import bz2
import gzip
import json
import lzma
import random
import re

import pytest

from examples.puzzles.dimacs import Cnf, Graph, parse_cnf, parse_graph
from examples.puzzles.kenken_file import KenKen, parse_kenken
from examples.puzzles.sudoku_file import SYMBOLS, parse_sudoku
from examples.puzzles.text import MAX_UNPACKED_BYTES, FormatError, read_text


def patterned(high, wide, blanks, seed=0):
    """A valid grid with boxes of that shape, with a share of its cells blank."""
    size, rng = high * wide, random.Random(seed)
    values = [(wide * (r % high) + r // high + c) % size for r in range(size) for c in range(size)]
    return [-1 if rng.random() < blanks else value for value in values]


def rows_of(cells, blank=".", symbols=SYMBOLS):
    size = round(len(cells) ** 0.5)
    marks = [symbols[value] if value >= 0 else blank for value in cells]
    return [marks[start : start + size] for start in range(0, len(marks), size)]


def spelt(cells, between="", ending="\n", blank=".", symbols=SYMBOLS):
    return ending.join(between.join(row) for row in rows_of(cells, blank, symbols))


def boxed(cells, bar="|", border="+-------+-------+-------+", blank="."):
    lines = [border]
    for index, row in enumerate(rows_of(cells, blank), 1):
        lines.append(bar + bar.join(f" {' '.join(row[c : c + 3])} " for c in (0, 3, 6)) + bar)
        lines += [border] * (index % 3 == 0)
    return "\n".join(lines)


NINE = patterned(3, 3, 0.5)
LINE, SOLVED = spelt(NINE, ending=""), spelt(patterned(3, 3, 0), ending="")
LAYOUTS = {
    "line": LINE,
    "zeros": LINE.replace(".", "0"),
    "columns": f"id,puzzle,solution,rating\n7,{LINE},{SOLVED},2.5",
    "solution first": f'"{SOLVED}";"{LINE}"',
    "hash and rating": f"0000183b305c {LINE}  1.2",
    "comments": f"# 17 clues\n{LINE} # 123456789",
    "spaced line": spelt(NINE, ending=" "),
    "a column a cell": spelt(NINE, ",", ",", ""),
    "rows": "Grid 01\n" + spelt(NINE, blank="0"),
    "dated": "2024-01-05\n" + spelt(NINE, " "),
    "gaps between rows": spelt(NINE, ending="\n\n"),
    "boxed": "Sudoku of the day, no. 1234\n" + boxed(NINE),
    "boxed with spaces": boxed(NINE, blank=" "),
    "line drawing": boxed(NINE, "│", "├───────┼───────┼───────┤"),
    "commas": "Monday,,,,,,,,\n,,,,,,,,\n" + spelt(NINE, ",", blank=""),
    "semicolons": "a;b;c;d;e;f;g;h;i\n" + spelt(NINE, "; ", blank=""),
    "final commas": spelt(NINE, ",", ",\n", "") + ",",
    "tabs": spelt(NINE, "\t", blank=""),
    "floats": spelt(NINE, ",", blank="", symbols=[f"{digit}.0" for digit in range(1, 10)]),
    "spaced floats": spelt(NINE, " ", blank="0.0", symbols=[f"{n}.0" for n in range(1, 10)]),
    "savetxt": spelt(NINE, " ", blank=f"{0:.18e}", symbols=[f"{n:.18e}" for n in range(1, 10)]),
    "markdown": "| " + spelt(NINE, " | ", " |\n| ", " ") + " |",
    "lists": "[[" + spelt(NINE, ", ", "],\n [", "0") + "]]",
    "banner": "------------------ Puzzle 1 ------------------\n" + spelt(NINE),
    "numbered banner": "---- 1 ----\n" + spelt(NINE, blank="-"),
    "short banner": "-- 1 --\n" + spelt(NINE),
    "underlined": "No. 12 - 2024-01-05\n*********\n9 x 9\n_________\n" + spelt(NINE),
    "ruled lines": f"{'-' * 81}\n{LINE}",
    "uuid": f"00000000-0000-4000-8000-000000000000,{LINE.replace('.', '-')},{SOLVED}",
    "starred corners": boxed(NINE, border="*-----------------------*", blank="X"),
    "saved game": f"[Puzzle]\n{spelt(NINE)}\n[State]\n{SOLVED}\n[PencilMarks]\n12,3,,456",
    "state alone named": f"[Easy]\n{spelt(NINE)}\n[state]\n{SOLVED}",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("copies", [1, 3])
def test_every_layout_of_a_sudoku_reads_alike(layout, copies):
    puzzles = parse_sudoku("\n".join([LAYOUTS[layout]] * copies))
    assert [puzzle.cells for puzzle in puzzles] == [NINE] * copies


@pytest.mark.parametrize("box", [(2, 2), (2, 3), (2, 4), (3, 4), (4, 4), (5, 5)])
def test_every_size_reads_as_a_line_as_rows_and_as_numbers(box):
    cells = patterned(*box, 0.4)
    numbers = [str(number) for number in range(1, 26)]
    for text in (
        spelt(cells, ending=""),
        f"{spelt(cells, ending='')},{spelt(patterned(*box, 0), ending='')}",
        spelt(cells).lower(),
        spelt(cells, " ", blank="0", symbols=numbers),
        spelt(cells, ",", blank="", symbols=numbers),
    ):
        assert [puzzle.cells for puzzle in parse_sudoku(text)] == [cells]


@pytest.mark.parametrize("symbols", ["0123456789ABCDEF", "ABCDEFGHIJKLMNOP"])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_large_grid_keeps_its_own_alphabet(symbols, ending):
    cells = patterned(4, 4, 0.2)
    (puzzle,) = parse_sudoku(spelt(cells, ending=ending, symbols=symbols))
    assert (puzzle.cells, puzzle.symbols) == (cells, symbols)


def with_blank_row(cells, row):
    size = round(len(cells) ** 0.5)
    return [-1 if index // size == row else value for index, value in enumerate(cells)]


@pytest.mark.parametrize("blank", "._0-–*?xX•")
@pytest.mark.parametrize("box", [(2, 2), (2, 3), (3, 3), (4, 4), (5, 5)])
def test_every_blank_mark_reads_in_every_layout_and_size(blank, box):
    grids = [patterned(*box, 0.4, seed) for seed in range(3)]
    grids[1] = with_blank_row(grids[1], 1)
    for between, ending in [("", ""), ("", "\n"), (" ", "\n"), (",", "\n"), (";", ";\n")]:
        texts = [spelt(cells, between, ending, blank) + ending.strip() for cells in grids]
        for gap in ("\n", "\n\n", "\n=====\n", "\n-----\n", "\nNext\n"):
            assert [puzzle.cells for puzzle in parse_sudoku(gap.join(texts))] == grids


def test_each_grid_has_its_own_blank_mark():
    cells = with_blank_row(NINE, 0)
    for gap in ("\n", "\n\n"):
        text = gap.join(spelt(cells, blank=blank) for blank in ".-X*.")
        assert [puzzle.cells for puzzle in parse_sudoku(text)] == [cells] * 5


@pytest.mark.parametrize("rule", ["---------", "-----------", "---|---|---", "---+---+---"])
@pytest.mark.parametrize("row", [None, 0, 2, 3, 4, 8])
@pytest.mark.parametrize("copies", [1, 9])
def test_rules_between_bands_are_told_from_rows_of_dashes(rule, row, copies):
    cells = with_blank_row(NINE, row)
    rows = spelt(cells, blank="-").split("\n")
    text = "\n".join([*rows[:3], rule, *rows[3:6], rule, *rows[6:]])
    puzzles = parse_sudoku("\n\n".join([text] * copies))
    assert [puzzle.cells for puzzle in puzzles] == [cells] * copies


@pytest.mark.parametrize("ending", ["", "\n"])
def test_x_is_a_symbol_where_the_alphabet_reaches_it(ending):
    letters = "ABCDEFGHIJKLMNOPQRSTUVWXY"
    for blanks, blank in [(0, "."), (0.3, "."), (0.3, "-")]:
        cells = patterned(5, 5, blanks)
        assert parse_sudoku(spelt(cells, "", ending, blank, letters))[0].cells == cells
    with pytest.raises(FormatError, match="X could be a symbol or a blank"):
        parse_sudoku(spelt(cells, "", ending, "x", letters))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("blank", [".", "--", "x"])
def test_numbers_in_a_large_grid_count_from_zero_or_one(first, blank):
    cells, numbers = patterned(4, 4, 0.3), [str(first + value) for value in range(16)]
    assert parse_sudoku(spelt(cells, " ", "\n", blank, numbers))[0].cells == cells


def test_a_first_line_may_count_the_puzzles():
    assert len(parse_sudoku("1000\n" + f"{LINE}\n" * 1000)) == 1000


def test_sixteen_small_puzzles_are_not_one_large_one():
    assert [puzzle.size for puzzle in parse_sudoku("1..4..1..1..4..1\n" * 16)] == [4] * 16


@pytest.mark.parametrize("row", [0, 4, 8])
def test_a_row_of_empty_cells_is_a_row_of_blanks(row):
    cells = with_blank_row(NINE, row)
    assert parse_sudoku(spelt(cells, ",", blank=""))[0].cells == cells


def test_a_byte_order_mark_and_any_line_ending_are_ignored(tmp_path):
    for ending in ("\r\n", "\r"):
        (tmp_path / "grid").write_bytes(spelt(NINE, ending=ending).encode("utf-8-sig"))
        assert parse_sudoku(read_text(tmp_path / "grid"))[0].cells == NINE


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_file_is_unpacked_or_called_damaged(tmp_path, module):
    path, data = tmp_path / "grid", module.compress(f"{LINE}\r\n".encode("utf-8-sig"))
    path.write_bytes(data)
    assert read_text(path) == f"{LINE}\n"
    for damaged in (data[:-5], data[:8], data[:30] + bytes(8) + data[38:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or damaged"):
            read_text(path)


def test_unpacking_stops_at_the_limit(tmp_path):
    # Read to its end, this file would be reported as truncated.
    members = gzip.compress(b"." * (MAX_UNPACKED_BYTES // 100)) * 200
    (tmp_path / "bomb").write_bytes(members[:-5])
    with pytest.raises(ValueError, match="limit of 100 MB"):
        read_text(tmp_path / "bomb")


def edited(text, number, change):
    lines = text.split("\n")
    lines[number - 1] = change(lines[number - 1])
    return "\n".join(lines)


CAGE = {"op": "+", "target": 3, "cells": [[0, 0], [0, 1]]}


def kenken_text(**changes):
    return "\n".join(json.dumps({"n": 4, "cages": [CAGE | c]}) for c in ({}, changes))


@pytest.mark.parametrize(
    ("parse", "text", "line", "cause"),
    [
        (parse_sudoku, f"{LINE}\n\n{LINE[1:]}", 3, "80 cells, expected 81"),
        (parse_sudoku, f"{LINE},{SOLVED}\n{LINE[1:]},{SOLVED}", 2, "80 cells"),
        (parse_sudoku, f"{LINE}\nx{LINE[1:]},{SOLVED}", 2, "cell 1 is 'X'"),
        (parse_sudoku, f"{LINE}\n{'x' * 81}", 2, "cell 1 is 'X'"),
        (parse_sudoku, f"{LINE}\n12345\n{LINE}", 2, "5 cells"),
        (parse_sudoku, f"{LINE},{LINE}", 1, "two columns"),
        (parse_sudoku, "1..4..1..1..4..5", 1, "cell 16 is '5'"),
        (parse_sudoku, edited(spelt(NINE), 1, lambda row: row[1:]), 1, "8 cells, expected 9"),
        (parse_sudoku, edited(spelt(NINE), 5, lambda row: row + "1"), 5, "10 cells, expected 9"),
        (parse_sudoku, edited(spelt(NINE), 5, lambda row: "?" + row[1:]), 5, "cell 1 is '?'"),
        (parse_sudoku, edited(spelt(NINE, ","), 2, lambda row: "12" + row[1:]), 2, "'12'"),
        (parse_sudoku, "Title\n" + spelt(NINE)[:-10], 2, "needs 9 rows, but there are 8"),
        (parse_sudoku, ",,,\n1,,,\n,2,,\n,,3,\n,,,", 1, "a gap or a row of blanks"),
        (parse_sudoku, "----\n1---\n-2--\n--3-\n----", 1, "a rule or a row of blanks"),
        (parse_sudoku, f"{LINE.replace('.', '-')}\n{'-' * 81}", 2, "a rule or a row of blanks"),
        (parse_sudoku, spelt(NINE)[:-9] + "-" * 9, 1, "needs 9 rows, but there are 8"),
        (parse_sudoku, f"{LINE}\n{LINE.replace('.', '-')[1:]}", 2, "80 cells"),
        (parse_sudoku, f"{spelt(NINE)}\n\n{spelt(NINE, blank='o')}", 11, "is 'O'"),
        (parse_sudoku, f"{LINE}\n{spelt(patterned(3, 3, 0.8), '', '', '~')}", 2, "is '~'"),
        (parse_sudoku, "a,b,c,d\n0,1,1,0\n1,0,1,1\n1,1,0,0\n0,1,0,0", 2, "table of numbers"),
        (parse_sudoku, "#DIV/0!,,,4\n,,1,\n,1,,\n4,,2,1\n,,,", 1, "cell 1 is '#DIV/0!'"),
        (parse_cnf, "c hello\n1 2 0", 2, "header"),
        (parse_cnf, "p cnf 2 1\n1 3 0", 2, "literal 3"),
        (parse_cnf, "p cnf 2 1\n1 x 0", 2, "'x'"),
        (parse_cnf, "p cnf 2 2\n1 2 0", 1, "2 clauses are declared, but 1"),
        (parse_cnf, "p cnf 99999999999 0", 1, "limit"),
        (parse_graph, "p edge 2 1\ne 1 3", 2, "vertices are 1 to 2"),
        (parse_graph, "p edge 9 5\ne 1 3", 1, "5 edges are declared"),
        (parse_kenken, kenken_text(op="^"), 2, "^"),
        (parse_kenken, kenken_text(cells=[[0, 0], [0, 4]]), 2, "grid"),
        (parse_kenken, kenken_text(cells=[[0, 0], [-1, 0]]), 2, "grid"),
        (parse_kenken, kenken_text(cells=[0, 1]), 2, "[row, column]"),
        (parse_kenken, kenken_text(target=2.5), 2, "whole number"),
        (parse_kenken, kenken_text()[:-3], 2, "not valid JSON"),
        (parse_kenken, '\n{"n": 4}', 2, "'cages'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_entry_gives_its_line_and_cause(parse, text, line, cause):
    with pytest.raises(FormatError, match=f"^line {line}: .*{re.escape(cause)}"):
        parse(text)


def test_a_file_without_a_puzzle_is_an_error():
    with pytest.raises(ValueError, match="no Sudoku"):
        parse_sudoku("puzzle,solution\n")


def test_clauses_may_span_and_share_lines_and_end_at_a_percent_sign():
    text = "c note\np  cnf 4 3\n 1 -2\n3 0 -1 0\nc more\n4 0\n%\n0\n"
    assert parse_cnf(text) == Cnf(4, [[1, -2, 3], [-1], [4]])


def test_an_edge_listed_in_both_directions_counts_once():
    assert parse_graph("p edge 4 4\ne 1 2\ne 2 1\ne 4 2\ne 2 4") == Graph(4, [(0, 1), (1, 3)])


def test_kenken_reads_alike_as_lines_and_as_an_indented_array():
    entries = [{"n": 4, "cages": [CAGE], "difficulty": "easy"}] * 2
    expected = [KenKen(4, [("+", 3, [(0, 0), (0, 1)])])] * 2
    assert parse_kenken("\n\n".join(map(json.dumps, entries))) == expected
    assert parse_kenken(json.dumps(entries, indent=2)) == expected
