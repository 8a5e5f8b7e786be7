"""Tell which kind of problem a file holds, and name the kinds that are not read."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from .text import numbered_lines

_WCNF_LINE = r"p[ \t]+wcnf\b|h([ \t]+-?[1-9]\d*)*[ \t]+0[ \t]*$"
_OPB = "a pseudo-Boolean problem (OPB)"
# How some line of each format starts.
_BY_LINE = {
    r"\* *#variable=|(min:[ \t]*)?[-+]?\d+[ \t]+~?x\d+\b.*(=[ \t]*[-+]?\d+[ \t]*;)": _OPB,
    r"\((set-logic|declare-fun|declare-const)\b": "SMT-LIB",
}
_CLAUSE = re.compile(r"(-?[1-9]\d*\s+)+0")


def kind_of(text: str, path: Path) -> Literal["cnf", "wcnf", "kenken", "sudoku"]:
    """Which reader to use. The Sudoku reader refuses whatever holds no grid.

    >>> kind_of("c two variables\\np cnf 2 1\\n1 -2 0", Path("formula.txt"))
    'cnf'
    """
    suffix = Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix
    for pattern, name in _BY_LINE.items():
        if _some_line_starts(pattern, text):
            raise _not_read(name)
    if suffix == ".opb":
        raise _not_read(_OPB)
    if _some_line_starts(_WCNF_LINE, text):
        return "wcnf"
    if _some_line_starts(r"p[ \t]+cnf\b", text):
        if _some_line_starts(r"[ae][ \t]+\d", text):
            raise _not_read("a quantified formula (QDIMACS)")
        return "cnf"
    if _some_line_starts(r"p[ \t]+(edges?|col)[ \t]+\d", text):
        raise ValueError("this is a graph; colour it with python -m examples.colouring")
    if header := _some_line_starts(r"p[ \t]+([a-z]{2,12})[ \t]+\d[ \t\d]*$", text):
        raise _not_read(f"the DIMACS format 'p {header[1]}'")
    if suffix == ".wcnf":
        return "wcnf"
    if _is_bare_clauses(text):
        raise ValueError(
            "this is CNF without its 'p cnf' header, or WCNF with no hard clause; "
            "add the header, or name the file .wcnf"
        )
    if suffix in (".cnf", ".dimacs"):
        return "cnf"
    if suffix == ".jsonl" or re.search(r'(?i)"cages"\s*:|\A\s*\{', text):
        return "kenken"
    return "sudoku"


def _some_line_starts(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(rf"(?im)^[ \t]*(?:{pattern})", text)


def _not_read(name: str) -> ValueError:
    return ValueError(f"this is {name}, which is not read; expected Sudoku, KenKen, CNF or WCNF")


def _is_bare_clauses(text: str) -> bool:
    """Whether every line is a comment or a clause, as in a WCNF file with no hard clause."""
    lines = [line.strip() for _, line in numbered_lines(text)]
    clauses = [line for line in lines if not re.match(r"c(\s|$)", line)]
    if not clauses or not all(map(_CLAUSE.fullmatch, clauses)):
        return False
    if len(clauses) < len(lines) or "-" in text:
        return True
    # A Sudoku whose only blanks end its lines looks the same, but is square and repeats nothing.
    rows = [line.split()[:-1] for line in clauses]
    if {len(row) + 1 for row in rows} != {len(rows)}:
        return any(len(row) != 80 for row in rows)
    return any(len(set(group)) < len(group) for group in (*rows, *zip(*rows, strict=True)))
