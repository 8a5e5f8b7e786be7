"""Automata and tagging, against enumeration and the textbook forward algorithm."""

import itertools
import math
import random
import re

import pytest
import torch
from torch.nn.functional import one_hot

import iltn
from iltn.kb import automaton, chains, tagging
from tests.kb.ground import broken, decomposed, propagated

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
POSITIONS = 5


class Machine:
    """A random automaton, with a batch of masks that have gaps, and every sequence."""

    def __init__(self, seed):
        rng = random.Random(seed)
        states, self.values = rng.randint(1, 4), rng.randint(2, 3)
        pairs = itertools.product(range(states), range(self.values))
        self.moves = {pair: rng.randrange(states) for pair in pairs if rng.random() < 0.7}
        self.accepting = {target for target in self.moves.values() if rng.random() < 0.4}
        self.accepting.add(self.moves.setdefault((0, 0), states - 1))
        triples = [(*pair, target) for pair, target in self.moves.items()]
        self.kb = automaton(triples, self.values, accepting=self.accepting, mask="mask")
        self.rule = self.kb.rules["automaton"]
        torch.manual_seed(seed)
        self.mask = torch.rand(6, POSITIONS) < torch.tensor([0, 1, 0.5, 0.5, 0.8, 0.8])[:, None]
        self.logits = 2 * torch.randn(6, POSITIONS, self.values, dtype=torch.float64)
        self.words = torch.cartesian_prod(*[torch.arange(self.values)] * POSITIONS)
        self.worlds = one_hot(self.words, self.values).bool()
        self.valid = torch.tensor(
            [[self.accepts(word) for word in self.words[:, read].tolist()] for read in self.mask]
        )

    def accepts(self, word):
        state = 0
        for value in word:
            state = self.moves.get((state, value))
        return state in self.accepting

    def chances(self, beliefs):
        """Of each valid word, `[B, words]`."""
        return beliefs[:, range(POSITIONS), self.words].prod(-1) * self.valid


@pytest.fixture(params=range(12))
def machine(request):
    return Machine(request.param)


