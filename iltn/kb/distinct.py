"""Variables that must take different values."""

from __future__ import annotations

from ..logic import Counts, KnowledgeBase
from .variables import Rows, Variables, integer_rows, refuse_repeats, signature_of


def all_different(
    groups: Rows,
    values: int,
    *,
    variables: Variables = None,
    predicate: str = "value",
    name: str = "all_different",
) -> KnowledgeBase:
    """Within each group, no two variables take the same value.

    >>> import torch
    >>> kb = all_different([[0, 1], [1, 2]], values=2)
    >>> bool(kb.holds(value=torch.eye(2)[[0, 1, 0]]))
    True

    A group with as many variables as values must use every value, and the rule says so too.

    Args:
        groups: Lists of variables, counted from 0.
        values: How many values each variable has.
        variables: How many variables there are, or their shape; groups then hold flat indices.
            By default, any number that includes those named.
        predicate: The name of the one-of predicate, ``[..., *variables, values]``.
        name: The name of the rule.
    """
    rows = integer_rows(groups, "groups")
    refuse_repeats(rows)
    signature = signature_of(predicate, rows, variables, values)

    def once_each(full: bool) -> Counts:
        chosen = [row for row in rows if (len(row) >= values) == full]
        atoms = [[v * values + value + 1 for v in row] for row in chosen for value in range(values)]
        return Counts(signature, atoms, at_least=int(full), at_most=1)

    full, partial = once_each(True), once_each(False)
    if full.groups and partial.groups:
        return KnowledgeBase({name: full, f"{name}_partial": partial})
    return KnowledgeBase({name: full if full.groups else partial})
