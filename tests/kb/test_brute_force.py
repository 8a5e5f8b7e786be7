"""Each plug-in as a check, a loss and a reasoner constraint, against every assignment."""

import math
from typing import NamedTuple

import pytest
import torch
from torch.nn.functional import one_hot

import iltn
from iltn import kb as plugins
from tests.oracles import assignments, cage_holds, obeys


class Case(NamedTuple):
    kb: object
    predicate: str
    shape: tuple
    valid: object
    one_of: bool = True
    given: dict = {}  # noqa: RUF012
    exact: bool = False  # one ground constraint, whose truth is the exact probability


class Differ(iltn.Factor):
    def satisfaction(self, beliefs):
        # Deliberately not a sum of products, whose plain derivative would mislead.
        return 1 - (beliefs[..., 0, :] * beliefs[..., 1, :]).sum(-1)


class Parity(iltn.Factor):
    def satisfaction(self, beliefs):
        return (1 - (beliefs[..., 0] - beliefs[..., 1]).prod(-1)) / 2


def labels(kb, count, valid, **options):
    return Case(kb, "label", (count,), valid, one_of=False, **options)


def caged(*cages):
    def valid(x):
        return all(
            cage_holds(op, goal, [x[r * 3 + c] + 1 for r, c in cells]) for op, goal, cells in cages
        )

    given = {"cages": plugins.pack_cages(3, [cages])[0]}
    return Case(plugins.cages(3), "value", (3, 3, 3), valid, given=given)


CLAUSES = [[1, -2], [2, 3, -4], [-1, -3], [5], [1, 2, 3, 4, -5, 6], [2, 2], [3, -3]]
TUPLES = [(0, 1, 2), (0, 2, 2), (2, 1, 0), (1, 1, 1), (0, 1, 2)]
CASES = {
    "all_different": Case(
        plugins.all_different([[0, 1, 2], [2, 3]], 3),
        "value",
        (4, 3),
        lambda x: len(set(x[:3])) == 3 and x[2] != x[3],
    ),
    "exactly": labels(plugins.exactly(2, [range(6)]), 6, lambda x: sum(x) == 2, exact=True),
    "exactly_one": labels(plugins.exactly(1, [range(5)]), 5, lambda x: sum(x) == 1, exact=True),
    "exactly_none": labels(
        plugins.exactly(0, [[0, 2]]), 3, lambda x: not x[0] and not x[2], exact=True
    ),
    "at_most": labels(plugins.at_most(2, [range(6)]), 6, lambda x: sum(x) <= 2, exact=True),
    "at_most_one": labels(plugins.at_most(1, [range(5)]), 5, lambda x: sum(x) <= 1, exact=True),
    "at_least": labels(plugins.at_least(4, [range(6)]), 6, lambda x: sum(x) >= 4, exact=True),
    "at_least_too_many": labels(plugins.at_least(7, [range(3)]), 3, lambda x: False, exact=True),
    "ragged": labels(
        plugins.exactly(2, [[0, 1, 2], range(1, 8), [6, 7]]),
        8,
        lambda x: sum(x[:3]) == sum(x[1:]) == sum(x[6:]) == 2,
    ),
    "clause": labels(
        plugins.clauses([[1, -2, 3]]), 3, lambda x: obeys([[1, -2, 3]], x), exact=True
    ),
    "clauses": labels(plugins.clauses(CLAUSES), 6, lambda x: obeys(CLAUSES, x)),
    "empty_clause": labels(plugins.clauses([[1, 2], []]), 2, lambda x: False),
    "no_clauses": labels(plugins.clauses([], 2), 2, lambda x: True),
    "dag": labels(
        plugins.hierarchy([(1, 0), (2, 0), (3, 1), (3, 2)]) + plugins.exclusions([[1, 4, 5]]),
        6,
        lambda x: x[3] <= min(x[1], x[2]) and max(x[1], x[2]) <= x[0] and x[1] + x[4] + x[5] <= 1,
    ),
    "with_text": labels(
        plugins.at_most(2, [range(4)])
        + iltn.parse("label(0) | label(4)\nexists i: i > 1 & label(i)"),
        5,
        lambda x: sum(x[:4]) <= 2 and (x[0] or x[4]) and any(x[2:]),
    ),
    "table": Case(
        plugins.table([[0, 1, 2]], TUPLES, 3),
        "value",
        (3, 3),
        lambda x: tuple(x) in TUPLES,
        exact=True,
    ),
    "tables": Case(
        plugins.table([[0, 1, 2], [3, 2, 1]], TUPLES, 3),
        "value",
        (4, 3),
        lambda x: tuple(x[:3]) in TUPLES and tuple(x[:0:-1]) in TUPLES,
    ),
    "empty_table": Case(
        plugins.table([[0, 1]], [], 2), "value", (2, 2), lambda x: False, exact=True
    ),
    "sum": Case(
        plugins.linear_equation([(1, [0, 1]), (1, [2, 3])], 19, base=4),
        "digit",
        (4, 4),
        lambda x: 4 * x[0] + x[1] + 4 * x[2] + x[3] == 19,
        exact=True,
    ),
    "signed_sum": Case(
        plugins.linear_equation([(2, [0]), (-3, [1, 2, 3])], "total", base=3),
        "digit",
        (4, 3),
        lambda x: 2 * x[0] - 3 * (9 * x[1] + 3 * x[2] + x[3]) == -29,
        given={"total": torch.tensor(-29)},
        exact=True,
    ),
    "repeated_digits": Case(
        plugins.linear_equation([(1, [0, 1]), (1, [1, 0]), (-1, [2, 2])], base=4),
        "digit",
        (3, 4),
        lambda x: x[0] + x[1] == x[2],
    ),
    "cages": caged(
        ("+", 6, [(0, 0), (0, 1), (1, 0)]), ("/", 2, [(2, 2), (2, 1)]), ("=", 3, [(1, 1)])
    ),
    "other_cages": caged(("*", 12, [(0, 0), (0, 1), (1, 0), (2, 0)]), ("-", 1, [(0, 2), (1, 2)])),
    "impossible_cage": caged(("*", 5, [(0, 0), (0, 1)]), ("+", 4, [(1, 0), (1, 1), (1, 2)])),
    "user_factor": Case(
        iltn.KnowledgeBase(
            {"differ": Differ(iltn.Signature("value", (3, 3), one_of=True), [[0, 2]])}
        ),
        "value",
        (3, 3),
        lambda x: x[0] != x[2],
        exact=True,
    ),
    "user_labels": labels(
        iltn.KnowledgeBase({"odd": Parity(iltn.Signature("label", (4,)), [[0, 1, 3]])}),
        4,
        lambda x: (x[0] + x[1] + x[3]) % 2 == 1,
        exact=True,
    ),
}
EXACT = [name for name, case in CASES.items() if case.exact]


