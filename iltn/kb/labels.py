"""Rules on independent labels: clauses, cardinalities, hierarchies and exclusions."""

from __future__ import annotations

import graphlib
import itertools

from ..logic import Counts, KnowledgeBase
from .variables import Rows, Variables, integer_rows, refuse_repeats, signature_of


def clauses(
    clauses: Rows, variables: Variables = None, *, predicate: str = "label", name: str = "clauses"
) -> KnowledgeBase:
    """In each clause, at least one literal holds.

    >>> import torch
    >>> kb = clauses([[1, -2], [2, 3]])
    >>> kb(label=torch.tensor([1.0, 0.5, 0.5])).axioms["clauses"].item() > 0.8
    True

    Args:
        clauses: DIMACS literals: ``3`` is the third label, and ``-3`` its negation.
        variables: How many labels there are, or their shape. By default, any number that includes
            those named.
        predicate: The name of the independent predicate, ``[..., *variables]``.
        name: The name of the rule.
    """
    rows = integer_rows(clauses, "clauses")
    largest = max(map(abs, itertools.chain.from_iterable(rows)), default=1)
    signature = signature_of(
        predicate, [[max(largest - 1, 0)] if variables is None else []], variables
    )
    # A repeated literal would count twice, and one beside its negation makes the clause true.
    binding = [
        row if is_plain else list(dict.fromkeys(row))
        for row in rows
        if (is_plain := len(set(map(abs, row))) == len(row))
        or set(row).isdisjoint(-x for x in row if x)
    ]
    return KnowledgeBase({name: Counts(signature, binding, at_least=1)})


def exactly(
    k: int,
    groups: Rows,
    variables: Variables = None,
    *,
    predicate: str = "label",
    name: str = "exactly",
) -> KnowledgeBase:
    """In each group of labels, counted from 0, exactly ``k`` hold.

    >>> import torch
    >>> exactly(2, [[0, 1, 2]])(label=torch.full((3,), 0.5)).value
    tensor(0.3750)

    The other arguments are those of :func:`clauses`.
    """
    return KnowledgeBase({name: _between(k, k, groups, variables, predicate)})


def at_most(
    k: int,
    groups: Rows,
    variables: Variables = None,
    *,
    predicate: str = "label",
    name: str = "at_most",
) -> KnowledgeBase:
    """In each group of labels, at most ``k`` hold. The arguments are those of :func:`exactly`."""
    return KnowledgeBase({name: _between(0, k, groups, variables, predicate)})


def at_least(
    k: int,
    groups: Rows,
    variables: Variables = None,
    *,
    predicate: str = "label",
    name: str = "at_least",
) -> KnowledgeBase:
    """In each group of labels, at least ``k`` hold. The arguments are those of :func:`exactly`."""
    return KnowledgeBase({name: _between(k, None, groups, variables, predicate)})


def exclusions(
    groups: Rows, variables: Variables = None, *, predicate: str = "label", name: str = "exclusions"
) -> KnowledgeBase:
    """The labels of each group exclude each other: :func:`at_most` with ``k`` of 1."""
    return at_most(1, groups, variables, predicate=predicate, name=name)


def hierarchy(
    edges: Rows, variables: Variables = None, *, predicate: str = "label", name: str = "hierarchy"
) -> KnowledgeBase:
    """Each label implies its parents, in a tree or in any graph without cycles.

    >>> import torch
    >>> dog, cat, animal = range(3)
    >>> kb = hierarchy([(dog, animal), (cat, animal)])
    >>> bool(kb.holds(label=torch.tensor([1.0, 0.0, 0.0])))
    False

    Args:
        edges: Pairs ``(child, parent)`` of labels, counted from 0.
        variables: As for :func:`clauses`, like ``predicate`` and ``name``.
    """
    rows = integer_rows(edges, "edges")
    order: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for row in rows:
        if len(row) != 2:
            raise ValueError(f"an edge is a pair (child, parent), got {row}")
        order.add(*row)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"the hierarchy has a cycle through labels {error.args[1]}") from None
    implications = [[-child - 1, parent + 1] for child, parent in rows]
    return KnowledgeBase({name: Counts(signature_of(predicate, rows, variables), implications, 1)})


def _between(
    low: int, high: int | None, groups: Rows, variables: Variables, predicate: str
) -> Counts:
    rows = integer_rows(groups, "groups")
    refuse_repeats(rows)
    literals = [[label + 1 for label in row] for row in rows]
    return Counts(signature_of(predicate, rows, variables), literals, low, high)
