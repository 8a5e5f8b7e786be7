"""The values of terms and atoms."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..algebra.semantics import Semantics
from ..groundings import Scale
from ..syntax.formulas import Atom, Compare
from ..syntax.terms import Apply, Arithmetic, Constant, Number, Term, Variable
from ..vocabulary import Slot, slots
from . import calls, scales, sparse
from .contraction import einsum_any, plan_contraction
from .frames import RULES, Frame, StackedAtom, StackedPosition
from .layout import VARYING, Layout, Sort
from .program import Ref
from .values import Axis, Value, ValueTape, stack, union


class Reader(ValueTape):
    """Records the steps that read groundings.

    A term is read in one of two ways: as an *index* into a tensor, or as a *value* for a callable
    or a comparison, which for a member of a domain with rows is its row.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.setting.device)
        self.layout = layout
        self.vocabulary = layout.vocabulary
        self.dtype, self.host_sync = layout.setting.dtype, layout.setting.host_sync
        self.inputs = {name: self.input() for name in layout.specs}
        for name, spec in layout.specs.items():
            if layout.setting.estimates and isinstance(spec.value, int) and spec.value >= VARYING:
                self.varying[spec.value] = self.inputs[name], layout.about([spec.value])
            for dim, size in enumerate(spec.shape):
                if size >= VARYING and size not in self.varying:
                    actual = self.do(_size, self.inputs[name], dim)
                    self.varying[size] = actual, layout.about([size])
        self.batch = tuple(self.axis(size) for size in layout.batch_shape)
        self.batch_shape = self.do(_shape, *[axis.size for axis in self.batch])
        #: Where the host may not look: for each sample, whether a term was found undefined.
        self.undefined: Value | None = None
        self._fact_tables: dict[str, Tensor] = {}

    def source(self, name: str) -> Ref:
        """The tensor or callable that a name must have."""
        return self.inputs[self.layout.spec(name).name]

    def constant(self, value: Any, dtype: torch.dtype | None = None) -> Tensor:
        """A number, or a tuple of whole numbers, as a tensor."""
        dtype = dtype or (self.dtype if isinstance(value, float) else None)
        tensor: Tensor = self.do(_tensor, value, dtype)
        return tensor

    def atom(self, atom: Atom, positive: bool, semantics: Semantics, frame: Frame) -> Value:
        """The value of an atom, or of its negation."""
        if isinstance(atom, StackedAtom):
            return self._stacked(atom, positive, semantics, frame)
        name, spec = atom.predicate, self.layout.spec(atom.predicate)
        if spec.kind == "facts":
            return self.crisp(self._is_fact(atom, frame), positive, semantics)
        reading, arguments = self.layout.reading(name), list(slots(atom))
        if not spec.is_callable:
            table = self.source(name)
            indices = self.sample(name, frame) + [self.index(*a, frame) for a in arguments]
        elif reading.columns and arguments:
            table, indices = self._classify(name, arguments, frame)
        else:
            table, indices = self._call(name, "truth", arguments, frame)
        table, scale = self.normalised(table, name, positive, semantics)
        if not frame.guarded:
            return self.lookup(self.encoded(table, scale, (name,), positive, semantics), indices)
        # A predicate may be undefined for excluded tuples, so only the others are looked at.
        found = self.excluding(self.lookup(table, indices), scales.HALF[scale], frame)
        return found._replace(data=self.encoded(found.data, scale, (name,), positive, semantics))

    def _stacked(
        self, atom: StackedAtom, positive: bool, semantics: Semantics, frame: Frame
    ) -> Value:
        tables = self.do(stack, *map(self.source, atom.pool))
        table, scale = self.normalised(tables, atom.predicate, positive, semantics)
        indices = [self.index(*argument, frame) for argument in slots(atom)]
        which = Value(self.constant(atom.choices), (frame.axes[RULES],))
        return self.lookup(
            self.encoded(table, scale, atom.pool, positive, semantics),
            [which, *self.sample(atom.predicate, frame), *indices],
        )

    def normalised(
        self, table: Any, name: str, positive: bool, semantics: Semantics
    ) -> tuple[Any, Scale]:
        """A predicate's numbers after the softmax, if it has one, and the scale they are on."""
        reading = self.layout.reading(name)
        if reading.exclusive and semantics.carrier == "boolean":
            return self.do(scales.likeliest, table, reading.scale), "truths"
        if reading.scale != "logits" or not reading.exclusive:
            return table, reading.scale
        if semantics.carrier == "log" and positive:
            return self.do(scales.log_softmax, table, self.dtype), "log_probs"
        if semantics.carrier == "log":
            return self.do(scales.softmax_logits, table, self.dtype), "logits"
        return self.do(scales.softmax, table, self.dtype), "truths"

    def encoded(
        self, table: Any, scale: Scale, names: tuple[str, ...], positive: bool, semantics: Semantics
    ) -> Any:
        """Checked numbers, in the form that the semantics takes."""
        checked = self.do(scales.validate, table, scale, names, self.host_sync)
        return self.do(scales.convert, checked, scale, positive, semantics, self.dtype)

    def crisp(self, value: Value, positive: bool, semantics: Semantics) -> Value:
        """A Boolean value, or its negation, in the form that the semantics takes."""
        settings = "truths", positive, semantics, self.dtype
        return self.step(value.axes, scales.convert, value.data, *settings)

    def sample(self, name: str, frame: Frame) -> list[Value | int]:
        """The indices of the current sample along the batch axes of a tensor."""
        shape = self.layout.batch_of(name)
        axes = self.batch[len(self.batch) - len(shape) :]
        return [
            frame.at(a) if n != 1 or a.size == 1 else 0 for n, a in zip(shape, axes, strict=True)
        ]

    def index(self, slot: Slot, term: Term, frame: Frame, size: Any = None) -> Value | int:
        """A term as a position along an argument, which has this size if nothing else says."""
        if isinstance(term, Variable) and not frame.sorts[term.name].holds_indices:
            return frame.at(frame.axes[term.name])
        if isinstance(term, StackedPosition):
            return Value(self.constant(term.positions), (frame.axes[RULES],))
        if (position := self.layout.fixed_position(slot, term)) is not None:
            return position
        size = size or self.actual(self.layout.slot_size(slot))
        what = f"{term}, as an argument of {slot.symbol},"
        return self._as_index(self.value(term, frame, rows=False), what, size, frame)

    def _as_index(self, value: Value, what: str, size: Any, frame: Frame) -> Value:
        value = self.excluding(value, 0, frame)
        data = self.align(value, value.axes)
        may_look = self.host_sync or not (isinstance(data, Ref) or isinstance(size, Ref))
        index = self.step(value.axes, calls.as_index, data, len(value.axes), what, size, may_look)
        if may_look or size is None:
            return index
        within = self.step(index.axes, calls.clamp_index, index.data, size)
        self.note_undefined(index, within)
        return within

    def _as_divisor(self, value: Value, what: str, frame: Frame) -> Value:
        value = self.excluding(value, 1, frame)
        data = self.align(value, value.axes)
        may_look = self.host_sync or not isinstance(data, Ref)
        divisor = self.step(value.axes, calls.as_divisor, data, what, may_look)
        if not may_look:
            self.note_undefined(value, divisor)
        return divisor

    def note_undefined(self, found: Value, usable: Value) -> None:
        """Remember the samples in which a term's value had to be replaced by a usable one."""
        kept = [axis for axis in self.batch if axis in found.axes]
        order = [*kept, *[axis for axis in found.axes if axis not in kept]]
        fault = self.step(
            kept, _differ, len(kept), *[self.align(v, order) for v in (found, usable)]
        )
        self.undefined = self.pointwise(torch.logical_or, fault, self.undefined or fault)

    def unless_undefined(self, result: Any, trailing: int = 0) -> Any:
        """A result ``[..., *batch, *trailing]``, as NaN or false where a term is undefined."""
        if self.undefined is None:
            return result
        return self.do(_spoil, result, self.align(self.undefined, self.batch), trailing)

    def value(self, term: Term, frame: Frame, rows: bool = True) -> Value:
        """A term's value. Without ``rows``, a member of a domain is its position."""
        if isinstance(term, Variable):
            return self._member(frame.sorts[term.name], frame.at(frame.axes[term.name]), rows)
        if isinstance(term, Number):
            return Value(self.constant(term.value))
        if isinstance(term, Arithmetic):
            # An excluded NaN would reach the other side's gradient.
            sides = [
                self.harmless(self.value(s, frame, rows), frame) for s in (term.left, term.right)
            ]
            if term.operator in ("//", "%"):
                sides[1] = self._as_divisor(sides[1], str(term), frame)
            return self._combine(calls.calculate, term.operator, sides)
        if isinstance(term, Apply):
            name, arguments = term.function, list(slots(term))
            if self.layout.spec(name).is_callable:
                return self.lookup(*self._call(name, "term", arguments, frame))
            indices = [self.index(*argument, frame) for argument in arguments]
            return self.lookup(self.source(name), self.sample(name, frame) + indices)
        assert isinstance(term, Constant)
        if term.name in self.vocabulary.members and not (rows and term.name in self.inputs):
            domain, position = self.vocabulary.members[term.name]
            return self._member(self.layout.domain(domain), position, rows)
        return self.lookup(self.source(term.name), self.sample(term.name, frame))

    def _member(self, sort: Sort | None, position: Value | int, rows: bool) -> Value:
        if sort and sort.rows and (rows or sort.holds_indices):
            return self.lookup(self.source(sort.rows.name), [position])
        return position if isinstance(position, Value) else Value(self.constant(position))

    def _combine(self, function: Any, symbol: str, sides: Sequence[Value]) -> Value:
        axes = union(sides)
        return self.step(axes, function, symbol, len(axes), *[self.align(s, axes) for s in sides])

    def comparison(self, formula: Compare, frame: Frame) -> Value:
        """Whether a comparison holds. Members with embeddings are compared by position."""
        terms = formula.left, formula.right
        left, right = (self._sort_of(term, frame) for term in terms)
        embedded = bool(left and left == right and left.rows and len(left.rows.shape) > 1)
        sides = [self.value(term, frame, rows=not embedded) for term in terms]
        return self._combine(calls.compare, formula.operator, sides)

    def _sort_of(self, term: Term, frame: Frame) -> Sort | None:
        if isinstance(term, Constant) and term.name in self.vocabulary.members:
            return self.layout.domain(self.vocabulary.members[term.name][0])
        return frame.sorts[term.name] if isinstance(term, Variable) else None

    def _argument(self, slot: Slot, term: Term, frame: Frame) -> Value:
        """What a callable gets. A position in a domain that is declared and has rows is its row."""
        domain = self.vocabulary.slot_domain(slot)
        expected, sort = self.layout.domain(domain) if domain else None, self._sort_of(term, frame)
        is_position = isinstance(term, Number) or (sort and (sort.holds_indices or not sort.rows))
        if expected and expected.rows and sort != expected and is_position:
            what = f"{term}, as a member of {domain},"
            size = self.actual(expected.size)
            position = self._as_index(self.value(term, frame), what, size, frame)
            return self._member(expected, position, rows=True)
        return self.value(term, frame)

    def _call(
        self, name: str, output: str, arguments: Sequence[tuple[Slot, Term]], frame: Frame
    ) -> tuple[Any, list[Value | int]]:
        """What a callable returns, and the indices of each tuple of the frame in that."""
        inner, back = self._without_repeats([term for _, term in arguments], frame)
        values = [self.harmless(self._argument(*argument, inner), inner) for argument in arguments]
        # Axes in order of use make near(x, y) and near(y, x) the same step.
        axes = tuple({axis: None for value in values for axis in value.axes})
        aligned = [self.align(value, axes) for value in values]
        head = self.source(name), name, output, len(axes)
        if self.layout.spec(name).kind == "broadcaster":
            result = self.step(axes, calls.call_broadcasting, *head, *aligned)
        else:
            needed = self.align(self.needed(axes, inner), axes) if inner.masks else None
            result = self.step(axes, calls.call, *head, needed, *aligned)
        return result.data, [back.get(axis, Value(None, (axis,))) for axis in axes]

    def _without_repeats(
        self, terms: Sequence[Term], frame: Frame
    ) -> tuple[Frame, dict[Axis, Value]]:
        """A frame with each distinct tuple of the terms once, and each old tuple's place in it."""
        used = [frame.axes[name] for term in terms for name in term.free_variables]
        moved = {a: frame.moves[a] for a in (*self.batch, *used) if a in frame.moves}
        symbols = [
            node.function if isinstance(node, Apply) else node.name
            for term in (terms if moved else ())
            for node in term.walk()
            if isinstance(node, Apply | Constant)
        ]
        if not any(name in self.inputs and self.layout.batch_of(name) for name in symbols):
            moved = {axis: value for axis, value in moved.items() if axis in used}
        tuples = union(moved.values())
        listed = [a for a, value in frame.moves.items() if value.axes == tuples and not a.selected]
        if len(tuples) != 1 or len(listed) == len(moved) or frame.masks:
            return frame, {}
        found = self.do(sparse.distinct, *[value.data for value in moved.values()])
        rows, which = (self.do(operator.getitem, found, part) for part in (0, 1))
        inner = replace(frame, moves=moved).moved(self, {tuples[0]: rows})
        return inner, {inner.moves[tuples[0]].axes[0]: Value(which, tuples)}

    def _classify(
        self, name: str, arguments: Sequence[tuple[Slot, Term]], frame: Frame
    ) -> tuple[Any, list[Value | int]]:
        """A classifier's scores for all classes, and the indices of the atom among them."""
        scores, rows = self._call(name, "columns", arguments[:-1], frame)
        slot, term = arguments[-1]
        classes, sort = self.layout.slot_size(slot), self._sort_of(term, frame)
        if classes is None and sort and not sort.holds_indices:
            classes = sort.size
        if classes is not None:
            scores = self.do(calls.require_columns, scores, name, self.actual(classes))
            return scores, [*rows, self.index(slot, term, frame)]
        width = self.do(calls.columns_of, scores)
        index = self.index(slot, term, frame, width)
        if isinstance(term, StackedPosition) or isinstance(index, int):
            fixed = Value(self.constant(index)) if isinstance(index, int) else index
            index = self._as_index(fixed, f"the class of {name}", width, frame)
        return scores, [*rows, index]

    def facts(self, name: str) -> Tensor:
        """A relation's facts, as positions ``[facts, arity]``."""
        if name not in self._fact_tables:
            places = [Slot(name, place) for place in range(self.vocabulary.symbols[name].rank)]
            domains = [self.vocabulary.slot_domain(slot) for slot in places]
            sorts = [self.layout.domain(domain) if domain else None for domain in domains]
            sizes = [
                sort.size if sort else self.layout.slot_size(slot)
                for sort, slot in zip(sorts, places, strict=True)
            ]
            self._fact_tables[name] = sparse.fact_table(
                self.layout.spec(name).value, name, sizes, domains, self.vocabulary.members
            )
        return self._fact_tables[name]

    def fact_columns(self, atom: Atom, frame: Frame) -> list[Value]:
        """The positions that an atom of a sparse relation asks about."""
        columns = []
        for slot, term in slots(atom):
            if isinstance(term, Variable) and not (sort := frame.sorts[term.name]).holds_indices:
                table = self.facts(slot.symbol)
                self.do(
                    sparse.require_facts_within,
                    table,
                    slot.symbol,
                    slot.place,
                    self.actual(sort.size),
                )
            index = self.index(slot, term, frame)
            columns.append(index if isinstance(index, Value) else Value(self.constant(index)))
        return columns

    def _is_fact(self, atom: Atom, frame: Frame) -> Value:
        columns = self.fact_columns(atom, frame)
        places = tuple(range(len(columns)))
        keys, _, radices = self.do(sparse.sorted_keys, self.facts(atom.predicate), places)
        axes = union(columns)
        return self.step(
            axes, sparse.is_fact, keys, radices, *[self.align(c, axes) for c in columns]
        )

    def needed(self, axes: Sequence[Axis], frame: Frame) -> Value:
        """Which places along these axes belong to some tuple that the masks keep."""
        kept = [axis for axis in union(frame.masks) if axis in axes]
        if len(frame.masks) == 1 and len(kept) == len(frame.masks[0].axes):
            return frame.masks[0]
        plan = plan_contraction(frame.masks, kept)
        return self.step(kept, einsum_any, plan, *[mask.data for mask in frame.masks])

    def excluding(self, value: Value, harmless: float, frame: Frame) -> Value:
        """Replace the entries that no tuple of the frame needs."""
        if not frame.masks:
            return value
        needed = self.align(self.needed(value.axes, frame), value.axes)
        return self.step(value.axes, exclude, self.align(value, value.axes), needed, harmless)

    def harmless(self, value: Value, frame: Frame) -> Value:
        """A term with 1 for each real number that no tuple of the frame needs."""
        if not frame.masks or not isinstance(value.data, Ref):
            return value
        needed = self.align(self.needed(value.axes, frame), value.axes)
        return self.step(value.axes, _exclude_reals, value.data, needed)


