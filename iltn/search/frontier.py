"""One sample's search: which nodes are open, which come next, and the best answer so far."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .nodes import BOUND, Guess, Node

# Each dive that ends earns its sample two more at a time, which fills lanes as others finish.
MOST_DIVES = 128
# The dives of a large sample have no more atoms than this together.
DIVE_ATOMS = 1 << 22
# Past this much memory in open nodes, a sample goes depth first, which needs almost none.
OPEN_BYTES = 1 << 25
OPEN_NODES = 1 << 12
# A run of guesses must be this long before the problem counts as loose enough for several at once.
SINGLE_GUESSES = 8
# Even then, guesses are few among the open atoms, since each is blind to the others.
OPEN_PER_GUESS = 32

#: How many atoms to guess at once, and whether their opposites will need to be searched too.
Aim = tuple[int, bool]


@dataclass(frozen=True)
class Effort:
    """How far a search may go. :meth:`iltn.Reasoner.solve` explains each field."""

    budget: int = 200_000
    patience: int = 5_000
    search: bool = True
    guess: bool = True

    def __post_init__(self) -> None:
        if self.budget < 0 or self.patience < 0:
            raise ValueError(
                f"budget and patience cannot be negative, got {self.budget} and {self.patience}"
            )


class _Trial(NamedTuple):
    """Several guesses at once, on which propagation has yet to finish, and their opposites."""

    node: Node
    guesses: Sequence[Guess]
    opposites: list[Node]


class Frontier:
    """Dive along the likeliest guesses; at a dead end, start again from the best open node.

    What a sample does depends on its own history alone, so its batch cannot change its answer.
    """

    def __init__(
        self, sample: int, root: bytes, atoms: int, weighted: bool, effort: Effort, steps: int = 0
    ) -> None:
        self.sample, self.root, self.weighted, self.effort = sample, root, weighted, effort
        self.dives: list[Node] = [(0.0, 0.0, root, ())]
        self.heap: list[Node] = []
        self.stack: list[Node] = []
        self.atoms, self.room = atoms, min(OPEN_NODES, OPEN_BYTES // atoms)
        #: The best answer so far costs from ``least`` to ``cost``, for all that rounding tells.
        self.answer, self.least, self.cost = root, math.inf, math.inf
        self.steps, self.retractions = steps, 0
        self.deadline = effort.budget
        self.ended, self.gave_up = 0, False
        self.guessed = 0
        self._trial: _Trial | None = None

    def restarted(self, effort: Effort) -> Frontier:
        """A search from the root again, that has this one's answer to beat."""
        again = Frontier(self.sample, self.root, self.atoms, self.weighted, effort, self.steps)
        again.retractions = self.retractions
        again.ended = 1
        if self.cost < math.inf:
            again.improve(self.answer, self.least, self.cost)
        return again

    def take(self) -> list[Node]:
        """The nodes to work on next. There are none once the search is over."""
        nodes, self.dives = self.dives, []
        if self.ended and self.effort.search:
            wanted = min(1 + 2 * self.ended, MOST_DIVES, max(DIVE_ATOMS // self.atoms, 1))
            while len(nodes) < wanted and (self.stack or self.heap):
                node = self.stack.pop() if self.stack else heapq.heappop(self.heap)
                if node[BOUND] < self.cost:
                    nodes.append(node)
        if nodes and self.steps >= self.deadline:
            self.gave_up = True
            return []
        self.steps += len(nodes)
        return nodes

    def stalled(self, signs: bytes) -> None:
        """What propagation found before any guess stands in for an answer, until there is one."""
        if self.answer is self.root and self.cost == math.inf:
            self.answer = signs
        if self._trial is not None:
            trial, self._trial = self._trial, None
            self.guessed += len(trial.guesses)
            for opposite in trial.opposites:
                self.keep_open(opposite)

    def branch(self, node: Node, guesses: Sequence[Guess], opposite_bound: float) -> None:
        """Dive on with the guesses. The opposite of each, after those before it, stays open."""
        (bound, neg_log_prob, signs, chain), opposites = node, []
        for atom, value, belief in guesses:
            doubt = neg_log_prob - math.log1p(-belief)
            opposites.append((max(opposite_bound, bound), doubt, signs, (atom, not value, chain)))
            neg_log_prob, chain = neg_log_prob - math.log(belief), (atom, value, chain)
        self.dives.append((bound, neg_log_prob, signs, chain))
        if len(guesses) > 1:
            self._trial = _Trial(node, guesses, opposites)
        else:
            self.guessed += 1
            self.keep_open(opposites[0])

    def keep_open(self, node: Node) -> None:
        if node[BOUND] >= self.cost:
            return
        if len(self.heap) < self.room:
            heapq.heappush(self.heap, node)
        else:
            self.stack.append(node)

    def dead_end(self) -> None:
        if self._trial is not None:
            # Guesses that were blind to each other may only have clashed, so half are tried again.
            (node, guesses, _), self._trial = self._trial, None
            self.retractions += 1
            self.branch(node, guesses[: len(guesses) // 2], node[BOUND])
            return
        self.ended += 1
        self.retractions += (
            self.cost == math.inf and self.effort.search and bool(self.heap or self.stack)
        )

    def improve(self, signs: bytes, least: float, cost: float) -> None:
        self.answer, self.least, self.cost = signs, least, cost
        self.deadline = min(self.effort.budget, self.steps + self.effort.patience)

    @property
    def leaps(self) -> bool:
        """Whether to commit many atoms at once: only a first dive that can be retracted does."""
        return self.effort.search and not self.ended

    def aim(self, open_atoms: int) -> Aim:
        """A first dive without evidence needs only some answer, and speeds up as it goes."""
        if not self.effort.search:  # The only attempt rests on confidence alone.
            return 1, False
        if self.weighted or self.ended:
            return 1, True
        return max(min(self.guessed - SINGLE_GUESSES, open_atoms // OPEN_PER_GUESS), 1), False

    @property
    def exhausted(self) -> bool:
        """Whether nothing that is left could beat the answer, or be one."""
        return not self.gave_up and all(n[BOUND] >= self.cost for n in (*self.heap, *self.stack))
