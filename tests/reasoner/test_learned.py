import math
import random
import time

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import iltn
from examples.puzzles.generate import latin_squares, sudokus
from iltn.learn import fit_reasoner, stages
from iltn.reasoner import runs
from tests.oracles import blanked, clue_logits, random_sudokus
from tests.reasoner.stages import learned

WITH_FACTS = {
    "clauses": "forall x, y: f(x, y) & s(x) -> ~s(y)",
    "soft clauses": "rule [soft=1.5]: forall x, y: f(x, y) & s(x) -> s(y)",
    "counts": "forall x: at most 1 y where f(x, y): s(y)",
    "gates": "forall x: s(x) <-> exists y: f(x, y) & ~s(y)",
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("rules", WITH_FACTS)
def test_a_sample_gets_what_it_would_alone_whatever_the_facts_of_others(rules, training):
    reasoner = learned(iltn.parse(WITH_FACTS[rules]), patience=4).train(training)
    logits, facts = torch.randn(6, 5) + 1, (torch.rand(6, 5, 5) < 0.4).float()
    together = reasoner(logits, 11, {"f": facts})
    for sample in range(6):
        alone = reasoner(logits[sample], 11, {"f": facts[sample]})
        assert_close(together.logits[:, sample], alone.logits, atol=1e-4, rtol=1e-4)
        assert together.steps[sample] == alone.steps


def test_a_long_run_in_waves_equals_one_in_one_piece(monkeypatch):
    reasoner = learned(iltn.kb.sudoku(4), patience=8).double().eval()
    logits = torch.randn(40, 4, 4, 4, dtype=torch.float64)
    whole = reasoner({"value": logits}, steps=70)
    monkeypatch.setattr(runs, "_WAVE_CPU", 1000)
    waves = reasoner({"value": logits}, steps=70)
    assert_close(waves.logits["value"][-1], whole.logits["value"][-1])
    assert waves.steps.equal(whole.steps)


def test_renumbering_the_atoms_renumbers_the_beliefs():
    clauses, order = [[1, -2, 3], [-1, 4], [2, -4, 5], [-3, -5]], [3, 0, 4, 2, 1]
    renamed = [[int(math.copysign(order.index(abs(n) - 1) + 1, n)) for n in c] for c in clauses]
    logits = torch.randn(3, 5)
    one = learned(iltn.kb.clauses(clauses))(logits, steps=5).logits
    other = learned(iltn.kb.clauses(renamed[::-1]))(logits[:, order], steps=5).logits
    assert_close(one[..., order], other, atol=1e-4, rtol=1e-4)


def test_hard_clues_survive_any_weights_and_restarts():
    clues = clue_logits(blanked(random_sudokus(8, 4), 0.2), 4)
    clues[0] = 0
    clues[0, 0, :2, 1:] = -math.inf  # Two clues that contradict each other.
    reasoner = learned(iltn.kb.sudoku(4), patience=5).eval()
    reasoner.refine.push.weight.data *= 1000
    trace = reasoner(clues, steps=30)
    assert not trace.logits.isnan().any()
    assert (trace.logits[:, clues.isinf()] == -math.inf).all()
    assert trace.steps[0] == 30
    labels = learned(iltn.kb.clauses([[1, 2], [-1, -2, 3]]))
    last = labels(torch.tensor([math.inf, 0.0, -math.inf])).logits[-1]
    assert last.tolist() == [math.inf, -math.inf, -math.inf]


def test_restarts_break_a_symmetry_and_a_sample_halts_just_when_it_is_valid():
    def run(patience):
        stage = iltn.LearnedRefine(patience=patience)
        reasoner = iltn.Reasoner(iltn.kb.latin_square(4), refine=stage).eval()
        trace = reasoner(torch.zeros(4, 4, 4), steps=200)
        return trace, reasoner.decode(trace.logits)[1]

    assert not run(None)[1].any()
    (trace, valid), (again, _) = run(16), run(16)
    assert 16 < trace.steps == (~valid).sum() + 1 < 200
    assert trace.logits.equal(again.logits)


@pytest.mark.parametrize(("log_odds", "steps"), [(2.0, 5), (6.0, 1)])
def test_a_single_attempt_halts_only_when_the_head_is_nearly_sure(log_odds, steps):
    reasoner = iltn.Reasoner(iltn.kb.latin_square(3), refine=iltn.LearnedRefine(patience=None))
    nn.init.constant_(reasoner.halt.head[-1].bias, log_odds)
    assert reasoner.eval()(torch.zeros(3, 3, 3), steps=5).steps == steps


def test_soft_rules_are_not_cut_short_by_a_valid_answer():
    kb = iltn.parse("wish [soft=4]: forall x: s(x)")
    trace = iltn.Reasoner(kb, refine=iltn.LearnedRefine(patience=4)).eval()(-torch.ones(2), 20)
    assert (trace.logits[0] <= 0).all()
    assert (trace.logits[-1] > 0).all()
    assert (trace.logits.diff(dim=0) >= 0).all()  # It was never restarted.


def test_the_verdict_of_the_loop_is_that_of_the_knowledge_base():
    cages = iltn.kb.pack_cages(2, [[("+", 1, [(0, 0)])]])[0]
    cases = [(iltn.kb.kenken(2), torch.randn(200, 2, 2, 2), {"cages": cages})]
    facts = {"f": (torch.rand(200, 3, 3) < 0.4).float()}
    hard = [text for text in WITH_FACTS.values() if "soft" not in text]
    cases += [(iltn.parse(text), torch.randn(200, 3), facts) for text in hard]
    for kb, logits, given in cases:
        reasoner = iltn.Reasoner(kb)
        verdict = reasoner.ground(logits, given).obeyed_by(logits.flatten(1).T)
        assert verdict.equal(reasoner.decode(logits, given)[1])
        assert 0 < verdict.sum() < 200


def test_the_stage_trains_end_to_end_with_a_reader():
    codes, reader = torch.randn(4, 8), nn.Linear(8, 4)
    reasoner = iltn.Reasoner(iltn.kb.sudoku(4), refine=iltn.LearnedRefine())
    optimiser = torch.optim.Adam([*reader.parameters(), *reasoner.parameters()], 0.03)
    for _ in range(60):
        grids = random_sudokus(8, 4)
        shown = torch.rand(grids.shape) < 0.5
        trace = reasoner(reader(codes[grids]) * shown[..., None], steps=3)
        optimiser.zero_grad()
        iltn.trace_loss(trace, grids).backward()
        optimiser.step()
    assert reader(codes).argmax(1).tolist() == [0, 1, 2, 3]
    assert reasoner.refine.rows["choice"].answer.weight.any()


@pytest.fixture(scope="module")
def squares():
    puzzles, answers = latin_squares(140, 6, 0, random.Random(0))
    return clue_logits(puzzles, 6), answers


def fresh(size=6):
    torch.manual_seed(0)
    return iltn.Reasoner(iltn.kb.latin_square(size), refine=iltn.LearnedRefine()).eval()


def test_fitting_improves_the_loop_on_unseen_puzzles():
    puzzles, answers = sudokus(80, 0, random.Random(0))
    logits = clue_logits(puzzles, 9)
    reasoner = iltn.Reasoner(iltn.kb.sudoku(9), refine=iltn.LearnedRefine()).eval()

    def loss():
        return iltn.trace_loss(reasoner(logits[50:], steps=24), answers[50:])

    before = loss()
    fit = fit_reasoner(
        reasoner, logits[:50], answers[:50], updates=50, batch_size=8, progress=False
    )
    assert loss() < 0.8 * before
    assert (fit.updates, fit.propagated, reasoner.refine.training) == (50, True, False)
    deduced = reasoner.solve(logits[:50], guess=False).solved.float().mean().item()
    assert fit.teaching == pytest.approx(1 - deduced, abs=0.15)


def test_a_number_of_updates_repeats_exactly_and_seconds_are_kept(squares):
    one, other = fresh(), fresh()
    for reasoner in (one, other):
        with torch.no_grad():
            fit_reasoner(reasoner, *squares, updates=3, progress=False)
    assert_close(one.state_dict(), other.state_dict(), atol=0, rtol=0)
    assert not one.halt.head[0].weight.equal(fresh().halt.head[0].weight)
    began = time.perf_counter()
    fit_reasoner(one, *squares, seconds=0.3, progress=False)
    assert time.perf_counter() - began < 20  # Far less than the default, on the busiest machine.


def test_propagation_is_withheld_if_it_leaves_nothing_to_learn(squares):
    answers = squares[1][:20]
    easy = clue_logits(answers.masked_fill(torch.eye(6).bool(), -1), 6)
    assert not fit_reasoner(fresh(), easy, answers, updates=2).propagated
    with pytest.raises(ValueError, match="nothing to learn"):
        fit_reasoner(fresh(), clue_logits(answers, 6), answers)


@pytest.mark.parametrize(("length", "decided"), [(2, 1), (20, 2)])
def test_easy_examples_keep_one_pass_of_propagation_unless_it_finishes_them(length, decided):
    chain = iltn.kb.clauses([[-link, link + 1] for link in range(1, length)])
    logits = torch.full((4, length), -1.0).index_fill(1, torch.tensor([0]), math.inf)
    seen = []

    class Watching(iltn.Refine):
        def forward(self, logits, problem):
            if not problem.memory:
                seen.extend(logits.isinf().sum(0).tolist())
            return super().forward(logits, problem)

    fit_reasoner(iltn.Reasoner(chain, refine=Watching()), logits, torch.ones(4, length), updates=1)
    assert set(seen) == {decided}


@pytest.mark.parametrize("stage", [iltn.LearnedRefine, iltn.Refine])
@pytest.mark.parametrize("rules", WITH_FACTS)
def test_fitting_takes_facts_for_each_example(rules, stage):
    reasoner = iltn.Reasoner(iltn.parse(WITH_FACTS[rules]), refine=stage())
    before = [parameter.clone() for parameter in reasoner.refine.parameters()]
    logits = (torch.randn(2, 10, 5) + 1).requires_grad_()
    given = {"f": (torch.rand(2, 10, 5, 5) < 0.4).float()}
    answers = reasoner.solve(logits, given).assignment
    fit_reasoner(reasoner, {"s": logits}, {"s": answers}, given, updates=2, batch_size=4)
    assert not all(map(torch.equal, before, reasoner.refine.parameters()))
    assert logits.grad is None


def test_blank_examples_get_hints_that_agree_with_their_answers():
    kb = iltn.kb.latin_square(5) + iltn.parse("forall x: flag(x) | ~flag(0)")
    logits = {"value": torch.zeros(30, 5, 5, 5), "flag": torch.zeros(30, 20)}
    noise = {name: torch.randn(own.shape) for name, own in logits.items()}
    answers = iltn.Reasoner(kb).solve(noise).assignment
    answers["flag"] = answers["flag"].long().index_fill(1, torch.tensor([7]), -100)
    seen = []

    class Watching(iltn.Refine):
        def forward(self, logits, problem):
            if not problem.memory:
                seen.append(problem.atoms.unpack(logits.detach()))
            return super().forward(logits, problem)

    # With one example, whatever is decided at the first step can be compared with its answer.
    first = [{name: own[:1] for name, own in one.items()} for one in (logits, answers)]
    fit_reasoner(iltn.Reasoner(kb, refine=Watching()), *first, updates=12, horizon=8)
    values, flags = (torch.cat([one[name] for one in seen]) for name in logits)
    assert values.isinf().any()
    assert flags.isinf().any()
    right = answers["value"][0].expand(len(values), 5, 5)[..., None]
    assert values.gather(-1, right).isfinite().all()
    known = flags.isinf() & (answers["flag"][0] >= 0)
    assert ((flags > 0) == (answers["flag"][0] == 1))[known].all()


def test_blank_examples_take_every_kind_of_target_and_name_bad_ones():
    kb = iltn.kb.latin_square(4) + iltn.parse("on -> value(0, 0, 0)")
    logits = {"value": torch.zeros(9, 4, 4, 4), "on": torch.zeros(9)}
    grids = iltn.Reasoner(iltn.kb.latin_square(4)).solve(torch.randn(9, 4, 4, 4)).assignment
    reasoner = iltn.Reasoner(kb, refine=iltn.LearnedRefine())
    fit_reasoner(reasoner, logits, {"value": torch.eye(4)[grids], "on": torch.rand(9)}, updates=2)
    assert all(parameter.isfinite().all() for parameter in reasoner.parameters())
    for answers, message in [({"digit": grids}, "for digit"), ({"value": grids + 1}, "0 to 3")]:
        with pytest.raises(ValueError, match=message):
            fit_reasoner(reasoner, logits, answers, updates=1)


def test_the_clause_loss_is_that_of_independent_atoms():
    reasoner = iltn.Reasoner(iltn.parse("s(0) | ~s(1)\nforall x: f(x) -> s(x)"))
    logits, facts = torch.tensor([[0.3, -1.0], [2.0, 0.5]]), torch.eye(2)
    problem, (a, b) = reasoner.ground(logits, {"f": facts}), logits.sigmoid().T
    fails = torch.stack([(1 - a) * b, facts[:, 0] * (1 - a), facts[:, 1] * (1 - b)])
    assert_close(stages._clause_loss([logits.T] * 3, problem), -(1.01 - fails).log().sum() / 4)


def test_bad_examples_are_named(squares):
    logits, answers = squares
    for arguments, options, message in [
        ((logits, answers[:5]), {}, r"examples come as \[140\]"),
        ((logits, answers + 1), {}, "from 0 to 5"),
        ((logits, {"digit": answers}), {}, "target for digit"),
        ((logits[:0], answers[:0]), {}, "no examples"),
        ((logits * math.nan, answers), {}, "NaN"),
        (squares, {"seconds": 0}, "seconds must be positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_reasoner(fresh(), *arguments, **options)
