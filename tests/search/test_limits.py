"""`seconds`, `start`, the gap and Ctrl-C."""

import gc
import math
import random
import signal
import threading
import time

import pytest
import torch

import iltn
from iltn import Status, Way
from tests.oracles import random_clauses

ORDER = iltn.parse("""
    forall x, y where x < y: before(x, y) <-> ~before(y, x)
    forall x, y, z: before(x, y) & before(y, z) -> before(x, z)
""")
EDGES = [random.Random(n).sample(range(300), 2) for n in range(3000)]


def endless():
    """Problems that take minutes: for SAT, for HiGHS, and with lazy grounding."""
    hard = random_clauses(random.Random(0), 600, 2600, widths=(3,))
    return {
        "sat": (iltn.kb.clauses(hard, 600), torch.zeros(600)),
        "highs": (iltn.kb.exclusions(EDGES, 300), torch.rand(2, 300) + 1),
        "lazy": (ORDER, torch.randn(50, 50)),
    }


@pytest.mark.parametrize("name", ["sat", "highs", "lazy"])
def test_it_returns_at_the_deadline_with_what_it_has(name):
    (kb, logits), done = endless()[name], []
    began = time.perf_counter()
    solution = iltn.Reasoner(kb).solve(logits, seconds=4.0, progress=done.append)
    assert time.perf_counter() - began < 20  # Loose, for a busy machine.
    assert sum(done) == solution.solved.numel()
    assert not solution.optimal.any()
    assert (solution.status != Status.NO_SOLUTION).all()
    assert solution.gap.isfinite().equal(solution.solved)
    assert (solution.gap > 0).all()
    assert name != "highs" or solution.solved.all()


@pytest.mark.parametrize("name", ["sat", "highs"])
def test_ctrl_c_ends_it_and_its_solver(name):
    kb, logits = endless()[name]
    # Python drops an interrupt that lands in a finaliser, as of what earlier tests left behind.
    gc.collect()
    before, returned = set(threading.enumerate()), threading.Event()

    def press_while_the_solver_runs():
        while not returned.wait(0.5):
            if any(thread.name == "iltn solver" for thread in set(threading.enumerate()) - before):
                return signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_while_the_solver_runs).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            iltn.Reasoner(kb).solve(logits, seconds=100)
    finally:
        returned.set()
        signal.signal(signal.SIGINT, handler)
    for thread in set(threading.enumerate()) - before:
        thread.join(50)
        assert not thread.is_alive()


def test_with_no_time_at_all_a_valid_start_is_the_answer():
    logits, order = torch.randn(3, 40, 40), torch.ones(40, 40).triu(1).bool()
    start = torch.stack([order, order, torch.zeros_like(order)])
    logits[1, 0, 1] = -math.inf
    solution = iltn.Reasoner(ORDER).solve(logits, seconds=0, start=start)
    assert solution.status.tolist() == [Status.SOLVED, *[Status.OUT_OF_BUDGET] * 2]
    assert solution.assignment[0].equal(order)
    assert solution.way[0] == Way.START


@pytest.mark.parametrize("options", [{"budget": 5}, {"patience": 0}, {"search": False}, {}])
def test_the_result_is_no_worse_than_the_start_and_the_gap_reaches_the_best(options):
    reasoner, logits = iltn.Reasoner(iltn.kb.latin_square(5)), torch.randn(4, 5, 5, 5)
    best, start = reasoner.solve(logits), reasoner.solve(logits + 0.5 * torch.randn(4, 5, 5, 5))
    solution = reasoner.solve(logits, start=start.assignment, **options)
    low, score, high = ((logits * s.truths).sum((1, 2, 3)) for s in (start, solution, best))
    assert solution.solved.all()
    assert best.optimal.all()
    assert (low <= score).all()
    assert (score + solution.gap >= high - 1e-4).all()
    assert solution.optimal.equal(solution.gap == 0)


def test_a_start_may_hold_anything_at_padding():
    kb = iltn.parse("predicate tag(_, one of 2)\nforall t where t < n: tag(t, 1)")
    logits = torch.tensor([[1.0, 0.0], [math.nan, math.nan]])
    solution = iltn.Reasoner(kb).solve(logits, {"n": 1}, start=[1, -100], budget=0)
    assert solution.solved


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": -1}, "seconds cannot be negative"),
        ({"seconds": math.nan}, "NaN"),
        ({"start": torch.zeros(4, 3).long()}, r"must have shape \[..., 3, 3\]"),
        ({"start": torch.zeros(5, 3, 3).long()}, r"batch shape \[5\]"),
        ({"start": {"valeu": torch.zeros(3, 3)}}, "start must be a dictionary with"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        iltn.Reasoner(iltn.kb.latin_square(3)).solve(torch.zeros(2, 3, 3, 3), **options)
