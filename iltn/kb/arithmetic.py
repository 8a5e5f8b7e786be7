"""Linear equations between numbers written in digits, worked column by column with a carry."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from ..logic import KnowledgeBase, Semantics, Signature
from ..logic.constraints.constraint import Instance
from ..logic.constraints.literals import TRUE, Decomposition, Literals
from ..logic.devices import built_on_cpu
from .scan import ALWAYS, FIRST_BELIEF, MOST_EDGES, NEVER, Edges, FixedScan
from .variables import Variables, integer_rows, signature_of

# No column adds up to this, so a longer total is simply never met.
_UNREACHABLE = 1 << 62

#: From the units up, each column's pairs of a coefficient and a variable.
Columns = list[list[tuple[int, int]]]


class LinearEquation(FixedScan):
    """A state is a partial sum. An edge that closes a column must leave the total's digit."""

    digits: Tensor

    def __init__(self, signature: Signature, columns: Columns, total: int | str) -> None:
        base = signature.shape[-1]
        try:
            merged = _with_each_variable_once(columns, base)
            graph, columns = _carry_graph(merged, base), merged
        except ValueError:
            # Too many partial sums. Treating occurrences as independent gives a wrong probability,
            # but a right check and sound propagation.
            graph = _carry_graph(columns, base)
        scope = [variable for column in columns for _, variable in column]
        super().__init__(signature, [scope], {total: 0} if isinstance(total, str) else None)
        self._columns = len(columns)
        self.set_graph(graph)
        if not isinstance(total, str):
            digits = []
            for _ in columns[1:]:
                total, digit = divmod(total, self.values)
                digits.append(digit)
            rest = max(min(total, _UNREACHABLE), -_UNREACHABLE)
            self.register_buffer("digits", torch.tensor([[*digits, rest]]), persistent=False)

    @override
    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        self._require_exact()
        return super().truth(truths, instance, semantics)

    @override
    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        self._require_exact()
        return super().log_truth(log_true, log_false, instance)

    def _require_exact(self) -> None:
        if self._repeated:
            raise ValueError(
                "the equation repeats so many digits in different columns that its probability "
                f"needs over {MOST_EDGES:,} partial sums; holds and the reasoner still take it"
            )

    @override
    def prepare(self, given: Mapping[str, Tensor]) -> Instance:
        if not self.given:
            return ()
        (name,) = self.given
        total = given[name]
        if total.is_floating_point():
            raise TypeError(
                f"{name} is the total of an equation and must be integer, got {total.dtype}"
            )
        digits = []
        for _ in range(self._columns - 1):
            digits.append(total % self.values)
            total = total // self.values
        return (torch.stack([*digits, total], 1).long(),)

    @override
    def layers(self, instance: Instance, slots: int) -> Sequence[Edges]:
        _, _, weight, left, closes = self.edges
        # An edge that closes no column is compared with an extra digit 0, which it always leaves.
        digits = torch.nn.functional.pad(instance[0] if instance else self.digits, (0, 1))
        return self._split(torch.where(digits.index_select(1, closes[0]) == left, weight, NEVER))

    @override
    def _ground_layers(
        self, into: Decomposition, instance: Instance, slots: int
    ) -> tuple[Sequence[Edges], Sequence[Literals | int]]:
        if not instance:
            return super()._ground_layers(into, instance, slots)
        layers = self._split(self.edges[2])
        left, closes = (row[0].split(self._widths) for row in self.edges[3:])
        present: list[Literals | int] = []
        for digits, column in zip(left, (int(own[0]) for own in closes), strict=True):
            if column == self._columns:
                present.append(TRUE)
                continue
            digits, place = digits.unique(return_inverse=True)
            is_digit = into.given(digits[:, None] == instance[0][:, column])
            # Every sample obeys this, but a compiler that leaves the total open must be told.
            into.require(is_digit[None], 0, 1, binding={"number": np.zeros(1, dtype=np.int64)})
            present.append(is_digit[place.cpu().numpy()])
        return layers, present

    @override
    def describe(self, ground: int) -> str:
        return "the equation"


