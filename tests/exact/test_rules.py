"""Distributions of rule text and plug-ins, against enumeration and the forward algorithm."""

import itertools
import math
import random

import pytest
import torch
from torch.nn.functional import logsigmoid, one_hot

import iltn

N, VALUES, BATCH = 3, 3, 4
PAIRS = list(itertools.product(range(N), repeat=2))
DECLARATIONS = f"predicate p({N}); predicate q({N}); predicate c({N}, one of {VALUES})"

# Each rule, with the truths of its instances in one world `w` of one sample's facts `g`.
RULES = {
    "forall x: p(x) -> q(x)": lambda w, g: [~w.p[x] | w.q[x] for x in range(N)],
    "exists x: p(x) & c(x, 1)": lambda w, g: [sum(w.p[x] & (w.c[x] == 1) for x in range(N)) > 0],
    "p(0) <-> (q(1) <-> c(2, 0))": lambda w, g: [w.p[0] == (w.q[1] == (w.c[2] == 0))],
    "forall x: q(x) -> at most 1 y: c(y, x)": lambda w, g: [
        ~w.q[x] | ((w.c == x).sum(0) <= 1) for x in range(N)
    ],
    "exactly 2 x: p(x) | q(x)": lambda w, g: [(w.p | w.q).sum(0) == 2],
    "at least need x: q(x)": lambda w, g: [w.q.sum(0) >= g["need"]],
    "forall x: hint(x) -> p(x) & ~c(x, 0)": lambda w, g: [
        ~g["hint"][x] | (w.p[x] & (w.c[x] != 0)) for x in range(N)
    ],
    "forall x, y, v: edge(x, y) & x < y & c(x, v) -> ~c(y, v)": lambda w, g: [
        ~g["edge"][x, y] | (x >= y) | (w.c[x] != v) | (w.c[y] != v)
        for x, y in PAIRS
        for v in range(VALUES)
    ],
    "forall x: p(x) | exists y: edge(x, y) & q(y)": lambda w, g: [
        w.p[x] | (g["edge"][x, :, None] & w.q).any(0) for x in range(N)
    ],
    "forall x where x + 1 < 3: q(x) -> q(x + 1)": lambda w, g: [
        ~w.q[x] | w.q[x + 1] for x in range(N - 1)
    ],
}


class Worlds:
    """Every answer, with the worlds on the last axis."""

    table = torch.cartesian_prod(*[torch.arange(size) for size in [2] * 2 * N + [VALUES] * N]).T
    p, q, c = table[:N].bool(), table[N : 2 * N].bool(), table[2 * N :]


def assert_same(ours, expected, inputs):
    torch.testing.assert_close(ours, expected, atol=1e-9, rtol=1e-9)
    direction, tie = torch.randn_like(ours), 0 * sum(one.sum() for one in inputs).nan_to_num()
    losses = [(one.nan_to_num(neginf=0) * direction).sum() + tie for one in (ours, expected)]
    gradients = [torch.autograd.grad(loss, inputs, retain_graph=True) for loss in losses]
    torch.testing.assert_close(*gradients, atol=1e-8, rtol=1e-8)


def enumerated(rules, costs, logits, given):
    """The log-weight ``[worlds, B]`` of every answer."""
    w = Worlds
    scores = torch.einsum("xwv,bxv->wb", one_hot(w.c).double(), logits["c"].log_softmax(-1)) + sum(
        truths.double().T @ logsigmoid(sign * logits[name]).T
        for name, table in [("p", w.p), ("q", w.q)]
        for truths, sign in [(table, 1), (~table, -1)]
    )
    for rule, cost in zip(rules, costs, strict=True):
        facts = [{name: given[name][b] for name in given} for b in range(BATCH)]
        broken = torch.stack([(~torch.stack(RULES[rule](w, g))).sum(0) for g in facts], 1)
        scores = (
            scores.masked_fill(broken > 0, -math.inf) if cost is None else scores - broken * cost
        )
    return scores


