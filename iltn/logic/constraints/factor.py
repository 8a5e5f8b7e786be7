"""A plug-in from one function: how likely its constraint is to hold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from einops import rearrange, repeat
from torch import Tensor
from torch.nn.functional import logsigmoid
from typing_extensions import override

from ..algebra.semiring import LOG, floored, safe_log, smoothed
from ..devices import default_device, widest
from ..modes import looking_is_free
from .constraint import Constraint, Instance, Signature
from .literals import Decomposition, Literals
from .paths import decision_diagram, require_paths

if TYPE_CHECKING:
    from ..algebra.semantics import Semantics

#: The most joint values of the variables that one scope repeats.
MOST_CASES = 2**16
#: A factor decomposes if a scope has at most ``MOST_CASES`` joint values, and all scopes this many.
MOST_TABULATED = 2**22
#: Up to this many joint values, a probability that underflows is summed in log space instead.
_MOST_SUMMED = 2**10
#: Truth tables are computed from this many beliefs at a time.
_CHUNK = 2**22


class Factor(Constraint):
    """One constraint on each of several tuples of variables. Define :meth:`satisfaction`.

    The loss, the exact check, the reasoning step and the decomposition all follow from it.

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
    _repeats: Tensor

    def __init__(
        self,
        signature: Signature,
        scopes: Sequence[Sequence[int]] | Tensor,
        given: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(signature, given)
        self.values = signature.shape[-1] if signature.one_of else 2
        self.variables = math.prod(signature.shape[:-1]) if signature.one_of else signature.atoms
        indices = torch.as_tensor(scopes, device="cpu")
        if indices.dim() != 2 or indices.is_floating_point():
            raise ValueError(f"scopes must be integers [scopes, arity], got {scopes!r:.80}")
        if len(outside := indices[(indices < 0) | (indices >= self.variables)]):
            raise ValueError(
                f"{signature.name} has variables 0 to {self.variables - 1}, "
                f"but a scope names {int(outside[0])}"
            )
        repeats = _repeats(indices.long())
        self._repeated = int(repeats.max()) + 1 if repeats.numel() else 0
        self.register_buffer("scopes", indices.long().to(default_device()), persistent=False)
        self.register_buffer("_repeats", repeats.to(default_device()), persistent=False)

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

    @override
    def truth(self, truths: Tensor, instance: Instance, semantics: Semantics) -> Tensor:
        return self._probability(self._gather(truths, 1 - truths), instance).to(truths.dtype)

    @override
    def log_truth(self, log_true: Tensor, log_false: Tensor, instance: Instance) -> Tensor:
        logs = widest(self._gather(log_true, log_false))
        found = safe_log(self._probability(logs.exp(), instance))
        if self.values ** self.scopes.shape[1] <= _MOST_SUMMED:
            # Confident logits, or a mask of -1e9, make a probability underflow.
            lost = found < math.log(torch.finfo(logs.dtype).tiny) / 2
            if not looking_is_free(lost) or lost.any():
                found = torch.where(lost, self._log_sum_of_cases(logs, instance), found)
        return found.to(log_true.dtype)

    @override
    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        return self.satisfaction(self._gather(atoms, ~atoms).float(), *instance) > 0.5

    @override
    def describe(self, ground: int) -> str:
        return f"variables {self.scopes[ground].tolist()}"

    @override
    def support(
        self, may_hold: Tensor, may_fail: Tensor, instance: Instance
    ) -> tuple[Tensor, Tensor]:
        supported = self._supported(self._gather(may_hold, may_fail), instance)
        kept = self._scatter((~supported).float()) == 0
        if self.signature.one_of:
            return may_hold & kept.view_as(may_hold), may_fail
        kept_false, kept_true = (side.reshape(may_hold.shape) for side in kept.unbind(-1))
        return may_hold & kept_true, may_fail & kept_false

    @override
    def messages(self, truths: Tensor, instance: Instance) -> Tensor:
        beliefs = smoothed(self._gather(truths, 1 - truths))
        pushes = self._scatter(floored(self._log_conditionals(beliefs, instance), -1))
        return (pushes if self.signature.one_of else pushes.diff(dim=-1)).reshape(truths.shape)

    @override
    def send(self, odds: Tensor, instance: Instance, earlier: Tensor | None) -> Tensor | None:
        if type(self).messages is not Factor.messages:
            return super().send(odds, instance, earlier)
        logs = self._gather(logsigmoid(odds), logsigmoid(-odds))
        beliefs = (logs if earlier is None else logs - earlier).softmax(-1) + 1e-18
        return floored(self._log_conditionals(beliefs, instance), -1, 1e-12)

    @override
    def collect(self, sent: Tensor) -> Tensor:
        if type(self).messages is not Factor.messages:
            return sent
        pushes = self._scatter(sent)
        return pushes if self.signature.one_of else pushes.diff(dim=-1)

    @override
    def decompose(self, atoms: Literals, into: Decomposition, instance: Instance) -> bool:
        scopes, arity = self.scopes.shape
        cases = self.values**arity
        if not arity or cases > MOST_CASES or cases * scopes > MOST_TABULATED:
            return False
        if scopes:
            with torch.no_grad():
                holds = self._cases(instance, torch.get_default_dtype())[1] > 0.5
            allowed = into.given(rearrange(holds, "case b scope -> (scope case) b"))
            allowed = allowed.reshape(scopes, cases)
            layers, ends = decision_diagram(allowed, arity, self.values)
            require_paths(into, layers, self._value_literals(atoms), ends)
        return True

    def _cases(self, instance: Instance, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The joint values ``[cases, arity]``, and the satisfaction ``[cases, B or 1, scopes]``."""
        (scopes, arity), device = self.scopes.shape, self.scopes.device
        place_values = self.values ** torch.arange(arity - 1, -1, -1, device=device)
        cases = torch.arange(self.values**arity, device=device)
        joint = cases[:, None] // place_values % self.values
        batch = instance[0].shape[0] if instance else 1
        certain = torch.eye(self.values, dtype=dtype, device=device)
        tables, first = [], self._first_slots()
        for part in joint.split(max(_CHUNK // max(batch * scopes * arity * self.values, 1), 1)):
            beliefs = repeat(certain[part], "case slot v -> case b s slot v", b=batch, s=scopes)
            # A variable that a scope names twice has the same value in both slots.
            agree = (part[:, first] == part[:, None]).all(-1)
            tables.append(self.satisfaction(beliefs, *instance) * agree[:, None])
        return joint, torch.cat(tables)

    def _first_slots(self) -> Tensor:
        """``[scopes, arity]``: for each slot, the first of its scope that has the same variable."""
        return (self.scopes[:, :, None] == self.scopes[:, None]).int().argmax(-1)

    def _value_literals(self, atoms: Literals) -> Literals:
        """``[scopes * arity, values]``: the literal that gives each slot each value."""
        values = atoms if self.signature.one_of else np.stack([atoms ^ 1, atoms], -1)
        return values.reshape(-1, self.values)[self.scopes.cpu().numpy().ravel()]

    def _probability(self, beliefs: Tensor, instance: Instance) -> Tensor:
        """The satisfaction, with one value for a variable however often its scope names it."""
        if not self._repeated:
            return self.satisfaction(beliefs, *instance)
        if (cases := self.values**self._repeated) > MOST_CASES:
            raise ValueError(
                f"a scope repeats {self._repeated} variables, which have {cases:,} joint values; "
                f"the limit for a loss is {MOST_CASES:,}"
            )
        values = torch.arange(self.values, device=beliefs.device)
        numbers = torch.arange(cases, device=beliefs.device)[:, None, None, None, None]
        weights, fixed = beliefs.new_ones(()), beliefs
        for place in range(self._repeated):
            certain = (numbers // self.values**place % self.values == values).to(beliefs.dtype)
            slots = (self._repeats == place)[..., None]
            # A scope with fewer repeated variables spreads its weight over the idle cases.
            own = (beliefs * slots).sum(-2, keepdim=True) / slots.sum(-2, keepdim=True).clamp(min=1)
            own = torch.where(slots.any(-2, keepdim=True), own, 1 / self.values)
            weights = weights * (own * certain).sum((-2, -1))
            fixed = torch.where(slots, certain, fixed)
        return (weights * self.satisfaction(fixed, *instance)).sum(0)

    def _log_sum_of_cases(self, logs: Tensor, instance: Instance) -> Tensor:
        """The log-probability ``[B, scopes]`` from the truth table, with no underflow."""
        (joint, table), arity = self._cases(instance, logs.dtype), self.scopes.shape[1]
        total = safe_log(table).movedim(0, -1)
        # A variable that a scope names again counts once.
        is_first = self._first_slots() == torch.arange(arity, device=logs.device)
        counted = torch.where(is_first[..., None], logs, 0)
        for slot in range(arity):
            total = total + counted[:, :, slot].index_select(-1, joint[:, slot])
        return LOG.total(total, -1)

    def _log_conditionals(self, beliefs: Tensor, instance: Instance) -> Tensor:
        return safe_log(self.conditionals(widest(beliefs), *instance)).to(beliefs.dtype)

    def _supported(self, possible: Tensor, instance: Instance) -> Tensor:
        left = widest(possible.sum(-1, keepdim=True).clamp(min=1))
        # Where one assignment's probability may underflow, a zero proves nothing.
        unsure = left.reciprocal().prod(-2, keepdim=True) < torch.finfo(left.dtype).tiny
        return (self.conditionals(possible / left, *instance) > 0) | unsure

    def _gather(self, true: Tensor, false: Tensor) -> Tensor:
        values = true if self.signature.one_of else torch.stack([false, true], -1)
        by_variable = values.reshape(true.shape[0], self.variables, self.values)
        chosen = by_variable.index_select(1, self.scopes.flatten())
        return chosen.view(true.shape[0], *self.scopes.shape, self.values)

    def _scatter(self, by_slot: Tensor) -> Tensor:
        total = by_slot.new_zeros(by_slot.shape[0], self.variables, self.values)
        return total.index_add(1, self.scopes.flatten(), by_slot.flatten(1, 2))


def _repeats(scopes: Tensor) -> Tensor:
    """For each slot, the number of its variable among those that the scope repeats, or -1."""
    ordered, order = scopes.sort(1)
    same = ordered[:, 1:] == ordered[:, :-1]
    as_next, as_last = (torch.nn.functional.pad(same, side) for side in ((0, 1), (1, 0)))
    numbers = torch.where(as_next | as_last, (as_next & ~as_last).cumsum(1) - 1, -1)
    return torch.empty_like(scopes).scatter(1, order, numbers)
