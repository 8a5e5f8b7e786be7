"""Colour a DIMACS graph so that neighbours differ, from a rule written as text."""

from __future__ import annotations

import argparse
from pathlib import Path

import torch

import iltn

from .puzzles.dimacs import Graph, parse_graph
from .puzzles.options import positive
from .puzzles.text import read_text

RULES = """
    predicate colour(Vertex, one of Colour)
    neighbours_differ: forall x, y, c: edge(x, y) & colour(x, c) -> ~colour(y, c)
"""


def colour(graph: Graph, colours: int) -> iltn.Solution:
    """Solve for one graph, as a batch of one."""
    edge = torch.zeros(graph.vertices, graph.vertices, dtype=torch.bool)
    edge[torch.tensor(graph.edges, dtype=torch.long).reshape(-1, 2).unbind(1)] = True
    logits = torch.zeros(1, graph.vertices, min(colours, graph.vertices))
    return iltn.Reasoner(iltn.parse(RULES)).solve(logits, given={"edge": edge})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.colouring", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("colours", type=positive)
    options = parser.parse_args(arguments)
    try:
        solution = colour(parse_graph(read_text(options.file)), options.colours)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{options.file}: {getattr(error, 'strerror', error)}\n")
    if solution.solved:
        print(*(solution.assignment[0] + 1).tolist())
    else:
        print("no solution" if solution.status == iltn.Status.NO_SOLUTION else "unsolved")
    print(f"graphs coloured: {int(solution.solved)}")


if __name__ == "__main__":
    main()
