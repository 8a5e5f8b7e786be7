"""The given facts of a batch, some shared by all samples and some with a row for each."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..logic.groundings import Grounding

Given = Mapping[str, Any]


class GivenBatch(NamedTuple):
    """The tensors named in ``batched`` are ``[B, ...]``. Rows are only picked when asked for."""

    everything: Given
    batched: tuple[str, ...]
    selections: tuple[slice | Tensor, ...] = ()

    def select(self, samples: slice | Tensor) -> GivenBatch:
        return GivenBatch(self.everything, self.batched, (*self.selections, samples))

    @property
    def groundings(self) -> Given:
        chosen = dict(self.everything)
        for samples in self.selections:
            for name in self.batched:
                chosen[name] = with_source(chosen[name], source(chosen[name])[samples])
        return chosen


def source(grounding: Any) -> Any:
    """What a wrapper such as ``Logits`` holds."""
    return grounding.source if isinstance(grounding, Grounding) else grounding


def with_source(grounding: Any, tensor: Tensor) -> Any:
    if not isinstance(grounding, Grounding):
        return tensor
    changed = copy.copy(grounding)
    changed.source = tensor
    return changed
