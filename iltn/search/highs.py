"""The adapter to HiGHS, for the best answer and for what counting alone refutes."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ground.deadline import seconds_left
from ..ground.program import CountTable
from ..logic.constraints.literals import Mask, run_starts
from .objective import Objective
from .solution import Floats
from .waiting import Requests, wait_for

_MOST = 2**31 - 1
# A table with this many rows for each atom is mostly slack, so its rows wait until they are broken.
_ROWS_AN_ATOM, _BROKEN = 4, 1e-7
# Its defaults suit general programs. On clauses and counts, cuts, restarts and strong branching
# cost several times what they save.
_LEAN = {
    "mip_pool_soft_limit": 1,
    "mip_lp_age_limit": 0,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_feasibility_jump": False,
}


class Highs:
    """Counts as linear rows over ``size`` atoms, each from 0 to 1.

    Attributes:
        bound: No answer costs less, by the last relaxation and the branching since. It is infinite
            if there is no answer.
    """

    def __init__(self, tables: Sequence[CountTable], size: int) -> None:
        import highspy

        self._highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        self._columns, self.bound = np.arange(size, dtype=np.int32), -math.inf
        self._stopped = threading.Event()
        self._tables: list[CountTable] = []
        self._waiting = [table for table in tables if len(table) > _ROWS_AN_ATOM * size]
        self._set(output_flag=False, threads=1, mip_rel_gap=0.0, **_LEAN)
        self._highs.addVars(size, np.zeros(size), np.ones(size))
        self._highs.changeColsIntegrality(size, self._columns, np.ones(size, dtype=np.uint8))
        self._add([table for table in tables if len(table) <= _ROWS_AN_ATOM * size])

    def require(self, weights: Floats, at_least: float) -> None:
        """Add a row with a weight for each atom."""
        self._add_waiting()
        atoms = np.flatnonzero(weights)
        self._highs.addRow(at_least, math.inf, len(atoms), atoms, weights[atoms])

    def relax(self, objective: Objective, costs: Floats) -> Floats | None:
        """The cheapest fractions within the objective's bounds, if some are found."""
        self._set(solve_relaxation=True)
        self._highs.changeColsCost(len(costs), self._columns, costs)
        self._highs.changeColsBounds(len(costs), self._columns, objective.lower, objective.upper)
        self.bound = -math.inf
        while self._run(self._highs.cbSimplexInterrupt, Requests()) == "kOptimal":
            values = np.array(self._highs.getSolution().col_value)
            self.bound = math.fsum(costs * values)
            if not self._add_broken(values):
                return values
        return None

    def face(self, values: Floats, slack: float) -> list[CountTable]:
        """What any answer within ``slack`` of the relaxation obeys, by complementary slackness:
        the rows and atoms with a greater dual value stay at their bounds."""
        solution = self._highs.getSolution()
        fixed = np.flatnonzero(abs(np.array(solution.col_dual)) > slack)
        tight = [CountTable("", (2 * fixed + (values[fixed] < 0.5))[:, None], 1, None)]
        ends = np.cumsum([len(table) for table in self._tables])
        for table, duals in zip(self._tables, np.split(solution.row_dual, ends), strict=False):
            tight.append(CountTable("", table.literals[duals > slack], 0, table.at_least))
            tight.append(CountTable("", table.literals[duals < -slack], table.most, None))
        return tight

    def branch(
        self,
        start: Mask | None,
        found: Callable[[Mask, bool], object],
        gap: float,
        nodes: int,
        patience: int,
    ) -> int:
        """Go on from the relaxation until an answer is within ``gap``, and give the nodes it took.

        ``found`` is called on this thread with each better answer, and whether it is the last.
        """

        def improved(event: Any) -> None:
            requests.put(partial(found, np.array(event.data_out.mip_solution) > 0.5, False))

        def bounded(event: Any) -> None:
            if (bound := event.data_out.mip_dual_bound) < math.inf:
                self.bound = max(self.bound, bound)

        highs, requests = self._highs, Requests()
        limits = {"mip_max_nodes": min(nodes, _MOST), "mip_max_stall_nodes": min(patience, _MOST)}
        self._set(solve_relaxation=False, mip_abs_gap=gap, **limits)
        self._add_waiting()
        highs.clearSolver()
        if start is not None:
            highs.setSolution(len(start), self._columns, start.astype(float))
        highs.cbMipImprovingSolution.subscribe(improved)
        highs.cbMipInterrupt.subscribe(bounded)
        if self._run(highs.cbMipInterrupt, requests) in ("kOptimal", "kSolutionLimit"):
            self.bound = max(self.bound, highs.getInfo().mip_dual_bound)
            if highs.getSolution().value_valid:
                found(np.array(highs.getSolution().col_value) > 0.5, True)
        return max(int(highs.getInfo().mip_node_count), 1)

    def _add(self, tables: Sequence[CountTable]) -> None:
        self._tables += tables
        for table in tables:
            self._highs.addRows(len(table), *_linear(table))

    def _add_waiting(self) -> None:
        self._add([table for table in self._waiting if len(table)])
        self._waiting = []

    def _add_broken(self, values: Floats) -> bool:
        """Add the waiting rows that these fractions break, and say whether there were any."""
        truths, before = np.stack([values, 1 - values], 1).ravel(), len(self._tables)
        for place, table in enumerate(self._waiting):
            counts, bounds = truths[table.literals].sum(1), (table.at_least, table.at_most)
            broken = (counts < table.at_least - _BROKEN) | (counts > table.most + _BROKEN)
            if broken.any():
                self._add([CountTable("", table.literals[broken], *bounds)])
                self._waiting[place] = CountTable("", table.literals[~broken], *bounds)
        return len(self._tables) > before

    def _run(self, interrupts: Any, requests: Requests) -> str:
        highs = self._highs
        # Its presolve asks no callback, so a run that is left behind needs a limit of its own.
        self._set(time_limit=highs.getRunTime() + max(seconds_left(), 0) + 1)
        interrupts.subscribe(lambda event: event.interrupt(self._stopped.is_set()))
        wait_for(highs.run, self._stopped.set, requests)
        highs.clearCallbacks()
        status: str = highs.getModelStatus().name
        if status.endswith("Infeasible"):
            self.bound = math.inf
        return status

    def _set(self, **options: float) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)


def _linear(
    table: CountTable,
) -> tuple[Floats, Floats, int, NDArray[np.int32], NDArray[np.int32], Floats]:
    """Bounds and a sparse matrix. A negated atom counts one less its value, and repeats add up."""
    atoms, negated = table.literals >> 1, table.literals & 1
    is_first = np.diff(atoms, axis=1, prepend=-1) != 0
    firsts, lengths, constants = np.flatnonzero(is_first), is_first.sum(1), negated.sum(1)
    weights = np.add.reduceat(1.0 - 2 * negated.ravel(), firsts)
    lower = (float(table.at_least) or -math.inf) - constants
    upper = (math.inf if table.at_most is None else float(table.at_most)) - constants
    starts, columns = (a.astype(np.int32) for a in (run_starts(lengths), atoms.ravel()[firsts]))
    return lower, upper, len(firsts), starts, columns, weights
