"""The options of ``solve`` that limit its work."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

#: Starting another solver takes about as long as this many steps, so a smaller limit rules it out.
HAND_OVER = 100
_BUDGET, _PATIENCE, _ENDLESS = 200_000, 5_000, 1 << 50


@dataclass(frozen=True)
class Effort:
    """:meth:`iltn.Reasoner.solve` explains each field. ``until`` is by ``time.perf_counter``."""

    budget: int
    patience: int
    search: bool
    guess: bool
    seed: int
    until: float

    @classmethod
    def of(
        cls,
        seconds: float | None = None,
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
        usual = (_BUDGET, _PATIENCE) if seconds is None else (_ENDLESS, _ENDLESS)
        budget = int(min(usual[0] if budget is None else budget, _ENDLESS))
        patience = int(min(usual[1] if patience is None else patience, _ENDLESS))
        until = math.inf if seconds is None else time.perf_counter() + seconds
        return cls(budget, patience, search, guess, seed, until)

    @property
    def hands_over(self) -> bool:
        """Whether there may be other ways than search."""
        return self.search and self.guess and self.budget >= HAND_OVER