def worlds(case):
    """Every assignment as truths, and whether it is valid."""
    if case.one_of:
        every = assignments(math.prod(case.shape[:-1]), case.shape[-1])
        truths = one_hot(every, case.shape[-1]).view(-1, *case.shape)
    else:
        truths = every = assignments(case.shape[0], 2)
    return truths.double(), torch.tensor([bool(case.valid(x)) for x in every.tolist()])


def log_likelihoods(case, logits, truths):
    """[samples, worlds]"""
    if case.one_of:
        return logits.log_softmax(-1).flatten(1) @ truths.flatten(1).T
    return logits @ truths.T + torch.nn.functional.logsigmoid(-logits).sum(1, keepdim=True)


@pytest.mark.parametrize("name", CASES)
def test_check_and_crisp_loss_agree_with_the_definition(name):
    case = CASES[name]
    truths, valid = worlds(case)
    groundings = {case.predicate: truths, **case.given}
    assert torch.equal(case.kb.holds(**groundings), valid)
    for semantics in ("product", "lukasiewicz", "godel", "log"):
        assert torch.equal(
            case.kb.with_semantics(semantics, math.inf)(**groundings).loss == 0, valid
        )


@pytest.mark.parametrize("semantics", ["product", "log"])
@pytest.mark.parametrize("name", EXACT)
def test_truth_is_the_probability_in_value_and_gradient(name, semantics):
    case = CASES[name]
    truths, valid = worlds(case)
    logits = torch.randn(3, *case.shape, dtype=torch.float64, requires_grad=True)
    expected = (log_likelihoods(case, logits, truths).exp() * valid).sum(1)
    found = case.kb.with_semantics(semantics)(
        **{case.predicate: iltn.Logits(logits)}, **case.given
    ).value
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), logits)[0] for x in (found, expected))
    )


@pytest.mark.parametrize("name", CASES)
def test_solve_finds_the_most_probable_valid_assignment(name):
    case = CASES[name]
    truths, valid = worlds(case)
    logits = 2 * torch.randn(24, *case.shape, dtype=torch.float64)
    solution = iltn.Reasoner(case.kb).solve(logits, case.given)
    if not valid.any():
        assert (solution.status == iltn.Status.NO_SOLUTION).all()
        return
    best = log_likelihoods(case, logits, truths).masked_fill(~valid, -math.inf).argmax(1)
    assert solution.optimal.all()
    assert torch.equal(
        solution.assignment, truths[best].argmax(-1) if case.one_of else truths[best] > 0
    )


@pytest.mark.parametrize("name", CASES)
def test_hard_clues_remove_no_value_of_a_valid_assignment(name):
    case = CASES[name]
    truths, valid = worlds(case)
    barred = torch.rand(40, *case.shape) < 0.25
    fits = (barred.flatten(1).double() @ truths.flatten(1).T == 0) & valid
    logits = torch.zeros(barred.shape).masked_fill(barred, -math.inf)
    reasoner = iltn.Reasoner(case.kb)
    status = reasoner.solve(logits, case.given).status
    assert torch.equal(
        status, torch.where(fits.any(1), iltn.Status.SOLVED, iltn.Status.NO_SOLUTION)
    )
    final = reasoner(logits, 4, case.given).logits[-1].flatten(1)
    assert not final.isnan().any()
    assert (final[fits.double() @ truths.flatten(1) > 0] > -math.inf).all()
    assert (final[fits.double() @ (1 - truths.flatten(1)) > 0] < math.inf).all()
    assert (final[barred.flatten(1)] == -math.inf).all()


@pytest.mark.parametrize("name", [name for name in EXACT if worlds(CASES[name])[1].any()])
def test_one_full_step_gives_the_posterior_of_a_single_constraint(name):
    case = CASES[name]
    truths, valid = worlds(case)
    logits = 0.5 * torch.randn(8, *case.shape, dtype=torch.float64)
    posterior = log_likelihoods(case, logits, truths).masked_fill(~valid, -math.inf).softmax(1)
    after = iltn.Reasoner(case.kb, refine=iltn.Refine(rate=1.0)).step(logits, case.given)
    beliefs = after.exp() if case.one_of else after.sigmoid()
    # Messages are floored at a hundredth, so they are nearly exact.
    torch.testing.assert_close(beliefs.flatten(1), posterior @ truths.flatten(1), atol=0.03, rtol=0)
