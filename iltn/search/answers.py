"""A batch's answers: those that it starts with, and the checked solution that it ends with."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..exact.distribution import as_table
from ..ground.atoms import Atoms
from ..ground.batch import Batch
from ..ground.propagation import restricted
from ..logic import KnowledgeBase
from ..logic.constraints.literals import Indices, Mask
from .solution import Outcomes, Solution, Status, Way, as_assignment

# A part of the batch has at most this many samples and atoms, so memory does not grow with it.
PART_SAMPLES, PART_ATOMS = 1 << 11, 1 << 21
DEVICE_PARTS = 16


class Answers:
    def __init__(self, kb: KnowledgeBase, batch: Batch) -> None:
        self._kb, self._batch = kb, batch
        self.outcomes = Outcomes.blank(batch.size, batch.atoms.count)
        #: What :func:`decided` gave for each span, by its first sample.
        self.logits: dict[int, Tensor] = {}
        self._checked = np.zeros(batch.size, dtype=bool)

    def spans(self) -> Iterator[Indices]:
        batch = self._batch
        size = max(min(PART_SAMPLES, PART_ATOMS // batch.atoms.count), 1)
        size *= 1 if batch.device.type == "cpu" else DEVICE_PARTS
        return (np.arange(n, min(n + size, batch.size)) for n in range(0, batch.size, size))

    def index(self, samples: Indices) -> slice | Tensor:
        """Rising samples as an index for tensors."""
        if samples[-1] - samples[0] + 1 == len(samples):
            return slice(int(samples[0]), int(samples[-1]) + 1)
        return torch.from_numpy(samples).to(self._batch.device)

    def holds(self, samples: Indices, truths: Tensor | Mask) -> Mask:
        """The knowledge base's own verdict ``[B]`` on Booleans ``[atoms, B]``."""
        tables = self._batch.atoms.unpack(torch.as_tensor(truths, device=self._batch.device))
        facts = self._batch.given.select(self.index(samples)).groundings
        return self._kb.holds(**tables, **facts).expand(len(samples)).cpu().numpy()

    def check(self, samples: Indices, outcomes: Outcomes) -> Mask:
        """Which of some final answers are valid. Those are not checked again."""
        valid = outcomes.found & self.holds(samples, outcomes.signs.T > 0)
        self._checked[samples] = valid
        return valid

    def start_from(self, answer: Any) -> None:
        """Take these answers where they obey the rules and the hard clues."""
        batch, signatures = self._batch, self._batch.atoms.signatures
        named = answer if isinstance(answer, Mapping) else {next(iter(signatures)): answer}
        if named.keys() != signatures.keys():
            got = list(answer) if isinstance(answer, Mapping) else "one tensor"
            raise ValueError(f"start must be a dictionary with {list(signatures)}, got {got}")
        tables = {}
        for name, signature in signatures.items():
            table = as_table(signature, torch.as_tensor(named[name], device=batch.device))
            sizes = zip(table.shape[-2::-1], batch.shape[::-1], strict=False)
            if table.dim() > len(batch.shape) + 1 or any(n not in (1, m) for n, m in sizes):
                raise ValueError(
                    f"start has the batch shape {list(table.shape[:-1])} for {name}, "
                    f"but the logits have {list(batch.shape)}"
                )
            tables[name] = table.expand(*batch.shape, -1).reshape(batch.size, signature.atoms)
        truths, padding = batch.atoms.pack(tables), batch.padding()
        logits = decided(batch.atoms, batch.logits(), padding)
        if padding is not None:
            truths = torch.where(padding, logits > -math.inf, truths)
        allowed = (torch.where(truths, logits, -logits) > -math.inf).all(0).cpu().numpy()
        for samples in self.spans():
            own = truths[:, self.index(samples)]
            valid = allowed[samples] & self.holds(samples, own)
            self.outcomes.signs[samples[valid]] = 2 * own.T.cpu().numpy()[valid] - 1
            self.outcomes.found[samples], self.outcomes.way[samples[valid]] = valid, Way.START

    def checked(self, samples: Indices) -> tuple[Tensor, Indices, Tensor]:
        """A span's final logits, its statuses, and its answers as Booleans ``[atoms, B]``."""
        batch, outcomes = self._batch, self.outcomes.select(slice(samples[0], samples[-1] + 1))
        if (logits := self.logits.pop(samples[0], None)) is None:
            logits = batch.logits(self.index(samples)).nan_to_num(0.0, math.inf, -math.inf)
        if outcomes.found.all():
            truths = torch.from_numpy(outcomes.signs.T.copy() > 0).to(batch.device)
            logits = _as_clues(batch.atoms, truths, logits).add_(logits)
        else:
            logits = restricted(batch.atoms, logits, as_assignment(outcomes.signs, batch.device))
            truths = batch.atoms.likeliest(logits)
        solved = outcomes.found
        if (solved > self._checked[samples]).any():
            solved = solved & self.holds(samples, truths)
        unsolved = np.where(
            outcomes.settled > outcomes.found, Status.NO_SOLUTION, Status.OUT_OF_BUDGET
        )
        return logits, np.where(solved, Status.SOLVED, unsolved), truths

    def solution(self) -> Solution:
        batch, outcomes, atoms = self._batch, self.outcomes, self._batch.atoms
        parts = [self.checked(samples) for samples in self.spans()]
        if not parts:
            nothing = batch.logits()
            parts = [(nothing, outcomes.way, nothing > 0)]
        logits, statuses, truths = zip(*parts, strict=True)
        status = np.concatenate(statuses)
        solved = status == Status.SOLVED
        gap = np.where(solved, outcomes.gap, math.inf)
        columns = solved, status, solved & outcomes.settled, outcomes.retractions, outcomes.steps
        *flags, way = (
            batch.unflatten(torch.from_numpy(column).to(batch.device))
            for column in (*columns, outcomes.way)
        )
        beliefs, answer = (
            one[0] if len(one) == 1 else torch.cat(one, 1) for one in (logits, truths)
        )
        named = atoms.answer(answer), atoms.unpack(beliefs.to(batch.dtype))
        assignment, final = (
            batch.restore({n: t.contiguous() for n, t in one.items()}) for one in named
        )
        gaps = batch.unflatten(torch.from_numpy(gap).to(beliefs.dtype).to(batch.device))
        return Solution._make([assignment, *flags, final, gaps, way])


def decided(atoms: Atoms, logits: Tensor, padding: Tensor | None) -> Tensor:
    """Logits ``[atoms, B]`` in which a one-of variable's hard clues are all ``-inf``, and each
    variable that no rule reads has one for its likeliest value."""
    if padding is not None:
        clues = _as_clues(atoms, atoms.likeliest(logits.nan_to_num(0.0)), logits)
        logits = torch.where(padding, clues, logits)
    logits, emptied = atoms.sanitise(logits)
    return logits + emptied if emptied.dim() else logits


def _as_clues(atoms: Atoms, truths: Tensor, like: Tensor) -> Tensor:
    """Logits that leave only these answers. Dividing by zero is quicker than a masked fill."""
    ones = truths.view(torch.uint8).to(like.dtype)
    return atoms.map(lambda z: z.reciprocal_().neg_().add_(1), lambda z: z.sub_(0.5).div_(0), ones)
