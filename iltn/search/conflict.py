"""Why there is no solution: a minimal set of rules, instances and hard clues that cannot hold."""

from __future__ import annotations

import math
import re
import textwrap
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ground.deadline import at_most
from ..ground.grounder import Grounded
from ..ground.kernels import Kernels
from ..ground.program import CountTable
from ..logic import Constraint, KnowledgeBase
from ..logic.constraints.literals import Mask
from .native import Sample
from .solver import Solver

#: A rule, and the member that each of its variables stands for.
Instance = tuple[str, tuple[tuple[str, int | str], ...]]
# So many rules are each tried alone first, since one rule is the plainest reason.
_TRIED_ALONE = 16


@dataclass(frozen=True)
class Conflict:
    """What cannot hold together, and can once any part is dropped. Print it, or read its fields.

    It is empty and false if there is a solution.

    Attributes:
        rules: The names of the rules.
        instances: For each rule, its instances, as each variable's member. A plug-in's have a
            ``number`` and a description, ``where``.
        clues: The hard clues, as rule text.
        minimal: False if the time or the budget ran out before every part was shown to be needed.
    """

    rules: tuple[str, ...] = ()
    instances: Mapping[str, Sequence[Mapping[str, int | str]]] = field(default_factory=dict)
    clues: tuple[str, ...] = ()
    minimal: bool = True

    def __bool__(self) -> bool:
        return bool(self.rules or self.clues)

    def __str__(self) -> str:
        lines = ["These cannot hold together:" if self else "There is no conflict."]
        for rule in self.rules:
            named = ", ".join(_text(one) for one in self.instances.get(rule, ()) if one)
            lines.append(f"{rule} at {named}" if named else rule)
        lines += [f"the clues {', '.join(self.clues)}"] * bool(self.clues)
        lines[1:] = [_wrapped(line) for line in lines[1:]]
        return "\n".join(lines + ["Some of them may not be needed."] * (not self.minimal))


class ConflictFinder:
    """Drops rules, and then instances and clues, for as long as nothing obeys the rest."""

    def __init__(self, solver: Solver, kb: KnowledgeBase, sample: int) -> None:
        self._solver, self._kb, self._samples = solver, kb, solver.single(sample)
        self._refuted: Mask | None = None
        self._found: Conflict | None = None
        self._undecided = False

    def find(self) -> Conflict:
        with torch.inference_mode(), at_most(self._solver.effort.until - time.perf_counter()):
            self._narrow_down()
            if self._found is not None or not self._undecided:
                return replace(self._found or Conflict(), minimal=not self._undecided)
        if self._found is None:
            raise TimeoutError("time or budget ran out before it was known if there is a solution")
        return replace(self._found, minimal=False)

    def _narrow_down(self) -> None:
        self._part = part = self._solver.part(self._samples, decompose=True)
        logits, program = torch.where(part.logits.isinf(), part.logits, 0), part.grounded.program
        if part.grounded.padding is not None:
            logits.masked_fill_(part.grounded.padding, 0)
        clues = _clues(part.grounded, logits)

        def clash(rules: Collection[str]) -> bool:
            if clashes := self._clash(partial(self._only, rules), logits):
                self._found = Conflict(tuple(rules), {}, tuple(clues))
            return clashes

        used = {t.rule for t in program.tables if t.is_hard} | {*program.factors, *program.partial}
        rules = [name for name in self._kb.rules if name in used] + sorted(used - {*self._kb.rules})
        if clash(rules):
            alone = ([rule] for rule in rules if len(rules) <= _TRIED_ALONE and clash([rule]))
            self._drop_parts(_minimal(next(alone, rules), clash), clues, logits)

    def _drop_parts(self, rules: list[str], clues: dict[str, list[int]], logits: Tensor) -> None:
        grounded = self._only(rules, self._refuted)
        program, hard = grounded.program, [t for t in grounded.program.tables if t.is_hard]
        owners = [
            [(t.rule, tuple(sorted(program.binding_of(t, row).items()))) for row in range(len(t))]
            for t in hard
        ]

        def record(parts: Collection[Instance | str]) -> None:
            instances = self._by_rule([part for part in parts if not isinstance(part, str)])
            self._found = Conflict(tuple(rules), instances, tuple(c for c in clues if c in parts))

        def clash(listed: Collection[Instance | str]) -> bool:
            parts, fewer = set(listed), torch.zeros_like(logits)
            tables = [
                CountTable(t.rule, t.literals[kept], t.at_least, t.at_most)
                for t, own in zip(hard, owners, strict=True)
                if any(kept := [owner in parts for owner in own])
            ]
            factors = {name for name in program.factors if (name, ()) in parts}
            atoms = [atom for clue in clues if clue in parts for atom in clues[clue]]
            places = torch.tensor(atoms, dtype=torch.long, device=logits.device)
            fewer[places] = logits[places]
            if clashes := self._clash(lambda _: _with(grounded, tables, factors, False), fewer):
                record(parts)
            return clashes

        whole = [(name, ()) for name in program.factors]
        parts: dict[Instance | str, None] = dict.fromkeys(chain(whole, *owners, clues))
        record(parts)
        _minimal(list(parts), clash)

    def _clash(self, ground: Callable[[Mask | None], Grounded], logits: Tensor) -> bool:
        solver, outcome = self._solver, self._part.blank()
        # An answer counts as valid once grounding what it breaks adds nothing.
        holds = lambda _: np.zeros(1, dtype=bool)  # noqa: E731
        sample = Sample(lambda _, r: ground(r), holds, logits, outcome, solver.effort, solver.guide)
        sample.run()
        self._undecided |= not outcome.settled[0]
        if clash := bool(outcome.settled[0] > outcome.found[0]):
            self._refuted = sample.refuted
        return clash

    def _only(self, rules: Collection[str], refuted: Mask | None) -> Grounded:
        grounded, names = self._part.grounded, set(rules)
        if refuted is not None:
            grounded = self._solver.ground(
                self._samples, self._part.logits, refuted, decompose=True
            )
        tables = [t for t in grounded.program.tables if t.is_hard and t.rule in names]
        return _with(grounded, tables, names, lazy=True)

    def _by_rule(self, instances: Sequence[Instance]) -> dict[str, list[dict[str, int | str]]]:
        found: dict[str, list[dict[str, int | str]]] = {}
        for name, members in sorted(instances):
            binding, rule = dict(members), self._kb.rules.get(name)
            if isinstance(rule, Constraint) and binding:
                binding["where"] = rule.describe(int(binding["number"]))
            found.setdefault(name, []).append(binding)
        return found