@pytest.mark.parametrize("seed", range(25))
def test_every_quantity_of_random_rules(seed):
    rng = random.Random(seed)
    rules = rng.sample(list(RULES), rng.randint(2, 5))
    kinds = [rng.choice(["", "", "[soft=1.5]", f"[soft=price{n}]"]) for n in range(len(rules))]
    lines = [
        f"r{n} {kind}: {rule}" for n, (kind, rule) in enumerate(zip(kinds, rules, strict=True))
    ]
    text = "\n".join([DECLARATIONS, "always: forall x: p(x) | ~p(x) | q(x) | c(x, 0)", *lines])
    exact = iltn.Exact(iltn.parse(text))
    for _ in range(2):
        shapes = {"p": (N,), "q": (N,), "c": (N, VALUES)}
        logits = {n: torch.randn(BATCH, *s).double().requires_grad_() for n, s in shapes.items()}
        prices = {f"price{n}": torch.randn(BATCH).double().requires_grad_() for n in range(5)}
        facts = {
            "hint": torch.rand(BATCH, N) < 0.3,
            "edge": torch.rand(BATCH, N, N) < 0.5,
            "need": torch.randint(N + 2, (BATCH,)),
        }
        dist = exact(logits, {n: g for n, g in (facts | prices).items() if n in text})
        costs = [
            {"": None, "[soft=1.5]": 1.5}.get(k, prices[f"price{n}"]) for n, k in enumerate(kinds)
        ]
        inputs = [*logits.values(), *prices.values()]

        scores = enumerated(rules, costs, logits, facts)
        valid = scores > -math.inf
        possible = valid.any(0)
        total = scores.masked_fill(~possible, 0).logsumexp(0)
        log_probs = (scores - total).masked_fill(~valid, -math.inf)
        chances = log_probs.exp()
        answers = {name: getattr(Worlds, name).T for name in logits}
        assert_same(dist.log_satisfaction, total.masked_fill(~possible, -math.inf), inputs)
        assert_same(dist.entropy(), -(chances * log_probs.masked_fill(~valid, 0)).sum(0), inputs)
        assert_same(dist.log_prob({n: a[:, None] for n, a in answers.items()}), log_probs, inputs)
        for name, table in (answers | {"c": one_hot(answers["c"])}).items():
            expected = torch.einsum("wb,w...->b...", chances, table.double())
            assert_same(dist.marginals[name], expected, inputs)
        torch.testing.assert_close(dist.log_prob(dist.mode), log_probs.amax(0))
        torch.testing.assert_close(dist.topk(7).log_probs, log_probs.topk(7, 0).values)
        assert dist.log_prob(dist.sample((20,)))[:, possible].isfinite().all()
    assert exact.compilations == 1


CRF = """
    predicate tag(_, one of 5)
    move [soft=cost(a, b)]: forall t, a, b where t + 1 < n: ~(tag(t, a) & tag(t + 1, b))
"""


def forward_algorithm(logits, costs, total):
    reached = logits[0].log_softmax(0)
    for row in logits[1:]:
        reached = total(reached[:, None] - costs, 0) + row.log_softmax(0)
    return total(reached, 0)


@pytest.mark.parametrize("cost_shape", [(5, 5), (6, 5, 5)])
@pytest.mark.parametrize("scale", [1, 200])
def test_a_crf_on_padded_batches_is_the_forward_algorithm(cost_shape, scale):
    exact = iltn.Exact(iltn.parse(CRF))
    for lengths in ([30, 1, 2, 17, 30, 9], [3, 3, 29, 4, 1, 30], [30] * 6):
        logits = (scale * torch.randn(6, 30, 5).double()).requires_grad_()
        costs = (scale * torch.randn(cost_shape).double()).requires_grad_()
        real = torch.arange(30) < torch.tensor(lengths)[:, None]
        tags = torch.randint(5, (6, 30)).masked_fill(~real, -100)
        padded = logits.masked_fill(~real[..., None], math.nan)
        dist = exact(padded, {"cost": costs, "n": torch.tensor(lengths)})

        totals, bests, scores = [], [], []
        for own, cost, path, n in zip(logits, costs.expand(6, 5, 5), tags, lengths, strict=True):
            totals.append(forward_algorithm(own[:n], cost, torch.logsumexp))
            bests.append(forward_algorithm(own[:n], cost, torch.amax))
            emitted = own.log_softmax(1)[range(n), path[:n]].sum()
            scores.append(emitted - cost[path[: n - 1], path[1:n]].sum())
        total, best, score = map(torch.stack, (totals, bests, scores))
        assert_same(dist.log_satisfaction, total, [logits, costs])
        assert_same(dist.log_prob(tags), score - total, [logits, costs])
        torch.testing.assert_close(dist.log_prob(dist.mode), best - total)
    assert exact.compilations == 1


def test_a_padded_sample_gets_what_it_would_alone():
    exact, logits, cost = iltn.Exact(iltn.parse(CRF)), torch.randn(2, 6, 5), torch.randn(5, 5)
    padded = exact(logits, {"cost": cost, "n": torch.tensor([6, 3])})
    alone = exact(logits[1, :3], {"cost": cost, "n": 3})
    torch.testing.assert_close(padded.entropy()[1], alone.entropy())
    torch.testing.assert_close(padded.marginals[1, :3], alone.marginals)
    torch.testing.assert_close(padded.topk(4).log_probs[:, 1], alone.topk(4).log_probs)
    assert padded.topk(4).answers[:, 1, :3].equal(alone.topk(4).answers)


