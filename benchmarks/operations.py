"""Each operation of the logic alone, beside LTNtorch, from small inputs to large ones.

Both libraries get the same rows and networks. Where a predicate is a table, LTNtorch's variable
holds the truths themselves, which spares it a look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import ltn
import torch
from ltn import fuzzy_ops
from torch import Tensor, nn

import iltn

from .formulas import Peer, beside
from .measure import Case, Settings

SEMANTICS = ("product", "lukasiewicz", "godel")
_ITSELF = ltn.Predicate(func=lambda rows: rows[:, 0])


def _on_truths(text: str, peer: Callable[..., Any], rows: int, **options: Any) -> Case:
    """A rule over ``a`` and perhaps ``b``. The peer gets its variables, and then their atoms."""
    kb = iltn.parse(text, **options)
    truths = {name: torch.rand(rows, requires_grad=True) for name in kb.open_predicates}

    def theirs() -> Any:
        variables = [ltn.Variable(name, table) for name, table in truths.items()]
        if len(variables) > 1:
            variables = ltn.diag(*variables)
        return peer(variables, *[_ITSELF(variable) for variable in variables]).value

    name = ", ".join([text, *[f"{key}={value}" for key, value in options.items()], f"{rows} rows"])
    return beside(name, lambda: kb(**truths).value, theirs, list(truths.values()))


def quantifiers(rows: int) -> Iterator[Case]:
    for p in (1, 2, 6):
        every = ltn.Quantifier(fuzzy_ops.AggregPMeanError(p, stable=False), "f")
        some = ltn.Quantifier(fuzzy_ops.AggregPMean(p, stable=False), "e")
        yield _on_truths("forall x: a(x)", every, rows, p=p)
        yield _on_truths("exists x: a(x)", some, rows, p=p)
    least = ltn.Quantifier(fuzzy_ops.AggregMin(), "f")
    yield _on_truths("forall x: a(x)", least, rows, p=torch.inf)


def connectives(rows: int, semantics: str) -> Iterator[Case]:
    ops = Peer(semantics)
    both = {
        "&": ops.conjoin,
        "|": ops.disjoin,
        "->": ops.implies,
        "<->": lambda a, b: ops.conjoin(ops.implies(a, b), ops.implies(b, a)),
    }
    for symbol, join in both.items():
        yield _on_truths(
            f"forall x: a(x) {symbol} b(x)",
            lambda variables, a, b, join=join: ops.forall(variables, join(a, b)),
            rows,
            semantics=semantics,
        )


def pairs(size: int) -> Iterator[Case]:
    """Two variables: nested quantifiers, and a guard that keeps half of the pairs."""
    ops, some = Peer(), ltn.Quantifier(fuzzy_ops.AggregPMean(2, stable=False), "e")
    table, kept = torch.rand(size, size, requires_grad=True), torch.rand(size, size) < 0.5
    r = ltn.Predicate(func=lambda a, b: table.flatten())
    x, y = (ltn.Variable(name, torch.arange(size)) for name in "xy")
    peers = {
        "forall x: exists y: r(x, y)": lambda: ops.forall(x, some(y, r(x, y))).value,
        "forall x, y where kept(x, y): r(x, y)": lambda: (
            ops.forall([x, y], r(x, y), [x, y], lambda a, b: kept.flatten()).value
        ),
    }
    for text, peer in peers.items():
        kb = iltn.parse(text)
        given = {"kept": kept} if "kept" in text else {}
        ours = lambda kb=kb, given=given: kb(r=table, **given).value  # noqa: E731
        yield beside(f"{text}, n={size}", ours, peer, [table])


def networks(rows: int) -> Iterator[Case]:
    """One linear layer each, so that the network hides as little of the logic as it can."""
    ops, inputs, labels = Peer(), torch.rand(rows, 2), torch.randint(4, (rows,))
    scores, moved, odds = nn.Linear(2, 4), nn.Linear(2, 2), nn.Linear(2, 1)
    truth = nn.Sequential(odds, nn.Sigmoid())
    a, f = ltn.Predicate(truth), ltn.Function(moved)
    label = ltn.Predicate(func=lambda x, y: scores(x).softmax(1).gather(1, y))

    def plain(formula: Callable[[Any], Any]) -> Callable[[], Tensor]:
        return lambda: ops.forall(x := ltn.Variable("x", inputs), formula(x)).value

    def paired() -> Any:
        x, y = ltn.diag(ltn.Variable("x", inputs), ltn.Variable("y", labels))
        return ops.forall([x, y], label(x, y)).value

    for text, groundings, peer in [
        ("forall x: a(x)", {"a": truth}, plain(a)),
        ("forall x: a(f(x))", {"a": truth, "f": moved}, plain(lambda x: a(f(x)))),
        ("forall (x, y): label(x, y)", {"label": iltn.Classifier(scores)}, paired),
    ]:
        kb = iltn.parse(text).ground(**groundings)
        given = {"x": inputs} | ({"y": labels} if "y" in text else {})
        ours = lambda kb=kb, given=given: kb(**given).value  # noqa: E731
        yield beside(f"{text}, a network, {rows} rows", ours, peer, list(kb.parameters()))


def cases(settings: Settings) -> Iterator[Case]:
    ltn.device = settings.device
    for rows in (16,) if settings.quick else (64, 10_000, 1_000_000):
        with settings.device:
            found = [*quantifiers(rows), *pairs(int(rows**0.5)), *networks(rows)]
            found += [case for semantics in SEMANTICS for case in connectives(rows, semantics)]
        yield from found
