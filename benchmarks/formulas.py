"""Formulas beside LTNtorch: forward and backward, on the same inputs, with the same values.

    python -m benchmarks.formulas [--quick] [--compiled] [--large] [--only TEXT]

Times are CPU seconds on one thread, the best of several runs. Memory is the most that tensors
held at once during one run, from the profiler's record of allocations.
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ltn
import torch
from ltn import fuzzy_ops
from torch import Tensor, nn

from iltn.logic import MLP, Classifier, KnowledgeBase, parse

TRANSITIVE = "forall x, y, z{guard}: r(x, y) & r(y, z) -> r(x, z)"


class Case(NamedTuple):
    """One satisfaction, computed by each library, and the tensors that it is trained on."""

    name: str
    ours: Callable[[], Tensor]
    peer: Callable[[], Tensor] | None
    parameters: Sequence[Tensor]


class Result(NamedTuple):
    """Seconds and peak bytes of one forward and backward pass, and what it computed."""

    seconds: float
    peak: int
    value: Tensor
    gradients: Sequence[Tensor]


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
    return Case(f"{name}, n={size}", lambda: run(table), peer if size <= 400 else None, [table])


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

    return Case(f"symmetry of an MLP, n={size}", lambda: kb().value, peer, list(kb.parameters()))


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
    return Case(name, ours, peer, [logits])


def two_rules(*, network: bool) -> Case:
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
        return Case(name, lambda: kb(**rows).value, examples, list(layers.parameters()))
    truths = {name: torch.rand(64, requires_grad=True) for name in "abc"}
    kb = parse("forall x: a(x) -> b(x); forall x: ~(b(x) & c(x))")
    a, b, c = (ltn.Predicate(func=lambda i, t=t: t[i[:, 0]]) for t in truths.values())
    x = ltn.Variable("x", torch.arange(64))

    def peer() -> Any:
        rules = ops.implies(a(x), b(x)), ops.negate(ops.conjoin(b(x), c(x)))
        return ops.all(*[ops.forall(x, rule) for rule in rules])

    return Case("two rules, 64 rows", lambda: kb(**truths).value, peer, list(truths.values()))


def cases(size: int, *, compiled: bool = False, large: bool = False) -> Iterator[Case]:
    """Every case, with domains of this size. LTNtorch has no memory for the large ones."""
    torch.manual_seed(0)
    for semantics, largest in {"product": 2000, "lukasiewicz": 1000, "godel": 1000}.items():
        yield transitivity(semantics, size)
        if compiled:
            yield transitivity(semantics, size, compiled=True)
        if large:
            yield transitivity(semantics, largest)
    yield transitivity("product", size, guard="text")
    yield transitivity("product", size, guard="mask")
    yield symmetry(size)
    yield label_rules(separate=False)
    yield label_rules(separate=True)
    yield two_rules(network=False)
    yield two_rules(network=True)


def measure(run: Callable[[], Tensor], parameters: Sequence[Tensor], seconds: float) -> Result:
    """Repeat a forward and backward pass for about that long, after one to warm up."""

    def step() -> tuple[Tensor, Sequence[Tensor]]:
        value = run()
        return value.detach(), torch.autograd.grad(value, list(parameters))

    value, gradients = step()
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.process_time()
        step()
        times.append(time.process_time() - start)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return Result(min(times), peak, value, gradients)


def require_agreement(ours: Result, peer: Result) -> None:
    """Fail unless the values and the gradients are the same, up to float32 rounding."""
    torch.testing.assert_close(ours.value, peer.value.float(), rtol=1e-4, atol=1e-5)
    mine, theirs = (torch.cat([g.flatten() for g in r.gradients]) for r in (ours, peer))
    if not (mine - theirs).norm() <= 1e-2 * theirs.norm():
        raise AssertionError("the gradients differ from LTNtorch's")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time formulas beside LTNtorch.")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check agreement")
    parser.add_argument("--compiled", action="store_true", help="add torch.compile")
    parser.add_argument("--large", action="store_true", help="add n=1,000 and n=2,000")
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    options = parser.parse_args()
    torch.set_num_threads(1)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces each start.
    size, seconds = (20, 0.01) if options.quick else (300, 1.0)
    print(f"{'case':38}{'iltn ms':>11}{'MB':>7}{'LTNtorch ms':>13}{'MB':>7}{'faster by':>11}")
    for case in cases(size, compiled=options.compiled, large=options.large):
        if options.only not in case.name:
            continue
        ours = measure(case.ours, case.parameters, seconds)
        line = f"{case.name:38}{ours.seconds * 1e3:11.3f}{ours.peak / 1e6:7.1f}"
        if case.peer:
            peer = measure(case.peer, case.parameters, seconds)
            require_agreement(ours, peer)
            line += f"{peer.seconds * 1e3:13.3f}{peer.peak / 1e6:7.1f}"
            line += f"{peer.seconds / ours.seconds:10.1f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()
