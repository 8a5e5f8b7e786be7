"""Exact inference, and learning rules and their costs."""

import torch

import iltn
from tests.devices.harness import with_gradients


def _every_query(on, kb, logits, given=None):
    dist = on(iltn.Exact(kb))(logits.requires_grad_(), given)
    best, drawn = dist.topk(2), dist.sample((3,), torch.Generator(on.device))
    return {
        "satisfaction": with_gradients(dist.log_satisfaction, logits),
        "marginals": with_gradients(dist.marginals.square(), logits),
        "entropy": with_gradients(dist.entropy(), logits),
        "mode": (dist.mode, dist.log_prob(dist.mode.cpu()), dist.log_prob(dist.mode.tolist())),
        "best": best,
        "samples": [dist.log_prob(answers).isfinite() for answers in (drawn, dist.sample())],
    }


def labels(on):
    kb = iltn.kb.hierarchy([(1, 0), (2, 0), (3, 1)], 8) + iltn.kb.exactly(3, [range(8)])
    logits = on.randn(3, 8)
    logits[0, 1], logits[1, 2] = torch.inf, -1e9
    return _every_query(on, kb, logits)


def grids_with_cages(on):
    cages = iltn.kb.pack_cages(3, [[("+", 5, [(0, 0), (0, 1)])], [("=", 2, [(1, 1)])]]).cpu()
    return _every_query(on, iltn.kb.kenken(3), on.randn(2, 3, 3, 3), {"cages": cages})


def equations(on):
    kb = iltn.kb.linear_equation([(1, [0, 1]), (1, [2, 3])], "sum", base=4)
    return _every_query(on, kb, on.randn(2, 4, 4), {"sum": on([9, 13])})


def rules_learned_from_answers(on):
    orders = on([[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] * 8)
    labels = on.rand(200, 4) < 0.5
    labels[:, 1] |= labels[:, 0]
    learned = on(iltn.learn.constraints(orders, values=3)), on(iltn.learn.constraints(labels))
    return [str(kb) for kb in learned], learned[1].holds(label=on.rand(9, 4))


def costs_fitted_to_worlds(on):
    kb = on(iltn.parse("predicate p(3)\nrare [learned soft=1]: forall x: p(x) -> p(0)"))
    iltn.learn.fit_weights(kb, on.rand(64, 3) < 0.3)
    return [round(cost.item(), 2) for cost in kb.parameters()]
