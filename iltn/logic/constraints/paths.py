"""Writing "some path through this layered graph is taken" as clauses and gates.

A gate for each state says that the values read so far lead there. A state that is reached must be
left by some edge, and a value must lie on some edge. Unit propagation on these clauses removes
every value that lies on no path. The gates follow from the values, so they add no models.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .literals import FALSE, TRUE, Decomposition, Indices, Literals, Mask, Ragged

#: The value of an edge that reads no variable.
SKIP = -1


class Arcs(NamedTuple):
    """The edges of one layer, ``[edges]`` each. A state has at most one edge for each value.

    Within a layer, the edges of one ground constraint read one variable. Beside them may be
    edges that skip it, in just the samples in which the others are absent.
    """

    source: Indices
    target: Indices
    #: A flat index into the table of the variables' values, or ``SKIP``.
    value: Indices
    #: A given literal, or a constant, that says in which samples the edge exists.
    present: Literals


class Ends(NamedTuple):
    """The ground constraints, ``[constraints]`` each. They share no state past their start."""

    #: The state of the last layer that each must reach.
    state: Indices
    #: Its number in reports, or ``[layers, constraints]`` if each layer has its own.
    number: Indices
    #: A given literal, or a constant, that says in which samples it applies.
    applies: Literals


def require_paths(
    into: Decomposition, layers: Sequence[Arcs], values: Literals, ends: Ends
) -> None:
    """Each ground constraint has a path. ``values [variables, values]`` holds their literals."""
    count, width = len(ends.state), values.shape[1]
    literals = np.append(values.ravel(), np.int32(TRUE))
    numbers = np.broadcast_to(ends.number, (len(layers), count))
    clauses = _Clauses(ends.applies)
    reached: Literals = np.full(count, TRUE)
    state_owner: Indices = np.arange(count)
    for depth, (arcs, owner) in enumerate(_towards_ends(layers, ends.state)):
        if depth == 0:
            arcs = arcs._replace(source=owner)
        live = np.flatnonzero(reached[arcs.source] != FALSE)
        (source, target, value, present), owner = (part[live] for part in arcs), owner[live]
        # Where a value always leads to the same state, that state's gate need not know from where.
        forks = (value == SKIP) | _leads_apart(owner * len(literals) + value, target)
        before = reached[source]
        arrives = _all_of(into, literals[value], present, np.where(forks, before, TRUE))
        leaving = np.flatnonzero(reached != FALSE)
        heads = [reached[leaving] ^ 1]
        clauses.add(
            state_owner[leaving], numbers[depth], heads, np.searchsorted(leaving, source), arrives
        )

        skipped = np.full(count, FALSE)
        skipped[owner[value == SKIP]] = present[value == SKIP]
        reads = value != SKIP
        uses = _all_of(into, np.where(forks, arrives, before), np.where(forks, TRUE, present))
        readers, first, row = np.unique(owner[reads], return_index=True, return_inverse=True)
        heads = [values[value[reads][first] // width].ravel() ^ 1, skipped[readers].repeat(width)]
        row = row * width + value[reads] % width
        clauses.add(readers.repeat(width), numbers[depth], heads, row, uses[reads])

        if depth + 1 < len(layers):
            states = _states_after(layers, depth)
            reached = into.gate(_grouped(states, target, arrives))
            state_owner = np.zeros(states, dtype=np.int64)
            state_owner[target] = owner
            # This follows from the rest. It lets a compiler treat the gates as one variable.
            live = np.flatnonzero((reached != FALSE) & (ends.applies[state_owner] == TRUE))
            owners, row = np.unique(state_owner[live], return_inverse=True)
            if len(live) > len(owners):
                choices = _grouped(len(owners), row, reached[live])
                into.require(choices, 1, 1, binding={"number": numbers[depth][owners]})
    clauses.write(into)


def decision_diagram(allowed: Literals, arity: int, values: int) -> tuple[list[Arcs], Ends]:
    """The smallest graph for truth tables ``[scopes, values ** arity]`` of given literals.

    Its variables are numbered scope after scope, and the first of a scope varies slowest.
    """
    scopes = np.arange(len(allowed))
    layers: list[Arcs] = []
    below = allowed
    for slot in reversed(range(arity)):
        rows = below.reshape(-1, values)
        rows = np.column_stack([scopes.repeat(values**slot), rows])
        states, state = np.unique(rows, axis=0, return_inverse=True)
        source, value = np.nonzero(states[:, 1:] != FALSE)
        scope, child = states[source, 0], states[source, 1 + value]
        target, present = (child, np.full_like(child, TRUE)) if layers else (scope, child)
        layers.append(Arcs(source, target, (scope * arity + slot) * values + value, present))
        below = np.where((rows[:, 1:] == FALSE).all(1), FALSE, state.ravel())
    return layers[::-1], Ends(scopes, scopes, np.full(len(scopes), TRUE))


class _Clauses:
    """Clauses that are gathered, so that the program takes them all in one call."""

    def __init__(self, applies: Literals) -> None:
        self._applies = applies
        self._parts: list[tuple[Literals, Indices, Indices]] = []

    def add(
        self, owner: Indices, numbers: Indices, heads: list[Literals], row: Indices, rest: Literals
    ) -> None:
        """A clause for each ``owner``, with one literal of each head and its rows of the rest."""
        heads = [self._applies[owner] ^ 1, *heads]
        rows = np.concatenate([np.tile(np.arange(len(owner)), len(heads)), row])
        clauses = _grouped(len(owner), rows, np.concatenate([*heads, rest]))
        self._parts.append((*clauses, numbers[owner]))

    def write(self, into: Decomposition) -> None:
        literals, lengths, numbers = map(np.concatenate, zip(*self._parts, strict=True))
        if len(lengths):
            into.require(Ragged(literals, lengths), binding={"number": numbers})


def _towards_ends(layers: Sequence[Arcs], ends: Indices) -> list[tuple[Arcs, Indices]]:
    """The edges from which an end can be reached, each with the place of that end."""
    kept = []
    states: Indices = ends
    owners: Indices = np.arange(len(ends))
    for arcs in reversed(layers):
        owner = np.full(max(arcs.target.max(initial=0), states.max(initial=0)) + 1, -1)
        owner[states] = owners
        useful = np.flatnonzero((owner[arcs.target] >= 0) & (arcs.present != FALSE))
        states, owners = arcs.source[useful], owner[arcs.target[useful]]
        kept.append((Arcs(*(part[useful] for part in arcs)), owners))
    return kept[::-1]


def _states_after(layers: Sequence[Arcs], depth: int) -> int:
    return 1 + int(
        max(layers[depth].target.max(initial=0), layers[depth + 1].source.max(initial=0))
    )


def _leads_apart(label: Indices, target: Indices) -> Mask:
    """For each edge, whether the edges with its label have more than one target."""
    _, first, group = np.unique(label, return_index=True, return_inverse=True)
    apart: Mask = np.bincount(group, target != target[first][group])[group] > 0
    return apart


def _all_of(into: Decomposition, *columns: Literals) -> Literals:
    table = np.column_stack(columns)
    if ((table != TRUE).sum(1) > 1).any():
        return into.gate(table ^ 1) ^ 1
    only: Literals = table.max(1)
    return only


def _grouped(count: int, row: Indices, literals: Literals) -> Ragged:
    return Ragged(literals[row.argsort(kind="stable")], np.bincount(row, minlength=count))
