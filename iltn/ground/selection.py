"""Choosing the bindings to ground. Given facts go first, so a sparse one costs what it lists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from ..logic.constraints.literals import TRUE, Indices
from ..logic.engine.reader import Reader
from ..logic.engine.selection import is_sparse, may_be_undefined
from ..logic.modes import host_may_look
from .bindings import Binder, Bindings, Matches, tuples
from .builder import Builder
from .lookup import Lookup
from .parts import Part


class Selector:
    """Narrows and extends bindings, within the limit on a rule's size."""

    def __init__(self, lookup: Lookup, builder: Builder, reader: Reader, crisp: bool) -> None:
        self._lookup, self._builder, self._reader, self._crisp = lookup, builder, reader, crisp

    def where(self, rows: Bindings, conditions: Sequence[Part]) -> Bindings:
        """The bindings at which some sample may meet all of some conditions on given facts."""

        def turn(part: Part) -> tuple[bool, bool, bool]:
            risky = may_be_undefined(part.formula)
            return risky or not is_sparse(self._reader, part.signed), not part.is_guard, risky

        for condition in sorted(conditions, key=turn):
            rows = self._narrowed(rows, condition) if rows.count else rows
        return rows

    def bound(self, rows: Bindings, binders: Iterable[Binder], width: int = 1) -> Bindings:
        """The rows with all of these binders bound. Each is to have ``width`` literals or more."""
        new = rows.unbound(binders)
        self._builder.afford(rows.count * tuples(new) * max(width, 1))
        return rows.extended(new)

    def join(
        self, rows: Bindings, which: Indices | slice, matches: Matches
    ) -> tuple[Bindings, Indices | slice]:
        self._builder.afford(int(matches.counts(which).sum()))
        return matches.joined(rows, which)

    def _narrowed(self, rows: Bindings, condition: Part) -> Bindings:
        new, (keys, which) = rows.unbound(condition.binders), rows.distinct(condition.binders)
        question = condition.signed, condition.scope, keys, new
        if new and (matches := self._lookup.joined(*question)):
            return self.join(rows, which, matches)[0]
        truths = self._lookup.truths(*question, crisp=self._crisp or condition.is_guard)
        may_look, differs = host_may_look(truths.device), truths.shape[1] != 1
        # A truth of 0 has a gradient too.
        if may_look and not (truths.requires_grad or (differs and self._builder.general)):
            possible = (truths != 0).any(1)
            self._builder.afford(int(possible.count_nonzero()))
            places = possible.nonzero()[:, 0]
            truths = truths.index_select(0, places)
        else:
            self._builder.afford(len(truths))
            places = torch.arange(len(truths), device="cpu")
        rows, match = self.join(rows, which, Matches.of(keys, new, places.cpu().numpy()))
        literals = self._builder.given(truths)
        if (literals == TRUE).all():
            return rows
        rows = replace(rows, conditions=(*rows.conditions, literals[match]))
        if not (condition.is_guard and differs and may_look):
            return rows
        active = truths.cpu().numpy()[match]
        rows = replace(rows, active=active if rows.active is None else active & rows.active)
        assert rows.active is not None
        return rows if self._builder.general else rows.take(np.flatnonzero(rows.active.any(1)))
