"""Constraints that can be read one variable at a time, as paths through a layered graph.

A path picks one value of each variable, and the paths are the assignments that obey the
constraint. Summing over them layer by layer costs what the graph holds, not what it stands for.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from typing_extensions import override

from ..logic import Factor
from ..logic.algebra.semiring import LOG, POSSIBILITY, PROBABILITY, Semiring
from ..logic.constraints.constraint import Instance
from ..logic.constraints.literals import FALSE, TRUE, Decomposition, Literals
from ..logic.constraints.paths import SKIP, Arcs, Ends, require_paths

# Edges read their weight from a row that starts with these two, and then holds the beliefs.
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

    def layers(self, instance: Instance) -> Sequence[Edges]:
        raise NotImplementedError

    def ends(self, reached: Tensor, instance: Instance) -> Tensor:
        """Each ground constraint's weight, from the weights of the last layer's states."""
        return reached

    def weigh(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        """The total weight ``[B, ground]`` of the paths, from ``[B, scopes, arity, values]``."""
        *_, reached = _sweep(_weights(beliefs, ring), self.layers(instance), ring)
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
        layers, present = self._ground_layers(into, instance)
        values = self._value_literals(atoms)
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
        sample, number = np.divmod(place, last.shape[1] * (copies // own))
        require_paths(into, arcs, values, Ends(state, number, applies[sample]))
        return True

    def _ground_layers(
        self, into: Decomposition, instance: Instance
    ) -> tuple[Sequence[Edges], Sequence[Literals | int]]:
        """The layers, and for each the given literals that say in which samples its edges exist."""
        layers = self.layers(instance)
        return layers, [TRUE] * len(layers)

    @override
    def _log_conditionals(self, beliefs: Tensor, instance: Instance) -> Tensor:
        return self._through(beliefs.log(), instance, LOG)

    @override
    def _supported(self, possible: Tensor, instance: Instance) -> Tensor:
        return self._through(possible.float(), instance, POSSIBILITY) > 0

    def _through(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        """The weight of the paths through each value, leaving out that value's own."""
        weights, layers = _weights(beliefs, ring), self.layers(instance)
        reached = _sweep(weights, layers[:-1], ring)
        onward, flows, bins = None, [], []
        for layer, before in zip(reversed(layers), [*reversed(reached), None], strict=True):
            source, target, weight = (part.expand(weights.shape[0], -1) for part in layer[:3])
            after = (
                weights.new_full(source.shape, ring.one)
                if onward is None
                else onward.gather(1, target)
            )
            flows.append(after if before is None else ring.times(after, before.gather(1, source)))
            bins.append(weight)
            if before is not None:
                flow = ring.times(after, weights.gather(1, weight))
                onward = ring.collect(flow, source, before.shape[1])
        through = ring.collect(torch.cat(flows, 1), torch.cat(bins, 1), weights.shape[1])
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
    def layers(self, instance: Instance) -> Sequence[Edges]:
        return self._split(self.edges[2])

    def _split(self, weight: Tensor) -> list[Edges]:
        parts = (rows.split(self._widths, 1) for rows in (self.edges[0], self.edges[1], weight))
        return [Edges(*layer) for layer in zip(*parts, self._states, strict=True)]


def _weights(beliefs: Tensor, ring: Semiring) -> Tensor:
    rows = beliefs.flatten(2).flatten(0, 1)
    return pad(pad(rows, (1, 0), value=ring.one), (1, 0), value=ring.zero)


def _sweep(weights: Tensor, layers: Iterable[Edges], ring: Semiring) -> list[Tensor]:
    """For each layer, the weight of the paths that reach each of its targets."""
    reached: list[Tensor] = []
    for layer in layers:
        source, target, weight = (part.expand(weights.shape[0], -1) for part in layer[:3])
        flow = weights.gather(1, weight)
        if reached:
            flow = ring.times(flow, reached[-1].gather(1, source))
        reached.append(ring.collect(flow, target, layer.states))
    return reached
