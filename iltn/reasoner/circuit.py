"""Ground formulas as alternating layers of "or" and "and" gates. A clause is the shallowest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..logic.algebra.scalars import one_minus, scalar
from ..logic.algebra.semiring import MESSAGE_FLOOR
from .groups import Groups
from .incidence import Incidence, Indices

# Keeps logarithms of probabilities finite.
_TINY = 1e-6


class Layer(NamedTuple):
    """The gates at one depth: "or" at even depths, "and" at odd ones. Roots must hold.

    ``inputs`` are the gates' literals, and ``parent`` is each gate's gate in the layer above.
    """

    inputs: Groups
    parent: Indices


def merged(circuits: Sequence[Sequence[Layer]]) -> list[Layer]:
    """Several circuits side by side."""
    layers = []
    for depth in range(max(map(len, circuits), default=0)):
        parents, start = [], 0
        for circuit in circuits:
            if depth < len(circuit):
                parents.append(circuit[depth].parent + start)
            if 0 < depth <= len(circuit):
                start += len(circuit[depth - 1].parent)
        inputs = [circuit[depth].inputs for circuit in circuits if depth < len(circuit)]
        layers.append(Layer(Groups.merged(inputs), np.concatenate(parents)))
    return layers


class Circuit:
    """Values go up the gates, and what each root needs of its literals comes back down."""

    def __init__(self, layers: Sequence[Layer], atoms: int, device: torch.device) -> None:
        self._atoms = atoms
        # A layer's sources are the rows of a pair and then the gates of the layer below.
        self._layers = []
        for depth, layer in enumerate(layers):
            below = layers[depth + 1].parent if depth + 1 < len(layers) else layer.parent[:0]
            rows = (layer.inputs.literal & 1) * atoms + (layer.inputs.literal >> 1)
            gates = Incidence.of(
                np.concatenate([rows, 2 * atoms + np.arange(len(below))]),
                np.concatenate([layer.inputs.group, below]),
                2 * atoms + len(below),
                len(layer.parent),
                device,
            )
            self._layers.append((gates, *gates.per_edge()))

    def eliminate(self, decided: Tensor) -> None:
        """Make true, in place, each literal without which a root cannot hold."""
        failed = decided.flip(0).flatten(0, 1)
        # An "or" counts its inputs that may hold, and an "and" those that have failed.
        below, counted = failed[:0], []
        for depth in reversed(range(len(self._layers))):
            inputs = torch.cat([failed if depth % 2 else 1 - failed, below])
            count = self._layers[depth][0](inputs)
            below = 1 - count.sign()
            counted.append((inputs, count))
        needed = torch.ones_like(below)
        for depth, (gates, source, gate) in enumerate(self._layers):
            inputs, count = counted.pop()
            if depth % 2:
                needs = gates.T(needed)
            else:
                others = gate(count + 2 * (1 - needed)) - source(inputs)
                needs = source.T(1 - others.sign())
            decided.add_(needs[: len(failed)].view_as(decided)).sign_()
            needed = needs[len(failed) :].sign()

    def messages(self, truths: Tensor) -> Tensor:
        """Each literal is pushed by how much less its root holds without it than with it."""
        sides = truths, one_minus(truths)
        # An "or" multiplies its inputs' chances to fail, and an "and" their chances to hold.
        below: list[Tensor] = []
        summed = []
        for depth in reversed(range(len(self._layers))):
            chances = torch.cat([*(sides if depth % 2 else sides[::-1]), *below])
            logs = torch.add(scalar(_TINY, chances), chances, alpha=1 - _TINY).log()
            total = self._layers[depth][0](logs)
            below = [one_minus(total.exp())] if depth else []
            summed.append((logs, total))
        pushes: list[Tensor] = []
        ratio = None
        for depth, (_, source, gate) in enumerate(self._layers):
            logs, total = summed.pop()
            others = (gate(total) - source(logs)).exp()
            if ratio is None:
                ratios = torch.rsub(others, 1, alpha=1 - MESSAGE_FLOOR)
            else:
                own = gate(ratio.exp())
                ratios = (
                    own / (others + (1 - others) * own) if depth % 2 else 1 - others * (1 - own)
                )
            sizes = [self._atoms, self._atoms, len(logs) - 2 * self._atoms]
            against_true, against_false, ratio = source.T(ratios.log()).split(sizes)
            pushes.append(against_false - against_true)
        return sum(pushes[1:], pushes[0])
