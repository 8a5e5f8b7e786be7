"""Each operation of the logic alone, beside LTNtorch, from small inputs to large ones.

Both libraries get the same rows and networks. Where a predicate is a table, LTNtorch's variable
holds the truths themselves, which spares it a look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import ltn
import torch
from ltn import fuzzy_ops
from torch import Tensor, nn

import iltn

from .formulas import PEER_GUARD_DEVICES, Peer, beside
from .measure import Case, Settings, same_gradients, with_gradients

_ITSELF = ltn.Predicate(func=lambda rows: rows[:, 0])


def _value(kb: iltn.KnowledgeBase, **given: Tensor) -> Tensor:
    value: Tensor = kb(**given).value
    return value


def _exists(p: float = 2) -> Any:
    return ltn.Quantifier(fuzzy_ops.AggregPMean(p, stable=False), "e")


def _atoms(truths: dict[str, Tensor]) -> list[Any]:
    """LTNtorch's paired variables, and then an atom for each."""
    variables = [ltn.Variable(name, table) for name, table in truths.items()]
    if len(variables) > 1:
        variables = ltn.diag(*variables)
    return [variables, *map(_ITSELF, variables)]


def _on_truths(name: str, kb: iltn.KnowledgeBase, peer: Callable[..., Any], rows: int) -> Case:
    truths = {name: torch.rand(rows, requires_grad=True) for name in kb.open_predicates}
    ours = partial(_value, kb, **truths)
    return beside(name, ours, lambda: peer(*_atoms(truths)).value, list(truths.values()))


def quantifiers(rows: int) -> Iterator[Case]:
    for p in (1, 1.5, 2, 6):
        every = ltn.Quantifier(fuzzy_ops.AggregPMeanError(p, stable=False), "f")
        for word, peer in {"forall": every, "exists": _exists(p)}.items():
            yield _on_truths(f"{word}, p={p}", iltn.parse(f"{word} x: a(x)", p=p), peer, rows)
    least = ltn.Quantifier(fuzzy_ops.AggregMin(), "f")
    yield _on_truths("forall, p=inf", iltn.parse("forall x: a(x)", p=torch.inf), least, rows)


def connectives(rows: int) -> Iterator[Case]:
    def case(symbol: str, semantics: iltn.Semantics, join: Callable[[Any, Any], Any]) -> Case:
        kb, forall = iltn.parse(f"forall x: a(x) {symbol} b(x)", semantics=semantics), Peer().forall
        name = f"a {symbol} b, {'residuated ' * semantics.residuated}{semantics.name}"
        return _on_truths(name, kb, lambda variables, a, b: forall(variables, join(a, b)), rows)

    def both_ways(ops: Peer, a: Any, b: Any) -> Any:
        return ops.conjoin(ops.implies(a, b), ops.implies(b, a))

    for semantics in (iltn.Product(), iltn.Lukasiewicz(), iltn.Godel()):
        ops = Peer(semantics.name)
        yield case("&", semantics, ops.conjoin)
        yield case("|", semantics, ops.disjoin)
        yield case("->", semantics, ops.implies)
        yield case("<->", semantics, partial(both_ways, ops))
    goguen, godel = fuzzy_ops.ImpliesGoguen(stable=False), fuzzy_ops.ImpliesGodel()
    yield case("->", iltn.Product(residuated=True), ltn.Connective(goguen))
    yield case("->", iltn.Godel(residuated=True), ltn.Connective(godel))


def query(rows: int) -> Case:
    kb, ops = iltn.parse("forall x: a(x) | b(x)"), Peer()
    truths = {name: torch.rand(rows, requires_grad=True) for name in "ab"}
    return beside(
        "query of a -> b",
        lambda: kb.query("a(x) -> b(x)", **truths).values.sum(),
        lambda: ops.implies(*_atoms(truths)[1:]).value.sum(),
        list(truths.values()),
    )


def pairs(size: int) -> Iterator[Case]:
    ops, exists = Peer(), _exists()
    table, kept = torch.rand(size, size, requires_grad=True), torch.rand(size, size) < 0.5
    r = ltn.Predicate(func=lambda a, b: table.flatten())
    x, y = (ltn.Variable(name, torch.arange(size)) for name in "xy")
    yield beside(
        "forall exists",
        partial(_value, iltn.parse("forall x: exists y: r(x, y)"), r=table),
        lambda: ops.forall(x, exists(y, r(x, y))).value,
        [table],
    )

    def guarded() -> Any:
        return ops.forall([x, y], r(x, y), [x, y], lambda a, b: kept.flatten()).value

    yield beside(
        "a guard that keeps half",
        partial(_value, iltn.parse("forall x, y where kept(x, y): r(x, y)"), r=table, kept=kept),
        guarded if table.device.type in PEER_GUARD_DEVICES else None,
        [table],
    )


def networks(rows: int) -> Iterator[Case]:
    """Each is one linear layer. Its time alone is a floor under that of both libraries."""
    ops, inputs, labels = Peer(), torch.rand(rows, 2), torch.randint(4, (rows,))
    scores, moved = nn.Linear(2, 4), nn.Linear(2, 2)
    truth = nn.Sequential(nn.Linear(2, 1), nn.Sigmoid())
    a, f = ltn.Predicate(truth), ltn.Function(moved)
    label = ltn.Predicate(func=lambda x, y: scores(x).softmax(1).gather(1, y))

    def case(
        name: str, kb: iltn.KnowledgeBase, peer: Callable[..., Any], alone: Any, **given: Tensor
    ) -> Case:
        def theirs() -> Any:
            variables = [ltn.Variable(*pair) for pair in given.items()]
            variables = ltn.diag(*variables) if len(variables) > 1 else variables
            return ops.forall(variables, peer(*variables)).value

        weights = list(kb.parameters())
        both = beside(name, partial(_value, kb, **given), theirs, weights)
        floor = with_gradients(lambda: alone(inputs).sum(), weights)
        return replace(
            both,
            peers={**both.peers, "the network alone": floor},
            compare=lambda ours, peers: same_gradients(ours, {"LTNtorch": peers["LTNtorch"]}),
        )

    kb = iltn.parse("forall x: a(x)").ground(a=truth)
    yield case("a network as predicate", kb, a, truth, x=inputs)
    kb = iltn.parse("forall x: a(f(x))").ground(a=truth, f=moved)
    yield case("a network as function", kb, lambda x: a(f(x)), lambda x: truth(moved(x)), x=inputs)
    kb = iltn.parse("forall (x, y): label(x, y)").ground(label=iltn.Classifier(scores))
    yield case("a classifier and labels", kb, label, scores, x=inputs, y=labels)


def cases(settings: Settings) -> Iterator[Case]:
    ltn.device = settings.device
    for rows in (16,) if settings.quick else (64, 10_000, 1_000_000):
        with settings.device:
            found = [*quantifiers(rows), *connectives(rows), query(rows)]
            found += [*pairs(int(rows**0.5)), *networks(rows)]
        yield from (replace(case, name=f"{case.name}, {rows} tuples") for case in found)
