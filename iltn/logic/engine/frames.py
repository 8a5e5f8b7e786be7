"""Where each variable stands while a subformula is evaluated."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..groundings import GroundingError
from ..syntax.formulas import Atom
from ..syntax.terms import Term
from .layout import Sort
from .values import Axis, Value, ValueTape

#: The key of the axis of rules that are merged into one. No variable can have this name.
RULES = "\0rules"


@dataclass(frozen=True, eq=False, repr=False)
class StackedPosition(Term):
    """A fixed position that differs from rule to rule."""

    positions: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class StackedAtom(Atom):
    """An atom whose predicate differs from rule to rule: rule ``i`` has ``pool[choices[i]]``."""

    pool: tuple[str, ...] = ()
    choices: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Frame:
    """The tuples over which a subformula is evaluated.

    Each variable has an axis. A guard narrows the tuples in one of two ways: it *moves* some axes
    onto one new axis that lists the tuples it selects, or it leaves them and adds a *mask*.
    """

    sorts: Mapping[str, Sort]
    axes: Mapping[str, Axis] = field(default_factory=dict)
    moves: Mapping[Axis, Value] = field(default_factory=dict)
    masks: tuple[Value, ...] = ()
    #: The values of the subformulas already met over these tuples.
    known: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def guarded(self) -> bool:
        """Whether some tuples are excluded, so that a grounding may be undefined there."""
        return bool(self.moves or self.masks)

    def at(self, axis: Axis) -> Value:
        """The position of each tuple along an axis."""
        return self.moves.get(axis, Value(None, (axis,)))

    def bind(self, tape: ValueTape, groups: Iterable[Sequence[str]]) -> tuple[Frame, list[Axis]]:
        """Give each group of paired variables a new axis."""
        axes, added = dict(self.axes), []
        for group in groups:
            added.append(tape.axis(require_equal_sizes(group, self.sorts)))
            axes.update(dict.fromkeys(group, added[-1]))
        return replace(self, axes=axes), added

    def masked(self, mask: Value) -> Frame:
        """Exclude the tuples at which a Boolean value is false."""
        return replace(self, masks=(*self.masks, mask))

    def moved(self, tape: ValueTape, columns: Mapping[Axis, Any]) -> Frame:
        """Keep only some tuples, given as one column of positions for each of their axes."""
        axis = tape.axis(tape.do(len, next(iter(columns.values()))), selected=True)
        moves = {old: Value(column, (axis,)) for old, column in columns.items()}
        earlier = {old: tape.move(value, moves) for old, value in self.moves.items()}
        masks = tuple(tape.move(mask, moves) for mask in self.masks)
        return replace(self, moves=earlier | moves, masks=masks)


def require_equal_sizes(paired: Sequence[str], sorts: Mapping[str, Sort]) -> int:
    """How many values some paired variables take."""
    sizes = {name: sorts[name].size for name in paired}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise GroundingError(f"paired variables need equally many values, but {listed}")
    return sizes[paired[0]]
