"""The roster of ``examples.roster``, beside CP-SAT on a model of the same rules written by hand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from ortools.sat.python import cp_model

import iltn
from examples.roster import EARLY, LATE, NIGHT, OFF, RULES, SHIFTS, Ward, generate

from .measure import Case, Settings


def cp_sat_cost(ward: Ward) -> float | None:
    """The least cost of broken wishes, or ``None`` if there is no roster."""
    model, (people, days), costs = cp_model.CpModel(), ward.on_leave.shape, []
    works = [[[model.new_bool_var("") for _ in SHIFTS] for _ in range(days)] for _ in range(people)]
    seniors = [works[n] for n in ward.senior.nonzero()[:, 0].tolist()]
    for d, needs in enumerate(ward.need.tolist()):
        for s in (EARLY, LATE, NIGHT):
            model.add(sum(own[d][s] for own in works) >= needs[s])
        for s in (EARLY, LATE):
            model.add_bool_or(own[d][s] for own in seniors)
    for n, own in enumerate(works):
        away, asks, dislikes = (
            t[n].tolist() for t in (ward.on_leave, ward.asks_off, ward.dislikes)
        )
        trained = bool(ward.night_trained[n])
        for d, today in enumerate(own):
            model.add_exactly_one(today)
            model.add_bool_and([today[OFF]] * away[d] + [~today[NIGHT]] * (not trained))
            costs += [3 * (1 - today[OFF])] * asks[d]
            costs += [shift for shift, disliked in zip(today, dislikes, strict=True) if disliked]
            if d > 0:
                model.add_bool_or(~own[d - 1][NIGHT], today[NIGHT], today[OFF])
                model.add_bool_or(~own[d - 1][LATE], ~today[EARLY])
            if d >= 6:
                model.add_bool_or(day[OFF] for day in own[d - 6 : d + 1])
            if d % 7 == 6:
                model.add(sum(day[OFF] for day in own[d - 6 : d + 1]) >= 2)
                model.add(sum(day[NIGHT] for day in own[d - 6 : d + 1]) <= 3)
                split = model.new_bool_var("")
                model.add_bool_or(split, own[d - 1][OFF], ~today[OFF])
                model.add_bool_or(split, ~own[d - 1][OFF], today[OFF])
                costs.append(2 * split)
    model.minimize(sum(costs))
    solver = cp_model.CpSolver()
    # On one thread, CP-SAT proves these optima only with every clause in its linear relaxation.
    solver.parameters.num_workers, solver.parameters.linearization_level = 1, 2
    return solver.objective_value if solver.solve(model) == cp_model.OPTIMAL else None


def _solve(ward: Ward, device: torch.device) -> iltn.Solution:
    logits = torch.zeros(*ward.on_leave.shape, len(SHIFTS), device=device)
    return iltn.Reasoner(iltn.parse(RULES)).to(device).solve(logits, ward.given)


def _compare(ward: Ward, solution: iltn.Solution, peers: Mapping[str, Any]) -> dict[str, float]:
    report = iltn.parse(RULES).check(works=solution.truths.cpu(), **ward.given)
    cost, best = float(report.cost), peers["CP-SAT"]
    if not report.ok or cost < best or (solution.optimal and cost > best):
        raise AssertionError(f"the roster is invalid, or costs {cost} where the optimum is {best}")
    return {
        "cost above the optimum": cost / max(best, 1) - bool(best),
        "proved": float(solution.optimal),
    }


def cases(settings: Settings) -> Iterator[Case]:
    for people, weeks in [(6, 1)] if settings.quick else [(6, 1), (12, 2), (24, 4)]:
        ward = generate(people, weeks)
        yield Case(
            f"{people} people, {7 * weeks} days",
            partial(_solve, ward, settings.device),
            {"CP-SAT": partial(cp_sat_cost, ward)},
            partial(_compare, ward),
            memory=False,
        )
