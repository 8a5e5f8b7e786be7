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
from ..logic.engine.padding import guarded_predicates, variables_read
from ..logic.engine.scene import Scene
from ..logic.modes import host_may_look
from ..logic.syntax.names import suggestion
from .atoms import Atoms
from .givens import Given, Givens, batch_axes, gathered, source, with_source

Beliefs = Tensor | Mapping[str, Tensor]


class Batch:
    """Each of ``tensors`` is ``[B, ...]``. ``predicates`` are those that the rules leave open."""

    def __init__(
        self,
        kb: KnowledgeBase,
        predicates: Mapping[str, Predicate],
        logits: Beliefs,
        given: Given | Givens,
    ) -> None:
        self._kb, self._named = kb, isinstance(logits, Mapping)
        named = _by_name(
            predicates, logits, given.everything if isinstance(given, Givens) else given
        )
        tensors = {name: _plain(logits) for name, logits in named.items()}
        signatures = [_signature(predicates[name], tensor) for name, tensor in tensors.items()]
        self.atoms, self.device = Atoms(signatures, predicates), next(iter(tensors.values())).device
        self.dtype = functools.reduce(torch.promote_types, [t.dtype for t in tensors.values()])
        ranks = {name: predicates[name].arity for name in tensors}
        own = {name: tuple(t.shape[: t.dim() - ranks[name]]) for name, t in tensors.items()}
        if isinstance(given, Givens):
            self.given, self.shape = given, _broadcast({**own, "the problem": given.batch_shape})
        else:
            facts = gathered(kb, given, self.device)
            batches = batch_axes(kb, facts)
            self.shape = _broadcast(own | batches)
            for name, axes in batches.items():
                tensor = source(facts[name])
                flat = flat_batch(tensor, self.shape, tensor.dim() - len(axes))
                facts[name] = with_source(facts[name], flat)
            self.given = Givens(facts, tuple(batches), self.shape if batches else ())
        self.size = math.prod(self.shape)
        self.tensors = {name: flat_batch(t, self.shape, ranks[name]) for name, t in tensors.items()}

    def logits(self, samples: slice | Tensor | None = None) -> Tensor:
        """``[atoms, B]``, in at least float32, of some samples or of all."""
        rows = self.atoms.pack(
            {name: own if samples is None else own[samples] for name, own in self.tensors.items()}
        )
        return rows.to(torch.promote_types(self.dtype, torch.float32))

    def refuse_nan(self) -> None:
        """This waits for the device, so it is done once a call and never inside a step."""
        if not host_may_look(self.device):
            return
        for name, tensor in self.tensors.items():
            if tensor.numel() and math.isnan(tensor.detach().amax()):
                faults = tensor.isnan()
                if (padding := self.padding()) is not None:
                    faults &= ~self.atoms.unpack(padding)[name]
                for sample, *atom in faults.nonzero()[:1].tolist():
                    raise ValueError(
                        f"the logits of {name} have a NaN, at {atom} in sample {sample}"
                    )

    def padding(self) -> Tensor | None:
        """What :func:`padding_of` says, with no need to ground the rules."""
        blanks = {name: torch.zeros_like(tensor) for name, tensor in self.tensors.items()}
        scene = self._kb.scene(**blanks, **self.given.groundings)
        return padding_of(scene, self.atoms, self.device)

    def restore(self, tensors: Mapping[str, Tensor], axis: int = 0) -> Any:
        """Results with the batch on ``axis``, shaped and named as the logits were."""
        shaped = {name: self.unflatten(tensor, axis) for name, tensor in tensors.items()}
        return shaped if self._named else next(iter(shaped.values()))

    def unflatten(self, tensor: Tensor, axis: int = 0) -> Tensor:
        if len(self.shape) == 1:
            return tensor
        return tensor.reshape((*tensor.shape[:axis], *self.shape, *tensor.shape[axis + 1 :]))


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


def padding_of(scene: Scene, atoms: Atoms, device: torch.device) -> Tensor | None:
    """Booleans ``[atoms, B or 1]``: the atoms that guards keep from every rule, if any may be."""
    return unread_atoms(read_by_rules(scene, atoms), atoms, math.prod(scene.batch_shape), device)


def read_by_rules(scene: Scene, atoms: Atoms) -> dict[str, Tensor]:
    """The results of :func:`reading_steps`."""
    return {name: scene.compute([step])[0] for name, step in reading_steps(scene, atoms).items()}


def reading_steps(scene: Scene, atoms: Atoms) -> dict[str, Any]:
    """For each predicate that may be padded, record which of its variables some rule reads."""
    guarded, crisp = guarded_predicates(scene.rules), scene.planner.crisp
    names = [name for name in atoms.signatures if name in guarded]
    return {name: variables_read(crisp, scene.rules, name, atoms.signatures) for name in names}


def unread_atoms(
    tables: Mapping[str, Tensor], atoms: Atoms, samples: int, device: torch.device
) -> Tensor | None:
    """The padding, from what :func:`read_by_rules` gives."""
    if not tables:
        return None
    unread = {}
    for name, signature in atoms.signatures.items():
        read = tables.get(name, torch.ones((), dtype=torch.bool, device=device))
        unread[name] = (~read[..., None] if signature.one_of else ~read).expand(
            samples, *signature.shape
        )
    return atoms.pack(unread)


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


def _broadcast(batches: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    batches = {name: shape for name, shape in batches.items() if shape}
    shapes = list(batches.values()) or [()]
    if all(shape == shapes[0] for shape in shapes):
        return tuple(shapes[0])
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"{name} has {list(shape)}" for name, shape in batches.items())
        raise ValueError(f"the batch shapes do not agree: {listed}") from None
