"""Circuits of random ground programs, against enumeration."""

import itertools
import math
import random

import numpy as np
import pytest
import torch

from iltn import Predicate, Signature
from iltn.exact.compiler import Compiler
from iltn.exact.inference import Inference
from iltn.ground.atoms import Atoms
from iltn.ground.builder import Builder

BATCH, COSTS = 3, 5


def random_program(rng):
    values = rng.choice([2, 3, 7])
    signatures = [
        Signature("flag", (rng.randint(1, 4 if values == 7 else 7),)),
        Signature("pick", (rng.randint(1, 3), values), one_of=True),
    ]
    rng.shuffle(signatures)
    atoms = Atoms(signatures, {s.name: Predicate(s.name, *s.shape) for s in signatures})
    builder = Builder(atoms, general=True)
    builder.begin("rule")
    pool = list(range(0, 2 * atoms.count, 2))
    pool += builder.given(torch.randint(2, (rng.choice([0, 1, 5]), BATCH)).double()).tolist()

    def row():
        width = rng.choice([1, 2, 2, 3, 3, 5, 9, 14])
        literals = np.array([[rng.choice(pool) ^ (rng.random() < 0.5) for _ in range(width)]])
        low = rng.randint(0, width // 2 + 1)
        return (
            (literals, 1, None) if rng.random() < 0.5 else (literals, low, low + rng.randint(0, 4))
        )

    for _ in range(rng.choice([0, 2, 6])):
        pool += 2 * builder.gate(*row()).tolist()
    for _ in range(rng.randint(0, 4)):
        builder.require(*row())
    for _ in range(rng.choice([0, 2, 8])):
        builder.require(*row(), cost=np.array([rng.randrange(COSTS)]))
    if rng.random() < 0.3:
        rivals = rng.sample(pool, min(5, len(pool)))
        builder.require(np.array(list(itertools.combinations(rivals, 2))) ^ 1)
    if rng.random() < 0.5:
        picks = atoms.literals(next(s for s in signatures if s.one_of)) ^ 1
        for first, second in itertools.pairwise(picks):
            rows = np.array(list(itertools.product(first, second, [rng.choice([-1, pool[-1]])])))
            builder.require(rows, cost=np.array([rng.randrange(COSTS) for _ in rows]))
    program, truths = builder.finish()[:2]
    return program, torch.cat([torch.zeros(0, BATCH), *truths])


def enumerated(program, logits, truths, costs):
    """Every world ``[worlds, atoms]``, and its log-weight ``[worlds, B]``."""
    options = []
    for start, end, values in program.atoms.blocks:
        options += (
            [np.eye(values)] * ((end - start) // values) if values else [[[0], [1]]] * (end - start)
        )
    worlds = torch.tensor(np.array([np.concatenate(w) for w in itertools.product(*options)])).bool()
    true = program.atoms.map(
        lambda z: z.log_softmax(1),
        lambda z: -torch.nn.functional.softplus(-z, threshold=99),
        logits,
    )
    false = program.atoms.map(
        torch.zeros_like, lambda z: -torch.nn.functional.softplus(z, threshold=99), logits
    )
    scores = torch.where(worlds[..., None], true, false).sum(1)
    atoms = torch.cat(
        [worlds[..., None].expand(-1, -1, BATCH), truths.bool().expand(len(worlds), -1, -1)], 1
    )
    for table in program.tables:
        literals = torch.tensor(table.literals).long()
        counts = (atoms[:, literals >> 1] ^ (literals & 1).bool()[..., None]).sum(2)
        holds = (counts >= table.at_least) & (
            counts <= (99 if table.at_most is None else table.at_most)
        )
        if table.output is not None:
            atoms = torch.cat([atoms, holds], 1)
        elif table.cost is None:
            scores = scores.masked_fill(~holds.all(1), -math.inf)
        else:
            scores = scores - (~holds * costs[table.cost.tolist()]).sum(1)
    return worlds, scores


def assert_same(ours, expected, inputs):
    torch.testing.assert_close(ours, expected, atol=1e-9, rtol=1e-9)
    direction = torch.randn_like(ours)
    gradients = [
        torch.autograd.grad(
            (one.nan_to_num(neginf=0) * direction).sum() + 0 * inputs[1].sum(),
            inputs,
            retain_graph=True,
        )
        for one in (ours, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-8, rtol=1e-8)


@pytest.mark.parametrize("seed", range(70))
def test_every_quantity_and_its_gradient(seed, monkeypatch):
    if seed % 3 == 0:  # With no order of elimination, the compiler sweeps.
        monkeypatch.setattr("iltn.exact.compiler.orders", lambda *_: iter(()))
    if seed % 2 == 0:
        monkeypatch.setattr("iltn.exact.blocks._FEW_EDGES", 0)
    rng = random.Random(seed)
    torch.manual_seed(seed)
    program, truths = random_program(rng)
    scale = rng.choice([0, 1, 1, 30])
    logits = (scale * torch.randn(program.atoms.count, BATCH).double()).requires_grad_()
    costs = (scale * torch.randn(COSTS, rng.choice([1, BATCH])).double()).requires_grad_()
    inputs = logits, costs
    inference = Inference(Compiler()(program), logits, truths, costs)

    worlds, scores = enumerated(program, logits, truths, costs)
    valid = scores > -math.inf
    possible = valid.any(0)
    total = scores.masked_fill(~possible, 0).logsumexp(0)
    log_probs = (scores - total).masked_fill(~valid, -math.inf)
    chances = log_probs.exp()
    assert_same(inference.log_total(), total.masked_fill(~possible, -math.inf), inputs)
    assert_same(inference.marginals(), worlds.double().T @ chances, inputs)
    assert_same(inference.entropy(), -(chances * log_probs.masked_fill(~valid, 0)).sum(0), inputs)
    assert_same(inference.log_prob(worlds[..., None].expand(-1, -1, BATCH)), log_probs, inputs)

    best = inference.log_prob(inference.best().truths[None])[0]
    torch.testing.assert_close(best, log_probs.amax(0))
    k = min(12, len(worlds))
    answers, found = inference.top(k)
    ranked = inference.log_prob(answers).masked_fill(found == -math.inf, -math.inf)
    torch.testing.assert_close(ranked, log_probs.topk(k, 0).values)
    for sample in range(BATCH):
        listed = answers[found[:, sample] > -math.inf, :, sample]
        assert len({tuple(answer) for answer in listed.tolist()}) == len(listed)

    drawn = inference.sample(600)
    assert (inference.log_prob(drawn) > -math.inf)[:, possible].all()
    error = drawn.double().mean(0) - inference.marginals()
    assert (error[:, possible].abs() < 0.1).all()
