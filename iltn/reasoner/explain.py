"""Replay one sample's way to its answer, a rule at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..logic import Domain, Predicate
from .frontier import Effort, Frontier
from .guess import Guesser
from .layout import FALSE, TRUE, Layout
from .network import Network
from .nodes import pack
from .results import Status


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
    """What was deduced and guessed for one sample. Print it, or read its ``events``.

    Attributes:
        events: Each atom that the input left open and the reasoner decided, in order.
        status: How the search ended.
        broken: The rule that deduction alone showed cannot hold, if there is one.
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


def replay(
    guesser: Guesser, effort: Effort, roots: Tensor, status: Status, answer: Tensor
) -> Explanation:
    """Deduce until nothing moves, guess as search does, and let ``answer [atoms]`` settle it."""
    problem, decided = guesser.problem, roots.clone()
    predicates = problem.kb.open_predicates
    alone = [
        (
            rule.name,
            replace(problem, network=Network([rule], problem.network.atoms, decided.device)),
        )
        for rule in problem.network.rules
    ]

    def changes(before: Tensor, step: int, rule: str | None) -> Iterator[Event]:
        for side, atom, _ in (decided - before)[:, : len(answer)].nonzero().tolist():
            yield Event(step, rule, _atom_name(problem.layout, predicates, atom), side == TRUE)

    events: list[Event] = []
    dive = Frontier(0, pack(roots)[0], guesser.evidence.any, effort)
    step = 0
    while True:
        step, known = step + 1, len(events)
        for name, rule in alone:
            before = decided.clone()
            rule.eliminate(decided)
            if rule.broken(decided).item():
                return Explanation(tuple(events), status, name)
            events += changes(before, step, name)
        if len(events) > known:
            continue
        open_atoms = problem.network.atoms - int(decided.sum())
        if status != Status.SOLVED or not open_atoms:
            return Explanation(tuple(events), status)
        samples = torch.zeros(1, dtype=torch.long, device=decided.device)
        choice, _, valid = guesser.guess(decided, samples, [dive.aim(open_atoms)])
        if choice is None or valid[0]:
            before = decided.clone()
            decided[TRUE, : len(answer), 0], decided[FALSE, : len(answer), 0] = answer, ~answer
            events += changes(before, step, None)
            continue
        for atom, value, _ in choice.guesses()[0]:
            right, name = bool(answer[atom]), _atom_name(problem.layout, predicates, atom)
            decided[TRUE if right else FALSE, atom] = 1
            events.append(Event(step, None, name, right, retracted=right != value))
            if right != value:
                dive.dead_end()
                break
            dive.guessed += 1


def _atom_name(layout: Layout, predicates: Mapping[str, Predicate], atom: int) -> str:
    """An atom as rule text, with members by name where they have one."""
    name = next(name for name, (_, end) in layout.spans.items() if atom < end)
    places = np.unravel_index(atom - layout.spans[name][0], layout.signatures[name].shape)
    arguments = [
        domain.members[place] if isinstance(domain, Domain) and domain.members else str(place)
        for domain, place in zip(predicates[name].domains, places, strict=True)
    ]
    return f"{name}({', '.join(arguments)})" if arguments else name
