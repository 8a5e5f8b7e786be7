"""Formulas beside LTNtorch: forward and backward, on the same inputs, with the same values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ltn
import torch
from ltn import fuzzy_ops
from torch import Tensor, nn

from iltn import MLP, Classifier, KnowledgeBase, Predicate, Variable, forall, parse

from .measure import Case, Settings, same_gradients, with_gradients

#: LTNtorch refuses a guard on any other device.
PEER_GUARD_DEVICES = ("cpu", "cuda")
TRANSITIVE = "forall x, y, z{guard}: r(x, y) & r(y, z) -> r(x, z)"


def beside(
    name: str,
    ours: Callable[[], Tensor],
    peer: Callable[[], Tensor] | None,
    parameters: Sequence[Tensor],
) -> Case:
    """One satisfaction, computed by each library, and the tensors that it is trained on."""
    peers = {} if peer is None else {"LTNtorch": with_gradients(peer, parameters)}
    return Case(name, with_gradients(ours, parameters), peers, same_gradients)


class Peer:
    """LTNtorch's operators for a semantics, without its stabilising shifts."""

    def __init__(self, semantics: str = "product") -> None:
        conjoin, disjoin, implies = {
            "product": (
                fuzzy_ops.AndProd(stable=False),
                fuzzy_ops.OrProbSum(stable=False),
                fuzzy_ops.ImpliesReichenbach(stable=False),
            ),
            "lukasiewicz": (fuzzy_ops.AndLuk(), fuzzy_ops.OrLuk(), fuzzy_ops.ImpliesLuk()),
            "godel": (fuzzy_ops.AndMin(), fuzzy_ops.OrMax(), fuzzy_ops.ImpliesKleeneDienes()),
        }[semantics]
        self.conjoin, self.disjoin, self.implies = map(ltn.Connective, (conjoin, disjoin, implies))
        self.negate = ltn.Connective(fuzzy_ops.NotStandard())
        mean = fuzzy_ops.AggregPMeanError(p=2, stable=False)
        self.forall, self.all = ltn.Quantifier(mean, "f"), fuzzy_ops.SatAgg(mean)


