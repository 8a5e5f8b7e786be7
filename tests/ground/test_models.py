"""The ground program of random rules, against the knowledge base's own exact check."""

import numpy as np
import pytest
import torch

import iltn
from iltn.ground.grounder import Grounder, Options
from tests.ground.random_rules import SAMPLES, draw, logits_for, of_sample, worlds

WORLDS = worlds()


def models_and_costs(grounded, sample):
    """For each world, whether the hard rows hold and what the soft ones cost, by plain counting."""
    program = grounded.program
    own = program.atoms.pack(WORLDS).numpy()
    state = np.zeros((program.size, own.shape[1]), dtype=bool)
    state[: len(own)] = own
    state[len(own) : len(own) + program.given] = grounded.truths[:, [sample]].numpy() > 0.5
    valid, cost = np.ones(own.shape[1], dtype=bool), np.zeros(own.shape[1])
    for table in program.tables:
        count = (state[table.literals >> 1] ^ (table.literals & 1 == 1)[..., None]).sum(1)
        most = np.inf if table.at_most is None else table.at_most
        holds = (count >= table.at_least) & (count <= most)
        if table.output is not None:
            state[table.output : table.output + len(table)] = holds
        elif table.cost is None:
            valid &= holds.all(0)
        else:
            cost += grounded.costs[:, sample].numpy()[table.cost] @ ~holds
    return torch.from_numpy(valid), torch.from_numpy(cost).float()


@pytest.mark.parametrize("seed", range(90))
def test_its_models_are_the_worlds_in_which_the_rules_hold(seed):
    kb, given, batched = draw(seed, soft=seed % 3 == 0)
    grounder = Grounder(kb)
    batch = grounder.batch(logits_for(seed), given)
    options = Options(crisp=True, general=seed % 4 == 0)
    grounded = grounder.ground(batch.atoms, batch.given, batch.logits(), options)
    for sample in range(SAMPLES):
        valid, cost = models_and_costs(grounded, sample)
        own = of_sample(given, batched, sample)
        assert valid.equal(kb.holds(**WORLDS, **own)), f"{kb}\n{grounded.program}"
        if kb.costs:
            torch.testing.assert_close(cost, kb.check(**WORLDS, **own).cost.float())


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_solve_finds_the_best_world_as_it_would_alone(seed):
    kb, given, batched = draw(seed, soft=seed % 2 == 0)
    reasoner, logits = iltn.Reasoner(kb), logits_for(seed)
    logits = {name: table * (seed % 5 > 0) for name, table in logits.items()}
    together = reasoner.solve(logits, given)
    for sample in range(SAMPLES):
        own, evidence = of_sample(given, batched, sample), {n: z[sample] for n, z in logits.items()}

        def score(truths, own=own, evidence=evidence):
            total = sum((truths[n] * z).reshape(-1, z.numel()).sum(1) for n, z in evidence.items())
            return total - kb.check(**truths, **own).cost if kb.costs else total

        valid, alone = kb.holds(**WORLDS, **own), reasoner.solve(evidence, own)
        expected = iltn.Status.SOLVED if valid.any() else iltn.Status.NO_SOLUTION
        assert together.status[sample] == alone.status == expected, str(kb)
        assert reasoner.explain(logits, given, sample).status == expected
        if valid.any():
            assert alone.optimal
            assert float(score(alone.truths)) == pytest.approx(
                float(score(WORLDS)[valid].max()), abs=1e-4
            )
            assert all(together.assignment[n][sample].equal(alone.assignment[n]) for n in logits)


@pytest.mark.parametrize("seed", range(2000, 2030))
def test_the_layer_keeps_every_valid_world_and_has_finite_gradients(seed):
    kb, given, batched = draw(seed, soft=seed % 2 == 0)
    reasoner, logits = iltn.Reasoner(kb).eval(), logits_for(seed)
    logits = {name: table.requires_grad_() for name, table in logits.items()}
    together = {name: trace[-1] for name, trace in reasoner(logits, 3, given).logits.items()}
    sum(beliefs.sigmoid().sum() for beliefs in together.values()).backward()
    assert all(table.grad.isfinite().all() for table in logits.values())
    for sample in range(SAMPLES):
        own = of_sample(given, batched, sample)
        valid = kb.holds(**WORLDS, **own)
        for name, beliefs in together.items() if valid.any() else ():
            assert not (WORLDS[name][valid].any(0) & beliefs[sample].isneginf()).any()
            assert not (~WORLDS[name][valid].all(0) & beliefs[sample].isposinf()).any()
