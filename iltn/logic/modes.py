"""What the mode that torch is running in allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., object])

_VMAP = torch._C._functorch.TransformType.Vmap


def host_may_look(device: torch.device) -> bool:
    """Whether Python can branch on the contents of a tensor here."""
    kind = device.type
    if torch.compiler.is_compiling() or kind == "meta":
        return False
    if kind == "cuda" and torch.cuda.is_current_stream_capturing():
        return False
    # torch has no public way to ask whether vmap is running.
    transforms = torch._C._functorch.get_interpreter_stack()
    return not transforms or all(level.key() != _VMAP for level in transforms)


def looking_is_free(tensor: Tensor) -> bool:
    """Whether Python can branch on this tensor's contents, with no device to wait for."""
    return tensor.is_cpu and (is_plain_eager() or host_may_look(tensor.device))


def is_plain_eager() -> bool:
    """Whether neither the compiler nor a ``torch.func`` transform is at work."""
    return not (torch.compiler.is_compiling() or torch._C._functorch.get_interpreter_stack())


def may_differentiate() -> bool:
    """Whether a derivative of any kind can be asked of what is computed now."""
    return (
        torch.is_grad_enabled() or torch.compiler.is_compiling() or torch._C._is_fwd_grad_enabled()
    )


def pull_back(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], upstream: Tensor
) -> Sequence[Tensor]:
    """The gradients of a function's inputs, given that of its output."""
    if not is_plain_eager():
        gradients: Sequence[Tensor] = torch.func.vjp(function, *inputs)[1](upstream)
        return gradients
    # The transform is slower, takes a second to import, and fails when three are nested.
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [(x.view_as(x) if again else x.detach()).requires_grad_() for x in inputs]
        # Some inputs have no gradient at all, such as the premise of Gödel's implication.
        total = (function(*own) * upstream).sum().requires_grad_()
        return torch.autograd.grad(total, own, create_graph=again, materialize_grads=True)


@contextmanager
def ordinary_tensors() -> Iterator[None]:
    """Make a plan's constants fit for later calls, whatever mode the first call comes in."""
    # A device's context slows every call to torch, so it is entered only to override another.
    on_cpu = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    with torch.inference_mode(False), on_cpu, torch._C._DisableFuncTorch():
        yield


def run_while_compiling(function: Function) -> Function:
    """Have the compiler run a function, and take its result as a constant, instead of tracing it.

    This is ``torch.compiler.assume_constant_result``, less the seconds that it takes to import.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function
