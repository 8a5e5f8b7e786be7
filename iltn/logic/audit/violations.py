"""The broken instances of one rule, found slice by slice when they are asked for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine.chunks import chunk_size, spans
from ..engine.program import TensorProgram
from ..engine.values import common_shape

#: Rows are turned into Python objects this many at a time.
_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True)
class Counterexample:
    """One instance that breaks a rule.

    Attributes:
        where: As text, such as ``x=ann, y=bob``.
        variables: Each variable's member, by name if it has one and otherwise by position.
        sample: Its place in the batch.
        truth: Its fuzzy truth.
        cost: What it costs, if the rule is soft.
    """

    where: str
    variables: dict[str, int | str]
    sample: tuple[int, ...]
    truth: float
    cost: float | None = None

    def __str__(self) -> str:
        sample = f"sample {', '.join(map(str, self.sample))}" if self.sample else ""
        return ": ".join(part for part in (sample, self.where) if part)


class Coordinate(NamedTuple):
    """Where to read a variable, or an axis of the batch, from a place in the table of instances."""

    dim: int
    #: The position that each place along that axis stands for, if a guard has selected them.
    positions: Tensor | None = None
    names: Sequence[str] = ()

    def at(self, places: Tensor) -> list[Any]:
        """Its members at ``places [rows, axes]``."""
        found = places[:, self.dim]
        numbers = (found if self.positions is None else self.positions[found]).tolist()
        return [self.names[number] for number in numbers] if self.names else numbers


@dataclass(eq=False)
class Violations:
    """A table with the truth of each broken instance, and infinity for the others.

    It may be too large to hold, so it is kept as an elementwise ``kernel`` and its ``leaves``.
    These and the ``costs`` broadcast to ``shape``.
    """

    shape: tuple[int, ...]
    leaves: Sequence[Tensor]
    batch: Sequence[Coordinate]
    variables: Mapping[str, Coordinate] = field(default_factory=dict)
    kernel: TensorProgram | None = None
    costs: Tensor | None = None
    #: For a plug-in, the name of each ground constraint. They lie along the last axis.
    describe: Callable[[int], str] | None = None

    def __iter__(self) -> Iterator[Counterexample]:
        for origin, truths in self._slices(self.leaves, self.shape):
            broken = truths < math.inf
            places = broken.nonzero() + torch.tensor(origin, dtype=torch.long, device=broken.device)
            for rows in zip(
                places.split(_ROWS_AT_ONCE), truths[broken].split(_ROWS_AT_ONCE), strict=True
            ):
                yield from self._examples(rows[0], rows[1].tolist())

    def worst(self, count: int) -> list[Counterexample]:
        """The least true. Of equal ones the first come first."""
        best: list[tuple[float, list[int]]] = []
        for origin, truths in self._slices(self.leaves, common_shape(self.leaves)):
            if truths.min() < (best[-1][0] if len(best) == count else math.inf):
                for truth, index in _lowest(truths.flatten(), count):
                    best.append((truth, _place(index, truths.shape, origin)))
                best = sorted(best)[:count]
        places = torch.tensor([p for _, p in best], dtype=torch.long, device=self.leaves[0].device)
        return list(self._examples(places.view(len(best), len(self.shape)), [t for t, _ in best]))

    def _slices(
        self, leaves: Sequence[Tensor], shape: tuple[int, ...]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """The table in order, as slices that each come with the place at which they start."""
        size, chunk = math.prod(shape), chunk_size(leaves[0])
        if size <= chunk:
            if size:
                with torch.no_grad():
                    truths = leaves[0] if self.kernel is None else self.kernel.run(leaves)[0]
                yield [0] * len(shape), truths.expand(shape)
            return
        dim = next(dim for dim, length in enumerate(shape) if length > 1)
        for start, length in spans(shape[dim], max(1, chunk * shape[dim] // size)):
            parts = [x.narrow(dim, start, length) if x.shape[dim] > 1 else x for x in leaves]
            for origin, truths in self._slices(parts, (*shape[:dim], length, *shape[dim + 1 :])):
                origin[dim] += start
                yield origin, truths

    def _examples(self, places: Tensor, truths: list[float]) -> Iterator[Counterexample]:
        def rows_of(columns: Sequence[Coordinate]) -> Iterator[tuple[Any, ...]]:
            lists = [column.at(places) for column in columns]
            return zip(*lists, strict=True) if lists else itertools.repeat((), len(places))

        bindings = [
            dict(zip(self.variables, members, strict=True))
            for members in rows_of(list(self.variables.values()))
        ]
        if self.describe is None:
            texts = [", ".join([f"{name}={at}" for name, at in b.items()]) for b in bindings]
        else:
            texts = [self.describe(ground) for ground in places[:, -1].tolist()]
        costs: list[float | None] = [None] * len(places)
        if self.costs is not None:
            costs = self.costs.expand(self.shape)[places.unbind(1)].expand(len(places)).tolist()
        return map(Counterexample, texts, bindings, rows_of(self.batch), truths, costs)


def _lowest(scores: Tensor, count: int) -> list[tuple[float, int]]:
    """The lowest finite scores, with their indices."""
    if len(scores) > 2**12:  # Sorting all of them would take far longer.
        bound = scores.topk(count, largest=False).values[-1]
        indices = torch.cat([(scores < bound).nonzero(), (scores == bound).nonzero()[:count]])[:, 0]
    else:
        indices = scores.argsort(stable=True)[:count]
    ranked = zip(scores[indices].tolist(), indices.tolist(), strict=True)
    return [(score, index) for score, index in ranked if score < math.inf]


def _place(index: int, shape: Sequence[int], origin: Sequence[int]) -> list[int]:
    """The place in the whole table of a flat index into one slice."""
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    return [o + index // stride % n for o, stride, n in zip(origin, strides, shape, strict=True)]
