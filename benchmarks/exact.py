"""``iltn.Exact`` beside PySDD evaluated by KLay, and beside pytorch-crf."""

from __future__ import annotations

import functools
import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import klay
import torch
from pysdd.sdd import SddManager, SddNode, Vtree
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchcrf import CRF

import iltn
from examples.puzzles.dimacs import parse_cnf
from examples.puzzles.text import read_text

from .instances import random_cnf
from .measure import Case, Run, Settings, same_gradients, with_gradients

CRF_RULES = """
    predicate tag(_, one of 9)
    move [soft=cost(a, b)]: forall t, a, b where t + 1 < length: ~(tag(t, a) & tag(t + 1, b))
"""
TAGS = 9
# Without a limit, minimising the Latin square takes PySDD minutes. The others take it a second.
MINIMISING_SECONDS = 15
#: The weighted model counts of some published formulas, as the counter Ganak gives them.
COUNTS = {"50-10-1-q": 0.530158449, "mc2024_track2-random_029": 3.24507778e13, "sudoku_4": 288}


class Problem(NamedTuple):
    """The same rules as a knowledge base and, for PySDD, over variables numbered from 1."""

    kb: iltn.KnowledgeBase
    shape: tuple[int, ...]
    clauses: Sequence[Sequence[int]] = ()
    #: Each is ``(k, variables)``: exactly so many of them hold.
    counts: Sequence[tuple[int, Sequence[int]]] = ()
    one_of: bool = False


def choose(k: int, n: int) -> Problem:
    return Problem(iltn.kb.exactly(k, [range(n)]), (n,), counts=[(k, range(1, n + 1))])


