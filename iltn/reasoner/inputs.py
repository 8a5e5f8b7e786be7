"""One call's logits and given facts: checked, named, and with their batch axes made one."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..logic import KnowledgeBase, Logits, Predicate, Signature
from ..logic.constraints.constraint import flat_batch
from ..logic.devices import moved_to
from ..logic.engine.padding import guarded_predicates
from ..logic.groundings import unwrap
from ..logic.modes import host_may_look
from ..logic.syntax.names import suggestion
from .given import Given, GivenBatch, source, with_source
from .layout import Layout

Beliefs = Tensor | Mapping[str, Tensor]


class Inputs:
    """Each of ``tensors`` is ``[B, ...]``."""

    def __init__(
        self,
        logits: Beliefs,
        given: Given,
        predicates: Mapping[str, Predicate],
        ranks: Mapping[str, int],
    ) -> None:
        self._named = isinstance(logits, Mapping)
        named = _by_name(predicates, logits, given)
        tensors = {name: _plain(logits) for name, logits in named.items()}
        self.layout = Layout(
            [_signature(predicates[name], tensor) for name, tensor in tensors.items()]
        )
        self.device = next(iter(tensors.values())).device
        given = {name: _placed(name, value, self.device) for name, value in given.items()}
        batches = {}
        for name, value in {**tensors, **given}.items():
            held = source(value)
            if name in ranks and isinstance(held, Tensor) and held.dim() > ranks[name]:
                batches[name] = held.shape[: held.dim() - ranks[name]]
        self.batch_shape = _broadcast(batches)
        self.size = math.prod(self.batch_shape)
        batched = {
            name: with_source(value, flat_batch(source(value), self.batch_shape, ranks[name]))
            for name, value in given.items()
            if name in batches
        }
        self.given = GivenBatch({**given, **batched}, tuple(batched))
        self.tensors = {
            name: flat_batch(tensor, self.batch_shape, ranks[name])
            for name, tensor in tensors.items()
        }
        self.dtype = functools.reduce(
            torch.promote_types, [tensor.dtype for tensor in tensors.values()]
        )

    def logits(self, samples: slice = slice(None)) -> Tensor:
        """``[atoms, B]``, in at least float32."""
        rows = self.layout.pack({name: tensor[samples] for name, tensor in self.tensors.items()})
        return rows.to(torch.promote_types(self.dtype, torch.float32))

    def refuse_nan(self, kb: KnowledgeBase) -> None:
        """This waits for the device, so it is done once a call and never inside a step."""
        if not host_may_look(self.device):
            return
        for name, tensor in self.tensors.items():
            if tensor.numel() and math.isnan(tensor.detach().amax()):
                faults = tensor.isnan()
                if (padding := padding_of(kb, self.layout, self.given, self.logits())) is not None:
                    faults &= ~self.layout.unpack(padding)[name]
                for sample, *atom in faults.nonzero()[:1].tolist():
                    raise ValueError(
                        f"the logits of {name} have a NaN, at {atom} in sample {sample}"
                    )

    def restore(self, tensors: Mapping[str, Tensor], axis: int = 0) -> Any:
        """Results with the batch on ``axis``, shaped and named as the logits were."""
        shaped = {name: self.unflatten(tensor, axis) for name, tensor in tensors.items()}
        return shaped if self._named else next(iter(shaped.values()))

    def unflatten(self, tensor: Tensor, axis: int = 0) -> Tensor:
        if len(self.batch_shape) == 1:
            return tensor
        return tensor.reshape((*tensor.shape[:axis], *self.batch_shape, *tensor.shape[axis + 1 :]))


def _by_name(
    predicates: Mapping[str, Predicate], logits: Beliefs, given: Given
) -> dict[str, Tensor]:
    missing = [name for name in predicates if name not in given]
    if not isinstance(logits, Mapping):
        if len(missing) != 1:
            raise ValueError(
                f"one tensor of logits needs exactly one open predicate, but there are {missing}: "
                "pass a dictionary of logits by name, and known facts as given={...}"
            )
        return {missing[0]: logits}
    for name in logits:
        if name in given or name not in predicates:
            problem = "is also given" if name in given else "is not an open predicate"
            raise ValueError(f"there are logits for {name}, which {problem}; expected {missing}")
    if len(logits) < len(missing) or not logits:
        absent = [name for name in missing if name not in logits]
        typos = [
            f"; {name!r} is unknown{suggestion(name, absent)}"
            for name in given
            if name not in predicates and suggestion(name, absent)
        ]
        raise ValueError(
            f"{', '.join(absent) or 'some predicate'} needs logits, or to be given{''.join(typos)}"
        )
    return {name: logits[name] for name in missing}


def padding_of(kb: KnowledgeBase, layout: Layout, given: GivenBatch, like: Tensor) -> Tensor | None:
    """Booleans ``[atoms, B]``: the atoms that the guards keep from every rule, if any may be."""
    guarded = guarded_predicates(kb.rules).intersection(layout.signatures)
    if not guarded:
        return None
    scene = kb.scene(**layout.unpack(torch.zeros_like(like)), **given.groundings)
    unread = layout.unpack(torch.zeros_like(like, dtype=torch.bool))
    for name in guarded:
        read = scene.variables_read(name, layout.signatures)
        unread[name] = ~(read[..., None] if layout.signatures[name].one_of else read).expand_as(
            unread[name]
        )
    return layout.pack(unread)


def _placed(name: str, grounding: Any, device: torch.device) -> Any:
    """A grounding with its list, array or tensor from the CPU on the device of the logits."""
    held, _ = unwrap(name, grounding)
    return with_source(grounding, moved_to(device, held)) if isinstance(held, Tensor) else grounding


def _plain(logits: Any) -> Any:
    """A knowledge base needs the wrapper, so it is accepted here too."""
    return logits.source if isinstance(logits, Logits) else logits


def _signature(predicate: Predicate, logits: Tensor) -> Signature:
    name = predicate.name
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        got = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
        raise TypeError(f"the logits of {name} must be a floating-point tensor, got {got}")
    shape = tuple(logits.shape[logits.dim() - predicate.arity :])
    fits = logits.dim() >= predicate.arity and all(
        size > 0
        and (
            wanted in (None, size) or (axis == 0 and predicate.extensible and size > (wanted or 0))
        )
        for axis, (size, wanted) in enumerate(zip(shape, predicate.shape, strict=True))
    )
    if not fits:
        sizes = ", ".join(["...", *(str(size or "n") for size in predicate.shape)])
        raise ValueError(
            f"the logits of {name} must have shape [{sizes}], got {list(logits.shape)}"
        )
    return Signature(name, shape, predicate.one_of)


def _broadcast(batches: Mapping[str, torch.Size]) -> tuple[int, ...]:
    shapes = list(batches.values()) or [torch.Size()]
    if all(shape == shapes[0] for shape in shapes):
        return tuple(shapes[0])
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"{name} has {list(shape)}" for name, shape in batches.items())
        raise ValueError(f"the batch shapes do not agree: {listed}") from None
