"""What differs between devices: the widest float, autocast, and where new modules live."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from .modes import ordinary_tensors


def widest_float(device: torch.device) -> torch.dtype:
    """float64, or float32 on a device that lacks it, as Apple's MPS does."""
    if device.type not in ("cpu", "cuda", "meta"):
        try:
            torch.empty(0, dtype=torch.float64, device=device)
        except (TypeError, RuntimeError):
            return torch.float32
    return torch.float64


def widest(values: Tensor) -> Tensor:
    """The values in the widest float of their device."""
    return values.to(widest_float(values.device))


def moved_to(device: torch.device, values: Tensor) -> Tensor:
    """A tensor from the CPU, such as one made from a list or an array, on a device."""
    if not values.is_cpu or device.type == "cpu":
        return values
    return (values.to(widest_float(device)) if values.dtype == torch.float64 else values).to(device)


def tensor_on(device: torch.device, data: object) -> Tensor:
    """A tensor, an array or a list as a tensor on a device, whatever the default device is."""
    # torch.as_tensor would move even a tensor to the default device.
    tensor = data if isinstance(data, Tensor) else torch.as_tensor(data, device="cpu")
    return moved_to(device, tensor).to(device)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Turn autocast off: half precision cannot count."""
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def default_device() -> torch.device:
    """Where a new module's constants go. They need their contents, so never to ``meta``."""
    device = torch.empty(0).device
    return torch.device("cpu") if device.type == "meta" else device


def built_on_cpu[**Arguments, Module: nn.Module](
    build: Callable[Arguments, Module],
) -> Callable[Arguments, Module]:
    """Work out a module's constants on the CPU, and then move them to the default device."""

    @functools.wraps(build)
    def placed(*arguments: Arguments.args, **options: Arguments.kwargs) -> Module:
        with ordinary_tensors():
            module = build(*arguments, **options)
        device = default_device()
        return module if device.type == "cpu" else module.to(device)

    return placed


def tied_to(modules: Iterable[nn.Module], values: Tensor) -> Tensor:
    """DDP waits for a gradient of every parameter, so each gets one of zero from any loss."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return values
    return sum((p.flatten()[:0].sum() for part in modules for p in part.parameters()), values)
