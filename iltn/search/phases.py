"""The phases of ``solve``: propagation, search, and search again with a Lagrangian bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..logic.constraints.cardinality import PartialAssignment
from ..logic.constraints.literals import Indices, Mask
from .branching import Brancher
from .frontier import Effort, Frontier
from .lagrangian import Lagrangian
from .lanes import Lanes, as_tensor
from .nodes import pack, unpack

# A Lagrangian bound costs about this many steps, so a sample first gets as many without one.
PLAIN_STEPS = 64

Progress = Callable[[int], object] | None


class Outcome(NamedTuple):
    """Each sample's answer, or what it knows without one, and then ``[B]`` each."""

    assignment: PartialAssignment
    found: Mask
    exhausted: Mask
    retractions: Indices
    steps: Indices


def search(brancher: Brancher, effort: Effort, progress: Progress) -> Outcome:
    """Run every sample's search to its end."""
    lanes, roots = Lanes(brancher), brancher.roots.table
    assignment, found, steps = lanes.propagate_roots(effort.budget)
    outcome = Outcome(assignment, found, found.copy(), np.zeros_like(steps), steps)
    if progress is not None and found.any():
        progress(int(found.sum()))
    if found.all():
        return outcome

    left = np.flatnonzero(~found)
    columns = as_tensor(left, roots.device) if found.any() else slice(None)
    starts = zip(
        left.tolist(),
        pack(PartialAssignment(assignment.table[..., columns])),
        steps[left].tolist(),
        strict=True,
    )
    answers, records = {}, {}
    for frontier in _finished(brancher, lanes, starts, effort):
        answers[frontier.sample] = frontier.answer
        records[frontier.sample] = (
            frontier.cost < math.inf,
            frontier.exhausted,
            frontier.retractions,
            frontier.steps,
        )
        if progress is not None:
            progress(1)
    for column, values in zip(outcome[1:], np.array(list(records.values())).T, strict=True):
        column[list(records)] = values
    answered = unpack([answers[sample] for sample in left.tolist()], roots.shape[1], roots.device)
    if isinstance(columns, slice):
        return outcome._replace(assignment=answered)
    assignment.table[..., columns] = answered.table
    return outcome


def _finished(
    brancher: Brancher,
    lanes: Lanes,
    starts: Iterable[tuple[int, bytes, int]],
    effort: Effort,
) -> Iterator[Frontier]:
    """Each sample's frontier as its search ends, from its number, its node and its steps so far."""
    weighted, brief, roots = brancher.evidence.weighted, effort, brancher.roots.table
    program, atoms = brancher.grounded.program, brancher.atoms.count
    linear = brancher.propagator.size == atoms + program.given
    if linear and effort.search and effort.guess and effort.budget > PLAIN_STEPS:
        brief = replace(effort, budget=PLAIN_STEPS)
    fresh = (
        Frontier(
            sample, root, atoms, weighted[sample], brief if weighted[sample] else effort, steps
        )
        for sample, root, steps in starts
    )
    unproved = []
    for frontier in lanes.run(fresh):
        if frontier.effort is not effort and frontier.gave_up:
            unproved.append(frontier.restarted(effort))
        else:
            yield frontier
    if unproved:
        samples = as_tensor([frontier.sample for frontier in unproved], roots.device)
        limits = brancher.propagator.counts
        priced = Lagrangian(brancher.evidence, limits, roots[..., samples], samples)
        yield from Lanes(replace(brancher, evidence=priced)).run(unproved)
