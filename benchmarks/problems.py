"""Single problems of ordinary kinds, beside CP-SAT. Every time includes building the model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from ortools.sat.python import cp_model
from torch import Tensor

import iltn

from . import solvers
from .instances import random_cnf
from .measure import Case, Settings

RANKING = """
either: forall x, y where x < y: before(x, y) <-> ~before(y, x)
never_itself: forall x: ~before(x, x)
transitive: forall x, y, z: before(x, y) & before(y, z) -> before(x, z)
"""
CLUSTERING = """
reflexive: forall x: same(x, x)
symmetric: forall x, y: same(x, y) -> same(y, x)
transitive: forall x, y, z: same(x, y) & same(y, z) -> same(x, z)
"""
ROSTER = """
domain Shift = {off, early, late, night}
predicate works(Nurse, Day, one of Shift)
cover: forall d, s where s != off: at least need(s) n: works(n, d, s)
load: forall n: at most 20 d: ~works(n, d, off)
rest: forall n, d where d > 0: works(n, d - 1, night) -> ~works(n, d, early)
"""
PIGEONS = {
    "pairs": "forall p, q, h where p < q: ~(sits(p, h) & sits(q, h))",
    "counts": "forall h: at most 1 p: sits(p, h)",
}

#: The greatest sum of logits, or ``None`` if there is no answer.
Optimum = float | None


def _best(model: cp_model.CpModel, atoms: Sequence[Any], logits: Tensor) -> Optimum:
    found = solvers.likeliest(model, atoms, logits, linearization=2)
    return (
        None if found is None else float(logits.flatten().double() @ torch.tensor(found).double())
    )


def _cp_sat_ranking(logits: Tensor) -> Optimum:
    model, pairs = cp_model.CpModel(), torch.triu_indices(len(logits), len(logits), 1)
    before = {(x, y): model.new_bool_var("") for x, y in pairs.T.tolist()}
    for x, y, z in itertools.combinations(range(len(logits)), 3):
        model.add_bool_or(~before[x, y], ~before[y, z], before[x, z])
        model.add_bool_or(before[x, y], before[y, z], ~before[x, z])
    best = _best(model, list(before.values()), (logits - logits.T)[*pairs])
    return best and best + float(logits.tril(-1).sum())


def _cp_sat_clustering(logits: Tensor) -> Optimum:
    model, pairs = cp_model.CpModel(), torch.triu_indices(len(logits), len(logits), 1)
    same = {(x, y): model.new_bool_var("") for x, y in pairs.T.tolist()}
    for x, y, z in itertools.combinations(range(len(logits)), 3):
        a, b, c = same[x, y], same[y, z], same[x, z]
        for clause in ((~a, ~b, c), (~a, b, ~c), (a, ~b, ~c)):
            model.add_bool_or(clause)
    best = _best(model, list(same.values()), (logits + logits.T)[*pairs])
    return best and best + float(logits.trace())


def _cp_sat_roster(logits: Tensor, need: Tensor) -> Optimum:
    model, (nurses, days, shifts) = cp_model.CpModel(), logits.shape
    works = [[[model.new_bool_var("") for _ in range(shifts)] for _ in range(days)] for _ in logits]
    for own in works:
        for today in own:
            model.add_exactly_one(today)
        for yesterday, today in itertools.pairwise(own):
            model.add_bool_or(~yesterday[3], ~today[1])
        model.add(sum(today[0] for today in own) >= days - 20)
    for day, shift in itertools.product(range(days), range(1, shifts)):
        model.add(sum(works[n][day][shift] for n in range(nurses)) >= int(need[shift]))
    return _best(model, [atom for own in works for today in own for atom in today], logits)


def _cp_sat_pigeons(logits: Tensor, pairwise: bool) -> Optimum:
    model = cp_model.CpModel()
    sits = [[model.new_bool_var("") for _ in own] for own in logits]
    for own in sits:
        model.add_bool_or(own)
    for hole in zip(*sits, strict=True):
        for rivals in itertools.combinations(hole, 2) if pairwise else [hole]:
            model.add_at_most_one(rivals)
    return _best(model, list(itertools.chain(*sits)), logits)


def _case(
    name: str,
    rules: Callable[[], iltn.KnowledgeBase],
    peer: Callable[[Tensor], Optimum],
    logits: Tensor,
    settings: Settings,
    given: Mapping[str, Tensor] | None = None,
) -> Case:
    def ours() -> iltn.Solution:
        return iltn.Reasoner(rules()).to(settings.device).solve(logits.to(settings.device), given)

    def compare(solution: iltn.Solution, peers: Mapping[str, Any]) -> dict[str, float]:
        best, score = peers["CP-SAT"], float((logits * solution.truths.cpu()).sum())
        if best is None:
            agrees = solution.status == iltn.Status.NO_SOLUTION
        else:  # CP-SAT sees rounded logits.
            agrees = solution.optimal and abs(score - best) < 1e-2
        if not agrees:
            raise AssertionError(f"{solution.status}, scoring {score} where CP-SAT has {best}")
        return {f"settled by {iltn.Way(int(solution.way)).name}": 1.0}

    return Case(name, ours, {"CP-SAT": partial(peer, logits)}, compare, memory=False)


def cases(settings: Settings) -> Iterator[Case]:
    def case(name: str, text: str, peer: Any, logits: Tensor, **given: Tensor) -> Case:
        return _case(
            name, partial(iltn.parse, text), partial(peer, **given), logits, settings, given
        )

    def sizes(*full: int) -> tuple[int, ...]:
        return (6,) if settings.quick else full

    for n in sizes(60, 20):
        skill = torch.randn(n)
        votes = 2 * (skill[:, None] - skill) + torch.randn(n, n)
        yield case(f"rank {n} items", RANKING, _cp_sat_ranking, votes)

    for n in sizes(36, 20):
        entity = torch.randint(n // 4, (n,))
        alike = 2.0 * (entity[:, None] == entity) - 1 + torch.randn(n, n)
        yield case(f"cluster {n} records", CLUSTERING, _cp_sat_clustering, alike)

    n = settings.size(30, 6)
    entity = torch.randint(n // 4, (n,), generator=(noise := torch.Generator().manual_seed(0)))
    alike = 2.0 * (entity[:, None] == entity) - 1 + 2 * torch.randn(n, n, generator=noise)
    yield case(f"cluster {n} records, twice the noise", CLUSTERING, _cp_sat_clustering, alike)

    for n in sizes(24, 10):
        wishes, each = torch.randn(n, 28, 4), torch.tensor([0, 1, 1, 1])
        for name, staff in {"": n * 5 // 24, ", understaffed": (n + 3) // 4}.items():
            name = f"a roster of {n} by 28{name}"
            yield case(name, ROSTER, _cp_sat_roster, wishes, need=each * staff)

    n = settings.size(10, 3)
    for form, alone in PIGEONS.items():
        text, name = f"forall p: exists h: sits(p, h)\n{alone}", f"{n + 1} pigeons in {n} holes"
        pigeons = partial(_cp_sat_pigeons, pairwise=form == "pairs")
        yield case(f"{name}, by {form}", text, pigeons, torch.zeros(n + 1, n))

    n = settings.size(170, 20)
    for seed in range(settings.size(3, 1)):
        clauses = random_cnf(n, round(4.26 * n), seed).clauses

        def peer(logits: Tensor, clauses: solvers.Clauses = clauses) -> Optimum:
            return None if solvers.cp_sat_labels(clauses, logits) is None else 0.0

        rules = partial(iltn.kb.clauses, clauses, n)
        yield _case(f"random 3-SAT on {n}, seed {seed}", rules, peer, torch.zeros(n), settings)