def label_tree(n: int) -> Problem:
    """Labels are numbered depth first, which is the order that suits PySDD."""
    rng, path, edges = random.Random(0), [0], []
    for child in range(1, n):
        del path[min(rng.randint(len(path) // 2 + 1, len(path) + 1), 6) :]
        edges.append((child, path[-1]))
        path.append(child)
    return Problem(iltn.kb.hierarchy(edges), (n,), [[-c - 1, p + 1] for c, p in edges])


def one_of_each(kb: iltn.KnowledgeBase, shape: tuple[int, ...], units: Tensor) -> Problem:
    """Each of ``units [units, cells]`` has every value once."""
    variables = torch.arange(1, torch.Size(shape).numel() + 1).view(-1, shape[-1])
    groups = [*variables.tolist(), *variables[units].mT.flatten(0, 1).tolist()]
    return Problem(kb, shape, counts=[(1, group) for group in groups], one_of=True)


def problems(settings: Settings) -> dict[str, Problem]:
    labels = {"26 clauses on 20 labels": random_cnf(20, 26)}
    if settings.data:
        labels["ROAD-R"] = parse_cnf(read_text(settings.data / "labels" / "road_r.cnf"))
    found = {
        name: Problem(iltn.kb.clauses(cnf.clauses, cnf.variables), (cnf.variables,), cnf.clauses)
        for name, cnf in labels.items()
    }
    n, side, nodes = settings.size(100, 20), settings.size(5, 3), settings.size(500, 30)
    cells, square = torch.arange(16).view(4, 4), torch.arange(side * side).view(side, side)
    boxes = cells.view(2, 2, 2, 2).transpose(1, 2).reshape(4, 4)
    return found | {
        f"10 of {n}": choose(10, n),
        "a 6x6 permutation": one_of_each(
            iltn.kb.all_different([range(6)], 6), (6, 6), torch.arange(6)[None]
        ),
        f"a tree of {nodes} labels": label_tree(nodes),
        "4x4 Sudoku": one_of_each(iltn.kb.sudoku(4), (4, 4, 4), torch.cat([cells, cells.T, boxes])),
        f"{side}x{side} Latin square": one_of_each(
            iltn.kb.latin_square(side), (side,) * 3, torch.cat([square, square.T])
        ),
    }


def compile_sdd(problem: Problem) -> SddNode:
    """A minimised sentential decision diagram."""
    vtree = Vtree(torch.Size(problem.shape).numel(), vtree_type="balanced")
    manager = SddManager.from_vtree(vtree)

    def exactly(k: int, variables: Sequence[int]) -> SddNode:
        so_far = [manager.true()] + [manager.false()] * k
        for variable in map(manager.literal, variables):
            fewer = [manager.false(), *so_far[:-1]]
            so_far = [(a & ~variable) | (b & variable) for a, b in zip(so_far, fewer, strict=True)]
        return so_far[k]

    parts = [exactly(*count) for count in problem.counts]
    parts += [
        functools.reduce(manager.disjoin, map(manager.literal, clause))
        for clause in problem.clauses
    ]
    root = functools.reduce(manager.conjoin, parts)
    root.ref()
    manager.set_vtree_search_time_limit(MINIMISING_SECONDS)
    manager.minimize_limited()
    return root


def klay_loss(problem: Problem, root: SddNode, logits: Tensor) -> Run:
    circuit = klay.Circuit()
    circuit.set_root(circuit.add_sdd(root))
    circuit.remove_unused_nodes()
    module = circuit.to_torch_module("log", compile=False).to(logits.device)

    def loss() -> Tensor:
        if problem.one_of:
            true = logits.log_softmax(-1).flatten(1)
            return module(true, torch.zeros_like(true)).mean()  # type: ignore[no-any-return]
        return module(logsigmoid(logits), logsigmoid(-logits)).mean()  # type: ignore[no-any-return]

    return with_gradients(loss, [logits])


def semantic_loss(kb: iltn.KnowledgeBase, logits: Tensor) -> Run:
    exact = iltn.Exact(kb, progress=False).to(logits.device)
    return with_gradients(lambda: exact(logits).log_satisfaction.mean(), [logits])


def circuit_cases(name: str, problem: Problem, settings: Settings) -> Iterator[Case]:
    logits = torch.randn(128, *problem.shape, device=settings.device, requires_grad=True)
    diagram = functools.cache(lambda: compile_sdd(problem))
    peer = functools.cache(lambda: klay_loss(problem, diagram(), logits))

    def compile_again() -> None:
        diagram.cache_clear()
        diagram()

    def first_call() -> Tensor:
        exact = iltn.Exact(problem.kb, progress=False)
        total: Tensor = exact(logits[:1].detach()).log_satisfaction
        return total

    yield Case(f"{name}, compiling", first_call, {"PySDD": compile_again}, memory=False)
    loss, peers = semantic_loss(problem.kb, logits), {"KLay": lambda: peer()()}

    def ours() -> Any:
        peer()  # Our first run never counts, so KLay's circuit is built in it.
        return loss()

    yield Case(f"{name}, semantic loss", ours, peers, same_gradients, compiles=True)


def crf_cases(batch: int, tokens: int, padded: bool, settings: Settings) -> Iterator[Case]:
    kb = iltn.parse(CRF_RULES)
    peer, exact = CRF(TAGS, batch_first=True).to(settings.device), iltn.Exact(kb, progress=False)
    with torch.no_grad():
        peer.start_transitions.zero_()
        peer.end_transitions.zero_()
        peer.transitions.normal_()
    logits = torch.randn(batch, tokens, TAGS, device=settings.device, requires_grad=True)
    tags = torch.randint(TAGS, (batch, tokens), device=settings.device)
    length = torch.randint(2 if padded else tokens, tokens + 1, (batch,), device=settings.device)
    mask = torch.arange(tokens, device=settings.device) < length[:, None]
    name = f"a CRF, {batch} sentences of {'up to ' * padded}{tokens} tokens"

    def distribution() -> iltn.AnswerDistribution:
        given = {"cost": -peer.transitions, "length": length if padded else tokens}
        return exact(logits, given)  # type: ignore[no-any-return]

    def equally_good(ours: Tensor, peers: Mapping[str, Any]) -> None:
        theirs = ours.masked_scatter(
            mask, ours.new_tensor([*itertools.chain(*peers["pytorch-crf"])])
        )
        torch.testing.assert_close(*[peer(logits, best, mask, "none") for best in (ours, theirs)])

    parameters = [logits, peer.transitions]
    ours = with_gradients(lambda: distribution().log_prob(tags).mean(), parameters)
    theirs = with_gradients(lambda: peer(logits, tags, mask, reduction="mean"), parameters)
    yield Case(f"{name}, likelihood", ours, {"pytorch-crf": theirs}, same_gradients, compiles=True)
    decode = {"pytorch-crf": torch.no_grad()(lambda: peer.decode(logits, mask))}
    mode = torch.no_grad()(lambda: distribution().mode)
    yield Case(f"{name}, decoding", mode, decode, equally_good, compiles=True)


def counting_case(path: Path, settings: Settings) -> Case:
    text = read_text(path)
    cnf = parse_cnf(text)
    weights = torch.ones(2, cnf.variables, dtype=torch.float64)
    for literal, weight in re.findall(r"^c p weight +(\S+) +(\S+)", text, re.MULTILINE):
        weights[int(int(literal) > 0), abs(int(literal)) - 1] = float(weight)
    false, true = weights.to(settings.device)

    def count() -> float | None:
        exact = iltn.Exact(iltn.kb.clauses(cnf.clauses, cnf.variables), progress=False)
        try:
            share = exact((true / false).log()).log_satisfaction
        except iltn.TooWideError:
            return None
        return float((share + (true + false).log().sum()).exp())

    def is_published(found: float | None, _: Mapping[str, Any]) -> dict[str, float]:
        if found is not None:
            torch.testing.assert_close(found, float(COUNTS[path.stem]), rtol=1e-8, atol=0)
        return {"counted, not refused": float(found is not None)}

    return Case(f"counting {path.name}", count, compare=is_published, memory=False)


def refusal(settings: Settings) -> Case:
    def refused() -> None:
        exact = iltn.Exact(iltn.kb.sudoku(9), progress=False, **limit)
        try:
            exact(torch.zeros(9, 9, 9, device=settings.device))
        except iltn.TooWideError:
            return
        raise AssertionError("a 9x9 Sudoku was compiled")

    limit = {"max_edges": 10_000} if settings.quick else {}
    return Case("refusing a 9x9 Sudoku", refused, memory=False)


def cases(settings: Settings) -> Iterator[Case]:
    for name, problem in problems(settings).items():
        yield from circuit_cases(name, problem, settings)
    batch, tokens, labels = settings.size(128, 4), settings.size(128, 6), settings.size(500, 20)
    yield from crf_cases(batch, tokens, False, settings)
    for times_batch, times_tokens in [(1, 1), (10, 1), (1, 10)]:
        yield from crf_cases(times_batch * batch, times_tokens * tokens, True, settings)
    for samples, nodes in [(10 * batch, labels), (batch, 10 * labels)]:
        logits = torch.randn(samples, nodes, device=settings.device, requires_grad=True)
        run = semantic_loss(label_tree(nodes).kb, logits)
        yield Case(f"a tree of {nodes} labels, batch {samples}", run, compiles=True)
    for name in COUNTS:
        if settings.data:
            yield counting_case(settings.data / "counting" / f"{name}.cnf", settings)
    yield refusal(settings)
