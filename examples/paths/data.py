"""Shortest-path problems on a 4x4 grid with edges removed, read from files or generated."""

from __future__ import annotations

import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import torch
from torch import Tensor

from ..puzzles.text import FormatError, numbered_lines, read_text

NODES, REMOVED = 16, 8
#: Nodes are numbered row by row. Edges go to the right, row by row, and then down, by column.
EDGES = [(node, node + 1) for node in range(NODES) if node % 4 < 3]
EDGES += [(4 * row + column, 4 * row + column + 4) for column in range(4) for row in range(3)]
SPLITS = "train", "valid", "test"


@dataclass(frozen=True)
class Problems:
    """Booleans: the ``removed [N, 24]`` edges, two ``ends [N, 16]``, and the ``path [N, 24]``."""

    removed: Tensor
    ends: Tensor
    path: Tensor

    @classmethod
    def of(cls, problems: Sequence[Sequence[Iterable[int]]]) -> Problems:
        removed, ends, path = zip(*problems, strict=True)
        return cls(members(removed, len(EDGES)), members(ends, NODES), members(path, len(EDGES)))

    def __len__(self) -> int:
        return len(self.path)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Problems:
        return Problems(self.removed[rows], self.ends[rows], self.path[rows])


def members(sets: Iterable[Iterable[int]], size: int) -> Tensor:
    """Booleans ``[sets, size]``."""
    return torch.tensor([[member in own for member in range(size)] for own in map(set, sets)])


def edges_along(nodes: Sequence[int]) -> list[int]:
    return [EDGES.index((min(step), max(step))) for step in nx.utils.pairwise(nodes)]


def read_problems(folder: Path) -> list[Problems]:
    """The three splits of ``grid.data``, whose lines ``split.json`` lists, counting from 0."""
    data, split = folder / "grid.data", folder / "split.json"
    try:
        problems = [_problem(*line) for line in numbered_lines(read_text(data))]
    except ValueError as error:
        raise ValueError(f"{data}: {error}") from None
    try:
        lists = json.loads(read_text(split))
        chosen = [[problems[range(len(problems)).index(n)] for n in lists[name]] for name in SPLITS]
        return [Problems.of(part) for part in chosen]
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{split} must be JSON with the lists {', '.join(SPLITS)}, each of some numbers below "
            f"{len(problems)}, which is how many problems {data.name} has"
        ) from None


def _problem(number: int, line: str) -> list[list[int]]:
    fields = [field.strip().split("-") for field in line.split(",")[:3]]
    fields = [[] if field == [""] else field for field in fields]
    if len(fields) < 3 or not all(word.isdecimal() for field in fields for word in field):
        raise FormatError(number, "expected removed edges, ends and a path, like 3-7,0-2,0-1")
    removed, ends, path = ([int(word) for word in field] for field in fields)
    if max(removed + path, default=0) >= len(EDGES):
        raise FormatError(number, f"edges are numbered from 0 to {len(EDGES) - 1}")
    graph = nx.Graph([EDGES[edge] for edge in path if edge not in removed])
    tips = sorted(node for node, degree in graph.degree if degree == 1)
    if (
        len(ends) != 2
        or tips != sorted(ends)
        or len(graph) != len(path) + 1
        or not nx.is_tree(graph)
    ):
        raise FormatError(number, "the path must join the two ends, without a removed edge")
    return [removed, ends, path]


def generate(count: int = 800) -> list[Problems]:
    """Three splits of random problems, three fifths of them for training."""
    rng, problems = random.Random(0), list[list[list[int]]]()
    while len(problems) < count:
        removed, ends = rng.sample(range(len(EDGES)), REMOVED), rng.sample(range(NODES), 2)
        graph = nx.Graph(EDGES)
        graph.remove_edges_from(EDGES[edge] for edge in removed)
        if nx.has_path(graph, *ends):
            problems.append([removed, ends, edges_along(nx.shortest_path(graph, *sorted(ends)))])
    first, second = 3 * count // 5, 4 * count // 5
    return [
        Problems.of(part) for part in (problems[:first], problems[first:second], problems[second:])
    ]
