"""``solve`` on hard clues, beside CP-SAT and CaDiCaL. Every time includes building the model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import iltn
from examples.colouring import colour
from examples.puzzles.dimacs import Cnf, parse_graph
from examples.puzzles.grids import clue_logits, keeps_clues
from examples.puzzles.text import read_text

from . import solvers
from .instances import cnf_sets, kenken_sets, sudoku_sets
from .measure import Case, Settings

PEER_GRIDS = 100
COLOURS = {"myciel4": 5, "myciel5": 6, "queen5_5": 5, "queen6_6": 7, "anna": 11, "david": 11}
COLOURS |= {"huck": 11, "jean": 10, "games120": 9}


def shares(solution: iltn.Solution) -> dict[str, float]:
    ways = {way.name: solution.way == way for way in (iltn.Way.SAT, iltn.Way.HIGHS)}
    direct = solution.solved & (solution.retractions == 0)
    figures = {"solved": solution.solved, "no retraction": direct}
    figures |= {f"settled by {name}": own for name, own in ways.items() if own.any()}
    return {name: flags.cpu().double().mean().item() for name, flags in figures.items()}


def stacked(solutions: Iterable[iltn.Solution]) -> iltn.Solution:
    return iltn.Solution(*(torch.stack(column) for column in zip(*solutions, strict=True)))


def _same_grids(solution: iltn.Solution, peers: Mapping[str, Any]) -> dict[str, float]:
    for name, grids in peers.items():
        solved = solution.solved[: len(grids)].cpu()
        if not torch.equal(solution.assignment[: len(grids)].cpu()[solved], grids[solved]):
            raise AssertionError(f"the answers differ from those of {name}")
    return shares(solution)


def sudoku(name: str, clues: Tensor, settings: Settings, *, singly: bool = False) -> Case:
    n, few = clues.shape[1], clues[:PEER_GRIDS]
    on_device = clues.to(settings.device)

    def build() -> iltn.Reasoner:
        return iltn.Reasoner(iltn.kb.sudoku(n)).to(settings.device)

    ready = build()

    def ours() -> iltn.Solution:
        if singly:
            return stacked(ready.solve(clue_logits(grid)) for grid in on_device)
        return build().solve(clue_logits(on_device))

    def compare(solution: iltn.Solution, peers: Mapping[str, Any]) -> dict[str, float]:
        if not keeps_clues(solution.assignment, on_device).all():
            raise AssertionError("an answer changes a clue")
        # The largest grids have several solutions each.
        return _same_grids(solution, peers if n < 25 else {})

    peers = {"CP-SAT": lambda: torch.stack([solvers.cp_sat_grid(grid) for grid in few])}
    if not singly:
        peers["CaDiCaL"] = lambda: solvers.cadical_grids(few)
    return Case(
        name,
        ours,
        peers,
        compare,
        len(clues),
        len(few),
        memory=False,
    )


def kenken(name: str, n: int, puzzles: list[list[iltn.kb.Cage]], settings: Settings) -> Case:
    few, blank = puzzles if n > 6 else puzzles[: PEER_GRIDS // 2], torch.full((n, n), -1)

    def ours() -> iltn.Solution:
        given = {"cages": iltn.kb.pack_cages(n, puzzles).to(settings.device)}
        reasoner = iltn.Reasoner(iltn.kb.kenken(n)).to(settings.device)
        return reasoner.solve(torch.zeros(n, n, n, device=settings.device), given)

    peers = {"CP-SAT": lambda: torch.stack([solvers.cp_sat_grid(blank, cages) for cages in few])}
    return Case(name, ours, peers, _same_grids, len(puzzles), len(few), memory=False)


def formulas(name: str, cnfs: list[Cnf], settings: Settings) -> Case:
    def ours() -> list[iltn.Solution]:
        return [
            iltn.Reasoner(iltn.kb.clauses(cnf.clauses, cnf.variables))
            .to(settings.device)
            .solve(torch.zeros(cnf.variables, device=settings.device))
            for cnf in cnfs
        ]

    def compare(solutions: list[iltn.Solution], peers: Mapping[str, Any]) -> dict[str, float]:
        joined = stacked(solutions)
        refuted = joined.status == iltn.Status.NO_SOLUTION
        for peer, satisfiable in peers.items():
            if torch.where(torch.tensor(satisfiable), refuted.cpu(), joined.solved.cpu()).any():
                raise AssertionError(f"a verdict differs from that of {peer}")
        return shares(joined) | {"proved impossible": refuted.cpu().double().mean().item()}

    peers = {
        "CP-SAT": lambda: [
            solvers.cp_sat_labels(c.clauses, torch.zeros(c.variables)) is not None for c in cnfs
        ],
        "CaDiCaL": lambda: [solvers.cadical_satisfiable(cnf.clauses) for cnf in cnfs],
    }
    return Case(name, ours, peers, compare, len(cnfs), memory=False)


def graphs(folder: Path) -> Iterator[Case]:
    for name, colours in COLOURS.items():
        graph = parse_graph(read_text(folder / f"{name}.col"))
        peers = {"CP-SAT": partial(solvers.cp_sat_colouring, graph.vertices, graph.edges, colours)}
        ours = partial(colour, graph, colours)
        yield Case(
            f"{name}, {colours} colours", ours, peers, lambda found, _: shares(found), memory=False
        )


def cases(settings: Settings) -> Iterator[Case]:
    sets = ("satnet", "rrn_test", "royle17", "sgt_*", "exchange_*", "top95", "hardest", "size*")
    for name, clues, _ in sudoku_sets(settings, *sets):
        yield sudoku(name, clues, settings)
    for _, clues, _ in sudoku_sets(settings, "exchange_easy"):
        yield sudoku("one easy grid a call", clues[:PEER_GRIDS], settings, singly=True)
    for name, n, puzzles in kenken_sets(settings):
        yield kenken(name, n, puzzles, settings)
    for name, cnfs in cnf_sets(settings):
        yield formulas(name, cnfs, settings)
    if settings.data:
        yield from graphs(settings.data / "graphs")
