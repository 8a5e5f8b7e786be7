"""Tensor programs: recorded once, with repeated work shared, and then run many times."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..groundings import GroundingError


@dataclass(eq=False, slots=True)
class Ref:
    """The result of a step that has not run yet. An input has no function."""

    function: Callable[..., Any] | None
    arguments: tuple[Any, ...]
    serial: int
    rule: str = ""
    #: The sizes of its batch and variable axes; ``None`` where a guard decides at run time.
    shape: tuple[int | None, ...] = ()
    pointwise: bool = False

    @property
    def entries(self) -> int:
        """How many entries it has at least."""
        return math.prod(size for size in self.shape if size is not None)


class Tape:
    """Records steps. A repeated step is recorded once, and one on constants runs at once."""

    def __init__(self) -> None:
        self.rule = ""
        self._serials = itertools.count()
        self._done: dict[tuple[Any, ...], tuple[Any, tuple[Any, ...]]] = {}

    def input(self) -> Ref:
        """A value that comes when the program runs."""
        return Ref(None, (), next(self._serials))

    def do(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """``function(*arguments)``: a :class:`Ref` if any argument is one, or else the result."""
        # The type keeps 1, 1.0 and True apart. The arguments are kept so that no id is reused.
        key = (function, *[id(a) if isinstance(a, Tensor) else (type(a), a) for a in arguments])
        if key not in self._done:
            waits = any(isinstance(argument, Ref) for argument in arguments)
            ref = Ref(function, arguments, next(self._serials), self.rule)
            self._done[key] = (ref if waits else function(*arguments), arguments)
        return self._done[key][0]


def steps_behind(outputs: Iterable[Any], known: Iterable[Ref] = ()) -> list[Ref]:
    """The steps that the outputs need beyond those that are known, in order."""
    seen, needed = set(known), []
    pending = list(outputs)
    while pending:
        ref = pending.pop()
        if isinstance(ref, Ref) and ref not in seen:
            seen.add(ref)
            needed.append(ref)
            pending.extend(ref.arguments)
    return sorted(needed, key=lambda ref: ref.serial)


class TensorProgram:
    """The steps from some inputs to some outputs, with their constants on ``device``."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], device: torch.device) -> None:
        self._slots: list[Any] = []
        places = {id(value): place for place, value in enumerate(inputs)}

        def place_of(value: Any) -> int:
            if id(value) not in places:
                places[id(value)] = len(inputs) + len(self._slots)
                moved = value.to(device) if isinstance(value, Tensor) else value
                self._slots.append(None if isinstance(value, Ref) else moved)
            return places[id(value)]

        refs = steps_behind(outputs, [value for value in inputs if isinstance(value, Ref)])
        self._outputs = [place_of(output) for output in outputs]
        self._steps: list[tuple[Any, list[int], int, list[int], str]] = []
        read_later = set(self._outputs)
        for ref in reversed(refs):
            reads = [place_of(argument) for argument in ref.arguments]
            last_reads = [
                place
                for place, argument in zip(reads, ref.arguments, strict=True)
                if isinstance(argument, Ref) and place not in read_later
            ]
            read_later.update(reads)
            self._steps.append((ref.function, reads, place_of(ref), last_reads, ref.rule))
        self._steps.reverse()

    @property
    def constant_bytes(self) -> int:
        """How much memory its precomputed tensors take."""
        return sum(value.nbytes for value in self._slots if isinstance(value, Tensor))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs for these inputs."""
        slots = [*inputs, *self._slots]
        for function, reads, write, last_reads, rule in self._steps:
            try:
                slots[write] = function(*[slots[place] for place in reads])
            except GroundingError as error:
                raise GroundingError(f"rule {rule!r}: {error}" if rule else error) from None
            for place in last_reads:
                slots[place] = None
        return [slots[place] for place in self._outputs]


def split_kernel(output: Any, device: torch.device) -> tuple[TensorProgram, list[Any]]:
    """The elementwise steps that end in an output, and the aligned tensors that they start from."""
    leaves: dict[int, Any] = {}
    pending, seen = [output], set()
    while pending:
        data = pending.pop()
        if isinstance(data, Ref) and data.pointwise:
            pending.extend(() if data in seen else data.arguments)
            seen.add(data)
        elif isinstance(data, Ref | Tensor):
            leaves[id(data)] = data
    return TensorProgram(list(leaves.values()), [output], device), list(leaves.values())