def test_a_later_batch_is_checked_like_the_first_and_may_change_shared_facts():
    kb = iltn.parse(CRF + "banned: forall t, a where t < n: off(a) -> ~tag(t, a)")
    exact, logits, cost = iltn.Exact(kb), torch.randn(2, 6, 5), torch.randn(5, 5)
    off, n = torch.zeros(5), torch.tensor([2, 3])
    for change in (lambda: None, lambda: n.add_(3), lambda: off[1].fill_(1), cost.neg_):
        change()
        given = {"cost": cost, "n": n, "off": off}
        alone = [
            iltn.Exact(kb)(z[:m], given | {"n": int(m)}) for z, m in zip(logits, n, strict=True)
        ]
        expected = torch.stack([dist.log_satisfaction for dist in alone])
        torch.testing.assert_close(exact(logits, given).log_satisfaction, expected)
    with pytest.raises(ValueError, match="is 6, but it must be from 0 to 5"):
        exact(logits, given | {"n": n + 1})
    with pytest.raises(ValueError, match="the cost"):
        exact(logits, given | {"cost": cost / 0})


def test_costs_and_facts_may_be_undefined_in_the_padding():
    exact = iltn.Exact(iltn.parse("r [soft=price(t)]: forall t where t < n: hint(t) -> p(t)"))
    logits, n = torch.randn(2, 4), torch.tensor([4, 2])
    clean = {"price": torch.randn(2, 4), "hint": torch.ones(2, 4)}
    expected = exact(logits, clean | {"n": n}).marginals
    for name, table in clean.items():
        spoilt = table.masked_fill(torch.arange(4) >= n[:, None], math.nan)
        for module in (exact, iltn.Exact(exact.kb)):
            torch.testing.assert_close(
                module(logits, clean | {name: spoilt, "n": n}).marginals, expected
            )


def test_a_fixed_guard_makes_no_padding():
    kb = iltn.parse("forall t where t < 1: hint(t) -> p(t)")
    dist = iltn.Exact(kb)(torch.zeros(4), {"hint": torch.ones(4)})
    torch.testing.assert_close(dist.entropy(), torch.tensor(3 * math.log(2)))


@pytest.mark.parametrize(
    ("kb", "shape", "answers"),
    [
        (iltn.kb.sudoku(4), (4, 4, 4), 288),
        (iltn.kb.sudoku(4, "hard"), (4, 4, 4), 288),
        (iltn.kb.latin_square(5), (5, 5, 5), 161_280),
        (iltn.kb.all_different([range(7)], 7), (7, 7), math.factorial(7)),
        (iltn.kb.exactly(10, [range(100)]), (100,), math.comb(100, 10)),
        (iltn.kb.hierarchy([(child, 0) for child in range(1, 40)]), (40,), 2**39 + 1),
        (iltn.kb.table([[0, 1], [1, 2]], [[0, 1], [1, 2], [2, 0]], 3), (3, 3), 3),
    ],
)
def test_plugins_have_their_known_numbers_of_answers(kb, shape, answers):
    entropy = iltn.Exact(kb)(torch.zeros(shape, dtype=torch.float64)).entropy()
    assert entropy.item() == pytest.approx(math.log(answers), abs=1e-9)


def test_a_plugin_with_given_tensors_agrees_with_its_own_exact_loss():
    kb = iltn.kb.linear_equation([(1, [0, 1]), (1, [2, 3])], total="total").with_semantics("log")
    exact, logits = iltn.Exact(kb), torch.randn(5, 4, 10).double().requires_grad_()
    for _ in range(2):
        total = torch.randint(199, (5,))
        dist = exact(logits, {"total": total})
        assert_same(
            dist.log_satisfaction, -kb(digit=iltn.Logits(logits), total=total).loss, [logits]
        )
        assert (dist.mode * torch.tensor([10, 1, 10, 1])).sum(1).equal(total)


def test_infinite_logits_are_clues_and_a_contradiction_harms_no_other_sample():
    exact = iltn.Exact(iltn.kb.exactly(1, [range(3)]))
    rows = [
        [0.3, -0.2, 1.0],
        [math.inf, math.inf, 0.0],
        [-math.inf, 0.0, 0.0],
        [math.inf, 1.0, 2.0],
    ]
    logits = torch.tensor(rows, requires_grad=True)
    dist = exact(logits)
    expected = torch.stack(
        [logits[0].softmax(0), *torch.tensor([[0, 0, 0], [0, 0.5, 0.5], [1, 0, 0]])]
    )
    torch.testing.assert_close(dist.marginals, expected)
    assert dist.log_satisfaction.isinf().tolist() == [False, True, False, False]
    for quantity in (lambda d: d.log_satisfaction, lambda d: d.entropy(), lambda d: d.marginals**2):
        (together,) = torch.autograd.grad(quantity(exact(logits)).sum(), logits)
        (alone,) = torch.autograd.grad(quantity(exact(logits[:1])).sum(), logits)
        assert together.isfinite().all()
        torch.testing.assert_close(together[0], alone[0])