def transitivity(semantics: str, size: int, *, compiled: bool = False, guard: str = "") -> Case:
    """A three-variable clause over a table of truths, perhaps with a guard that keeps n tuples."""
    table = torch.rand(size, size, requires_grad=True)
    where = {
        "": "",
        "text": " where y = (x + 1) % n & z = (y + 1) % n",
        "mask": " where kept(x, y, z)",
    }
    kb = parse(TRANSITIVE.format(guard=where[guard]), semantics=semantics)

    def keeps(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return (y == (x + 1) % size) & (z == (y + 1) % size)

    positions = torch.arange(size)
    given: dict[str, Any] = {"n": size} if guard == "text" else {}
    if guard == "mask":
        given["kept"] = keeps(positions[:, None, None], positions[:, None], positions)

    def ours(truths: Tensor) -> Tensor:
        value: Tensor = kb(r=truths, **given).value
        return value

    ops = Peer(semantics)
    r = ltn.Predicate(func=lambda a, b: table[a[:, 0], b[:, 0]])
    x, y, z = (ltn.Variable(name, positions) for name in "xyz")
    condition = {"cond_vars": [x, y, z], "cond_fn": lambda *v: keeps(*[t.value for t in v])}

    def peer() -> Any:
        body = ops.implies(ops.conjoin(r(x, y), r(y, z)), r(x, z))
        return ops.forall([x, y, z], body, **(condition if guard else {})).value

    run = torch.compile(ours, fullgraph=True) if compiled else ours
    name = (
        f"guard as {guard}" if guard else f"clause, {semantics}{', compiled' if compiled else ''}"
    )
    peer_runs = size <= 400 and (not guard or table.device.type in PEER_GUARD_DEVICES)
    case = beside(f"{name}, n={size}", lambda: run(table), peer if peer_runs else None, [table])
    return replace(case, compiles=compiled)


def symmetry(size: int) -> Case:
    """A perceptron on pairs of embeddings, used in both orders."""
    people, network = nn.Embedding(size, 64), MLP(arity=2)
    kb = parse("forall x, y in Person: near(x, y) -> near(y, x)").ground(
        Person=people, near=network
    )
    layers = nn.Sequential(network.first, nn.ELU(), *network.rest, nn.Sigmoid())
    near, ops = ltn.Predicate(func=lambda a, b: layers(torch.cat([a, b], 1))), Peer()

    def peer() -> Any:
        x, y = (ltn.Variable(name, people.weight) for name in "xy")
        return ops.forall([x, y], ops.implies(near(x, y), near(y, x))).value

    return beside(f"symmetry of an MLP, n={size}", lambda: kb().value, peer, list(kb.parameters()))


def label_rules(*, separate: bool) -> Case:
    """A hierarchy, exclusions and covers over 20 labels: one tensor of logits, or one a label."""
    logits = torch.randn(128, 20, requires_grad=True)
    hierarchy = [(child, (child - 4) // 4) for child in range(4, 20)]
    exclusions = [(a, b) for a in range(4) for b in range(a)]
    covers = [(parent, range(4 * parent + 4, 4 * parent + 8)) for parent in range(4)]
    atom = ("label{}(x)" if separate else "label(x, {})").format
    bodies = [f"{atom(child)} -> {atom(parent)}" for child, parent in hierarchy]
    bodies += [f"~({atom(a)} & {atom(b)})" for a, b in exclusions]
    bodies += [f"{atom(parent)} -> {' | '.join(map(atom, below))}" for parent, below in covers]
    kb = parse("\n".join(f"forall x: {body}" for body in bodies))

    def ours() -> Any:
        if separate:
            return kb(**{f"label{k}": t for k, t in enumerate(logits.sigmoid().unbind(1))}).value
        return kb(label=Classifier(logits, exclusive=False)).value

    ops = Peer()
    columns = [ltn.Predicate(func=lambda rows, k=k: rows[:, k]) for k in range(20)]

    def peer() -> Any:
        x = ltn.Variable("x", logits.sigmoid())
        label = [column(x) for column in columns]
        rules = [ops.implies(label[child], label[parent]) for child, parent in hierarchy]
        rules += [ops.negate(ops.conjoin(label[a], label[b])) for a, b in exclusions]
        for parent, (first, *others) in covers:
            some = label[first]
            for other in others:
                some = ops.disjoin(some, label[other])
            rules.append(ops.implies(label[parent], some))
        return ops.all(*[ops.forall(x, rule) for rule in rules])

    name = f"26 rules, 20 {'tensors' if separate else 'labels'}, batch 128"
    return beside(name, ours, peer, [logits])


def two_rules(*, network: bool = False, text: bool = True, first: bool = False) -> Case:
    """Positive and negative examples of one predicate, or two rules over given truths."""
    ops = Peer()
    if network:
        layers = nn.Sequential(nn.Linear(2, 1), nn.Sigmoid())
        rows = {"x": torch.rand(64, 2), "y": torch.rand(64, 2)}
        kb: KnowledgeBase = parse("forall x: a(x); forall y: ~a(y)").ground(a=layers)
        predicate = ltn.Predicate(layers)

        def examples() -> Any:
            x, y = (ltn.Variable(name, data) for name, data in rows.items())
            return ops.all(ops.forall(x, predicate(x)), ops.forall(y, ops.negate(predicate(y))))

        name = "two rules, a network, 64 rows"
        return beside(name, lambda: kb(**rows).value, examples, list(layers.parameters()))
    truths = {name: torch.rand(64, requires_grad=True) for name in "abc"}
    kb = parse("forall x: a(x) -> b(x); forall x: ~(b(x) & c(x))")
    if not text:
        row = Variable("x")
        one, two, three = (Predicate(name)(row) for name in "abc")
        kb = KnowledgeBase([forall(row, one >> two), forall(row, ~(two & three))])
    a, b, c = (ltn.Predicate(func=lambda i, t=t: t[i[:, 0]]) for t in truths.values())
    x = ltn.Variable("x", torch.arange(64))

    def peer() -> Any:
        rules = ops.implies(a(x), b(x)), ops.negate(ops.conjoin(b(x), c(x)))
        return ops.all(*[ops.forall(x, rule) for rule in rules])

    def ours() -> Any:
        # A knowledge base under a new semantics starts with no plans.
        return (kb.with_semantics("product") if first else kb)(**truths).value

    name = f"two rules, {'text' if text else 'Python'}, 64 rows{', first call' * first}"
    return beside(name, ours, peer, list(truths.values()))


def cases(settings: Settings) -> Iterator[Case]:
    """LTNtorch has no memory for the largest."""
    size, builders = settings.size(300, 20), []
    for semantics, largest in {"product": 2000, "lukasiewicz": 1000, "godel": 1000}.items():
        builders.append(partial(transitivity, semantics, size))
        if settings.compiled:
            builders.append(partial(transitivity, semantics, size, compiled=True))
        builders.append(partial(transitivity, semantics, settings.size(largest, 30)))
    builders += [partial(transitivity, "product", size, guard=guard) for guard in ("text", "mask")]
    builders += [partial(symmetry, size)]
    builders += [partial(label_rules, separate=separate) for separate in (False, True)]
    builders += [
        partial(two_rules),
        partial(two_rules, text=False),
        partial(two_rules, network=True),
        partial(two_rules, first=True),
    ]
    ltn.device = settings.device
    for build in builders:
        with settings.device:
            case = build()
        yield case
