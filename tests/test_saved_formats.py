"""What users save must keep opening. Add to these samples; never edit one without a migration."""

import pytest
import torch

import iltn

TEXT = """
using semantics=product, p=2
domain Person = {ann, bob}
predicate mood(Person, one of 2)
mutual [learned weight=2]: forall x, y in Person: near(x, y) -> near(y, x)
apart [weight=0.5]: exactly 1 of {mood(0, 0), mood(1, 0)}
"""
STATE = {
    "kb.groundings.Person.source.weight": (2, 64),
    "kb.groundings.near.source.first.weight": (64, 128),
    "kb.groundings.near.source.first.bias": (64,),
    "kb.groundings.near.source.rest.0.weight": (1, 64),
    "kb.groundings.near.source.rest.0.bias": (1,),
    "kb.learned_weights.0.log_weight": (),
    "refine.log_rate": (),
    "commit._temperature": (),
    "halt.head.0.weight": (32, 4),
    "halt.head.0.bias": (32,),
    "halt.head.2.weight": (1, 32),
    "halt.head.2.bias": (1,),
}


def test_rule_text_and_state_of_version_0_1_open_with_their_meaning():
    kb = iltn.parse(TEXT).ground(Person=torch.nn.Embedding(2, 64), near=iltn.MLP(arity=2))
    reasoner = iltn.Reasoner(kb)
    state = {name: torch.zeros(shape) for name, shape in STATE.items()}
    reasoner.load_state_dict(state | {"commit._temperature": torch.tensor(0.25)}, strict=True)
    assert reasoner.commit.temperature == 0.25
    # With zero weights `near` is one half everywhere, and the learned weight is 1.
    sat = kb(mood=torch.full((2, 2), 0.5))
    assert sat.loss.item() == pytest.approx(((0.25**2 + 0.5 * 0.5**2) / 1.5) ** 0.5)