def _exclude_reals(values: Tensor, mask: Tensor) -> Tensor:
    return exclude(values, mask, 1) if values.is_floating_point() else values


def _size(tensor: Tensor, dim: int) -> int:
    return tensor.shape[dim]


def _shape(*sizes: int) -> tuple[int, ...]:
    return sizes


def _differ(rank: int, found: Tensor, usable: Tensor) -> Tensor:
    return (found != usable).unsqueeze(-1).flatten(rank).any(-1)


def _spoil(result: Tensor, undefined: Tensor, trailing: int) -> Tensor:
    undefined = undefined.reshape((*undefined.shape, *[1] * trailing))
    if result.dtype == torch.bool:
        return result & ~undefined
    return result + torch.where(undefined, torch.nan, 0.0)


def _tensor(value: Any, dtype: torch.dtype | None) -> Tensor:
    return torch.tensor(value, dtype=dtype, device="cpu")


def exclude(values: Tensor, mask: Tensor, fill: float) -> Tensor:
    """``values`` where the mask holds, and ``fill`` elsewhere. They may have more axes than it."""
    if mask.dim() < values.dim():
        mask = mask.reshape((*mask.shape, *[1] * (values.dim() - mask.dim())))
    if values.dtype == torch.bool:
        return values | ~mask if fill == 1 else values & mask
    return torch.where(mask, values, fill if values.is_floating_point() else int(fill))
