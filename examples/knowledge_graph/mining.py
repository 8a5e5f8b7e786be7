"""Rules for a graph whose relations mean nothing to us, read off its known facts."""

from __future__ import annotations

import torch

import iltn

from .graphs import Graph

CONFIDENCE = 0.9


def mine(graph: Graph) -> iltn.KnowledgeBase:
    """Exclusions that no fact breaks, and inverses and chains that nearly always hold."""
    x, y, z = iltn.variables("x y z")
    relation = [iltn.Predicate(name) for name in graph.relations]
    facts = graph.facts.float()
    # A conclusion about a pair of which nothing is known is neither right nor wrong.
    related, counts = facts.amax(0), facts.sum((1, 2))
    rules = []

    together = torch.einsum("axy,bxy->ab", facts, facts)
    by_chance = counts[:, None] * counts / related.numel()
    for a, b in ((together == 0) & (by_chance > 3)).triu(1).nonzero().tolist():
        rules.append(iltn.forall([x, y], relation[a](x, y) >> ~relation[b](x, y)))

    for a, first in enumerate(facts):
        # The numbers added to the cases keep out rules that few facts support.
        right, cases = (facts * first.T).sum((1, 2)), (related * first.T).sum() + 5
        for (c,) in (right > CONFIDENCE * cases).nonzero().tolist():
            rules.append(iltn.forall([x, y], relation[a](x, y) >> relation[c](y, x)))

        paths = (first @ facts).flatten(1)
        right, cases = paths @ facts.flatten(1).T, paths @ related.reshape(-1, 1) + 50
        for b, c in (right > CONFIDENCE * cases).nonzero().tolist():
            premise = relation[a](x, y) & relation[b](y, z)
            rules.append(iltn.forall([x, y, z], premise >> relation[c](x, z)))
    if not rules:
        raise ValueError("no rule could be read off the facts; give some with --rules")
    return iltn.KnowledgeBase(rules)
