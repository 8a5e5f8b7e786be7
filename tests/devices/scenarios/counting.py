"""Counting quantifiers, soft rules and sequences, in every use of the rules."""

import torch

import iltn
from tests.devices.harness import with_gradients

ROSTER = """
    predicate works(3, 4)
    rest: forall n: senior(n) -> at most 2 d: works(n, d)
    cover: forall d: at least need(d) n where able(n, d): works(n, d)
    pair: exists n: exactly 2 d: works(n, d)
    early [soft=0.7]: forall n: ~works(n, 0)
    fond [learned soft=0.4]: forall n: works(n, 1) -> works(n, 2)
    wish [soft=price(n, d)]: forall n, d: ~works(n, d)
"""
TAGS = ["O", "B-PER", "I-PER"]


def _every_use(on, kb, name, logits, given):
    reasoner, exact = on(iltn.Reasoner(kb)).eval(), on(iltn.Exact(kb))
    world, inputs = (
        {name: iltn.Logits(logits.requires_grad_()), **given},
        [logits, *kb.parameters()],
    )
    losses = [kb.with_semantics(s)(**world).loss for s in ("product", "log", "godel")]
    report, solution = kb.check(**world), reasoner.solve(logits, given)
    beliefs = reasoner(logits, 2, given).logits[-1].nan_to_num().sigmoid()
    dist = exact(logits, given)
    return {
        "losses": with_gradients(torch.stack(losses), *inputs),
        "audit": (report.ok, report.cost, len(list(report.rows())), str(report).count("\n")),
        "layer": with_gradients(beliefs.square(), *inputs),
        "answer": (solution.optimal, dist.log_prob(solution.assignment)),
        "holds": kb.holds(**{name: solution.truths}, **given),
        "exact": (with_gradients(dist.log_satisfaction, *inputs), dist.marginals),
    }


def _roster(on):
    able = on([[[1, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 0]], [[1, 1, 1, 1]] * 3]) > 0
    given = {"senior": on([1.0, 0.0, 0.0]), "need": on([[1, 2, 1, 1], [2, 1, 1, 0]]), "able": able}
    return given | {"price": on.randn(2, 3, 4)}


def a_roster(on):
    return _every_use(on, iltn.parse(ROSTER), "works", on.randn(2, 3, 4), _roster(on))


def a_roster_with_givens_left_on_the_cpu(on):
    given = {name: tensor.cpu() for name, tensor in _roster(on).items()}
    given |= {"need": given["need"].tolist(), "price": given["price"].double().numpy()}
    results = _every_use(on, iltn.parse(ROSTER), "works", on.randn(2, 3, 4), given)
    return results["answer"], results["holds"], results["exact"][1]


def tags_of_given_lengths(on):
    logits = on.randn(2, 5, 3)
    logits[1, 3:] = torch.nan
    return _every_use(on, iltn.kb.tagging(TAGS, length="n"), "tag", logits, {"n": [5, 3]})


def tags_with_a_mask_and_costs_of_moves(on):
    moves = iltn.parse("""
        predicate tag(_, one of 3)
        [soft=cost(a, b)]: forall t, a, b where t > 0 & real(t): ~(tag(t - 1, a) & tag(t, b))
    """)
    real = on([[True] * 4, [True, True, False, False]]).cpu()
    kb, given = iltn.kb.tagging(TAGS, mask="real") + moves, {"real": real, "cost": on.randn(3, 3)}
    return _every_use(on, kb, "tag", on.randn(2, 4, 3), given)


def an_automaton(on):
    moves = [("even", 0, "even"), ("even", 1, "odd"), ("odd", 0, "odd"), ("odd", 1, "even")]
    kb = iltn.kb.automaton(moves, values=2, start="even", accepting=["odd"])
    return _every_use(on, kb, "value", on.randn(2, 6, 2), {})


def sizes_that_keep_changing(on):
    kb = on(iltn.parse("forall t where t > 0: at most 1 k: p(t, k) & p(t - 1, k)"))
    return [kb(p=on.rand(2, length, 3)).loss for length in range(2, 9)]
