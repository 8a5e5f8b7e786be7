"""Choosing the bindings to ground. Given facts go first, so a sparse one costs what it lists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from ..logic.constraints.literals import TRUE, Indices
from ..logic.engine.reader import Reader
from ..logic.engine.selection import is_sparse, may_be_undefined
from ..logic.modes import on_host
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
        builder, known, differs = self._builder, on_host(truths), truths.shape[1] != 1
        # A truth of 0 has a gradient too.
        if known is not None and not (truths.requires_grad or (differs and builder.general)):
            possible = known.any(1)
            builder.afford(int(np.count_nonzero(possible)))
            places = np.flatnonzero(possible)
            known, truths = (
                known[places],
                truths.index_select(0, torch.from_numpy(places).to(truths.device)),
            )
        else:
            builder.afford(len(truths))
            places = np.arange(len(truths))
        rows, match = self.join(rows, which, Matches.of(keys, new, places))
        literals = self._builder.given(truths)
        if (literals == TRUE).all():
            return rows
        rows = replace(rows, conditions=(*rows.conditions, literals[match]))
        if condition.is_guard and (known is None or builder.origins is not None):
            self._lookup.knows_guards = False
        if known is None or not (condition.is_guard and differs and self._lookup.knows_guards):
            return rows
        active = known[match]
        rows = replace(rows, active=active if rows.active is None else active & rows.active)
        assert rows.active is not None
        return rows if self._builder.general else rows.take(np.flatnonzero(rows.active.any(1)))
