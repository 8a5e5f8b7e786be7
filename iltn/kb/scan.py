"""Constraints that can be read one variable at a time, as paths through a layered graph.

A path picks one value of each variable, and the paths are the assignments that obey the
constraint. The forward-backward algorithm sums over them in time linear in the edges, although
there may be exponentially many paths.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from typing_extensions import override

from ..logic import Factor
from ..logic.algebra.semiring import LOG, POSSIBILITY, PROBABILITY, Semiring
from ..logic.constraints.constraint import Instance
from ..logic.constraints.literals import FALSE, TRUE, Decomposition, Indices, Literals
from ..logic.constraints.paths import SKIP, Arcs, Ends, require_paths

# An edge's weight is a place in a row of numbers: the semiring's zero, its one, then the beliefs.
NEVER, ALWAYS, FIRST_BELIEF = 0, 1, 2
MOST_EDGES = 1 << 22


class Edges(NamedTuple):
    """One layer, ``[B, edges]`` each or ``[1, edges]`` if samples share it, and its state count."""

    source: Tensor
    target: Tensor
    weight: Tensor
    states: int


class Scan(Factor):
    """A factor given by its graph, in which a state has at most one edge for each value.

    Paths start at the first layer's sources. Each ground constraint has one state to end in.
    """

    needs_log_false = False

    def layers(self, instance: Instance, slots: int) -> Sequence[Edges]:
        """The graph over a scope of so many variables."""
        raise NotImplementedError

    def ends(self, reached: Tensor, instance: Instance) -> Tensor:
        """Each ground constraint's weight, from the weights of the last layer's states."""
        return reached

    def weigh(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        """The total weight ``[B, ground]`` of the paths, from ``[B, scopes, arity, values]``."""
        layers = self.layers(instance, beliefs.shape[2])
        *_, reached = _sweep(layers, _edge_weights(beliefs, layers, ring), ring)
        ends = self.ends(reached, instance)
        return ends.reshape(beliefs.shape[0], beliefs.shape[1] * ends.shape[1])

    @override
    def satisfaction(self, beliefs: Tensor, *given: Tensor) -> Tensor:
        return self.weigh(beliefs, given, PROBABILITY)

    @override
    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        return self.weigh(self._gather(log_true, log_false), instance, LOG).clamp(max=0)

    @override
    def conditionals(self, beliefs: Tensor, *given: Tensor) -> Tensor:
        return self._through(beliefs, given, PROBABILITY)

    @override
    def decompose(self, atoms: Literals, into: Decomposition, instance: Instance) -> bool:
        values = self._value_literals(atoms)
        layers, present = self._ground_layers(into, instance, len(values) // len(self.scopes))
        # The graph is written once for each scope, or for each sample if they bring their own.
        own = max(len(part) for layer in layers for part in layer[:3])
        copies = own if own != 1 else len(self.scopes)
        if not copies:
            return True
        copy = np.arange(copies)[:, None]
        first_value = copy * (values.size // copies if own == 1 else 0) - FIRST_BELIEF
        arcs, sources = [], 0
        for layer, exists in zip(layers, present, strict=True):
            source, target, weight = (part.cpu().numpy() for part in layer[:3])
            columns = (
                source + copy * sources,
                target + copy * layer.states,
                np.where(weight < FIRST_BELIEF, SKIP, weight + first_value),
                np.where(weight == NEVER, FALSE, exists),
            )
            arcs.append(Arcs(*(column.ravel() for column in np.broadcast_arrays(*columns))))
            sources = layer.states
        device = layers[0].source.device
        last = self.ends(torch.arange(sources, device=device).expand(own, -1), instance)
        state, place = np.unique(last.cpu().numpy() + copy * sources, return_index=True)
        applies = into.given(torch.eye(own, dtype=torch.bool, device=device))
        sample, end = np.divmod(place, last.shape[1] * (copies // own))
        number = self._ground_numbers(end, len(layers))
        require_paths(into, arcs, values, Ends(state, number, applies[sample]))
        return True

    def _ground_numbers(self, ends: Indices, layers: int) -> Indices:
        """The ground constraint that each end's rows belong to, or ``[layers, ends]``."""
        return ends

    def _ground_layers(
        self, into: Decomposition, instance: Instance, slots: int
    ) -> tuple[Sequence[Edges], Sequence[Literals | int]]:
        """The layers, and for each the given literals that say in which samples its edges exist."""
        layers = self.layers(instance, slots)
        return layers, [TRUE] * len(layers)

    @override
    def _log_conditionals(self, beliefs: Tensor, instance: Instance) -> Tensor:
        return self._through(beliefs.log(), instance, LOG)

    @override
    def _supported(self, possible: Tensor, instance: Instance) -> Tensor:
        return self._through(possible.float(), instance, POSSIBILITY) > 0

    def _through(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        """The weight of the paths through each value, leaving out that value's own."""
        layers = self.layers(instance, beliefs.shape[2])
        weights, rows = _edge_weights(beliefs, layers, ring), beliefs.shape[0] * beliefs.shape[1]
        reached = [None, *_sweep(layers[:-1], weights[:-1], ring)]
        onward, flows, bins = None, [], []
        for layer, weight, before in zip(layers[::-1], weights[::-1], reached[::-1], strict=True):
            source, target, place = (part.expand(rows, -1) for part in layer[:3])
            after = (
                torch.full_like(weight, ring.one) if onward is None else onward.gather(1, target)
            )
            flows.append(after if before is None else ring.times(after, before.gather(1, source)))
            bins.append(place)
            if before is not None:
                onward = ring.collect(ring.times(after, weight), source, before.shape[1])
        width = FIRST_BELIEF + beliefs.shape[2] * beliefs.shape[3]
        through = ring.collect(torch.cat(flows, 1), torch.cat(bins, 1), width)
        return through[:, FIRST_BELIEF:].reshape(beliefs.shape)


class FixedScan(Scan):
    """A scan whose graph is known before any sample is."""

    edges: Tensor

    def set_graph(self, layers: Sequence[Tensor]) -> None:
        """Keep layers ``[rows, edges]`` whose first rows are the sources, targets and weights."""
        self._widths = [layer.shape[1] for layer in layers]
        self._states = [int(layer[1].max()) + 1 for layer in layers]
        self.register_buffer("edges", torch.cat(list(layers), 1)[:, None], persistent=False)

    @override
    def layers(self, instance: Instance, slots: int) -> Sequence[Edges]:
        return self._split(self.edges[2])

    def _split(self, weight: Tensor) -> list[Edges]:
        parts = (rows.split(self._widths, 1) for rows in (self.edges[0], self.edges[1], weight))
        return [Edges(*layer) for layer in zip(*parts, self._states, strict=True)]


def _edge_weights(beliefs: Tensor, layers: Sequence[Edges], ring: Semiring) -> Sequence[Tensor]:
    """``[B * scopes, edges]`` for each layer."""
    rows = beliefs.flatten(2).flatten(0, 1)
    rows = pad(pad(rows, (1, 0), value=ring.one), (1, 0), value=ring.zero)
    # One gather for all layers: the backward pass of each would cost a whole row of beliefs.
    places = torch.cat([layer.weight for layer in layers], 1).expand(rows.shape[0], -1)
    return torch.split(rows.gather(1, places), [layer.weight.shape[1] for layer in layers], 1)


def _sweep(layers: Sequence[Edges], weights: Sequence[Tensor], ring: Semiring) -> list[Tensor]:
    """For each layer, the weight of the paths that reach each of its targets."""
    reached: list[Tensor] = []
    for layer, flow in zip(layers, weights, strict=True):
        if reached:
            flow = ring.times(flow, reached[-1].gather(1, layer.source.expand_as(flow)))
        reached.append(ring.collect(flow, layer.target.expand_as(flow), layer.states))
    return reached
