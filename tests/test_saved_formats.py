"""What users save must keep opening. Add to these samples; never edit one without a migration.

Release 0.1 wrote everything in saved/0.1 after a short training run: each `state_dict`, each
`str(kb)`, and in outputs.json what it computed from them. Release 0.2.0 wrote saved/0.2.
"""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import iltn

SAVED = Path(__file__).parent / "saved" / "0.1"


def social(kb):
    """What a user's own code adds to the rules. Release 0.1 saved neither `Facts` nor numbers."""
    return kb.ground(
        Person=nn.Embedding(3, 4),
        near=iltn.MLP(arity=2, dim=4, hidden=[5]),
        knows=iltn.Facts([(0, 1), (1, 2)], shape=(3, 3)),
        host=2,
    )


class Sharpen(nn.Module):
    """Stands in for refinement, so that the halting head sees beliefs that no release changes."""

    def forward(self, logits, problem):
        return problem.normalise(2 * logits)


def restore(name, kb):
    reasoner = iltn.Reasoner(kb).eval()
    reasoner.load_state_dict(torch.load(SAVED / f"{name}.pt", weights_only=True), strict=True)
    return reasoner


def rules(name):
    return iltn.parse((SAVED / f"{name}.txt").read_text(encoding="utf-8"))


def outputs(name):
    return json.loads((SAVED / "outputs.json").read_text(encoding="utf-8"))[name]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected), rtol=1e-4, atol=1e-6)


def assert_same_truths(sat, expected):
    assert_close(sat.loss, expected["loss"])
    assert sat.axioms.keys() == expected["axioms"].keys()
    for name, truth in expected["axioms"].items():
        assert_close(sat.axioms[name], truth)


def test_networks_and_a_learned_weight_of_0_1_give_the_same_truths():
    kb, expected = restore("social", social(rules("social"))).kb, outputs("social")
    assert_same_truths(kb(mood=torch.tensor(expected["mood"])), expected)
    assert_close(kb.query("near(x, y)").values, expected["near"])


@pytest.fixture(params=["from its text", "from the plug-in"])
def sudoku(request):
    return restore("sudoku", rules("sudoku") if "text" in request.param else iltn.kb.sudoku(4))


def test_a_plug_in_of_0_1_gives_the_same_truths_and_answers(sudoku):
    expected = outputs("sudoku")
    logits = torch.tensor(expected["logits"])
    assert_same_truths(sudoku.kb(**{expected["predicate"]: logits.softmax(-1)}), expected)
    assert sudoku.solve(logits).assignment.tolist() == expected["answer"]


def test_the_step_size_and_temperature_of_0_1_are_restored(sudoku):
    expected = outputs("sudoku")
    assert_close(sudoku.refine.log_rate.exp(), expected["rate"])
    assert sudoku.commit.temperature == pytest.approx(expected["temperature"])


def test_the_halting_head_of_0_1_says_the_same_about_the_same_beliefs(sudoku):
    expected = outputs("sudoku")
    probe = iltn.Reasoner(sudoku.kb, refine=Sharpen(), commit=iltn.Commit(mix=0), halt=sudoku.halt)
    trace = probe.eval()(torch.tensor(expected["logits"]), steps=1)
    assert_close(trace.halt_logits, expected["halt_logits"])


def test_a_learned_stage_without_row_memory_computes_what_it_did():
    saved = torch.load(SAVED.parent / "0.2" / "learned_refine.pt")
    kb = iltn.kb.latin_square(3) + iltn.parse("~value(0, 0, 0) | value(1, 1, 1)")
    reasoner = iltn.Reasoner(kb, refine=iltn.LearnedRefine(width=2, patience=None)).eval()
    reasoner.refine.load_state_dict(saved["stage"])
    after = reasoner(saved["logits"], 4).logits[-1]
    torch.testing.assert_close(after, saved["after"], atol=1e-3, rtol=0)
