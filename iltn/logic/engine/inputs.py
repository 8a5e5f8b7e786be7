"""Describing the groundings of one call, so that a plan can be found for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..devices import moved_to, widest_float
from ..groundings import Facts, GroundingError, Reading, stored_in, unwrap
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


def kept_and_given(
    kept: nn.ModuleDict, given: Mapping[str, Any], vocabulary: Vocabulary
) -> dict[str, tuple[Any, Reading]]:
    """Each grounding's source and how to read it. A given one takes the place of a kept one."""
    found = {name: (one.source, one.reading) for name, one in stored_in(kept).items()}
    for name, grounding in given.items():
        require_known(name, vocabulary)
        found[name] = unwrap(name, grounding)
    return found


def describe(
    groundings: Mapping[str, tuple[Any, Reading]],
    vocabulary: Vocabulary,
    fallback: Tensor,
    host_sync: bool,
) -> Inputs:
    """Sort out the groundings. ``fallback`` lends its dtype and device if none of them has one."""
    specs, tensors, numbers = [], [], []
    sources: list[Any] = []
    for name, (source, reading) in groundings.items():
        if type(source) is not Tensor and _is_table_of_rows(name, source, vocabulary):
            source = source.weight
        if isinstance(source, Tensor):
            tensors.append(source)
            spec = Spec(name, "tensor", reading, tuple(source.shape), source.dtype)
        elif callable(source):
            kind = "broadcaster" if getattr(source, "broadcasts", False) else "callable"
            declared = vocabulary.predicates.get(name)
            classifies = reading.columns or (declared is not None and declared.one_of)
            spec = Spec(name, kind, reading, _likely_classes(source) if classifies else ())
        elif isinstance(source, Facts):
            spec = Spec(name, "facts", reading, value=source)
        elif vocabulary.symbols[name].role in ("predicate", "constant", "given tensor"):
            numbers.append(len(sources))
            dtype = torch.long if isinstance(source, int) else torch.float32
            spec = Spec(name, "tensor", reading, (), dtype)
        else:
            spec = Spec(name, "number", reading, value=source)
        specs.append(spec)
        sources.append(source)
    setting = _setting(tensors, sources, fallback, host_sync)
    if setting.device.type != "cpu":
        sources = [moved_to(setting.device, s) if isinstance(s, Tensor) else s for s in sources]
    # Plain numbers become tensors, so that a new value does not need a new plan.
    for place in numbers:
        dtype = setting.dtype if isinstance(sources[place], float) else torch.long
        sources[place] = torch.tensor(sources[place], dtype=dtype, device=setting.device)
    return Inputs(tuple(specs), setting, sources)


def _is_table_of_rows(name: str, source: object, vocabulary: Vocabulary) -> bool:
    role = vocabulary.symbols[name].role
    return role in ("domain", "variable") and isinstance(source, nn.Embedding)


def _likely_classes(source: object) -> tuple[int, ...]:
    layers = source.modules() if isinstance(source, nn.Module) else []
    return tuple(layer.out_features for layer in layers if isinstance(layer, nn.Linear))[-1:]


def _setting(
    tensors: list[Tensor], sources: list[Any], fallback: Tensor, host_sync: bool
) -> Setting:
    dtypes = [tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point]
    if not dtypes:
        tensors = tensors + [w for s in sources if isinstance(s, nn.Module) for w in s.parameters()]
        dtypes = [t.dtype for t in tensors if t.is_floating_point()] or [fallback.dtype]
    # What is left on the CPU follows the other groundings, or else the knowledge base.
    leading = tensors[0] if tensors and fallback.is_meta else fallback
    for tensor in tensors:
        if not tensor.is_cpu:
            leading = tensor
            break
    dtype = widest_float(leading.device) if torch.float64 in dtypes else torch.float32
    return Setting(leading.device, dtype, host_sync and host_may_look(leading.device))
