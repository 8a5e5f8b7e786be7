"""Passes over a circuit: up for totals, down for their gradients, and both for curvature.

They write in place, out of autograd's sight. Logarithms are to base 2, because on a CPU ``exp2``
is four times as fast as ``exp``, and over ten times where the result underflows.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..logic.algebra.semiring import LOG2, Semiring
from .circuit import Bags, Circuit, Layer
from .variables import ONE, ZERO

BITS_PER_NAT = 1 / math.log(2)
# A matrix product of weights up to 2**40 is exact to rounding where it comes to 2**-55 or more,
# since all that float32 drops below 2**-126 is then too small to count.
_LARGEST_BITS, _SMALLEST_SUM = 40, 2.0**-55


def upward(circuit: Circuit, weights: Tensor, costs: Tensor, ring: Semiring) -> Tensor:
    """The value ``[rows, B]`` of every node, in a semiring whose product is a sum of logarithms.

    Args:
        circuit: What to evaluate.
        weights: ``[weights, B]``
        costs: ``[costs, B]``, or ``[costs, 1]`` if all samples have the same.
        ring: ``LOG2`` for the total weight of the answers, or ``BEST`` for the greatest.
    """
    values = _with_inputs(circuit, weights, costs)
    values[ZERO] = ring.zero
    shared = _shared_inputs(circuit, values, costs)
    powers = _powers(shared) if ring is LOG2 else None
    for layer in circuit.layers(values.device):
        terms = _products(layer, values)
        if dense := _MatrixProduct.of(layer, terms, powers):
            values[layer.start : layer.stop] = dense.logarithms()
        else:
            terms = _weighted(layer, terms, values if shared is None else shared)
            values[layer.start : layer.stop] = ring.total(terms, 0) if len(terms) > 1 else terms[0]
    return values


def downward(
    circuit: Circuit, values: Tensor, costs: Tensor, seed: Tensor
) -> tuple[Tensor, Tensor]:
    """``seed [B]`` times the total's gradients by the weights and costs, from values in ``LOG2``.

    That of a weight is its probability. Costs that the samples share get the sum over the batch.
    """
    flows = _seeded(circuit, values, seed)
    powers = _powers(_shared_inputs(circuit, values, costs))
    of_matrices = None if powers is None else torch.zeros_like(powers)
    for layer in reversed(circuit.layers(values.device)):
        flow = flows[layer.start : layer.stop]
        if layer.fan_in > 1 or layer.matrix is not None:
            terms = _products(layer, values)
            if dense := _MatrixProduct.of(layer, terms, powers):
                _add_to_factors(layer, flows, dense.flows(flow, of_matrices))
                continue
            shares, sums = _shares(layer, _weighted(layer, terms, values), values)
            flow = shares.mul_(flow / sums)
        _spread(layer, flows, flow)
    if powers is not None and of_matrices is not None:
        flows[circuit.penalties, 0] += (of_matrices * powers)[circuit.penalties]
    return _of_inputs(circuit, flows, costs)


def curvature(
    circuit: Circuit, values: Tensor, seed: Tensor, along_weights: Tensor, along_costs: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The derivatives of :func:`downward` in one direction, and ``[B]`` that of the total.

    The direction scores each answer. The last result is the mean of that score, and the others are
    its covariance with each weight and cost.
    """
    layers = circuit.layers(values.device)

    def deviations(layer: Layer) -> tuple[Tensor, Tensor]:
        shares, sums = _shares(layer, _weighted(layer, _products(layer, values), values), values)
        return shares.div_(sums), _weighted(layer, _products(layer, means), means)

    means = _with_inputs(circuit, along_weights, along_costs)
    # What cannot happen has no say, even if its direction is infinite.
    inputs = slice(circuit.penalties.stop)
    means[inputs].masked_fill_(values[inputs] == -math.inf, 0)
    for layer in layers:
        shares, scores = deviations(layer)
        means[layer.start : layer.stop] = shares.mul_(scores).sum(0)
    flows = _seeded(circuit, values, seed)
    changes = torch.zeros_like(flows)
    for layer in reversed(layers):
        span, (shares, scores) = slice(layer.start, layer.stop), deviations(layer)
        change = scores.sub_(means[span]).mul_(flows[span]).add_(changes[span])
        _spread(layer, changes, change.mul_(shares))
        _spread(layer, flows, shares.mul_(flows[span]))
    mean = means[circuit.root].masked_fill(values[circuit.root] == -math.inf, 0)
    return *_of_inputs(circuit, changes, along_costs), mean


