"""Readers for the DIMACS formats: CNF formulas, weighted ones, and graphs."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .text import FormatError, numbered_lines

MAX_VARIABLES = 1_000_000
MAX_VERTICES = 5_000
#: Up to this total, float64 holds every sum of weights exactly.
MAX_WEIGHT = 2**53


@dataclass(frozen=True)
class Cnf:
    """Clauses of signed literals over the variables 1 to ``variables``."""

    variables: int
    clauses: list[list[int]]


@dataclass(frozen=True)
class Wcnf(Cnf):
    """Besides its hard ``clauses``, ``soft`` ones that each cost their weight if they fail."""

    soft: list[tuple[int, list[int]]]

    def cost(self, literals: Iterable[int]) -> int:
        true = set(literals)
        return sum(weight for weight, clause in self.soft if true.isdisjoint(clause))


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


def parse_wcnf(text: str) -> Wcnf:
    """Read a MaxSAT problem. Hard clauses start with ``h``, or under a header weigh its top.

    >>> parse_wcnf("h 1 2 0\\n3 -1 0") == parse_wcnf("p wcnf 2 2 9\\n9 1 2 0\\n3 -1 0")
    True
    """
    lines, top, declared = _content(text), math.inf, None
    header, words = next(lines, (1, []))
    if not words:
        raise FormatError(header, "found no header and no clause")
    if words[0] == "p":
        top = _integer(words.pop(), header) if len(words) == 5 else top
        counts = "VARIABLES CLAUSES [TOP]"
        _, most, declared = _header(iter([(header, words)]), ("wcnf",), counts, MAX_VARIABLES)
    else:
        lines, most = itertools.chain([(header, words)], lines), MAX_VARIABLES
    hard: list[list[int]] = []
    soft: list[tuple[int, list[int]]] = []
    clause: list[int] | None = None
    total = 0
    for number, word in ((number, word) for number, words in lines for word in words):
        if clause is None:
            clause = []
            if word == "h" or (weight := _integer(word, number)) >= top:
                hard.append(clause)
            elif weight < 0:
                raise FormatError(number, f"a weight cannot be negative, found {weight}")
            elif (total := total + weight) > MAX_WEIGHT:
                raise FormatError(number, f"the soft weights add up to over {MAX_WEIGHT:,}")
            else:
                soft.append((weight, clause))
        elif abs(literal := _integer(word, number)) > most:
            raise FormatError(number, f"literal {literal}, but the last variable is {most:,}")
        elif literal:
            clause.append(literal)
        else:
            clause = None
    if declared is None:
        # With no count to check, this is the only sign of a truncated file.
        if clause is not None:
            raise FormatError(number, "the last clause does not end with 0")
        clauses = itertools.chain(hard, (clause for _, clause in soft))
        most = max((abs(literal) for clause in clauses for literal in clause), default=0)
    elif (count := len(hard) + len(soft)) != declared:
        raise FormatError(header, f"{declared} clauses are declared, but {count} follow")
    return Wcnf(most, hard, soft)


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
    if not re.fullmatch(r"[-+]?[0-9]{1,20}", word):
        raise FormatError(line, f"expected a whole number, found {word[:30]!r}")
    return int(word)
