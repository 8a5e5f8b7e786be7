"""Branch and bound alone, with a stub in place of the reasoner's guide."""

import math
import random

import pytest
import torch

import iltn
from iltn.ground.grounder import Grounder, Options
from iltn.search import tree
from iltn.search.branching import Brancher
from iltn.search.effort import Effort
from iltn.search.solution import Outcomes
from tests.oracles import assignments, obeys, random_clauses

CLAUSES = random_clauses(random.Random(0), 10, 25)
MODELS = torch.tensor([x for x in assignments(10, 2).tolist() if obeys(CLAUSES, x)]).float()
GUIDES = {
    "idle": lambda logits, lanes: logits,
    "contrary": lambda logits, lanes: -logits,
    "broken": lambda logits, lanes: logits * math.nan,
}


def searched(logits, guide=GUIDES["idle"], outcomes=None, **limits):
    grounder = Grounder(iltn.kb.clauses(CLAUSES, 10))
    batch = grounder.batch(logits)
    grounded = grounder.ground(batch.atoms, batch.given, batch.logits(), Options(crisp=True))
    outcomes = outcomes or Outcomes.blank(len(logits), 10)
    brancher = Brancher(grounded, batch.logits(), guide, 0)
    tree.Search(brancher, Effort.of(**limits), outcomes, tree.Limits()).run()
    return outcomes, torch.from_numpy(outcomes.signs > 0).float()


@pytest.mark.parametrize("guide", GUIDES)
@pytest.mark.parametrize("room", [2, 1000])
def test_no_guide_and_no_lack_of_room_can_make_it_wrong(guide, room, monkeypatch):
    monkeypatch.setattr(tree, "BEST_FIRST_STEPS", room)
    logits = torch.randn(20, 10)
    outcomes, answers = searched(logits, GUIDES[guide])
    assert outcomes.settled.all()
    assert answers.equal(MODELS[(logits @ MODELS.T).argmax(1)])


def test_it_refutes_just_the_clues_that_no_model_has():
    barred = torch.rand(40, 10) < 0.3
    outcomes, _ = searched(torch.zeros(40, 10).masked_fill(barred, -math.inf))
    assert outcomes.settled.all()
    assert outcomes.found.tolist() == (barred.float() @ MODELS.T == 0).any(1).tolist()
    assert 0 < outcomes.found.sum() < 40


def test_an_unfinished_search_bounds_the_best_and_can_be_taken_up_again():
    logits = torch.randn(60, 10)
    best = (logits @ MODELS.T).amax(1)
    outcomes, answers = searched(logits, budget=8)
    assert (outcomes.found & ~outcomes.settled).any()
    assert ((logits * answers).sum(1) + torch.from_numpy(outcomes.gap) >= best - 1e-5).all()
    _, answers = searched(logits, outcomes=outcomes)
    torch.testing.assert_close((logits * answers).sum(1), best)
