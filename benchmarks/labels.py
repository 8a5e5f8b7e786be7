"""Label rules as a loss, beside DeepLog and pysignet where they are installed (Python 3.12).

All three compute the same number, the mean chance that a clause is broken. Log semantics, which
the peers lack and which costs more, is set beside the same runs of theirs.
"""

from __future__ import annotations

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import iltn
from examples.puzzles.dimacs import Cnf, parse_cnf
from examples.puzzles.text import read_text

from .instances import random_cnf
from .measure import Case, Settings, same_gradients, with_gradients

Loss = Callable[[Tensor], Tensor]


def as_text(cnf: Cnf) -> str:
    return "\n".join(
        " | ".join(f"{'~' * (x < 0)}label({abs(x) - 1})" for x in clause) for clause in cnf.clauses
    )


def ours(kb: iltn.KnowledgeBase, semantics: str) -> Loss:
    kb = kb.with_semantics(semantics, p=1)
    return lambda logits: kb(label=iltn.Logits(logits)).loss.mean()


def deeplog_loss(cnf: Cnf, device: torch.device) -> Loss:
    import deeplog

    def times(factors: list[Any]) -> Any:
        return functools.reduce(lambda a, b: deeplog.BinaryOp("times", a, b), factors)

    def fails(literal: int) -> Any:
        atom = deeplog.Atom(deeplog.with_structure((f"v{abs(literal)}",), "probability"))
        return deeplog.UnaryOp("negate", atom) if literal > 0 else atom

    formulas = {f"c{i}": times([fails(x) for x in clause]) for i, clause in enumerate(cnf.clauses)}
    module = deeplog.Compiler().compile(formulas).to(device)
    inputs = [deeplog.with_structure((f"v{v + 1}",), "probability") for v in range(cnf.variables)]
    module = deeplog.reshape(module, input=deeplog.SymTensor(inputs))
    return lambda logits: module(logits.sigmoid()).mean()


def pysignet_loss(cnf: Cnf, device: torch.device) -> Loss:
    import pysignet
    import sympy
    from pysignet.tnorms import SProductTNorm

    class MeanOfClauses(SProductTNorm):  # type: ignore[misc]
        def conjunction(self, values: Tensor) -> Tensor:
            return values.mean(0)

    x = pysignet.Variable("X")
    atoms = {v: pysignet.Symbol(f"P{v}")(x) for v in range(1, cnf.variables + 1)}
    clauses = [sympy.Or(*(atoms[v] if v > 0 else ~atoms[-v] for v in c)) for c in cnf.clauses]

    def column(index: int) -> Loss:
        return lambda truths: truths[:, index]

    columns = {f"P{v}": column(v - 1) for v in atoms}
    logic = pysignet.logic_to_loss(sympy.And(*clauses), columns, tnorm=MeanOfClauses())

    def loss(logits: Tensor) -> Tensor:
        options = {"quantify": "none", "reduction": "mean", "post_processing": "linear"}
        return logic.loss(X=logits.sigmoid(), **options)  # type: ignore[no-any-return]

    return loss


def cases(settings: Settings) -> Iterator[Case]:
    rules = {"26 clauses on 20 labels": random_cnf(20, 26)}
    if settings.data:
        rules["ROAD-R"] = parse_cnf(read_text(settings.data / "labels" / "road_r.cnf"))
    builders = {"DeepLog": ("deeplog", deeplog_loss), "pysignet": ("pysignet", pysignet_loss)}
    for name, cnf in rules.items():
        losses = {
            peer: build(cnf, settings.device)
            for peer, (module, build) in builders.items()
            if importlib.util.find_spec(module)
        }
        interfaces = {
            "plug-in": iltn.kb.clauses(cnf.clauses, cnf.variables),
            "text": iltn.parse(as_text(cnf)),
        }
        for batch in (128, settings.size(4096, 2)):
            logits = torch.randn(batch, cnf.variables, device=settings.device, requires_grad=True)
            peers = {
                p: with_gradients(functools.partial(f, logits), [logits]) for p, f in losses.items()
            }
            for (interface, kb), semantics in itertools.product(
                interfaces.items(), ("product", "log")
            ):
                run = with_gradients(
                    functools.partial(ours(kb.to(logits.device), semantics), logits), [logits]
                )
                compare = same_gradients if semantics == "product" else None
                yield Case(f"{name}, {interface}, {semantics}, batch {batch}", run, peers, compare)
