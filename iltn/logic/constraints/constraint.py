"""What a plug-in tells the knowledge base and the reasoner about itself."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..devices import default_device
from ..modes import KeepsConstants
from .literals import Decomposition, Literals

if TYPE_CHECKING:
    from ..algebra.semantics import Semantics

Instance = tuple[Tensor, ...]


@dataclass(frozen=True)
class Signature:
    """The predicate that a constraint speaks of.

    Args:
        name: The keyword under which its tensor is passed.
        shape: Its shape for one sample.
        one_of: Whether exactly one atom holds along the last axis.
        extensible: Whether the first axis may be longer than ``shape`` says. The constraint then
            sees only its own leading part, so plug-ins over different variables combine.
        any_length: Whether the first axis may have any length, whatever ``shape`` says. The
            constraint then sees all of it.
    """

    name: str
    shape: tuple[int, ...]
    one_of: bool = False
    extensible: bool = False
    any_length: bool = False

    @property
    def atoms(self) -> int:
        """How many atoms one sample has."""
        return math.prod(self.shape)

    def atom_name(self, index: int) -> str:
        """The atom at a flat index, as rule text."""
        arguments: list[str] = []
        for size in reversed(self.shape):
            index, position = divmod(index, size)
            arguments.append(str(position))
        return f"{self.name}({', '.join(reversed(arguments))})" if arguments else self.name


def flat_batch(tensor: Tensor, batch_shape: tuple[int, ...], rank: int) -> Tensor:
    """Broadcast a tensor whose samples have ``rank`` axes to the batch, and make that one axis."""
    sample = tensor.shape[tensor.dim() - rank :]
    shape = (math.prod(batch_shape), *sample)
    if len(batch_shape) == 1 and tensor.dim() == rank + 1 and tensor.shape[0] == shape[0]:
        return tensor
    return tensor.expand((*batch_shape, *sample)).reshape(shape)


class Constraint(KeepsConstants):
    """A family of ground constraints on one predicate: a loss, a check and a reasoning step.

    Most plug-ins need only :class:`~iltn.Factor` or :class:`~iltn.Counts`. Subclass this one to
    supply a faster algorithm. Every tensor has one leading batch axis ``B``, and ``shape`` is
    that of the signature.

    Args:
        signature: The predicate that is constrained.
        given: For each tensor that describes an instance, its name and how many axes one sample
            of it has.
    """

    #: Whether it follows from the other rules of its knowledge base, as a solving strategy does.
    #: It then helps propagation, and is left out wherever only the valid answers matter.
    redundant = False
    #: Whether it leaves some variables unread, as :meth:`variables_read` then tells.
    skips_padding = False
    #: Whether :meth:`log_truth` reads ``log_false``, which is costly for a one-of predicate.
    needs_log_false = True

    def __init__(self, signature: Signature, given: Mapping[str, int] | None = None) -> None:
        super().__init__()
        self.signature = signature
        self.given = dict(given or {})

    def __init_subclass__(cls) -> None:
        build = cls.__init__

        # Constants are in no saved file, so they are made even when a model is built on `meta`.
        @functools.wraps(build)
        def build_off_meta(*arguments: Any, **options: Any) -> None:
            with default_device() if torch.empty(0).is_meta else nullcontext():
                build(*arguments, **options)

        if "__init__" in vars(cls):
            cls.__init__ = build_off_meta  # type: ignore[method-assign]

    def prepare(self, given: Mapping[str, Tensor]) -> Instance:
        """Check the given tensors ``[B, ...]`` and turn them into what the other methods take.

        It runs once a call. Each result keeps the batch as its first axis.
        """
        return tuple(given[name] for name in self.given)

    def variables_read(self, instance: Instance, shape: Sequence[int]) -> Tensor:
        """Booleans ``[B, *shape]``, without the last axis if one-of, that are false at padding.

        It is called only if ``skips_padding`` is set. The caller's padding may hold anything.
        """
        raise NotImplementedError

    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        """The truth ``[B, ground]`` of each ground constraint, from ``truths [B, *shape]``."""
        raise NotImplementedError

    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        """The log-probability ``[B, ground]`` that each ground constraint holds.

        ``log_true`` and ``log_false``, both ``[B, *shape]``, are each atom's log-probabilities.
        """
        raise NotImplementedError

    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        """Exactly which ground constraints ``[B, ground]`` Boolean ``atoms [B, *shape]`` obey."""
        raise NotImplementedError

    def describe(self, ground: int) -> str:
        """A name for one of the ground constraints of :meth:`holds`, for reports."""
        return f"number {ground}"

    def support(
        self, may_hold: Tensor, may_fail: Tensor, instance: Instance
    ) -> tuple[Tensor, Tensor]:
        """Which atoms may still hold, and which may still fail, as Boolean ``[B, *shape]``.

        It must keep every value that some valid answer uses. Once all atoms are decided and a
        ground constraint is broken, it must remove one of that constraint's values, unless the
        constraint is redundant.
        """
        raise NotImplementedError

    def messages(self, truths: Tensor, instance: Instance) -> Tensor | None:
        """How far the ground constraints push each atom's logit: finite, ``[B, *shape]``.

        ``None`` means that this constraint only propagates.
        """
        return None

    def best(self, logits: Tensor, instance: Instance) -> Tensor | None:
        """The likeliest Booleans ``[B, *shape]`` that obey this constraint alone, if that is quick.

        Where they obey the other rules too, ``solve`` needs no search. Where nothing obeys this
        constraint, they may be anything.
        """
        return None

    def send(self, odds: Tensor, instance: Instance, earlier: Tensor | None) -> Tensor | None:
        """Messages ``[B, ...]`` for belief propagation, from log-odds ``[B, *shape]``.

        The beliefs include what it sent ``earlier``, which it leaves out. By default that is the
        sum of :meth:`messages`; keeping ground constraints apart lets them inform each other.
        """
        if type(self).messages is Constraint.messages:
            return None
        logits = logsigmoid(odds) if self.signature.one_of else odds
        logits = logits if earlier is None else logits - earlier
        return self.messages(
            logits.softmax(-1) if self.signature.one_of else logits.sigmoid(), instance
        )

    def collect(self, sent: Tensor) -> Tensor:
        """The push ``[B, *shape]`` on each atom's logit, from what :meth:`send` gave."""
        return sent

    def decompose(self, atoms: Literals, into: Decomposition, instance: Instance) -> bool:
        """Write it as counts and gates, for exact inference and for other solvers.

        Args:
            atoms: The positive literal of each atom, ``[*shape]``.
            into: The ground program.
            instance: What :meth:`prepare` gave. What samples differ in goes to ``into.given``.

        Returns:
            False, with nothing written, if it has no such form or only one that is too large.
            A redundant constraint writes nothing, and that is its whole decomposition.
        """
        return self.redundant
