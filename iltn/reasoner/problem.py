"""Ground rules together with one batch's facts: all that a stage may ask about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..logic import Constraint, KnowledgeBase
from ..logic.constraints.constraint import Instance
from ..logic.modes import host_may_look
from .given import GivenBatch
from .layout import FALSE, TRUE, Layout
from .network import Network


@dataclass(frozen=True)
class Problem:
    """What the stages of a :class:`~iltn.Reasoner` work on. :meth:`~iltn.Reasoner.ground` makes it.

    A stage sees the logits of all open predicates as one tensor ``[atoms, B]``: log-probabilities
    for one-of predicates, and log-odds for the others.
    """

    layout: Layout
    network: Network
    facts: Tensor
    instances: Mapping[Constraint, Instance]
    kb: KnowledgeBase
    given: GivenBatch
    #: Booleans ``[atoms, B]``: the atoms that the guards keep from every rule.
    padding: Tensor | None = None
    settled: bool = False
    first_order: bool = False
    checkpointed: bool = False

    def truths(self, logits: Tensor) -> Tensor:
        """Each atom's probability, ``[atoms, B]``."""
        return self.layout.truths(logits)

    def normalise(self, logits: Tensor) -> Tensor:
        """The logits with each one-of variable's probabilities summing to 1."""
        return self.layout.normalise(logits)

    def satisfaction(self, truths: Tensor) -> Tensor:
        """The knowledge base's truth ``[B]`` under its own semantics."""
        return self.kb(**self.layout.unpack(truths), **self.given.groundings).value  # type: ignore[no-any-return]

    def rule_out(self, logits: Tensor) -> Tensor:
        """The logits, made infinite where one pass over the rules proves a value impossible."""
        if self.settled:
            return logits
        decided = self.decided(logits)
        self.eliminate(decided)
        return self.layout.restrict(logits, decided[:, : self.layout.atoms])

    def deduce(self, logits: Tensor) -> Tensor:
        """Rule out until nothing moves. A sample that is contradictory is left as it was."""
        decided, known = self.decided(logits), -1
        while known < (known := int(decided.count_nonzero())):
            self.eliminate(decided)
        decided *= self.broken(decided) == 0
        return torch.where(
            logits.isinf(), logits, self.layout.restrict(logits, decided[:, : self.layout.atoms])
        )

    def settled_at(self, logits: Tensor) -> Problem:
        """This problem, spared elimination if no step from these logits could rule anything out."""
        if not host_may_look(logits.device):
            return self
        decided = self.decided(logits)
        self.eliminate(decided)
        return replace(self, settled=not decided[:, : self.layout.atoms].any())

    def messages(self, logits: Tensor) -> Tensor:
        """For each atom, the sum over ground constraints of the log of their derivative."""
        truths = self.truths(logits.detach() if self.first_order else logits)
        with_facts = torch.cat([truths, self.facts]) if len(self.facts) else truths
        pushes = [kernel.messages(with_facts) for kernel in self.network.kernels]
        if len(self.facts):
            pushes = [push[: len(truths)] for push in pushes]
        for plugin in self.network.senders:
            push = plugin.messages(self._view(truths, plugin), self.instances[plugin])
            if push is not None:
                start = self.layout.spans[plugin.signature.name][0]
                rest = len(truths) - start - plugin.signature.atoms
                pushes.append(pad(push.flatten(1).T, (0, 0, start, rest)))
        return sum(pushes[1:], pushes[0]) if pushes else torch.zeros_like(truths)

    def decided(self, logits: Tensor) -> Tensor:
        """The pair ``[2, atoms + facts, B]`` that infinite logits and certain facts decide."""
        decided = self.layout.decided(logits)
        if len(self.facts):
            decided = torch.cat([decided, torch.stack([self.facts >= 1, self.facts <= 0])], 1)
        return decided

    def eliminate(self, decided: Tensor) -> None:
        """Add to a pair, in place, what one pass over the rules implies."""
        self.network.limits.eliminate(decided)
        self.eliminate_costly(decided)

    def eliminate_costly(self, decided: Tensor) -> None:
        """The same for the rules that do more than count."""
        if self.network.nested is not None:
            self.network.nested.eliminate(decided)
        for plugin in self.network.supporters:
            true, false = (self._view(decided[side], plugin) for side in (TRUE, FALSE))
            may_hold, may_fail = plugin.support(false == 0, true == 0, self.instances[plugin])
            false.add_(~may_hold).sign_()
            true.add_(~may_fail).sign_()

    def broken(self, decided: Tensor) -> Tensor:
        """``[B]``: positive where a pair, after :meth:`eliminate`, is contradictory."""
        return self.network.limits.excess(decided).sum(0) + torch.mul(*decided.unbind()).sum(0)

    def select(self, samples: Tensor) -> Problem:
        """The problem of some samples."""
        if not (len(self.facts) or self.instances or self.given.batched) and self.padding is None:
            return self
        return replace(
            self,
            facts=self.facts.index_select(1, samples),
            instances={
                plugin: tuple(part.index_select(0, samples) for part in instance)
                for plugin, instance in self.instances.items()
            },
            given=self.given.select(samples),
            padding=None if self.padding is None else self.padding.index_select(1, samples),
        )

    def _view(self, rows: Tensor, plugin: Constraint) -> Tensor:
        """A plug-in's own atoms as ``[B, *shape]``, sharing memory with ``rows``."""
        start = self.layout.spans[plugin.signature.name][0]
        own = rows[start : start + plugin.signature.atoms]
        return own.view(*plugin.signature.shape, rows.shape[1]).movedim(-1, 0)
