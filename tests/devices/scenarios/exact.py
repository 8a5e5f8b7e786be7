import math

import torch

import iltn
from tests.devices.harness import with_gradients


def _everything(dist, *inputs):
    quantities = (
        dist.log_satisfaction,
        dist.entropy(),
        dist.log_prob(dist.mode),
        dist.topk(3).log_probs,
    )
    drawn = dist.sample((4,), torch.Generator(inputs[0].device))
    total = sum(quantity.sum() for quantity in quantities) + dist.marginals.square().sum()
    return quantities, with_gradients(total, *inputs), dist.log_prob(drawn).isfinite()


def a_plugin_with_clues(on):
    logits = on.randn(3, 4, 4, 4).requires_grad_()
    clued = logits.masked_fill(on.rand(3, 4, 4, 4) < 0.02, -math.inf)
    return _everything(on(iltn.Exact(iltn.kb.sudoku(4)))(clued), logits)


def a_padded_crf(on):
    kb = iltn.parse("""
        predicate tag(_, one of 7)
        move [soft=cost(a, b)]: forall t, a, b where t + 1 < n: ~(tag(t, a) & tag(t + 1, b))
        rare [learned soft=1]: forall t where t < n: ~tag(t, 0)
    """)
    exact, results = on(iltn.Exact(kb)), []
    for lengths in ([6, 2, 4], [3, 6, 1], [5, 5, 6]):
        logits, cost = on.randn(3, 6, 7).requires_grad_(), on.randn(7, 7).requires_grad_()
        dist = exact(logits, {"cost": cost, "n": on(lengths)})
        results.append(_everything(dist, logits, cost, *exact.parameters()))
    return results
