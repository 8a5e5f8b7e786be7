"""Each way of `solve` against enumeration, and the promise that the batch changes nothing."""

import itertools
import math
import random
from fractions import Fraction

import pytest
import torch

import iltn
from iltn import Status, Way
from iltn.ground import formulas
from iltn.search import solver
from tests.ground.random_rules import SAMPLES, draw, logits_for, of_sample, worlds
from tests.oracles import assignments, obeys, random_clauses

WORLDS = worlds()
PIGEONS = "forall p: exists h: sits(p, h)\nforall p, q, h where p < q: ~(sits(p, h) & sits(q, h))"
ORDER = """
    forall x, y where x < y: before(x, y) <-> ~before(y, x)
    forall x, y, z: before(x, y) & before(y, z) -> before(x, z)
"""


def scores(kb, truths, logits, given):
    total = sum((truths[n] * z).reshape(-1, z.numel()).sum(1) for n, z in logits.items())
    return total - kb.check(**truths, **given).cost if kb.costs else total


@pytest.mark.parametrize("seed", range(3000, 3024))
@pytest.mark.parametrize("way", ["circuit", "search", "native", "lazy"])
def test_each_way_finds_the_best_world_as_it_would_alone(way, seed, only, monkeypatch):
    only(way)
    monkeypatch.setattr(solver, "FEW_GROUPS", seed % 2)
    if way == "lazy":
        monkeypatch.setattr(formulas, "EAGER_INSTANCES", 0)
        monkeypatch.setattr(formulas, "EAGER_INSTANCES_PER_ATOM", 0)
    kb, given, batched = draw(seed, soft=seed % 3 > 0)
    # Whole numbers make ties.
    logits = {n: [z, z.round(), z.sign(), 0 * z][seed % 4] for n, z in logits_for(seed).items()}
    reasoner = iltn.Reasoner(kb)
    together = reasoner.solve(logits, given)
    for sample in range(SAMPLES):
        own, evidence = of_sample(given, batched, sample), {n: z[sample] for n, z in logits.items()}
        valid, alone = kb.holds(**WORLDS, **own), reasoner.solve(evidence, own)
        expected = Status.SOLVED if valid.any() else Status.NO_SOLUTION
        assert together.status[sample] == alone.status == expected
        assert together.optimal[sample] == alone.optimal == valid.any()
        if valid.any():
            best = scores(kb, WORLDS, evidence, own)[valid].max()
            assert abs(scores(kb, alone.truths, evidence, own) - best) < 1e-4
            assert all(together.assignment[n][sample].equal(alone.assignment[n]) for n in logits)


SCALES = {
    "tiny": lambda z: z * 1e-30,
    "huge": lambda z: z * 1e300,
    "an offset": lambda z: 1 + z * 1e-12,
    "masks": lambda z: torch.where(torch.rand_like(z) < 0.5, -1e30, z),
    "two scales": lambda z: z * torch.where(torch.rand_like(z) < 0.5, 1e12, 1e-6),
    "every scale": lambda z: z * 10.0 ** torch.randint(-20, 20, z.shape).double(),
    "ties": torch.round,
}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("way", ["circuit", "search", "native"])
def test_optimal_is_exact_at_any_scale(way, scale, only):
    only(way)
    clauses = random_clauses(random.Random(1), 10, 16)
    models = [x for x in assignments(10, 2).tolist() if sum(x) == 5 and obeys(clauses, x)]
    kb = iltn.kb.clauses(clauses, 10) + iltn.kb.exactly(5, [range(10)], 10)
    logits = SCALES[scale](torch.randn(6, 10, dtype=torch.float64))
    solution = iltn.Reasoner(kb).solve(logits)
    assert solution.optimal.all()
    for row, answer in zip(logits.tolist(), solution.assignment.tolist(), strict=True):
        exact = list(map(Fraction, row))
        best = max(sum(itertools.compress(exact, model)) for model in models)
        assert sum(itertools.compress(exact, answer)) == best