def _with_each_variable_once(columns: Columns, base: int) -> Columns:
    """Gather the occurrences of each variable in its lowest column, which carries the rest."""
    lowest: dict[int, int] = {}
    merged: list[dict[int, int]] = [{} for _ in columns]
    for place, column in enumerate(columns):
        for coefficient, variable in column:
            first = lowest.setdefault(variable, place)
            scaled = coefficient * base ** (place - first)
            merged[first][variable] = merged[first].get(variable, 0) + scaled
    if sum(abs(c) for column in merged for c in column.values()) * base * 2 >= _UNREACHABLE:
        raise ValueError("the coefficients are too large for 64-bit sums")
    return [[(c, variable) for variable, c in column.items()] for column in merged]


def _carry_graph(columns: Columns, base: int) -> list[Tensor]:
    """Layers with two more rows: the digit that an edge leaves, and the column that it closes."""
    sums = torch.zeros(1, dtype=torch.long)
    layers: list[Tensor] = []
    edges = slot = 0
    for place, column in enumerate(columns):
        # A column with no variable of its own only passes the carry on.
        values = torch.arange(base if column else 1)
        for position, (coefficient, _) in enumerate(column or [(0, 0)], 1):
            if (edges := edges + len(sums) * len(values)) > MOST_EDGES:
                raise ValueError(
                    f"the equation has more than {MOST_EDGES:,} partial sums; write large "
                    "coefficients as place values, by listing a number's digits together"
                )
            source, value = torch.cartesian_prod(torch.arange(len(sums)), values).T
            reached = sums[source] + coefficient * value
            left, closes = torch.zeros_like(reached), len(columns)
            if position >= len(column):
                left, closes = reached if place == len(columns) - 1 else reached % base, place
                reached = (reached - left) // base
            sums, target = reached.unique(return_inverse=True)
            weight = value + (FIRST_BELIEF + slot * base if column else ALWAYS)
            slot += bool(column)
            layers.append(
                torch.stack([source, target, weight, left, torch.full_like(left, closes)])
            )
    return layers


@built_on_cpu
def linear_equation(
    terms: Iterable[tuple[int, Sequence[int]]],
    total: int | str = 0,
    *,
    base: int = 10,
    variables: Variables = None,
    predicate: str = "digit",
    name: str = "equation",
) -> KnowledgeBase:
    """A weighted sum of numbers equals a total. The cost is linear in the number of digits.

    >>> kb = linear_equation([(1, [0, 1]), (1, [2, 3])], total="sum")
    >>> digits = torch.eye(10)[[4, 7, 3, 8]]
    >>> kb(digit=digits, sum=torch.tensor([47 + 38, 84])).value
    tensor([1., 0.])

    Its truth is the exact probability of the equation. A variable may occur several times; one
    that occurs in different columns multiplies the cost of the columns between by the base.

    Args:
        terms: Pairs of an integer coefficient and a number. A number lists its digit variables,
            counted from 0, the most significant first.
        total: An integer, or the name of an integer tensor ``[...]`` with each sample's total.
        base: How many values a digit has.
        variables: As for :func:`all_different`, like the other arguments.
    """
    pairs = list(terms)
    (coefficients,) = integer_rows([[coefficient for coefficient, _ in pairs]], "coefficients")
    numbers = integer_rows([number for _, number in pairs], "the digits of each number")
    if not any(numbers) or base < 2:
        raise ValueError("an equation needs at least one digit, and a base of at least 2")
    if sum(map(abs, coefficients)) * base * 2 >= _UNREACHABLE:
        raise ValueError("the coefficients are too large for 64-bit sums")
    columns = [
        [
            (c, number[-place])
            for c, number in zip(coefficients, numbers, strict=True)
            if len(number) >= place
        ]
        for place in range(1, max(map(len, numbers)) + 1)
    ]
    signature = signature_of(predicate, numbers, variables, base)
    return KnowledgeBase({name: LinearEquation(signature, columns, total)})
