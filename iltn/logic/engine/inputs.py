"""Describing the groundings of one call, so that a plan can be found for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..groundings import Facts, GroundingError, Reading
from ..modes import host_may_look
from ..syntax.names import suggestion
from ..vocabulary import Vocabulary
from .layout import Setting, Spec


class Inputs(NamedTuple):
    """What a plan is made from, and the ``sources`` that it is then run on."""

    specs: tuple[Spec, ...]
    setting: Setting
    sources: list[Any]


def require_known(name: str, vocabulary: Vocabulary) -> None:
    """Refuse a grounding for a name that no rule has."""
    if name not in vocabulary.symbols:
        hint = suggestion(name, vocabulary.symbols)
        if not hint and name in vocabulary.variables:
            hint = f"; {name} is a variable with a domain, so give the rows under the domain's name"
        raise GroundingError(f"no rule takes a grounding called {name!r}{hint}")


def describe(
    groundings: Mapping[str, tuple[Any, Reading]],
    vocabulary: Vocabulary,
    fallback: Tensor,
    host_sync: bool,
) -> Inputs:
    """Sort out the groundings. ``fallback`` lends its dtype and device if none of them has one."""
    specs, sources, tensors, modules = [], [], [], []
    for name, (source, reading) in groundings.items():
        role = vocabulary.symbols[name].role
        if isinstance(source, nn.Embedding) and role in ("domain", "variable"):
            source = source.weight
        if isinstance(source, Tensor):
            tensors.append(source)
            spec = Spec(name, "tensor", reading, tuple(source.shape), source.dtype)
        elif isinstance(source, Facts):
            spec = Spec(name, "facts", reading, value=source)
        elif callable(source):
            modules += [source] if isinstance(source, nn.Module) else []
            kind = "broadcaster" if getattr(source, "broadcasts", False) else "callable"
            declared = vocabulary.predicates.get(name)
            classifies = reading.columns or (declared is not None and declared.one_of)
            spec = Spec(name, kind, reading, _likely_classes(source) if classifies else ())
        elif role in ("predicate", "constant", "given tensor"):
            spec = Spec(
                name,
                "tensor",
                reading,
                (),
                torch.long if isinstance(source, int) else torch.float32,
            )
        else:
            spec = Spec(name, "number", reading, value=source)
        specs.append(spec)
        sources.append(source)
    if not any(tensor.is_floating_point() for tensor in tensors):
        tensors += [weight for module in modules for weight in module.parameters()]
    setting = _setting(tensors, fallback, host_sync)
    for place, spec in enumerate(specs):
        # Plain numbers become tensors, so that a new value does not need a new plan.
        if spec.kind == "tensor" and not isinstance(sources[place], Tensor):
            dtype = setting.dtype if isinstance(sources[place], float) else torch.long
            sources[place] = torch.tensor(sources[place], dtype=dtype, device=setting.device)
    return Inputs(tuple(specs), setting, sources)


def _likely_classes(source: object) -> tuple[int, ...]:
    layers = source.modules() if isinstance(source, nn.Module) else []
    return tuple(layer.out_features for layer in layers if isinstance(layer, nn.Linear))[-1:]


def _setting(tensors: list[Tensor], fallback: Tensor, host_sync: bool) -> Setting:
    dtypes = [tensor.dtype for tensor in tensors if tensor.is_floating_point()] or [fallback.dtype]
    devices = [tensor.device for tensor in tensors if not tensor.is_cpu]
    device = devices[0] if devices else tensors[0].device if tensors else fallback.device
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    return Setting(device, dtype, host_sync and host_may_look(device))
