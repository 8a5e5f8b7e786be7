"""Constraints given as a list of the tuples that they allow."""

from __future__ import annotations

import torch

from ..logic import KnowledgeBase
from ..logic.devices import built_on_cpu
from .scan import FIRST_BELIEF, NEVER, FixedScan
from .variables import Rows, Variables, integer_rows, refuse_repeats, signature_of


class Table(FixedScan):
    """The tuples as a tree of their prefixes."""


@built_on_cpu
def table(
    scopes: Rows,
    tuples: Rows,
    values: int,
    *,
    variables: Variables = None,
    predicate: str = "value",
    name: str = "table",
) -> KnowledgeBase:
    """The variables of each scope take one of the allowed tuples of values.

    >>> rising = table([[0, 1]], [(0, 1), (0, 2), (1, 2)], values=3)
    >>> rising(value=torch.full((2, 3), 1 / 3)).value
    tensor(0.3333)

    Args:
        scopes: Lists of variables, counted from 0, each as long as a tuple.
        tuples: The allowed combinations of values, counted from 0.
        values: As for :func:`all_different`, like the other arguments.
    """
    rows, allowed = integer_rows(scopes, "scopes"), integer_rows(tuples, "tuples")
    refuse_repeats(rows)
    arities = {len(row) for row in (*rows, *allowed)}
    if not rows or len(arities) != 1 or 0 in arities:
        raise ValueError(
            f"expected scopes and tuples of one positive length, got {sorted(arities)}"
        )
    if outside := [row for row in allowed if not all(0 <= value < values for value in row)]:
        raise ValueError(f"values run from 0 to {values - 1}, but a tuple is {outside[0]}")

    arity = arities.pop()
    columns = torch.tensor(allowed or [[0] * arity]).T
    prefix, layers = torch.zeros_like(columns[0]), []
    for slot, column in enumerate(columns):
        steps, prefix = (prefix * values + column).unique(return_inverse=True)
        target = torch.arange(len(steps)) * (slot < arity - 1)
        weight = FIRST_BELIEF + slot * values + steps % values
        layers.append(torch.stack([steps // values, target, weight if allowed else weight * NEVER]))
    rule = Table(signature_of(predicate, rows, variables, values), rows)
    rule.set_graph(layers)
    return KnowledgeBase({name: rule})
