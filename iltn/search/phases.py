"""Search for a batch: propagation at the roots, and then branch and bound."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from .bounds import cost_range
from .branching import Brancher
from .frontier import Effort, Frontier
from .lanes import Lanes, as_tensor
from .nodes import joined, pack, rows_of
from .solution import Outcomes, Way


def search(brancher: Brancher, efforts: Sequence[Effort], outcomes: Outcomes) -> None:
    """Search for each sample as far as its effort allows, to beat any answer that it has.

    ``outcomes`` is brought up to date even if time runs out.
    """
    lanes, atoms = Lanes(brancher), brancher.atoms.count
    roots, answered, steps = lanes.propagate_roots(efforts[0].budget - outcomes.steps[0])
    outcomes.steps[:] += steps
    if answered.any():
        outcomes.answer(answered, rows_of(roots)[answered, :atoms], Way.PROPAGATION)
    if answered.all():
        return
    nodes, known, begun = pack(roots), _known_answers(brancher, outcomes), {}
    weighted, steps_before = brancher.evidence.weighted, outcomes.steps.tolist()

    def frontiers() -> Iterator[Frontier]:
        for i in np.flatnonzero(~answered).tolist():
            begun[i] = Frontier(i, nodes[i], atoms, weighted[i], efforts[i], steps_before[i])
            if i in known:
                begun[i].improve(known[i][0], *cost_range(known[i][1]))
            yield begun[i]

    def record(frontier: Frontier) -> tuple[bytes, tuple[float, ...]]:
        way = Way.SEARCH if frontier.has_guessed else Way.PROPAGATION
        cost, floor = frontier.cost, frontier.floor
        gap = cost if cost == math.inf else max(cost - floor, 0)
        numbers = cost < math.inf, floor >= cost, gap, way, frontier.steps, frontier.retractions
        return frontier.answer, numbers

    records = {}
    try:
        for frontier in lanes.run(frontiers()):
            records[frontier.sample] = record(begun.pop(frontier.sample))
    finally:
        if records := records | {sample: record(rest) for sample, rest in begun.items()}:
            answers, numbers = zip(*records.values(), strict=True)
            new = Outcomes._make([joined(answers)[:, :atoms], *np.array(numbers).T])
            outcomes.put(np.array(list(records)), new)


def _known_answers(brancher: Brancher, outcomes: Outcomes) -> dict[int, tuple[bytes, float]]:
    """As nodes, with their costs."""
    if not len(found := np.flatnonzero(outcomes.found)):
        return {}
    samples = as_tensor(found, brancher.roots.table.device)
    assignment, signs = brancher.roots.select(samples), torch.from_numpy(outcomes.signs[found].T)
    assignment.table[:, : len(signs)] = torch.stack([signs > 0, signs < 0]).to(samples.device)
    brancher.propagator.evaluate_gates(assignment)
    costs = brancher.evidence.bounds(assignment, samples)
    return dict(zip(found.tolist(), zip(pack(assignment), costs, strict=True), strict=True))
