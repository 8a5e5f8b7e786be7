"""A plug-in from one function: how likely its constraint is to hold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .constraint import Constraint, Instance, Signature
from .semiring import MESSAGE_FLOOR, safe_log

if TYPE_CHECKING:
    from .semantics import Semantics


class Factor(Constraint):
    """One constraint on each of several tuples of variables. Define :meth:`satisfaction`.

    The loss, the exact check and the reasoning step all follow from that one method.

    >>> class Equal(Factor):
    ...     def satisfaction(self, beliefs):
    ...         return (beliefs[..., 0, :] * beliefs[..., 1, :]).sum(-1)
    >>> rule = Equal(Signature("value", (2, 3), one_of=True), [[0, 1]])
    >>> rule.holds(torch.eye(3, dtype=torch.bool)[None, [2, 2]], ())
    tensor([[True]])

    Args:
        signature: The predicate that is constrained. Each row along the last axis of a one-of
            predicate is a variable. Each atom of any other is one, with values false and true.
        scopes: ``[scopes, arity]`` flat indices of variables.
        given: As for :class:`~iltn.Constraint`.
    """

    scopes: Tensor

    def __init__(
        self,
        signature: Signature,
        scopes: Sequence[Sequence[int]] | Tensor,
        given: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(signature, given)
        self.values = signature.shape[-1] if signature.one_of else 2
        self.variables = math.prod(signature.shape[:-1]) if signature.one_of else signature.atoms
        indices = torch.as_tensor(scopes)
        if indices.dim() != 2 or indices.is_floating_point():
            raise ValueError(f"scopes must be integers [scopes, arity], got {scopes!r:.80}")
        if len(outside := indices[(indices < 0) | (indices >= self.variables)]):
            raise ValueError(
                f"{signature.name} has variables 0 to {self.variables - 1}, "
                f"but a scope names {int(outside[0])}"
            )
        self.register_buffer("scopes", indices.long(), persistent=False)

    def satisfaction(self, beliefs: Tensor, *given: Tensor) -> Tensor:
        """The probability ``[..., B, scopes]`` that the constraint holds on each scope.

        It must be zero only if no values of non-zero belief obey the constraint.

        Args:
            beliefs: ``[..., B, scopes, arity, values]``, a distribution for each variable.
            given: The given tensors ``[B, ...]``, in the order in which they were named.
        """
        raise NotImplementedError(f"{type(self).__name__} must define satisfaction()")

    def conditionals(self, beliefs: Tensor, *given: Tensor) -> Tensor:
        """The satisfaction ``[B, scopes, arity, values]`` with each variable set to each value.

        This is the derivative of a sum of products of beliefs. It is found by substitution, which
        stays exact for other ways to write a probability; override it if you know a closed form.
        """
        arity = beliefs.shape[-2]
        certain = torch.eye(self.values, dtype=beliefs.dtype, device=beliefs.device)
        slots = torch.arange(arity, device=beliefs.device)[:, None]
        cases = (
            torch.where(slots == slot, certain[:, None, None, None], beliefs)
            for slot in range(arity)
        )
        return torch.stack([self.satisfaction(case, *given) for case in cases], -1).movedim(0, -1)

    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        return self.satisfaction(self._gather(truths, 1 - truths), *instance).to(truths.dtype)

    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        beliefs = self._gather(log_true, log_false).double().exp()
        return safe_log(self.satisfaction(beliefs, *instance)).to(log_true.dtype)

    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        return self.satisfaction(self._gather(atoms, ~atoms).float(), *instance) > 0.5

    def describe(self, ground: int) -> str:
        return f"variables {self.scopes[ground].tolist()}"

    def support(
        self, may_hold: Tensor, may_fail: Tensor, instance: Instance
    ) -> tuple[Tensor, Tensor]:
        supported = self._supported(self._gather(may_hold, may_fail), instance)
        kept = self._scatter((~supported).float()) == 0
        if self.signature.one_of:
            return may_hold & kept.view_as(may_hold), may_fail
        kept_false, kept_true = (side.reshape(may_hold.shape) for side in kept.unbind(-1))
        return may_hold & kept_true, may_fail & kept_false

    def messages(self, truths: Tensor, instance: Instance) -> Tensor:
        weights = self.conditionals(self._gather(truths, 1 - truths).double(), *instance)
        shares = weights / weights.sum(-1, keepdim=True).clamp(min=1e-100)
        pushes = self._scatter((shares.to(truths.dtype) + MESSAGE_FLOOR).log())
        return (pushes if self.signature.one_of else pushes.diff(dim=-1)).reshape(truths.shape)

    def _supported(self, possible: Tensor, instance: Instance) -> Tensor:
        # Even beliefs in float64, so that no possible value underflows to "impossible".
        beliefs = possible.double() / possible.sum(-1, keepdim=True).clamp(min=1)
        return self.conditionals(beliefs, *instance) > 0

    def _gather(self, true: Tensor, false: Tensor) -> Tensor:
        values = true if self.signature.one_of else torch.stack([false, true], -1)
        by_variable = values.reshape(len(true), self.variables, self.values)
        chosen = by_variable.index_select(1, self.scopes.flatten())
        return chosen.view(len(true), *self.scopes.shape, self.values)

    def _scatter(self, by_slot: Tensor) -> Tensor:
        total = by_slot.new_zeros(len(by_slot), self.variables, self.values)
        return total.index_add(1, self.scopes.flatten(), by_slot.flatten(1, 2))
