"""Turn the variable numbers that a plug-in is given into checked lists and a signature."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

from torch import Tensor

from ..logic import Signature

Rows = Iterable[Iterable[SupportsIndex]] | Tensor
Variables = int | Sequence[int] | None

MOST_ATOMS = 1 << 26


def integer_rows(rows: Rows, what: str) -> list[list[int]]:
    try:
        listed = rows.tolist() if isinstance(rows, Tensor) else rows
        return [list(map(operator.index, row)) for row in listed]
    except TypeError as error:
        raise TypeError(
            f"{what} must be lists of integers, like [[0, 1], [1, 2]]: {error}"
        ) from None


def signature_of(
    predicate: str, rows: Sequence[Sequence[int]], variables: Variables, values: int | None = None
) -> Signature:
    """The predicate with these variables: as many as stated, or at least as many as are named."""
    named = [variable for row in rows for variable in row]
    if variables is None:
        shape: tuple[int, ...] = (max(named, default=0) + 1,)
    else:
        shape = (variables,) if isinstance(variables, int) else tuple(variables)
    if min(shape, default=1) < 1:
        raise ValueError(f"{predicate} needs at least one variable, got variables={variables}")
    count = math.prod(shape)
    if outside := [variable for variable in named if not 0 <= variable < count]:
        raise ValueError(
            f"{predicate} has variables 0 to {count - 1}, but a rule names {outside[0]}"
        )
    if values is not None:
        if values < 1:
            raise ValueError(f"a variable needs at least one value, got values={values}")
        shape = (*shape, values)
    if math.prod(shape) > MOST_ATOMS:
        raise ValueError(f"{predicate} would have shape {shape}; the limit is {MOST_ATOMS:,} atoms")
    return Signature(predicate, shape, one_of=values is not None, extensible=variables is None)


def refuse_repeats(rows: Sequence[Sequence[int]]) -> None:
    for row in rows:
        if len(set(row)) < len(row):
            raise ValueError(f"the group {row} names a variable twice")
