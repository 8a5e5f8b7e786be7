"""The steps that work on terms: calling groundings, arithmetic, and comparing."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..groundings import GroundingError
from .values import common_shape, require_room

_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def call(
    function: Callable[..., Any],
    name: str,
    output: str,
    rank: int,
    needed: Tensor | None,
    *arguments: Tensor,
) -> Tensor:
    """Call a grounding with one row for each tuple of its arguments ``[*axes, *features]``.

    Args:
        function: The grounding.
        name: Its name.
        output: What it gives for a row: a ``truth``, ``columns`` of them, or any ``term``.
        rank: How many axes there are.
        needed: Which tuples count. The others, where it may be undefined, are never passed.
        arguments: Aligned, but not yet broadcast.
    """
    if rank == len(arguments) == 1 and needed is None:  # The commonest call needs no reshaping.
        return _require_shape(function(*arguments), name, output, arguments[0].shape[:1])
    axes = common_shape(arguments, rank)
    count = math.prod(axes)
    rows = []
    for argument in arguments:
        features = argument.shape[rank:]
        require_room(count * math.prod(features))
        if argument.shape != (count, *features):
            argument = argument.expand((*axes, *features)).reshape((count, *features))
        rows.append(argument)
    if needed is not None and count:
        kept = needed.expand(axes).flatten()
        stand_ins = torch.where(kept, torch.arange(count, device=kept.device), kept.byte().argmax())
        rows = [row.index_select(0, stand_ins) for row in rows]
    result = _require_shape(function(*rows), name, output, (count,) if rows else ())
    shape = (*axes, *result.shape[1 if rows else 0 :])
    return result if result.shape == shape else result.reshape(shape)


def call_broadcasting(
    function: Callable[..., Any], name: str, output: str, rank: int, *arguments: Tensor
) -> Tensor:
    """Call a grounding that takes arguments ``[*axes, width]`` as they are, without copies."""
    axes = common_shape(arguments, rank)
    vectors = [a.flatten(rank) if a.dim() > rank else a.unsqueeze(-1) for a in arguments]
    return _require_shape(function(*vectors), name, output, axes)


def _require_shape(result: object, name: str, output: str, rows: tuple[int, ...]) -> Tensor:
    if not isinstance(result, Tensor):
        raise GroundingError(f"{name} must return a tensor, got {type(result).__name__}")
    features = result.shape[len(rows) :]
    if result.shape[: len(rows)] == rows:
        if output == "truth" and features == (1,):
            return result.squeeze(-1)
        if output == "term" or len(features) == (1 if output == "columns" else 0):
            return result
    tail = {"truth": [], "columns": ["classes"], "term": ["..."]}[output]
    hint = "; if it scores classes, wrap it in iltn.Classifier(...)" if output == "truth" else ""
    raise GroundingError(
        f"{name} must return shape [{', '.join([*map(str, rows), *tail])}], "
        f"got {list(result.shape)}{hint if len(features) == 1 else ''}"
    )


def require_columns(scores: Tensor, name: str, classes: int) -> Tensor:
    """Refuse a classifier that has another number of classes than the rules take it to have."""
    if scores.shape[-1] != classes:
        raise GroundingError(
            f"{name} gives {scores.shape[-1]} classes, but {classes} are expected; "
            "Classifier(..., classes=...) states their number"
        )
    return scores


def as_index(index: Tensor, rank: int, what: str, size: int | None, host_sync: bool) -> Tensor:
    """Refuse anything but whole numbers from 0 up to ``size``."""
    if index.is_floating_point() or math.prod(index.shape[rank:]) != 1:
        raise GroundingError(
            f"{what} must be one whole number, "
            f"got {index.dtype} of shape {list(index.shape[rank:])}"
        )
    index = (index if index.dim() == rank else index.reshape(index.shape[:rank])).long()
    if host_sync and size is not None and index.numel():
        least, most = (int(bound) for bound in index.aminmax())
        require_position(least if least < 0 else most, what, size)
    return index


def clamp_index(index: Tensor, size: int) -> Tensor:
    """The nearest positions that an axis has."""
    return index.clamp(0, size - 1)


def columns_of(scores: Tensor) -> int:
    """How many classes a classifier has turned out to have."""
    return scores.shape[-1]


def as_divisor(divisor: Tensor, what: str, host_sync: bool) -> Tensor:
    """Refuse a whole number that is zero. Where the host may not look, put 1 in its place."""
    if divisor.is_floating_point():
        return divisor
    if host_sync and not divisor.all():
        raise GroundingError(f"{what} divides by zero; a guard can exclude those tuples")
    return divisor if host_sync else divisor + (divisor == 0)


def require_position(position: int, what: str, size: int | None) -> None:
    """Refuse a position that the axis does not have."""
    if position < 0 or (size is not None and position >= size):
        limit = "" if size is None else f" to {size - 1}"
        raise GroundingError(f"{what} is {position}, but it must be from 0{limit}")


def calculate(symbol: str, rank: int, a: Tensor, b: Tensor) -> Tensor:
    """Arithmetic on terms ``[*axes, *features]``, whose features broadcast from the end."""
    dims = max(a.dim(), b.dim())
    if a.dim() != b.dim():
        a, b = (
            term.reshape((*term.shape[:rank], *[1] * (dims - term.dim()), *term.shape[rank:]))
            for term in (a, b)
        )
    for left, right in zip(a.shape[rank:], b.shape[rank:], strict=True):
        if left != right and 1 not in (left, right):
            shapes = f"{list(a.shape[rank:])} {symbol} {list(b.shape[rank:])}"
            raise GroundingError(f"the terms' shapes do not match: {shapes}")
    # Narrow integers, as labels often are, would overflow.
    return _OPERATORS[symbol](*[t if t.is_floating_point() else t.long() for t in (a, b)])


def compare(symbol: str, rank: int, a: Tensor, b: Tensor) -> Tensor:
    """Compare numbers, or test vectors for equality."""
    result = calculate(symbol, rank, a, b)
    if result.dim() == rank:
        return result
    features = result.flatten(rank)
    if symbol not in ("=", "!=") and features.shape[-1] != 1:
        raise GroundingError(f"{symbol} compares numbers, got shape {list(result.shape[rank:])}")
    return features.any(-1) if symbol == "!=" else features.all(-1)
