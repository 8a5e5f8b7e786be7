"""Readers for the DIMACS formats: formulas in conjunctive normal form, and graphs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .text import FormatError, numbered_lines

MAX_VARIABLES = 1_000_000
MAX_VERTICES = 5_000


@dataclass(frozen=True)
class Cnf:
    """Clauses of signed literals over the variables 1 to ``variables``."""

    variables: int
    clauses: list[list[int]]


@dataclass(frozen=True)
class Graph:
    """Undirected edges, each listed once, between vertices that count from 0."""

    vertices: int
    edges: list[tuple[int, int]]


def parse_cnf(text: str) -> Cnf:
    """Read a formula. A clause may span lines, and a line with ``%`` ends the file.

    >>> parse_cnf("p cnf 3 2\\n1 -2 0\\n2 3 0\\n%\\n0")
    Cnf(variables=3, clauses=[[1, -2], [2, 3]])
    """
    lines = _content(text)
    header, variables, declared = _header(lines, ("cnf",), "VARIABLES CLAUSES", MAX_VARIABLES)
    clauses: list[list[int]] = [[]]
    for number, words in lines:
        for word in words:
            literal = _integer(word, number)
            if abs(literal) > variables:
                raise FormatError(number, f"literal {literal}, but there are {variables} variables")
            if literal:
                clauses[-1].append(literal)
            else:
                clauses.append([])
    if not clauses[-1]:
        clauses.pop()
    if len(clauses) != declared:
        raise FormatError(header, f"{declared} clauses are declared, but {len(clauses)} follow")
    return Cnf(variables, clauses)


def parse_graph(text: str) -> Graph:
    """Read a graph whose edges are listed once, or once in each direction.

    >>> parse_graph("p edge 3 3\\ne 1 2\\ne 2 1\\ne 3 2")
    Graph(vertices=3, edges=[(0, 1), (1, 2)])
    """
    lines = _content(text)
    kinds = ("edge", "edges", "col")
    header, vertices, declared = _header(lines, kinds, "VERTICES EDGES", MAX_VERTICES)
    edges = []
    for number, words in lines:
        if words[0] == "n":  # A vertex's weight.
            continue
        if words[0] != "e" or len(words) != 3:
            raise FormatError(number, "expected an edge, as 'e FROM TO'")
        low, high = sorted(_integer(word, number) for word in words[1:])
        if low < 1 or high > vertices:
            raise FormatError(number, f"edge {low} {high}, but the vertices are 1 to {vertices}")
        edges.append((low - 1, high - 1))
    distinct = sorted(set(edges))
    # Published files disagree on whether an edge counts once or twice.
    if declared not in (len(edges), len(distinct), 2 * len(distinct)):
        raise FormatError(header, f"{declared} edges are declared, but {len(edges)} follow")
    return Graph(vertices, distinct)


def _content(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in numbered_lines(text):
        words = line.lower().split()
        if words[0] == "%":
            return
        if not words[0].startswith(("c", "#")):
            yield number, words


def _header(
    lines: Iterator[tuple[int, list[str]]], kinds: tuple[str, ...], counts: str, limit: int
) -> tuple[int, int, int]:
    number, words = next(lines, (1, []))
    if len(words) != 4 or words[0] != "p" or words[1] not in kinds:
        raise FormatError(number, f"expected the header 'p {kinds[0]} {counts}'")
    size, entries = (_integer(word, number) for word in words[2:])
    if not 0 <= size <= limit:
        raise FormatError(number, f"{size} {counts.split()[0].lower()}; the limit is {limit:,}")
    return number, size, entries


def _integer(word: str, line: int) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", word):
        raise FormatError(line, f"expected a whole number, found {word[:30]!r}")
    return int(word)
