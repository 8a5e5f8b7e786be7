"""What the mode that torch is running in allows. Every private call to torch is in this file."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils import _python_dispatch, _pytree
from typing_extensions import override

_VMAP = torch._C._functorch.TransformType.Vmap

#: Lets vmap, the compiler and DistributedDataParallel find the tensors inside a class.
register_container = _pytree.register_pytree_node


def host_may_look(device: torch.device) -> bool:
    """Whether Python can branch on the contents of a tensor here."""
    kind = device.type
    if torch.compiler.is_compiling() or kind == "meta":
        return False
    if kind == "cuda" and torch.cuda.is_current_stream_capturing():
        return False
    transforms = torch._C._functorch.get_interpreter_stack()
    return not transforms or all(level.key() != _VMAP for level in transforms)


def on_host(tensor: Tensor) -> NDArray[Any] | None:
    """A tensor's numbers, if they can be known. Under ``vmap`` those that it does not map can."""
    functorch = torch._C._functorch
    if torch.compiler.is_dynamo_compiling() or tensor.is_meta:
        return None
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            return None
        tensor = functorch.get_unwrapped(tensor)
    is_ordinary = type(tensor) is Tensor and tensor.is_cpu
    if not (is_ordinary or is_transformed() or host_may_look(tensor.device)):
        return None
    with torch._C._DisableFuncTorch():
        plain = tensor.detach().cpu()
        return (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy()


def looking_is_free(tensor: Tensor) -> bool:
    """Whether Python can branch on this tensor's contents, with no device to wait for."""
    return tensor.is_cpu and (is_plain_eager() or host_may_look(tensor.device))


def is_transformed() -> bool:
    """Whether a ``torch.func`` transform is at work."""
    return torch._C._are_functorch_transforms_active()


def is_plain_eager() -> bool:
    """Whether neither the compiler nor a ``torch.func`` transform is at work."""
    return not (torch.compiler.is_compiling() or is_transformed())


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return torch.autograd.forward_ad._current_level >= 0


def may_differentiate() -> bool:
    """Whether a derivative of any kind can be asked of what is computed now."""
    return torch.is_grad_enabled() or torch.compiler.is_compiling() or in_forward_mode()


def pull_back(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], upstream: Tensor
) -> Sequence[Tensor]:
    """The gradients of a function's inputs, given that of its output."""

    def by_transform() -> Sequence[Tensor]:
        return tuple(torch.func.vjp(function, *inputs)[1](upstream))

    if not is_plain_eager():
        return by_transform()
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False), torch.no_grad():  # Or torch 2.10 gives zeros.
            return by_transform()
    # The transform is slower, takes a second to import, and fails when three are nested.
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [(x.view_as(x) if again else x.detach()).requires_grad_() for x in inputs]
        # Some inputs have no gradient at all, such as the premise of Gödel's implication.
        total = (function(*own) * upstream).sum().requires_grad_()
        return torch.autograd.grad(total, own, create_graph=again, materialize_grads=True)


@contextmanager
def ordinary_tensors() -> Iterator[None]:
    """Make real tensors on the CPU, fit for later calls, whatever mode this call comes in."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch._C._DisableFuncTorch())
        if torch.compiler.is_compiling():  # An export would make and record stand-ins.
            stack.enter_context(_python_dispatch._disable_current_modes())
        # A device's context slows every call to torch, so it is entered only to override another.
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        yield


def run_while_compiling[Function: Callable[..., object]](function: Function) -> Function:
    """Have the compiler run a function, and take its result as a constant, instead of tracing it.

    This is ``torch.compiler.assume_constant_result``, less the seconds that it takes to import.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


class Referable:
    """An object that a function which runs while compiling can get hold of, by a name.

    Older compilers pass such a function nothing but constants, and the object whose method it is.
    """

    def reference(self) -> str:
        """A name for :func:`referred`. Code that is compiled with it serves no other object."""
        name: str = getattr(self, self._register())
        return name

    @run_while_compiling
    def _register(self) -> str:
        # The compiler guards this attribute, which only this object and its copies have.
        name = f"_reference_{uuid.uuid4().hex}"
        _referable[name] = self
        vars(self)[name] = name
        return name


_referable: WeakValueDictionary[str, Any] = WeakValueDictionary()


def referred(name: str) -> Any:
    """The object that gave this reference."""
    return _referable[name]


def is_symbolic(size: int) -> bool:
    """Whether the compiler has left a size open."""
    if not torch.compiler.is_dynamo_compiling():
        return isinstance(size, torch.SymInt)
    # Dynamo shows an open size as an int. Only a function that it calls itself can tell.
    from torch._dynamo.comptime import comptime

    comptime(_inspect_size)
    return _size_was_open()


_inspected: list[bool] = []


def _inspect_size(frame: Any) -> None:
    _inspected.append(frame.get_local("size").is_dynamic())


@run_while_compiling
def _size_was_open() -> bool:
    return _inspected.pop()


def pinned(number: Any) -> Any:
    """A number that the compiler may have made symbolic, as the constant that it now is."""
    if isinstance(number, (float, torch.SymFloat)):
        return float(_as_decimal(number.hex()))
    return operator.index(number)


@run_while_compiling
def _as_decimal(hexadecimal: str) -> str:
    """Older torch can neither trace ``fromhex`` nor take a float from a function like this one."""
    return repr(float.fromhex(hexadecimal))


class KeepsConstants(nn.Module):
    """A module whose unsaved buffers outlive ``to_empty``, since no file could restore them."""

    @override
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        constants = vars(self).pop("_constants_off_meta", {})
        for name in self._non_persistent_buffers_set:
            if (buffer := self._buffers[name]) is not None and not buffer.is_meta:
                constants[name] = buffer
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, constant in constants.items():
            moved = self.get_buffer(name)
            if moved.is_meta:
                vars(self).setdefault("_constants_off_meta", {})[name] = constant
            elif moved is not constant:
                moved.copy_(constant)
        return self
