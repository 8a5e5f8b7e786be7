"""The passes and walks as operations that autograd, ``torch.func`` and the compiler understand.

Every tensor has the batch as its last axis, so ``vmap`` only has to make the batch longer. To the
compiler an operation is opaque: it would take minutes to trace a circuit's layers, for no gain.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from ..logic.algebra.semiring import LOG2
from ..logic.devices import full_precision
from ..logic.modes import in_forward_mode, is_transformed
from .circuit import Circuit
from .passes import BITS_PER_NAT, curvature, downward, upward
from .scoring import broken_rules
from .walks import sample, top


def run(name: str, circuit: Circuit, *tensors: Tensor, k: int = 0) -> Sequence[Tensor]:
    """Run one of ``_OPERATIONS``. ``k`` is for ``"top"``."""
    results: Sequence[Tensor]
    if torch.compiler.is_compiling():
        results = _opaque(name, circuit.number, k, list(tensors))
    elif is_transformed():
        batch = tensors[0].shape[-1]
        results = _apply((name, circuit, k), *[t.expand(*t.shape[:-1], batch) for t in tensors])
    elif in_forward_mode() or (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)):
        results = _apply((name, circuit, k), *tensors)
    else:
        results = _Operation.forward((name, circuit, k), *tensors)
    return results


def _total(circuit: Circuit, weights: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    values = upward(circuit, weights * BITS_PER_NAT, costs * BITS_PER_NAT, LOG2)
    return values[circuit.root] / BITS_PER_NAT, values


# The weights and costs go along even where the values are all that is read, so that autograd knows
# what a result depends on.
_OPERATIONS: dict[str, Callable[..., Sequence[Tensor]]] = {
    "total": _total,
    "gradients": lambda circuit, weights, costs, values, seed: downward(
        circuit, values, costs, seed
    ),
    "curvature": lambda circuit, weights, costs, *rest: curvature(circuit, *rest),
    "broken": broken_rules,
    "sample": sample,
    "top": top,
}


def _save(
    ctx: Any, name: str, circuit: Circuit, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    ctx.operation, ctx.circuit = name, circuit
    saved = [*inputs, *outputs[1:]] if name == "total" else inputs
    if name == "total":
        ctx.mark_non_differentiable(outputs[1])
    ctx.save_for_backward(*saved)
    return saved


def _pull_back(ctx: Any, upstream: Sequence[Tensor]) -> list[Tensor | None]:
    if ctx.operation == "total":
        if upstream[0] is None:
            return [None, None]
        return [*run("gradients", ctx.circuit, *ctx.saved_tensors, upstream[0])]
    of_weights, of_costs, of_seed = _curvature(ctx, upstream)
    return [of_weights, of_costs, None, of_seed]


def _curvature(ctx: Any, direction: Sequence[Tensor]) -> Sequence[Tensor]:
    if ctx.operation != "gradients":
        raise NotImplementedError(
            "iltn.Exact has two derivatives of log_satisfaction and log_prob, and one of "
            "marginals and entropy"
        )
    return run("curvature", ctx.circuit, *ctx.saved_tensors, *direction)


class _Operation(torch.autograd.Function):
    @override
    @staticmethod
    def forward(operation: Any, *tensors: Tensor) -> Any:
        name, circuit, k = operation
        with full_precision(tensors[0].device):
            return tuple(_OPERATIONS[name](circuit, *tensors, *[k] * (k > 0)))

    @override
    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        name, circuit, _ = inputs[0]
        ctx.set_materialize_grads(name != "total")
        ctx.save_for_forward(*_save(ctx, name, circuit, inputs[1:], output))

    @override
    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        return None, *_pull_back(ctx, upstream)

    @override
    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        if ctx.operation == "total":
            weights, costs, values = ctx.saved_tensors
            each, ones = costs.expand(-1, weights.shape[1]), torch.ones_like(values[0])
            pairs = zip(
                run("gradients", ctx.circuit, weights, each, values, ones),
                tangents[1:],
                strict=True,
            )
            return sum((own * along).sum(0) for own, along in pairs if along is not None), None
        # The matrix of second derivatives is symmetric, so this is what the backward pass does.
        changes = _curvature(ctx, tangents[1:3])
        scaled = run("gradients", ctx.circuit, *ctx.saved_tensors[:3], tangents[4])
        return changes[0] + scaled[0], changes[1] + scaled[1]

    @override
    @staticmethod
    def vmap(info: Any, axes: Any, *arguments: Any) -> Any:
        (name, circuit, k), folded = arguments[0], []
        for tensor, axis in zip(arguments[1:], axes[1:], strict=True):
            own = (
                tensor.expand(info.batch_size, *tensor.shape)
                if axis is None
                else tensor.movedim(axis, 0)
            )
            folded.append(own.movedim(0, -2))
        results = run(name, circuit, *[tensor.flatten(-2) for tensor in folded], k=k)
        unfolded = tuple(result.unflatten(-1, folded[0].shape[-2:]) for result in results)
        return unfolded, tuple(result.dim() - 1 for result in results)


_apply: Callable[..., Sequence[Tensor]] = _Operation.apply
# Autograd asks for this at every call, and working it out takes as long as a small layer does.
vars(_Operation.forward)["__signature__"] = inspect.signature(_Operation.forward)


# An inferred schema would let the compiler make the two numbers symbolic.
@torch.library.custom_op(
    "iltn::exact",
    mutates_args=(),
    schema="(str name, int number, int k, Tensor[] tensors) -> Tensor[]",
)
def _opaque(name: str, number: int, k: int, tensors: list[Tensor]) -> list[Tensor]:
    results = _Operation.forward((name, Circuit.numbered[number], k), *tensors)
    return [result.contiguous() for result in results]


@_opaque.register_fake
def _shapes(name: str, number: int, k: int, tensors: list[Tensor]) -> list[Tensor]:
    circuit, first = Circuit.numbered[number], tensors[0]
    atoms, batch = circuit.program.atoms.count, first.shape[-1]
    if name == "total":
        return [first.new_empty(batch), first.new_empty(circuit.size, batch)]
    if name == "gradients":
        return [own.new_empty(own.shape) for own in tensors[:2]]
    if name == "curvature":
        return [*[own.new_empty(own.shape) for own in tensors[-2:]], first.new_empty(batch)]
    if name == "broken":
        count, costs = first.shape[0], tensors[2]
        return [first.new_empty(count, batch), costs.new_empty(costs.shape[0], count, batch)]
    answers = first.new_empty(k or tensors[1].shape[1], atoms, batch, dtype=torch.bool)
    return [answers, first.new_empty(k, batch)] if k else [answers]


def _save_opaque(ctx: Any, inputs: Any, output: Any) -> None:
    _save(ctx, inputs[0], Circuit.numbered[inputs[1]], inputs[3], output)


_opaque.register_autograd(
    lambda ctx, upstream: (None, None, None, _pull_back(ctx, upstream)), setup_context=_save_opaque
)
