"""Rules and costs learned from examples that are on the device."""

import torch

import iltn

WORLDS = [[True, True, False], [False, False, False], [False, True, True], [False, False, True]]


def constraints_from_examples(on):
    groups = iltn.learn.constraints(on([[0, 1, 2], [1, 2, 0], [2, 0, 1]] * 20), values=3)
    labels = iltn.learn.constraints(on([[1, 1, 0], [1, 0, 1], [0, 0, 0]] * 100))
    return (
        on(groups)(value=iltn.Logits(on.randn(2, 3, 3))).loss,
        on(iltn.Reasoner(labels)).solve(on.randn(2, 3)).assignment,
    )


def matches_of_horn_rules(on):
    facts = [(n, name, n + k) for n in range(8) for name, k in (("next", 1), ("skip", 2))]
    return tuple(iltn.learn.horn_rules(facts).matches(on([0, 3]), "skip"))


def costs_from_worlds(on):
    fitted = []
    for method in ("exact", "pseudo"):
        kb = on(iltn.parse("rising [learned soft=1]: forall t where t < 2: up(t) -> up(t + 1)"))
        iltn.learn.fit_weights(kb, on(WORLDS), method=method)
        fitted.append(torch.round(10 * kb.costs["rising"]().detach()))
    return fitted
