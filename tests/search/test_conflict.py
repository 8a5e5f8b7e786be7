import math
import random

import pytest
import torch
from pysat.solvers import Cadical153

import iltn
from tests.ground.random_rules import draw, logits_for, of_sample, worlds
from tests.oracles import random_clauses

WORLDS = worlds()


@pytest.mark.parametrize("seed", range(4000, 4040))
def test_the_rules_cannot_hold_with_the_clues_and_each_is_needed(seed):
    kb, given, batched = draw(seed)
    logits = {n: torch.where(z.abs() > 2, z * math.inf, z) for n, z in logits_for(seed).items()}
    logits["c"] = logits["c"].clamp(max=0)
    holds = kb.check(**WORLDS, **of_sample(given, batched, 1)).rules
    conflict = iltn.Reasoner(kb).conflict(logits, given, sample=1)

    def possible(rules, clues):
        valid = torch.ones(len(WORLDS["s"]), dtype=torch.bool)
        for rule in rules:
            valid &= holds[rule].holds
        for clue in clues:
            name, _, places = clue.lstrip("~").rstrip(")").partition("(")
            atom = WORLDS[name][:, *[int(place) for place in places.split(",") if place]]
            valid &= atom != clue.startswith("~")
        return valid.any()

    assert bool(conflict) == (iltn.Reasoner(kb).solve(logits, given).status[1] == 1)
    assert possible(conflict.rules, conflict.clues) != bool(conflict)
    for part in (*conflict.rules, *conflict.clues):
        assert possible(set(conflict.rules) - {part}, set(conflict.clues) - {part})


def test_each_instance_of_a_plugin_is_needed():
    kb = iltn.kb.clauses(random_clauses(random.Random(0), 12, 90, widths=(2, 3, 3)), 12)
    conflict, rule = iltn.Reasoner(kb).conflict(torch.zeros(12)), kb.rules["clauses"]
    core = [rule.groups[rule.order[one["number"]]] for one in conflict.instances["clauses"]]
    assert not Cadical153(bootstrap_with=core).solve()
    assert all(
        Cadical153(bootstrap_with=core[:n] + core[n + 1 :]).solve() for n in range(len(core))
    )


def test_it_prints_rules_instances_and_clues_by_name():
    kb = iltn.parse("""
        domain Animal = {tweety, rex}
        predicate bird(Animal)
        predicate flies(Animal)
        flight: forall x in Animal: bird(x) -> flies(x)
        wings: forall x in Animal: flies(x) -> winged(x)
        song [soft=1]: forall x in Animal: ~bird(x)
    """)
    logits = {"bird": torch.tensor([math.inf, 2.0]), "flies": torch.full((2,), -math.inf)}
    reasoner, winged = iltn.Reasoner(kb), {"winged": torch.zeros(2)}
    assert str(reasoner.conflict(logits | winged)).splitlines() == [
        "These cannot hold together:",
        "  flight at (x=tweety)",
        "  the clues bird(tweety), ~flies(tweety)",
    ]
    assert not reasoner.conflict(logits | winged | {"flies": torch.zeros(2)})


def test_a_cycle_is_found_among_rules_too_large_to_ground():
    kb = iltn.parse("""
        transitive: forall x, y, z: before(x, y) & before(y, z) -> before(x, z)
        strict: forall x: ~before(x, x)
    """)
    logits = torch.zeros(40, 40)
    logits[[1, 2, 3, 7], [2, 3, 1, 8]] = math.inf
    conflict = iltn.Reasoner(kb).conflict(logits)
    assert conflict.rules == ("transitive", "strict")
    assert conflict.clues == ("before(1, 2)", "before(2, 3)", "before(3, 1)")


def test_no_time_is_not_mistaken_for_no_conflict():
    with pytest.raises(TimeoutError):
        iltn.Reasoner(iltn.kb.clauses([[1], [-1]])).conflict(torch.zeros(1), seconds=0)