def _text(binding: Mapping[str, int | str]) -> str:
    members = ", ".join(f"{variable}={member}" for variable, member in binding.items())
    return str(binding.get("where", f"({members})"))


def _wrapped(line: str) -> str:
    """Indented, and broken only after a closing bracket."""
    whole = re.sub(r"(?<![)}],) ", "\0", line)
    options: dict[str, Any] = {"initial_indent": "  ", "subsequent_indent": "      "}
    return textwrap.fill(whole, 100, break_long_words=False, **options).replace("\0", " ")


def _minimal[T](parts: Sequence[T], clash: Callable[[list[T]], bool]) -> list[T]:
    """Drop all the parts, or else each half, and so on. Few tests are needed if few parts are."""
    kept, spans = np.ones(len(parts), dtype=bool), [(0, len(parts))] * bool(parts)
    while spans:
        start, end = spans.pop()
        kept[start:end] = False
        if not clash([parts[place] for place in np.flatnonzero(kept).tolist()]):
            kept[start:end], middle = True, (start + end) // 2
            spans += [(start, middle), (middle, end)] * (end - start > 1)
    return [parts[place] for place in np.flatnonzero(kept).tolist()]


def _with(grounded: Grounded, hard: list[CountTable], rules: set[str], lazy: bool) -> Grounded:
    """A program with only these hard rows, and the factors of these rules."""
    old = grounded.program
    factors = {name: factor for name, factor in old.factors.items() if name in rules}
    partial = old.partial & rules if lazy else frozenset()
    program = replace(old, tables=old.gates + hard, factors=factors, partial=partial)
    return grounded._replace(program=program, kernels=Kernels(program, grounded.truths.device))


def _clues(grounded: Grounded, logits: Tensor) -> dict[str, list[int]]:
    """The atoms of each hard clue, by its text. A variable with one value left is one clue."""
    atoms, column = grounded.program.atoms, logits[:, 0].cpu().numpy()
    clues: dict[str, list[int]] = {}
    decided = np.flatnonzero(np.isinf(column))
    for atom, first, values in zip(decided.tolist(), *atoms.variables(decided), strict=True):
        left = first + np.flatnonzero(column[first : first + values] > -math.inf)
        name = atoms.name(left[0]) if len(left) == 1 else f"~{atoms.name(atom)}"
        clues.setdefault(name, []).append(atom)
    return clues
