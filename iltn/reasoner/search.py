"""The phases of ``solve``: deduction on the device, search, and search again with prices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .frontier import Effort, Frontier
from .guess import Guesser
from .incidence import Indices, Mask
from .lanes import Lanes, as_tensor
from .nodes import pack, unpack
from .relaxation import Priced

# Prices cost about this many steps, so a sample with evidence first gets as many without them.
UNPRICED_STEPS = 64

Progress = Callable[[int], object] | None


class Outcome(NamedTuple):
    """The pair of each sample's answer, or of what it knows without one, and then ``[B]`` each."""

    decided: Tensor
    found: Mask
    exhausted: Mask
    retractions: Indices
    steps: Indices


def search(guesser: Guesser, roots: Tensor, effort: Effort, progress: Progress) -> Outcome:
    """Run every sample's search to its end. ``roots`` is the pair of hard clues."""
    lanes = Lanes(guesser)
    decided, found, steps = lanes.deduce(roots, effort.budget)
    outcome = Outcome(decided, found, found.copy(), np.zeros_like(steps), steps)
    if progress is not None and found.any():
        progress(int(found.sum()))
    if found.all():
        return outcome

    left = np.flatnonzero(~found)
    columns = as_tensor(left, roots.device) if found.any() else slice(None)
    starts = zip(left.tolist(), pack(decided[..., columns]), steps[left].tolist(), strict=True)
    answers, records = {}, {}
    for frontier in _finished(guesser, lanes, roots, starts, effort):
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
        return outcome._replace(decided=answered)
    decided[..., columns] = answered
    return outcome


def _finished(
    guesser: Guesser,
    lanes: Lanes,
    roots: Tensor,
    starts: Iterable[tuple[int, bytes, int]],
    effort: Effort,
) -> Iterator[Frontier]:
    """Each sample's frontier as its search ends, from its number, its node and its steps so far."""
    weighted, brief = guesser.evidence.weighted, effort
    if effort.search and effort.guess and effort.budget > UNPRICED_STEPS:
        brief = replace(effort, budget=UNPRICED_STEPS)
    fresh = (
        Frontier(sample, root, weighted[sample], brief if weighted[sample] else effort, steps)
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
        limits = guesser.problem.network.limits
        priced = Priced(guesser.evidence, limits, roots[..., samples], samples)
        yield from Lanes(replace(guesser, evidence=priced)).run(unproved)
