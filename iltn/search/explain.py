"""Replay one sample's way to its answer, a rule at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .branching import Brancher
from .effort import Effort
from .lazy import false_literals
from .solution import Outcomes, Status, Way
from .solver import Solver

# An answer that search did not find is followed for so many guesses, and then taken whole.
_MOST_GUESSES = 64


class Event(NamedTuple):
    """One atom being decided."""

    step: int
    """When, counted from 1."""
    rule: str | None
    """The rule that decided it, or ``None`` for a guess."""
    atom: str
    """The atom, as rule text."""
    value: bool
    """Whether it was found to hold."""
    retracted: bool = False
    """Whether the opposite was guessed first, and led nowhere or to a less probable answer."""


@dataclass(frozen=True)
class Explanation:
    """What was propagated and guessed for one sample. Print it, or read its ``events``.

    Attributes:
        events: Each atom that the input left open and the reasoner decided, in order.
        status: How the search ended.
        broken: The rule that propagation alone showed cannot hold, if there is one.
    """

    events: tuple[Event, ...]
    status: Status
    broken: str | None = None

    @property
    def guesses(self) -> tuple[Event, ...]:
        return tuple(event for event in self.events if event.rule is None)

    def __str__(self) -> str:
        lines: dict[str, list[str]] = {}
        for step, rule, atom, value, retracted in self.events:
            if rule is not None:
                action = f"{rule} {'forces' if value else 'removes'}"
            elif retracted:
                action = f"retracted a guess, {'forcing' if value else 'removing'}"
            else:
                action = "guessed" if value else "guessed against"
            lines.setdefault(f"step {step}: {action}", []).append(atom)
        ending = {
            Status.SOLVED: "solved",
            Status.OUT_OF_BUDGET: "out of budget",
            Status.NO_SOLUTION: "no solution: "
            + (f"{self.broken} cannot hold" if self.broken else "every guess from here fails"),
        }[self.status]
        return "\n".join([*(f"{head} {', '.join(atoms)}" for head, atoms in lines.items()), ending])


def explain(solver: Solver, sample: int) -> Explanation:
    samples = solver.single(sample)
    solver.run([samples], lambda _: None)
    logits, alone = solver.answers.logits[samples[0]], solver.alone.get(samples[0])
    _, status, truths = solver.answers.checked(samples)
    refuted = false_literals(torch.cat([truths, solver.atoms.likeliest(logits)], 1))
    if alone and alone.refuted is not None:
        refuted |= alone.refuted
    grounded = solver.ground(samples, logits, refuted)
    brancher = Brancher(grounded, logits, solver.guide, solver.effort.seed)
    outcome = solver.answers.outcomes.select(samples)
    return _replay(brancher, solver.effort, Status(status[0]), truths[:, 0], outcome)


def _replay(
    brancher: Brancher, effort: Effort, status: Status, answer: Tensor, outcome: Outcomes
) -> Explanation:
    """Propagate until nothing moves, guess as search does, and follow ``answer [atoms]``."""
    program, instances = brancher.grounded.program, brancher.grounded.instances
    atoms, assignment = program.atoms, brancher.roots.clone()
    own, gates = (
        assignment.table[:, : atoms.count],
        assignment.table[:, atoms.count + program.given :],
    )
    rules = list(brancher.propagator.by_rule())

    def changes(before: Tensor, step: int, rule: str | None) -> Iterator[Event]:
        for negated, atom, _ in (own - before).nonzero().tolist():
            yield Event(step, rule, atoms.name(atom), not negated)

    events: list[Event] = []
    strayed, searched = False, outcome.way[0] <= Way.SEARCH
    may_retract = searched or outcome.retractions[0] > 0
    step = guesses = 0
    while True:
        step, known = step + 1, len(events)
        for name, rule in rules:
            before = own.clone()
            gates.zero_()  # Rules share gates, and each must answer only for what it forces itself.
            rule.propagate(assignment, instances)
            if rule.conflicts(assignment).item():
                return Explanation(tuple(events), status, name)
            events += changes(before, step, name)
        if len(events) > known:
            continue
        open_atoms = atoms.count - int(own.sum())
        if status != Status.SOLVED or not open_atoms:
            return Explanation(tuple(events), status)
        flags = np.array([[effort.search and (brancher.evidence.any or strayed)], [not strayed]])
        choice, _, broken = brancher.guess(assignment, np.zeros(1, dtype=np.int64), *flags)
        guesses += 1
        if choice is None or broken[0] == 0 or (guesses > _MOST_GUESSES and not searched):
            before = own.clone()
            own[..., 0] = torch.stack([answer, ~answer])
            events += changes(before, step, None)
            continue
        atom, right = int(choice.atom[0]), bool(answer[choice.atom[0]])
        own[int(not right), atom], retracted = 1, bool(may_retract and right != choice.value[0])
        events.append(Event(step, None, atoms.name(atom), right, retracted))
        strayed |= retracted
