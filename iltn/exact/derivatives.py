"""The passes as operations that autograd and ``torch.func`` understand.

Every tensor has the batch as its last axis, so ``vmap`` only has to make the batch longer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from ..logic.algebra.semiring import LOG2
from ..logic.devices import full_precision
from ..logic.modes import is_transformed
from .circuit import Circuit
from .passes import BITS_PER_NAT, curvature, downward, upward


def log_total(circuit: Circuit, weights: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm ``[B]`` of the answers' total weight, and the value of every node."""
    total, values = _LogTotal.apply(circuit, weights, _mappable(penalties, weights))
    return total, values


def expectations(
    circuit: Circuit, weights: Tensor, penalties: Tensor, values: Tensor, seed: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the log-total: ``seed [B]`` times the chance of each weight and penalty."""
    of_weights, of_penalties = _Expectations.apply(
        circuit, weights, _mappable(penalties, weights), values, seed
    )
    return of_weights, of_penalties.sum_to_size(penalties.shape)


def batched(function: Callable[..., tuple[Tensor, ...]], *tensors: Tensor) -> tuple[Tensor, ...]:
    """Call a function that has no derivative, and that ``vmap`` could not follow."""
    mappable = [_mappable(tensor, tensors[0]) for tensor in tensors]
    results: tuple[Tensor, ...] = _Batched.apply(function, *mappable)
    return results


def _mappable(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.expand(*tensor.shape[:-1], like.shape[-1]) if is_transformed() else tensor


class _Batched(torch.autograd.Function):
    @override
    @staticmethod
    def forward(function: Any, *tensors: Tensor) -> Any:
        with full_precision(tensors[0].device):
            return function(*tensors)

    @override
    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @override
    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        raise NotImplementedError(
            "iltn.Exact has two derivatives of log_satisfaction and log_prob, and one of "
            "marginals and entropy"
        )

    @override
    @classmethod
    def vmap(cls, info: Any, axes: Any, *arguments: Any) -> Any:
        count, folded = info.batch_size, []
        for tensor, axis in zip(arguments[1:], axes[1:], strict=True):
            own = tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            folded.append(own.movedim(0, -2))
        sizes = folded[0].shape[-2:]
        results = cls.apply(arguments[0], *[tensor.flatten(-2) for tensor in folded])
        return tuple(r.unflatten(-1, sizes) for r in results), tuple(r.dim() - 1 for r in results)


class _LogTotal(_Batched):
    @override
    @staticmethod
    def forward(circuit: Any, *tensors: Tensor) -> Any:
        weights, penalties = (tensor * BITS_PER_NAT for tensor in tensors)
        with full_precision(weights.device):
            values = upward(circuit, weights, penalties, LOG2)
        return values[circuit.root] / BITS_PER_NAT, values

    @override
    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        _save(ctx, *inputs, output[1])

    @override
    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        if upstream[0] is None:
            return None, None, None
        weights, penalties, values = ctx.saved_tensors
        return None, *expectations(ctx.circuit, weights, penalties, values, upstream[0])

    @override
    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        weights, penalties, values = ctx.saved_tensors
        each = penalties.expand(-1, weights.shape[1])
        chances = expectations(ctx.circuit, weights, each, values, torch.ones_like(values[0]))
        pairs = zip(chances, tangents[1:], strict=True)
        return sum((chance * t).sum(0) for chance, t in pairs if t is not None), None


class _Expectations(_Batched):
    @override
    @staticmethod
    def forward(circuit: Any, *tensors: Tensor) -> Any:
        _, penalties, values, seed = tensors
        with full_precision(values.device):
            return downward(circuit, values, penalties, seed)

    @override
    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, *inputs)

    @override
    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        of_weights, of_penalties, of_seed = _curvature(ctx, *upstream)
        return None, of_weights, of_penalties, None, of_seed

    @override
    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        weights, penalties, values, _ = ctx.saved_tensors
        # The matrix of second derivatives is symmetric, so this is what the backward pass does.
        changes = _curvature(ctx, *tangents[1:3])[:2]
        scaled = expectations(ctx.circuit, weights, penalties, values, tangents[4])
        return changes[0] + scaled[0], changes[1] + scaled[1]


def _save(ctx: Any, circuit: Circuit, *tensors: Tensor) -> None:
    ctx.circuit = circuit
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _curvature(ctx: Any, *direction: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    weights, penalties, values, seed = ctx.saved_tensors
    circuit = ctx.circuit
    # The weights go along unread, so that a third derivative is refused and never silently zero.
    of_weights, of_penalties, of_seed = batched(
        lambda _, __, *rest: curvature(circuit, *rest), weights, penalties, values, seed, *direction
    )
    return of_weights, of_penalties.sum_to_size(penalties.shape), of_seed