class _MatrixProduct:
    """A dense layer as a product of plain numbers, where that is as exact as logarithms are."""

    def __init__(self, matrix: Tensor, terms: Tensor, powers: Tensor) -> None:
        self.places, self.matrix = matrix, powers.take(matrix).transpose(0, 1)
        self.peak = terms.amax(0, keepdim=True)
        self.terms = (terms - self.peak).exp2_().transpose(0, 1)
        self.sums = torch.bmm(self.matrix.mT, self.terms)

    @classmethod
    def of(cls, layer: Layer, terms: Tensor, powers: Tensor | None) -> _MatrixProduct | None:
        if layer.matrix is None or powers is None:
            return None
        product = cls(layer.matrix, terms, powers)
        return product if product.sums.amin().item() >= _SMALLEST_SUM else None

    def logarithms(self) -> Tensor:
        return self.sums.log2_().add_(self.peak.transpose(0, 1)).flatten(0, 1)

    def flows(self, flow: Tensor, of_powers: Tensor | None) -> Tensor:
        """The flow into each term. The derivative by each power is added to ``of_powers``."""
        assert of_powers is not None
        ratios = flow.view_as(self.sums) / self.sums
        of_powers.put_(self.places, torch.bmm(self.terms, ratios.mT).transpose(0, 1), True)
        return self.terms.mul_(torch.bmm(self.matrix, ratios)).transpose(0, 1)


def _with_inputs(circuit: Circuit, weights: Tensor, costs: Tensor) -> Tensor:
    values = weights.new_empty(circuit.size, weights.shape[1])
    values[: ONE + 1], values[circuit.weights] = 0, weights
    if count := circuit.penalties.stop - circuit.penalties.start:
        penalties, parts = circuit.costs(costs.device)
        sums = costs.new_zeros(count, costs.shape[1])
        values[circuit.penalties] = sums.index_add_(0, penalties, -costs.index_select(0, parts))
    return values


def _of_inputs(circuit: Circuit, flows: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    of_costs = costs.new_zeros(costs.shape)
    if circuit.penalties.stop > circuit.penalties.start:
        penalties, parts = circuit.costs(costs.device)
        own = flows[circuit.penalties]
        own = own.sum(1, keepdim=True) if costs.shape[1] == 1 else own
        of_costs.index_add_(0, parts, -own.index_select(0, penalties))
    return flows[circuit.weights].clone(), of_costs


def _shared_inputs(circuit: Circuit, values: Tensor, costs: Tensor) -> Tensor | None:
    """``[inputs, 1]``, if the first sample's constants and penalties are everyone's."""
    is_shared = costs.shape[1] == 1 or not len(costs)
    return values[: circuit.penalties.stop, :1] if is_shared and circuit.is_dense else None


def _powers(shared: Tensor | None) -> Tensor | None:
    """Shared inputs as plain numbers. Checking for underflow would make a GPU wait."""
    if shared is None or not shared.is_cpu or not shared.numel():
        return None
    return shared[:, 0].exp2() if shared.amax().item() <= _LARGEST_BITS else None


def _seeded(circuit: Circuit, values: Tensor, seed: Tensor) -> Tensor:
    flows = torch.zeros_like(values)
    flows[circuit.root] = seed.masked_fill(values[circuit.root] == -math.inf, 0)
    return flows


def _summed(table: Tensor, bags: Bags) -> Tensor:
    """``[bags, B]``"""
    if (table.is_cpu or table.is_cuda) and table.numel():
        sums: Tensor = torch.embedding_bag(table, bags.rows, bags.starts)[0]
        return sums
    sums = table.new_zeros(len(bags.starts), table.shape[1])
    return sums.index_add_(0, bags.owners, table.index_select(0, bags.rows))


def _products(layer: Layer, values: Tensor) -> Tensor:
    """``[fan_in, groups, B]``: the sum of each term's rows."""
    terms = _summed(values, layer.factors)
    return terms.view(layer.fan_in, terms.shape[0] // layer.fan_in, terms.shape[1])


def _weighted(layer: Layer, terms: Tensor, values: Tensor) -> Tensor:
    """``[fan_in, nodes, B]``: the terms of each node, with the matrix if there is one."""
    if layer.matrix is None:
        return terms
    weights: Tensor = values.index_select(0, layer.matrix.flatten()).unflatten(
        0, layer.matrix.shape
    )
    return (terms.unsqueeze(2) + weights).flatten(1, 2)


def _shares(layer: Layer, terms: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each term's share of its node, and their sum, which rounding keeps from being 1."""
    totals = values[layer.start : layer.stop].clamp(min=torch.finfo(values.dtype).min)
    shares = terms.sub_(totals).exp2_()
    return shares, shares.sum(0).clamp_(min=2**-30)


def _spread(layer: Layer, flows: Tensor, flow: Tensor) -> None:
    """Add each edge's ``flow [fan_in, nodes, B]`` to the rows that it multiplies."""
    if layer.matrix is not None:
        flows.index_add_(0, layer.matrix.flatten(), flow.flatten(0, 1))
        flow = flow.unflatten(1, layer.matrix.shape[1:]).sum(2)
    _add_to_factors(layer, flows, flow)


def _add_to_factors(layer: Layer, flows: Tensor, flow: Tensor) -> None:
    flows.index_add_(0, layer.read, _summed(flow.flatten(0, -2), layer.readers))
