"""Each task's rules, grounded in its model. A batch supplies the variables."""

from __future__ import annotations

from torch import nn

import iltn
from iltn import Classifier, KnowledgeBase, Logits


def binary(network: nn.Module) -> KnowledgeBase:
    rules = "forall positive: benign(positive); forall negative: ~benign(negative)"
    return iltn.parse(rules, semantics="log").ground(benign=Logits(network))


def multi_class(network: nn.Module) -> KnowledgeBase:
    kb = iltn.parse("forall (x, y): label(x, y)", semantics="log")
    return kb.ground(label=Classifier(network))


def multi_label(network: nn.Module) -> KnowledgeBase:
    """Only labels that hold are given. The rules supply those that do not."""
    return iltn.parse("""
        using semantics=log
        domain Label = {even, odd, low, high}
        forall (x, parity, size): label(x, parity) & label(x, size)
        forall x: ~(label(x, even) & label(x, odd))
        forall x: ~(label(x, low) & label(x, high))
    """).ground(label=Classifier(network, exclusive=False))


def addition(network: nn.Module) -> KnowledgeBase:
    return iltn.parse("""
        using semantics=log
        forall (x, y, total): exists a, b where a + b = total: digit(x, a) & digit(y, b)
    """).ground(digit=Classifier(network))


def regression(network: nn.Module) -> KnowledgeBase:
    kb = iltn.parse("forall (x, y): equal(f(x), y)", semantics="log", p=2)
    return kb.ground(f=network, equal=iltn.Similarity())


def clustering(network: nn.Module) -> KnowledgeBase:
    return iltn.parse("""
        using p=4
        forall x: exists c: cluster(x, c)
        forall c: exists x: cluster(x, c)
        forall c, x, y where near(x, y): cluster(x, c) <-> cluster(y, c)
        forall c, x, y where far(x, y): ~(cluster(x, c) & cluster(y, c))
    """).ground(cluster=Classifier(network))


def smokers(model: nn.Module) -> KnowledgeBase:
    return iltn.parse("""
        forall x, y in Person: friends(x, y) <-> known_friends(x, y)
        forall x in Person: smokes(x) <-> known_smoker(x)
        forall x in Person where examined(x): cancer(x) <-> diagnosed(x)
        forall x in Person: ~friends(x, x)
        forall x, y in Person: friends(x, y) -> friends(y, x)
        forall x in Person: exists y in Person: friends(x, y)
        forall x, y in Person: friends(x, y) & smokes(x) -> smokes(y)
        forall x in Person: smokes(x) <-> cancer(x)
    """).ground(**dict(model.named_children()))