@pytest.mark.parametrize("scale", SCALES)
def test_a_lone_sample_takes_the_relaxation_only_if_that_changes_no_answer(scale):
    """Transitivity has many rows for each atom, so HiGHS also gets them as they are broken."""
    logits = SCALES[scale](torch.randn(6, 7, 7, dtype=torch.float64))
    reasoner = iltn.Reasoner(iltn.parse(ORDER + "forall x where item(x): ~before(x, x)"))
    given = {"item": torch.ones(7, dtype=torch.bool)}
    places = torch.tensor(list(itertools.permutations(range(7))))
    orders = (places[:, :, None] < places[:, None]).flatten(1)
    together = reasoner.solve(logits, given)
    alone = [reasoner.solve(own, given) for own in logits]
    for own, one, answer in zip(logits, alone, together.assignment, strict=True):
        assert one.optimal
        assert one.assignment.equal(answer)
        totals = orders.double() @ own.flatten()
        assert own[answer].sum() >= totals.max() - 1e-14 * own.abs().sum()
    assert scale != "tiny" or any(one.way == Way.HIGHS for one in alone)


@pytest.mark.parametrize("scale", SCALES)
def test_viterbi_is_exact_at_any_scale(scale):
    logits = SCALES[scale](torch.randn(8, 5, 3, dtype=torch.float64))
    solution = iltn.Reasoner(iltn.kb.tagging(["O", "B-X", "I-X"])).solve(logits)
    paths = [p for p in assignments(5, 3).tolist() if (0, 2) not in itertools.pairwise([0, *p])]
    assert solution.optimal.all()
    for rows, answer in zip(logits.tolist(), solution.assignment.tolist(), strict=True):
        totals = [sum(Fraction(row[tag]) for row, tag in zip(rows, p, strict=True)) for p in paths]
        assert totals[paths.index(answer)] == max(totals)


def test_a_near_tie_that_highs_cannot_see_is_not_called_optimal(only):
    only("native")
    logits = torch.rand(20, 8, dtype=torch.float64) + 1
    logits[:, :2] = torch.tensor([math.pi, math.pi + 1e-15], dtype=torch.float64)
    logits[::2, :2] = logits[::2, :2].flip(1)
    kb = iltn.kb.exactly(1, [range(2)], 8) + iltn.kb.at_most(2, [range(2, 8)], 8)
    solution = iltn.Reasoner(kb).solve(logits)
    right = solution.assignment[:, 0] == (logits[:, 0] > logits[:, 1])
    assert (right | ~solution.optimal).all()
    assert (solution.gap < 1e-8).all()


@pytest.mark.parametrize(
    ("kb", "logits", "way"),
    [
        (iltn.kb.hierarchy([(0, 1)]), [math.inf, 0.0], Way.PROPAGATION),
        (iltn.kb.exclusions([range(3)]), [1.0, 2.0, 3.0], Way.SEARCH),
        (iltn.kb.exactly(10, [range(100)]), torch.linspace(-1, 1, 100), Way.CIRCUIT),
        (iltn.kb.tagging(["O", "B-X", "I-X"]), torch.eye(3).flip(0), Way.CIRCUIT),
        (iltn.parse(" <-> ".join(f"p({n})" for n in range(40))), torch.arange(40.0), Way.CIRCUIT),
        (iltn.kb.sudoku(9), torch.zeros(9, 9, 9), Way.SAT),
        (iltn.parse(PIGEONS), torch.zeros(13, 12), Way.HIGHS),
    ],
)
def test_the_solution_says_which_way_settled_it(kb, logits, way):
    solution = iltn.Reasoner(kb).solve(torch.as_tensor(logits))
    assert solution.way == way
    assert solution.optimal or solution.status == Status.NO_SOLUTION


def test_a_large_rule_stays_lazy_and_gives_the_best_order():
    logits = torch.randn(30, 30) + (torch.arange(30)[:, None] - torch.arange(30)) / 2
    reasoner = iltn.Reasoner(iltn.parse(ORDER))
    lazy = reasoner.solve(logits)
    assert lazy.optimal
    assert lazy.assignment.triu(1).equal(~lazy.assignment.T & torch.ones(30, 30).triu(1).bool())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(formulas, "EAGER_INSTANCES", 10**6)
        assert iltn.Reasoner(iltn.parse(ORDER)).solve(logits).assignment.equal(lazy.assignment)