def test_thousands_of_atoms_do_not_underflow():
    size, k = 4000, 3
    dist = iltn.Exact(iltn.kb.exactly(k, [range(size)]))(torch.zeros(size))
    expected = math.log(math.comb(size, k)) - size * math.log(2)
    assert dist.log_satisfaction.item() == pytest.approx(expected, rel=1e-6)
    torch.testing.assert_close(dist.marginals, torch.full((size,), k / size), rtol=1e-3, atol=0)
    assert (dist.sample((5,)).sum(1) == k).all()


def test_samples_follow_the_distribution_and_their_generator():
    dist = iltn.Exact(iltn.kb.all_different([range(3)], 3))(torch.randn(3, 3))
    drawn = dist.sample((20_000,), torch.Generator().manual_seed(1))
    assert drawn.equal(dist.sample((20_000,), torch.Generator().manual_seed(1)))
    answers, counts = drawn.unique(dim=0, return_counts=True)
    torch.testing.assert_close(counts / 20_000, dist.log_prob(answers).exp(), atol=0.015, rtol=0)


@pytest.mark.parametrize("batch", [(), (0,), (2,), (2, 1, 3)])
def test_shapes_follow_torch_distributions(batch):
    dist = iltn.Exact(iltn.kb.latin_square(3))(torch.randn(*batch, 3, 3, 3))
    assert (dist.batch_shape, dist.event_shape) == (batch, (3, 3))
    assert dist.log_satisfaction.shape == dist.entropy().shape == batch
    assert dist.mode.shape == dist.sample().shape == (*batch, 3, 3)
    assert dist.log_prob(dist.sample((5, 4))).shape == (5, 4, *batch)
    answers, log_probs = dist.topk(15)
    assert answers.shape == (15, *batch, 3, 3)
    assert log_probs[:12].isfinite().all()
    assert log_probs[12:].isinf().all()


def test_wide_rules_are_refused_with_the_rule_and_what_to_use():
    kb = iltn.kb.clauses([[1, 2]], predicate="other") + iltn.kb.sudoku(9)
    exact = iltn.Exact(kb, max_edges=50_000)
    logits = {"value": torch.zeros(9, 9, 9), "other": torch.zeros(2)}
    for _ in range(2):
        with pytest.raises(
            iltn.TooWideError, match=r"'(rows|columns|boxes)'.*Reasoner\(kb\).solve"
        ):
            exact(logits)
    assert exact.compilations == 1


def test_a_batch_of_sparse_graphs_is_compiled_where_all_graphs_are_too_wide():
    kb = iltn.parse("predicate c(_, one of 3); forall x, y, v: edge(x, y) & c(x, v) -> ~c(y, v)")
    path = torch.ones(23).diag(1)
    cycle = path + torch.ones(1).diag(-23)
    dist = iltn.Exact(kb, max_edges=50_000)(
        torch.zeros(24, 3), {"edge": torch.stack([path, cycle])}
    )
    torch.testing.assert_close(dist.entropy(), torch.tensor([3.0 * 2**23, 2**24 + 2]).log())


def test_a_long_compilation_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("iltn.exact.budget._QUIET_SECONDS", -1)
    for progress in (True, False):
        iltn.Exact(iltn.kb.sudoku(4), progress=progress)(torch.zeros(4, 4, 4))
        assert ("compiling the rules" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda e, z: e(z[:, :2]), r"must have shape \[..., 3, 3, 3\]"),
        (lambda e, z: e(z / 0 * 0), "have a NaN"),
        (lambda e, z: e(z).log_prob(torch.zeros(3).long()), r"indices for value must have shape"),
        (lambda e, z: e(z).log_prob(torch.full((3, 3), 3)), "values of value are 0 to 2"),
        (lambda e, z: e(z).log_prob(torch.zeros(5, 3, 3).long()), "do not fit"),
        (lambda e, z: e(z).log_prob({"other": z}), r"a dictionary with \['value'\]"),
        (lambda e, z: e(z).topk(0), "k must be at least 1"),
    ],
)
def test_bad_input_names_its_cause(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(iltn.Exact(iltn.kb.latin_square(3)), torch.zeros(2, 3, 3, 3))
