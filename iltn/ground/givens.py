"""The given facts of a batch, some shared by all samples and some with a row for each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..logic import KnowledgeBase
from ..logic.devices import moved_to
from ..logic.engine.inputs import kept_and_given
from ..logic.groundings import Grounding, Reading
from .run_once import RunOnce

Given = Mapping[str, Any]


@dataclass
class Givens:
    """The tensors named in ``batched`` are ``[B, ...]``. Rows are only picked when asked for."""

    everything: Given
    batched: tuple[str, ...] = ()
    #: The axes that were made one.
    batch_shape: tuple[int, ...] = ()
    selections: tuple[slice | Tensor, ...] = ()

    def select(self, samples: slice | Tensor) -> Givens:
        return replace(self, selections=(*self.selections, samples))

    @property
    def entries_a_sample(self) -> int:
        """The size of the largest tensor that one sample has to itself."""
        return max([source(self.everything[name])[0].numel() for name in self.batched], default=0)

    @property
    def groundings(self) -> Given:
        chosen = dict(self.everything)
        for samples in self.selections:
            for name in self.batched:
                chosen[name] = with_source(chosen[name], source(chosen[name])[samples])
        return chosen


def gathered(kb: KnowledgeBase, given: Given, device: torch.device) -> dict[str, Any]:
    """The groundings that the rules keep and those that are given, on the device of the logits."""
    found = {}
    for name, (held, reading) in kept_and_given(kb.groundings, given, kb.vocabulary).items():
        if isinstance(held, Tensor):
            held = moved_to(device, held)
        elif callable(held) and kb.vocabulary.symbols[name].role in ("predicate", "function"):
            held = held if getattr(held, "broadcasts", False) else RunOnce(held)
        found[name] = Grounding(held, reading) if reading != Reading() else held
    return found


def batch_axes(kb: KnowledgeBase, given: Given) -> dict[str, tuple[int, ...]]:
    """The batch axes of each given tensor that has some."""
    symbols, shapes = kb.vocabulary.symbols, {}
    tensors = {name: source(g) for name, g in given.items() if isinstance(source(g), Tensor)}
    # Whether a constant is a batch or a vector depends on its uses, which the engine knows.
    has_constants = any(symbols[name].role == "constant" for name in tensors)
    layout = kb.scene(**given).layout if has_constants else None
    for name, tensor in tensors.items():
        role, rank = symbols[name]
        if layout is not None:
            shapes[name] = layout.batch_of(name)
        elif role not in ("domain", "variable"):
            shapes[name] = tuple(tensor.shape[: max(tensor.dim() - rank, 0)])
    return {name: shape for name, shape in shapes.items() if shape}


def source(grounding: Any) -> Any:
    """What a wrapper such as ``Logits`` holds."""
    return grounding.source if isinstance(grounding, Grounding) else grounding


def with_source(grounding: Any, tensor: Tensor) -> Any:
    return Grounding(tensor, grounding.reading) if isinstance(grounding, Grounding) else tensor
