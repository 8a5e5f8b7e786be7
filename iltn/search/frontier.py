"""One sample's search: which nodes are open, which come next, and the best answer so far."""

from __future__ import annotations

import heapq
import math
import time
from dataclasses import dataclass

from .nodes import BOUND, Node

# Each dive that ends earns its sample two more at a time, which fills lanes as others finish.
MOST_DIVES = 128
# The dives of a large sample have no more atoms than this together.
DIVE_ATOMS = 1 << 22
# Past this much memory in open nodes, a sample goes depth first, which needs almost none.
OPEN_BYTES = 1 << 25
OPEN_NODES = 1 << 12
#: Starting another solver takes about as long as this many steps, so a smaller limit rules it out.
HAND_OVER = 100
_ENDLESS = 1 << 50


@dataclass(frozen=True)
class Effort:
    """How far a search may go. :meth:`iltn.Reasoner.solve` explains each field."""

    budget: int = 200_000
    patience: int = 5_000
    search: bool = True
    guess: bool = True
    seed: int = 0
    #: When the call must return, by ``time.perf_counter``.
    until: float = math.inf
    #: Search gives up where it would have to guess among more open atoms than this.
    most_open: float = math.inf

    @classmethod
    def of(
        cls,
        seconds: float | None,
        budget: int | None = None,
        patience: int | None = None,
        search: bool = True,
        guess: bool = True,
        seed: int = 0,
    ) -> Effort:
        """From the options of a call that starts now."""
        for name, limit in {"seconds": seconds, "budget": budget, "patience": patience}.items():
            if limit is not None and not limit >= 0:
                raise ValueError(f"{name} cannot be negative or NaN, got {limit}")
        usual = (cls.budget, cls.patience) if seconds is None else (_ENDLESS, _ENDLESS)
        budget, patience = (
            int(min(default if own is None else own, _ENDLESS))
            for own, default in zip((budget, patience), usual, strict=True)
        )
        until = math.inf if seconds is None else time.perf_counter() + seconds
        return cls(budget, patience, search, guess, seed, until)

    @property
    def hands_over(self) -> bool:
        """Whether there may be other ways than search."""
        return self.search and self.guess and self.budget >= HAND_OVER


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
        self.ended, self.has_guessed = 0, False
        #: The least bound of the nodes that were given up.
        self._abandoned = math.inf

    def take(self) -> list[Node]:
        """The nodes to work on next. There are none once the search is over."""
        if self._abandoned < math.inf:
            return []
        nodes, self.dives = self.dives, []
        if self.ended and self.effort.search:
            wanted = min(1 + 2 * self.ended, MOST_DIVES, max(DIVE_ATOMS // self.atoms, 1))
            while len(nodes) < wanted and (self.stack or self.heap):
                node = self.stack.pop() if self.stack else heapq.heappop(self.heap)
                if node[BOUND] < self.cost:
                    nodes.append(node)
        if nodes and self.steps >= self.deadline:
            self.give_up(min(node[BOUND] for node in nodes))
            return []
        self.steps += len(nodes)
        return nodes

    def stalled(self, signs: bytes) -> None:
        """What propagation found before any guess stands in for an answer, until there is one."""
        if self.answer is self.root and self.cost == math.inf:
            self.answer = signs

    def give_up(self, bound: float) -> None:
        self._abandoned = min(self._abandoned, bound)

    def branch(self, node: Node, atom: int, value: bool, belief: float, opposite: float) -> None:
        """Dive on with a guess. The other way, whose bound is ``opposite``, stays open."""
        bound, neg_log_prob, signs, _ = node
        self.dives.append((bound, neg_log_prob - math.log(belief), signs, (atom, value)))
        doubt = neg_log_prob - math.log1p(-belief)
        self.keep_open((max(opposite, bound), doubt, signs, (atom, not value)))

    def keep_open(self, node: Node) -> None:
        if node[BOUND] >= self.cost:
            return
        if len(self.heap) < self.room:
            heapq.heappush(self.heap, node)
        else:
            self.stack.append(node)

    def dead_end(self) -> None:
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

    @property
    def is_proving(self) -> bool:
        """Whether the opposites of its guesses will need to be searched too."""
        return self.effort.search and (self.weighted or self.ended > 0)

    @property
    def floor(self) -> float:
        """No answer that is yet to be found costs less."""
        return min([self._abandoned, *[n[BOUND] for n in (*self.dives, *self.heap, *self.stack)]])
