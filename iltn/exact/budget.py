"""How much a compilation may take, and what it says when that is not enough."""

from __future__ import annotations

import sys
import time

from ..ground.deadline import check_time

#: The most edges of a circuit, unless the caller says otherwise.
MOST_EDGES = 1 << 23
# A compilation shows its progress once it has taken this many seconds.
_QUIET_SECONDS = 2.0


class TooWideError(ValueError):
    """The rules tie too many atoms together for exact inference. ``rule`` does so most."""

    def __init__(self, rule: str, cause: str = "ties too many atoms together") -> None:
        super().__init__(rule, cause)
        self.rule, self.cause = rule, cause

    def __str__(self) -> str:
        return (
            f"rule {self.rule!r} {self.cause} for exact inference. To train with it, use the fuzzy "
            "loss, kb(...).loss; for approximate marginals, iltn.Reasoner(kb); and for the best "
            "valid answer, iltn.Reasoner(kb).solve"
        )


class OverBudget(Exception):
    """One order of joins is too large. Its argument is the rule that is to blame."""


class Budget:
    """Limits on one compilation, over all the orders that it tries.

    Args:
        edges: The most edges in all.
        width: The most pairs of states that one join may try. By default, four times ``edges``.
        progress: Whether a long compilation says on standard error how far it is.
    """

    def __init__(self, edges: int, width: int | None, progress: bool) -> None:
        self.edges, self.width = edges, width or 4 * edges
        #: The most numbers in one table.
        self.cells = 16 * edges
        #: The most steps in looking for one order.
        self.ordering = min(2 * edges, 16 * self.width)
        self._pairs_left = 16 * edges
        self._next_report = time.monotonic() + _QUIET_SECONDS if progress else float("inf")
        self._reported = False

    def spend(self, pairs: int, untried: int) -> bool:
        """Whether a join of so many pairs of states may try those that it has not yet."""
        check_time()
        if pairs > self.width or untried > self._pairs_left:
            return False
        self._pairs_left -= untried
        return True

    def report(self, share: float) -> None:
        if time.monotonic() > self._next_report:
            self._next_report, self._reported = time.monotonic() + 0.5, True
            print(f"\riltn: compiling the rules, {share:4.0%}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._reported:
            print("\r" + " " * 32, end="\r", file=sys.stderr, flush=True)
