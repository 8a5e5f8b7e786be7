"""Using one ground program again, when only costs and each sample's own facts have changed.

Grounding takes as long as exact inference does. So the steps that read those numbers are kept, and
are all that the next batch runs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..logic import GroundingError
from ..logic.engine.plans import program_for
from ..logic.engine.program import TensorProgram, steps_behind
from ..logic.engine.scene import Scene
from .builder import Builder
from .kernels import Kernels
from .program import Program

_MOST_KEPT, _MOST_KEPT_LITERALS = 256, 1 << 24


class Numbers(NamedTuple):
    """What a ground program reads of a batch."""

    #: Tables ``[rows, B or 1]``.
    truths: Sequence[Tensor]
    costs: Sequence[Tensor]
    #: For each predicate that may be padded, which of its variables the rules read.
    read: Mapping[str, Tensor]


class Recipe(NamedTuple):
    """How to get the :class:`Numbers` of another scene with the same shapes."""

    steps: TensorProgram
    #: For each table of truths, and then of costs, its shape and which of its rows are used.
    tables: Sequence[tuple[torch.Size, Tensor | None]]
    padded: Sequence[str]
    #: The inputs that the program itself depends on, by their place.
    fixed: Mapping[int, Tensor]

    @classmethod
    def of(cls, scene: Scene, builder: Builder, read: Mapping[str, Any]) -> Recipe | None:
        """The recipe of what has just been grounded, unless it suits that batch alone.

        ``read`` has the steps that give :attr:`Numbers.read`.
        """
        origins, inputs = builder.origins or {}, scene.reader.inputs
        truths, costs = builder.truth_tables, builder.cost_tables
        tables = [*[table for table, _ in truths], *costs]
        if not origins.keys() >= set(map(id, tables)) or any(t.shape[1] == 1 for t, _ in truths):
            return None
        outputs = [*[origins[id(table)][1] for table in tables], *read.values()]
        others = Counter(map(id, scene.computed)) - Counter(map(id, outputs))
        looked_at = set(steps_behind(step for step in scene.computed if id(step) in others))
        fixed = {}
        for place, (name, source) in enumerate(zip(inputs, scene.sources, strict=True)):
            if inputs[name] in looked_at and isinstance(source, Tensor):
                if scene.layout.batch_of(name):
                    return None
                fixed[place] = source.detach().clone()
        rows = [*[used for _, used in truths], *[None] * len(costs)]
        steps = program_for(list(inputs.values()), outputs, scene.reader.device)
        return cls(steps, [(t.shape, r) for t, r in zip(tables, rows, strict=True)], [*read], fixed)

    def fits(self, sources: Sequence[Any]) -> bool:
        return all(torch.equal(sources[place], known) for place, known in self.fixed.items())

    def numbers(self, sources: Sequence[Any]) -> Numbers | None:
        """None if something is undefined, which a guard may yet excuse."""
        try:
            results = self.steps.run(sources)
        except GroundingError:
            return None
        truths, costs = [], []
        for result, (shape, rows) in zip(results, self.tables, strict=False):
            if rows is None:
                costs.append(result.reshape(shape))
            else:
                truths.append(result.reshape(shape).index_select(0, rows))
        return Numbers(
            truths, costs, dict(zip(self.padded, results[len(self.tables) :], strict=True))
        )


class Reusable(NamedTuple):
    """A program, with the recipe for the numbers that it reads."""

    program: Program
    kernels: Kernels
    recipe: Recipe


class ReusablePrograms:
    """The programs that were used last, up to a number of them and of their literals."""

    def __init__(self) -> None:
        # None where the program depends on more than shapes and shared facts.
        self._kept: dict[Hashable, Reusable | None] = {}

    def find(
        self, key: Hashable, sources: Sequence[Any], record: Callable[[], Reusable | None]
    ) -> Reusable | None:
        """The one under this key, which is recorded anew unless it fits these inputs."""
        is_new, found = key not in self._kept, self._kept.pop(key, None)
        if is_new or (found and not found.recipe.fits(sources)):
            found = record()
        sizes = [one.program.literals if one else 0 for one in self._kept.values()]
        while len(sizes) >= _MOST_KEPT or sum(sizes) > _MOST_KEPT_LITERALS:
            del self._kept[next(iter(self._kept))], sizes[0]
        self._kept[key] = found
        return found
