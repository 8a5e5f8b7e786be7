"""Which sizes a plan leaves open, so that a new length or batch size needs no new plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from ..vocabulary import Vocabulary
from .layout import VARYING, Spec

#: A shape gets a plan of its own after so many calls, when its quicker runs would have paid for it.
_FREQUENT = 64
_MOST_COUNTED = 2**12
#: A plan serves sizes within this factor of those that its steps were chosen for.
_REACH = 4

Shapes = tuple[tuple[int, ...], ...]


def free_axes(spec: Spec, vocabulary: Vocabulary, level: int = 0) -> int:
    """How many leading axes of a grounding a plan can leave open.

    Level 0 is every axis but features, 1 the batch and one more, and 2 the batch alone.
    """
    role, rank = vocabulary.symbols[spec.name]
    if role in ("domain", "variable"):
        return int(level < 2)
    if role == "constant" and not (spec.is_integer or spec.name in vocabulary.numbers):
        return 0
    return len(spec.shape) - rank + min(rank, (rank, 1, 0)[level])


def with_stand_ins(
    shapes: Sequence[Sequence[int]], is_open: Callable[[int, int, int], bool]
) -> tuple[Shapes, list[int]]:
    """The shapes with a stand-in for each open size, and the sizes that those stand for.

    ``is_open`` takes the number of a shape, an axis and its size. Equal sizes share a stand-in.
    """
    sizes: list[int] = []

    def stand_in(size: int) -> int:
        for number, other in enumerate(sizes):
            if other == size:
                return VARYING + number
        sizes.append(size)
        return VARYING + len(sizes) - 1

    opened = [
        tuple([stand_in(n) if is_open(number, axis, n) else n for axis, n in enumerate(shape)])
        for number, shape in enumerate(shapes)
    ]
    return tuple(opened), sizes


def form_and_shapes(specs: Sequence[Spec], vocabulary: Vocabulary) -> tuple[int, Shapes]:
    """A hash of all but the sizes, and the sizes. A domain given as a number has that shape."""
    form, shapes = [], []
    for name, kind, reading, shape, dtype, value in specs:
        if kind == "number" and vocabulary.symbols[name].role != "exponent":
            shape, value = (value,), type(value)
        form.append((name, kind, reading, len(shape), dtype, value))
        shapes.append(shape)
    return hash(tuple(form)), tuple(shapes)


def with_shapes(specs: Sequence[Spec], shapes: Sequence[tuple[int, ...]]) -> tuple[Spec, ...]:
    """The inverse of :func:`form_and_shapes`."""
    return tuple(
        spec._replace(value=shape[0]) if shape and not spec.shape else spec._replace(shape=shape)
        for spec, shape in zip(specs, shapes, strict=True)
    )


class ShapeHistory:
    """The shapes of the calls that are alike in everything else."""

    def __init__(self, specs: Sequence[Spec], shapes: Shapes, vocabulary: Vocabulary) -> None:
        self._free = [
            free_axes(spec, vocabulary) if spec.kind == "tensor" or type(spec.value) is int else 0
            for spec in specs
        ]
        #: The size that each axis has always had, or ``None`` once it has had two.
        self._constant: list[list[int | None]] = [list(shape) for shape in shapes]
        self._calls: dict[Shapes, int] = {}
        self._estimates: dict[Shapes, list[tuple[int, ...]]] = defaultdict(list)
        #: What :meth:`opened` has given for which no plan can be made.
        self.refused: set[object] = set()

    def opened(self, shapes: Shapes) -> tuple[Shapes, tuple[int, ...]] | None:
        """Stand-ins for the sizes that change, and an estimate of each, if that is worthwhile."""
        opened, sizes = with_stand_ins(shapes, self._changes)
        if len(self._calls) > _MOST_COUNTED:
            for known in (self._calls, self._estimates, self.refused):
                known.clear()
        calls = self._calls[shapes] = self._calls.get(shapes, 0) + 1
        if not sizes or calls % _FREQUENT == 0:
            return None
        for estimates in self._estimates[opened]:
            if all(1 / _REACH <= n / e <= _REACH for n, e in zip(sizes, estimates, strict=True)):
                return opened, estimates
        self._estimates[opened].append(tuple(sizes))
        return opened, tuple(sizes)

    def _changes(self, number: int, axis: int, size: int) -> bool:
        if self._constant[number][axis] == size or axis >= self._free[number]:
            return False
        self._constant[number][axis] = None
        return size > 1  # A size of 1 broadcasts, and one of 0 has no mean.