@pytest.mark.parametrize("doubt", [0.0, -1.0])
def test_propagation_closes_a_batch_of_relations_too_large_to_ground(doubt):
    edges = torch.rand(6, 40, 40) < torch.linspace(0, 0.05, 6)[:, None, None]
    closure, logits = edges, torch.where(edges, math.inf, doubt)
    for _ in range(6):
        closure = closure | (closure.float() @ closure.float() > 0)
    logits[5, 0, 1], logits[5, 1, 2], logits[5, 0, 2] = math.inf, math.inf, -math.inf
    reasoner = iltn.Reasoner(iltn.parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)"))
    solution = reasoner.solve(logits)
    assert solution.status.tolist() == [Status.SOLVED] * 5 + [Status.NO_SOLUTION]
    assert solution.assignment[:5].equal(closure[:5])
    assert (solution.way[1:5] == Way.PROPAGATION).all()
    forced = [event for event in reasoner.explain(logits, sample=3).events if event.rule]
    assert len(forced) == (closure[3] & ~edges[3]).sum() > 0


def test_many_atoms_with_sparse_facts_are_not_compiled():
    pairs, logits = torch.randperm(20_000)[:4_000].view(-1, 2), torch.randn(20_000)
    reasoner = iltn.Reasoner(iltn.parse("forall x, y where e(x, y): p(x) -> p(y)"))
    solution = reasoner.solve(logits, {"e": iltn.Facts(pairs, (20_000, 20_000))})
    expected, clashes = logits > 0, pairs[(logits[pairs] * torch.tensor([1, -1]) > 0).all(1)]
    expected[clashes] = logits[clashes].sum(1, keepdim=True).expand(-1, 2) > 0
    assert solution.way == Way.HIGHS
    assert solution.optimal
    assert solution.assignment.equal(expected)


def test_a_plugin_with_no_decomposition_is_searched_to_the_end(only):
    class Odd(iltn.Factor):
        def satisfaction(self, beliefs):
            return (1 - (beliefs[..., 0] - beliefs[..., 1]).prod(-1)) / 2

        def decompose(self, atoms, into, instance):
            return False

    only("native")
    kb = iltn.KnowledgeBase({"odd": Odd(iltn.Signature("label", (6,)), [range(4), range(2, 6)])})
    logits, every = torch.randn(5, 6), assignments(6, 2).float()
    models = every[(every[:, :4].sum(1) % 2 == 1) & (every[:, 2:].sum(1) % 2 == 1)]
    solution = iltn.Reasoner(kb).solve(logits)
    assert solution.optimal.all()
    assert solution.assignment.equal(models[(logits @ models.T).argmax(1)] > 0)


@pytest.mark.parametrize("rounded", [False, True])
def test_padded_sequences_with_costs_get_what_they_would_alone(rounded):
    kb = iltn.parse("""
        predicate tag(_, one of 3)
        move [soft=cost(a, b)]: forall t, a, b where t + 1 < n: ~(tag(t, a) & tag(t + 1, b))
    """)
    logits, cost, lengths = torch.randn(7, 8, 3), torch.randn(3, 3), torch.arange(2, 9)
    logits, cost = (logits.round(), cost.round()) if rounded else (logits, cost)
    reasoner = iltn.Reasoner(kb)
    together = reasoner.solve(logits, {"cost": cost, "n": lengths})
    assert together.optimal.all()
    for row, n, answer in zip(logits, lengths, together.assignment, strict=True):
        assert reasoner.solve(row, {"cost": cost, "n": n}).assignment.equal(answer)
        best = row[0]
        for step in row[1:n]:
            best = (best[:, None] - cost).amax(0) + step
        score = row[range(n), answer[:n]].sum() - cost[answer[: n - 1], answer[1:n]].sum()
        assert abs(score - best.max()) < 1e-4