@pytest.fixture(params=["dense", "by halves", "general"])
def schedule(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(chains, "looking_is_free", lambda tensor: False)
    if request.param == "general":
        monkeypatch.setattr(chains, "_MOST_PRODUCTS", 0)


def test_the_check_accepts_just_the_valid_words(machine):
    holds = machine.kb.holds(value=machine.worlds, mask=machine.mask[:, None])
    assert torch.equal(holds, machine.valid)


@pytest.mark.parametrize("semantics", ["product", "log"])
def test_the_truth_and_its_derivatives_are_those_of_the_probability(machine, schedule, semantics):
    logits = machine.logits.requires_grad_()
    padded = logits.masked_fill(~machine.mask[..., None], math.nan)
    found = machine.kb.with_semantics(semantics)(value=iltn.Logits(padded), mask=machine.mask).value
    results = []
    for value in (found, machine.chances(logits.softmax(-1)).sum(1)):
        (slope,) = torch.autograd.grad(value.sum(), logits, create_graph=True)
        results.append([value, slope, *torch.autograd.grad(slope.square().sum(), logits)])
    torch.testing.assert_close(*results)


def test_messages_and_support_come_from_the_valid_words(machine, schedule):
    rule, instance, beliefs = machine.rule, (machine.mask,), machine.logits.softmax(-1)
    through = (
        torch.einsum("bw,wtv->btv", machine.chances(beliefs), machine.worlds.double()) / beliefs
    )
    shares, feasible = through / through.sum(-1, keepdim=True), machine.valid.any(1)
    found = rule.messages(beliefs, instance).exp() - 0.01
    torch.testing.assert_close(found[feasible], shares[feasible])

    possible = torch.rand(beliefs.shape) < 0.8
    possible[~machine.mask] = True
    used = torch.einsum("bw,wtv->btv", machine.chances(possible.float()), machine.worlds.float())
    assert torch.equal(rule.support(possible, possible, instance)[0], used > 0)


@pytest.mark.parametrize("general", [False, True])
def test_the_decomposition_has_the_same_models_and_propagates_fully(machine, general):
    shape = POSITIONS, machine.values
    program, truths = decomposed(machine.rule, {"mask": machine.mask}, shape, general)
    for given, valid in zip(truths.T, machine.valid, strict=True):
        assert torch.equal(~broken(program, given, machine.worlds, 1 + POSITIONS).any(1), valid)
        possible = torch.rand(shape) < 0.8
        fitting = machine.worlds[valid & (machine.worlds <= possible).flatten(1).all(1)]
        found = propagated(program, given, possible)
        assert torch.equal(found, fitting.any(0)) if len(fitting) else found is None


def forward_algorithm(logits):
    allowed = [[not b.startswith("I") or a[2:] == b[2:] for b in BIO] for a in BIO]
    moves, logs = torch.tensor(allowed).double().log(), logits.double().log_softmax(-1)
    reached = logs[0] + moves[0]
    for row in logs[1:]:
        reached = (reached[:, None] + moves).logsumexp(0) + row
    return reached.logsumexp(0)


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_long_and_confident_sentences_do_not_underflow(schedule, scale):
    logits, lengths = scale * torch.randn(3, 300, 5), torch.tensor([300, 17, 1])
    kb = tagging(BIO, length="n").with_semantics("log")
    loss = kb(tag=iltn.Logits(logits.requires_grad_()), n=lengths).loss
    expected = torch.stack(
        [-forward_algorithm(z[:n]) for z, n in zip(logits, lengths, strict=True)]
    )
    torch.testing.assert_close(loss, expected.float(), rtol=1e-4, atol=1e-4)
    if scale < 1000:
        slopes = [torch.autograd.grad(x.sum(), logits)[0] for x in (loss, expected)]
        torch.testing.assert_close(*slopes, rtol=0, atol=1e-3)


def test_a_path_that_falls_far_behind_still_counts_when_it_alone_ends_well():
    moves = [(0, 0, "a"), ("a", 0, "a"), (0, 1, "b"), ("b", 1, "b"), ("b", 2, "end")]
    kb = automaton([*moves, ("a", 1, "end")], 3, accepting=["end"]).with_semantics("log")
    logits = torch.tensor([[0.0, -20.0, -20.0]] * 99 + [[-math.inf, -math.inf, 0.0]])
    loss = kb(value=iltn.Logits(logits)).loss
    assert loss.item() == pytest.approx(99 * 20, rel=1e-5)


def test_an_easy_path_that_cannot_be_entered_leaves_the_gradient_finite():
    kb = automaton([(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 2, 1)], 3).with_semantics("log")
    logits = torch.tensor([-10.0, -math.inf, 0.0]).repeat(200, 1).requires_grad_()
    kb(value=iltn.Logits(logits)).loss.backward()
    torch.testing.assert_close(logits.grad, torch.tensor([[-1.0, 0, 1]] * 200), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("tags", "pattern"),
    [
        (BIO, r"(O |B-(\w+) (I-\2 )*)*"),
        (["I", "B", "O"], r"(O |B (I )*)*"),
        (["B-a", "I-a", "E-a", "S-a", "O", "B-b", "E-b"], r"(O |S-a |B-(\w) (I-\2 )*E-\2 )*"),
        (["O", "U_x", "B_x", "I_x", "L_x"], r"(O |U_x |B_x (I_x )*L_x )*"),
        (["B", "M", "E", "S"], r"(S |B (M )*E )*"),
    ],
)
def test_tagging_agrees_with_a_regular_expression(tags, pattern):
    words, kb = torch.cartesian_prod(*[torch.arange(len(tags))] * 4), tagging(tags, length="n")
    for n in range(5):
        texts = ["".join(f"{tags[tag]} " for tag in word[:n]) for word in words.tolist()]
        expected = [re.fullmatch(pattern, text) is not None for text in texts]
        assert kb.holds(tag=one_hot(words, len(tags)), n=n).tolist() == expected


def test_the_audit_names_each_fault_and_ignores_padding():
    tags = torch.eye(5)[torch.tensor([[0, 2, 2, 0, 4], [1, 2, 4, 4, 4]])]
    tags[1, 2:] = torch.tensor([0, math.nan, -100])[:, None]
    report = tagging(BIO, length="n").check(tag=tags, n=[5, 2])
    assert report.rules["tagging"].violations.tolist() == [2, 0]
    assert [found.where for found in report.rules["tagging"].worst] == ["position 1", "position 4"]
    assert list(report.rules) == ["tagging"]


def test_text_rules_share_the_lengths_and_the_mask():
    tags = torch.eye(5)[torch.tensor([[1, 2, 3], [0, 0, 1], [0, 2, 1]])]
    by_length = iltn.parse("exists t where t < n: tag(t, 1)"), tagging(BIO, length="n")
    by_mask = iltn.parse("exists t where real(t): tag(t, 1)"), tagging(BIO, mask="real")
    for parts, given in [
        (by_length, {"n": [2, 2, 3]}),
        (by_mask, {"real": [[1, 1, 0]] * 2 + [[1] * 3]}),
    ]:
        for kb in (sum(parts), sum(parts[::-1])):
            assert kb.holds(tag=tags, **given).tolist() == [True, False, False]


def test_empty_batches_and_sentences():
    kb = tagging(BIO).with_semantics("log")
    assert kb(tag=torch.zeros(0, 4, 5)).loss.shape == (0,)
    assert kb(tag=torch.zeros(2, 0, 5)).loss.tolist() == [0, 0]
    assert kb.holds(tag=torch.zeros(2, 0, 5)).all()


def test_it_compiles_and_maps():
    kb, logits = tagging(BIO, length="n").with_semantics("log"), torch.randn(3, 7, 5)
    lengths = torch.tensor([7, 0, 4])

    def loss(logits, n):
        return kb(tag=iltn.Logits(logits), n=n).loss

    for other in (torch.vmap(loss), torch.compile(loss, backend="eager", fullgraph=True)):
        torch.testing.assert_close(other(logits, lengths), loss(logits, lengths))


ONE = torch.eye(5)[:3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tagging(["O", "I-PER"]), "no tag 'B-PER'"),
        (lambda: tagging(["O", "B-X", "I-X", "S-Y"]), "BIOES, because there is no tag 'E-X'"),
        (lambda: tagging(["O", "<pad>"]), "pass outside="),
        (lambda: tagging(["O", "B", "B"]), "two values are called 'B'"),
        (lambda: tagging({"O": 0}), "list of names in order"),
        (lambda: tagging(BIO, length=torch.tensor([3])), "name under which"),
        (lambda: tagging(BIO, length="n", mask="m"), "not both"),
        (lambda: tagging(BIO, length="n")(tag=ONE, n=4), "from 0 to 3, got 4"),
        (lambda: tagging(BIO, length="n")(tag=ONE, n=2.5), "must be integer"),
        (lambda: tagging(BIO, length="n")(tag=ONE), "pass n="),
        (lambda: tagging(BIO, mask="m")(tag=ONE, m=[1, 1]), "the mask m has 2"),
        (lambda: tagging(BIO, mask="m")(tag=ONE, m=[0, 0, -1e9]), "must hold 0 or 1"),
        (lambda: tagging(BIO)(tag=ONE.T), r"must have shape \[..., n, 5\]"),
        (lambda: automaton([(0, 0, 0), (0, 0, 1)], 2), "deterministic"),
        (lambda: automaton([(0, 2, 0)], 2), "values run from 0 to 1"),
        (lambda: automaton([(0, "nigth", 0)], ["day", "night"]), "night"),
        (lambda: automaton([("a", 0, "a")], 2), "start state 0"),
        (lambda: automaton([(0, 0, 0)], 2, accepting=[1]), "accepting state 1"),
        (lambda: automaton([(0, 0, 0), (1, 0, 1)], 2, accepting=[1]), "no sequence leads"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("extra", ["", "forall t where mask(t) & t = 2: ~value(t, 0)"])
def test_solve_finds_and_proves_the_likeliest_valid_word(machine, extra):
    logits, mask = machine.logits, machine.mask
    logits[1, 1, 0] = -math.inf
    chances = machine.chances(logits.softmax(-1))
    if extra:
        chances[mask[:, 2, None] & (machine.words[:, 2] == 0)] = 0
    solution = iltn.Reasoner(machine.kb + iltn.parse(extra)).solve(logits, {"mask": mask})
    feasible = chances.any(1)
    assert torch.equal(solution.optimal, feasible)
    assert (solution.status[~feasible] == iltn.Status.NO_SOLUTION).all()
    assert torch.equal(solution.assignment[feasible], machine.words[chances.argmax(1)][feasible])


def test_the_layer_converges_to_the_marginals_and_ignores_padding():
    logits, lengths = torch.randn(3, 9, 5), torch.tensor([9, 4, 1])
    padded = logits.masked_fill((torch.arange(9) >= lengths[:, None])[..., None], math.nan)
    reasoner = iltn.Reasoner(tagging(BIO, length="n"), commit=iltn.Commit(mix=0))
    beliefs = reasoner(padded, steps=30, given={"n": lengths}).logits[-1].softmax(-1)
    for found, own, n in zip(beliefs, logits.requires_grad_(), lengths, strict=True):
        (slope,) = torch.autograd.grad(forward_algorithm(own[:n]), own)
        torch.testing.assert_close(found[:n], (slope + own.softmax(-1))[:n], rtol=0, atol=0.1)


def test_exact_inference_agrees_with_enumeration(machine):
    feasible = machine.valid.any(1)
    logits, mask = machine.logits[feasible], machine.mask[feasible]
    chances = machine.chances(machine.logits.softmax(-1))[feasible]
    dist = iltn.Exact(machine.kb)(logits, {"mask": mask})
    torch.testing.assert_close(dist.log_satisfaction, chances.sum(1).log())
    marginals = torch.einsum("bw,wtv->btv", chances, machine.worlds.double())
    torch.testing.assert_close(
        dist.marginals[mask], (marginals / chances.sum(1)[:, None, None])[mask]
    )
    best = machine.words[chances.argmax(1)]
    assert torch.equal(dist.mode[mask], best[mask])
    logs = logits.log_softmax(-1).gather(2, best[..., None])[..., 0]
    expected = (logs * mask).sum(1) - dist.log_satisfaction
    torch.testing.assert_close(dist.log_prob(best.masked_fill(~mask, -100)), expected)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("letters", ["BI", "BIES"])
def test_exact_inference_scales_to_real_tag_sets(letters, gaps):
    tags = ["O", *[f"{letter}-{kind}" for kind in range(6) for letter in letters]]
    kb, logits = tagging(tags, mask="m").with_semantics("log"), torch.randn(4, 40, len(tags))
    mask = (
        torch.rand(4, 40) < 0.7 if gaps else torch.arange(40) < torch.tensor([[0], [1], [17], [40]])
    )
    found = iltn.Exact(kb)(logits, {"m": mask}).log_satisfaction
    torch.testing.assert_close(found, -kb(tag=iltn.Logits(logits), m=mask).loss)


def test_a_local_automaton_decomposes_into_clauses_with_the_same_models():
    moves = [(0, 0, 1), (1, 0, 1), (1, 1, 2), (2, 2, 0), (2, 1, 2)]
    kb, lengths = automaton(moves, 4, accepting=[2], length="n"), torch.arange(5)
    worlds = one_hot(torch.cartesian_prod(*[torch.arange(4)] * 4)).bool()
    program, truths = decomposed(kb.rules["automaton"], {"n": lengths}, (4, 4), general=True)
    assert not program.gates
    for given, n in zip(truths.T, lengths, strict=True):
        assert torch.equal(~broken(program, given, worlds, 5).any(1), kb.holds(value=worlds, n=n))
