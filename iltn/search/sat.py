"""The adapter to python-sat, for whether there is a valid answer."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..ground.deadline import check_time
from ..ground.hard_counts import Dimacs
from ..logic.constraints.literals import Literals, Mask, to_dimacs
from .waiting import Requests, wait_for

# So many propagations take some milliseconds, which need no thread. So do so many rows to load.
_BRIEF, _ROWS_AT_ONCE = 1 << 15, 1 << 12


class Sat:
    """Hard counts with some literals ``fixed``. The ``preferred`` ones are tried first.

    Both solvers take counts as they are. MiniCard is quicker to start, and Glucose in a long run.
    """

    def __init__(
        self, counts: Dimacs, fixed: Literals, preferred: Literals, long_run: bool = False
    ) -> None:
        from pysat.solvers import Gluecard4, Minicard

        self._solver = solver = Gluecard4() if long_run else Minicard()
        self._conflicts = 0
        for rows, at_most in [(to_dimacs(fixed)[:, None].tolist(), None), *counts]:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                check_time()
                for row in rows[start : start + _ROWS_AT_ONCE]:
                    solver.add_clause(row) if at_most is None else solver.add_atmost(row, at_most)
        solver.set_phases(to_dimacs(preferred).tolist())

    def solve(self, conflicts: int) -> tuple[bool | None, int]:
        """The verdict, if so many conflicts are enough for one, and how many it took."""
        solver, before = self._solver, self._conflicts
        run = partial(solver.solve_limited, expect_interrupt=True)
        for brief in (True, False):
            solver.conf_budget(-1)  # This clears both budgets.
            solver.conf_budget(before + conflicts - self._conflicts)
            if brief:
                solver.prop_budget(_BRIEF)
            verdict = run() if brief else wait_for(run, solver.interrupt, Requests())
            self._conflicts = solver.accum_stats()["conflicts"]
            if verdict is not None or self._conflicts >= before + conflicts:
                break
        return verdict, self._conflicts - before

    def model(self, size: int) -> Mask:
        truths, model = np.zeros(size, dtype=bool), self._solver.get_model()[:size]
        truths[: len(model)] = np.array(model) > 0
        return truths
