"""Ground rules together with one batch's facts: all that a stage may ask about."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from torch import Tensor
from typing_extensions import override

from ..ground.atoms import Atoms
from ..ground.grounder import Grounded
from ..ground.messages import RECEIVED
from ..ground.program import Program
from ..ground.propagation import Instances, restricted
from ..logic import KnowledgeBase
from ..logic.algebra.semiring import MESSAGE_FLOOR
from ..logic.modes import host_may_look


@dataclass(frozen=True)
class Problem:
    """What the stages of a :class:`~iltn.Reasoner` work on. :meth:`~iltn.Reasoner.ground` makes it.

    A stage sees the logits of all open predicates as one tensor ``[atoms, B]``: log-probabilities
    for one-of predicates, and log-odds for the others. Printing a problem shows its ground program.

    Attributes:
        memory: What stages keep from one step to the next, as tensors with the batch last. It is
            empty at the first step. Put a new tensor under a key, and never change one in place.
    """

    kb: KnowledgeBase
    grounded: Grounded
    memory: dict[str, Tensor] = field(default_factory=dict)

    @property
    def program(self) -> Program:
        """The ground program."""
        return self.grounded.program

    @property
    def atoms(self) -> Atoms:
        """Where each open predicate lies among the rows."""
        return self.grounded.program.atoms

    def truths(self, logits: Tensor) -> Tensor:
        """Each atom's probability, ``[atoms, B]``."""
        return self.atoms.truths(logits)

    def normalise(self, logits: Tensor) -> Tensor:
        """The logits with each one-of variable's probabilities summing to 1."""
        return self.atoms.normalise(logits)

    def satisfaction(self, truths: Tensor) -> Tensor:
        """The knowledge base's truth ``[B]`` under its own semantics."""
        value: Tensor = self.kb(**self.atoms.unpack(truths), **self.grounded.given.groundings).value
        return value

    def rule_out(self, logits: Tensor) -> Tensor:
        """The logits, made infinite where one pass of unit propagation decides an atom."""
        propagator = self.grounded.kernels.propagator
        assignment = propagator.start(logits, self.grounded.truths)
        propagator.propagate(assignment, self.grounded.instances)
        return restricted(self.atoms, logits, assignment)

    def messages(self, logits: Tensor) -> Tensor:
        """For each atom, the sum over ground constraints of the log of their derivative.

        It has no memory, so no constraint may favour a value by more than a hundred to one.
        """
        messages, most = self.grounded.kernels.messages, -math.log(MESSAGE_FLOOR)
        sent = messages.send(self.normalise(logits), *self._facts(logits), {})
        capped = {sender: each.clamp(-most, most) for sender, each in sent.items()}
        return messages.received(capped, logits)[: len(logits)]

    def update_messages(self, logits: Tensor, rate: Tensor) -> Tensor:
        """Take a step of damped belief propagation, and give the change to normalised logits.

        Each message moves the share ``rate`` of the way to what its constraint would now send,
        leaving out what that constraint itself has sent. So no evidence is counted again.
        """
        before = self.memory.get(RECEIVED)
        self.memory.update(
            self.grounded.kernels.messages.update(
                logits, *self._facts(logits), self.memory, rate.to(logits.dtype)
            )
        )
        change = self.memory[RECEIVED] if before is None else self.memory[RECEIVED] - before
        return change if len(change) == len(logits) else change[: len(logits)]

    def obeyed_by(self, logits: Tensor) -> Tensor:
        """Booleans ``[B]``: whether the likeliest values obey every hard rule.

        Given truths count as true above 0.5.
        """
        own, signs = self.grounded, self.atoms.likeliest(logits.detach()).to(logits.dtype) - 0.5
        propagator = own.kernels.propagator
        assignment = propagator.start(signs * math.inf, (own.truths > 0.5).to(logits.dtype))
        return propagator.blame(assignment, own.instances)[0] == 0

    def select(self, samples: Tensor) -> Problem:
        """The same for some samples, with what the stages remember of them."""
        # Indexing, unlike index_select, keeps the order of the axes in memory.
        memory = {key: kept[..., samples] for key, kept in self.memory.items()}
        return type(self)(self.kb, self.grounded.select(samples), memory)

    def starting_from(self, logits: Tensor) -> Problem:
        """This problem, spared propagation if no step from these logits could decide anything."""
        if not host_may_look(logits.device):
            return self
        # No pass is needed to see this, which spares building the propagator at all.
        idle = not self.program.may_force and not logits.isinf().any()
        if idle or not self.rule_out(logits.detach()).isinf().any():
            return PropagatedProblem(self.kb, self.grounded, self.memory)
        return self

    def _facts(self, like: Tensor) -> tuple[Tensor, Tensor, Instances]:
        own = self.grounded
        return own.truths.to(like.dtype), own.costs.to(like.dtype), own.instances

    @override
    def __str__(self) -> str:
        return str(self.program)


class PropagatedProblem(Problem):
    """A problem in which unit propagation has nothing more to find."""

    @override
    def rule_out(self, logits: Tensor) -> Tensor:
        return logits
