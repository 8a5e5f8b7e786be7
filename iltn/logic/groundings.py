"""What gives a symbol its value: tensors, callables, modules, and lists of facts."""

from __future__ import annotations

import itertools
import json
import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from .modes import Referable
from .networks import MLP, Similarity

Scale = Literal["truths", "logits", "log_probs"]


class GroundingError(ValueError):
    """A grounding is missing, or does not fit the rules."""


class Reading(NamedTuple):
    """How the numbers of a grounding are to be read."""

    scale: Scale = "truths"
    #: Whether a callable gives one column for each value of the last argument.
    columns: bool = False
    exclusive: bool = False
    classes: int | None = None


_AS_TRUTHS = Reading()


class Grounding:
    """A tensor, callable or module, together with how to read it."""

    def __init__(self, source: Any, reading: Reading) -> None:
        if isinstance(source, (Grounding, Facts)):
            raise TypeError(
                f"expected a tensor, a callable or a module, got {type(source).__name__}"
            )
        self.source = source
        self.reading = reading


class Logits(Grounding):
    """A tensor, callable or module that gives logits instead of truths.

    They go through a sigmoid, or a softmax if the predicate is declared one-of. A confident
    logit keeps its gradient, which a truth that has rounded to 1 does not.
    """

    def __init__(self, source: Any) -> None:
        super().__init__(source, Reading("logits"))


class LogProbs(Grounding):
    """A tensor, callable or module that gives the logarithms of truths."""

    def __init__(self, source: Any) -> None:
        super().__init__(source, Reading("log_probs"))


class Classifier(Grounding):
    """A network with one output for each class, as the predicate ``label(x, class)``.

    It is called once for each input, however many rules and classes speak of it.

    Args:
        source: A callable from inputs ``[n, ...]`` to scores ``[n, classes]``, or the scores.
        exclusive: Whether logits go through a softmax. Otherwise each has its own sigmoid.
        gives: ``"logits"``, ``"log_probs"`` or ``"truths"``.
        classes: How many there are. By default, the width of the module's last linear layer.
    """

    def __init__(
        self,
        source: Any,
        *,
        exclusive: bool = True,
        gives: Scale = "logits",
        classes: int | None = None,
    ) -> None:
        if gives not in ("logits", "log_probs", "truths"):
            raise ValueError(f"gives must be 'logits', 'log_probs' or 'truths', got {gives!r}")
        super().__init__(source, Reading(gives, True, exclusive, classes))


class Facts(Referable):
    """A sparse relation in a closed world: the listed tuples are true, and all others false.

    As a premise or a guard it costs what it lists, however large the domains are.

    >>> len(Facts([(0, 1), (1, 2), (0, 1)], shape=(3, 3)))
    2

    Args:
        tuples: Tuples of positions or of members' names, or an integer tensor ``[facts, arity]``.
        shape: The size of each argument's domain, if nothing else tells it.
    """

    def __init__(self, tuples: Iterable[Any] | Tensor, shape: Sequence[int] | None = None) -> None:
        listed = tuples.tolist() if isinstance(tuples, Tensor | np.ndarray) else tuples
        self.tuples = tuple(dict.fromkeys(map(_as_fact, listed)))
        self.shape = None if shape is None else tuple(map(operator.index, shape))
        shapes = [] if self.shape is None else [self.shape]
        arities = set(map(len, itertools.chain(self.tuples, shapes)))
        if len(arities) > 1:
            raise ValueError(f"facts and their shape must have one length, got {sorted(arities)}")
        self.arity = next(iter(arities), None)

    def __len__(self) -> int:
        return len(self.tuples)


def _as_fact(fact: Any) -> tuple[int | str, ...]:
    parts = fact if isinstance(fact, Iterable) and not isinstance(fact, str) else [fact]
    try:
        return tuple(part if isinstance(part, str) else operator.index(part) for part in parts)
    except TypeError:
        raise TypeError(f"a fact holds whole numbers or members' names, got {fact!r}") from None


def unwrap(name: str, grounding: object) -> tuple[Any, Reading]:
    """Split what a user gave into a tensor, number, callable or facts, and how to read it."""
    source: Any = grounding
    reading = _AS_TRUTHS
    if isinstance(source, Tensor):
        return source, reading
    if isinstance(source, (MLP, Similarity)):
        reading = Reading("logits" if isinstance(source, MLP) else "log_probs")
    if isinstance(grounding, Grounding):
        source, reading = grounding.source, grounding.reading
    if isinstance(source, (Tensor, Facts)) or callable(source):
        return source, reading
    if isinstance(source, numbers.Real):
        return int(source) if isinstance(source, numbers.Integral) else float(source), reading
    try:
        return torch.as_tensor(source, device="cpu"), reading
    except (TypeError, ValueError, RuntimeError):
        raise GroundingError(
            f"{name} must be a tensor, a number, a callable or Facts, got {type(source).__name__}"
        ) from None


class Stored(nn.Module):
    """A grounding that a knowledge base keeps, so that it is saved and moved with it."""

    source: Any

    def __init__(self, name: str, grounding: object) -> None:
        super().__init__()
        self.name = name
        source, self.reading = unwrap(name, grounding)
        if isinstance(source, Tensor) and not isinstance(source, nn.Parameter):
            self.register_buffer("source", source)
        else:
            self.source = source

    @override
    def extra_repr(self) -> str:
        return str(list(self.source.shape)) if isinstance(self.source, Tensor) else ""


class StoredData(Stored):
    """Kept facts or a number. They are saved as JSON in a tensor of bytes."""

    def __init__(self, name: str, grounding: object) -> None:
        super().__init__(name, grounding)
        self.register_load_state_dict_pre_hook(_keep_if_unsaved)  # type: ignore[no-untyped-call]

    @override
    def get_extra_state(self) -> Tensor:
        source = self.source
        plain = (
            {"tuples": source.tuples, "shape": source.shape}
            if isinstance(source, Facts)
            else source
        )
        return torch.frombuffer(bytearray(json.dumps(plain).encode()), dtype=torch.uint8)

    @override
    def set_extra_state(self, state: Tensor) -> None:
        plain = json.loads(state.cpu().numpy().tobytes())
        self.source = Facts(**plain) if isinstance(plain, dict) else plain


def _keep_if_unsaved(stored: StoredData, state: dict[str, Any], prefix: str, *_: object) -> None:
    """Files of release 0.1 have no facts or numbers, so those that the module has stand."""
    if f"{prefix}_extra_state" not in state:
        state[f"{prefix}_extra_state"] = stored.get_extra_state()


def store(name: str, grounding: object) -> Stored:
    """The module that keeps a grounding."""
    source, _ = unwrap(name, grounding)
    return (StoredData if isinstance(source, Facts | int | float) else Stored)(name, grounding)


def stored_in(groundings: nn.ModuleDict) -> dict[str, Stored]:
    """What a knowledge base keeps, by the name of its symbol."""
    return {one.name: one for one in groundings.values() if isinstance(one, Stored)}
