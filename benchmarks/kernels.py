"""Microbenchmarks for an accelerator: each kernel by batch size, precision and way of launching.

They run on a CPU too. A kernel's bandwidth counts only its inputs and outputs, once each.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import iltn
from examples.puzzles import generate
from examples.puzzles.grids import clue_logits

from .measure import Case, Run, Settings

Kernel = Callable[[Tensor], Tensor]


def _conjoin(semantics: iltn.Semantics, pairs: Tensor) -> Tensor:
    return semantics.conjoin(pairs[:, 0], pairs[:, 1])


def _value(kb: iltn.KnowledgeBase, truths: Tensor) -> Tensor:
    value: Tensor = kb(r=truths).value
    return value


def kernels(device: torch.device) -> Iterator[tuple[str, Kernel, tuple[int, ...]]]:
    """Each kernel, with the shape of one sample."""
    for semantics in (iltn.Product(), iltn.Lukasiewicz(), iltn.Godel()):
        yield f"{semantics.name} t-norm", partial(_conjoin, semantics), (2, 1024)
    rules = {
        "forall": ("forall x: r(x)", "product", (2048,)),
        "exists": ("exists x: r(x)", "product", (2048,)),
        "product clause": ("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)", "product", (32, 32)),
        "Łukasiewicz clause": (
            "forall x, y, z: r(x, y) & r(y, z) -> r(x, z)",
            "lukasiewicz",
            (16, 16),
        ),
    }
    for name, (text, logic, shape) in rules.items():
        kb = iltn.parse(text, semantics=logic).to(device)
        kb.host_sync = False
        yield name, partial(_value, kb), shape
    yield "reasoner step", iltn.Reasoner(iltn.kb.sudoku(9)).to(device).step, (9, 9, 9)


def replayed(run: Run) -> Run:
    """Record a CUDA graph of the work, and return what replays it."""
    # Lazy set-up must happen before capture, and on another stream.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()

    def replay() -> object:
        graph.replay()
        return result

    return replay


def _close_to(expected: Tensor, tolerance: float, found: Tensor, _: object) -> None:
    torch.testing.assert_close(found.float(), expected, atol=tolerance, rtol=tolerance)


def cases(settings: Settings) -> Iterator[Case]:
    on_gpu = settings.device.type == "cuda"
    batches = [2] if settings.quick else [16, 1024, 65536] if on_gpu else [16, 1024]
    precisions = {torch.float32: 1e-3, torch.bfloat16: 5e-2}
    for (name, kernel, shape), batch, dtype in itertools.product(
        kernels(settings.device), batches, precisions
    ):
        inputs = torch.rand(batch, *shape, device=settings.device).to(dtype)
        quiet = torch.no_grad()(kernel)
        expected = quiet(inputs.float())
        launches: dict[str, Run] = {"eager": partial(quiet, inputs)}
        # On a CPU compiling takes long, and one size shows what it gains.
        if settings.compiled and (on_gpu or (batch, dtype) == (1024, torch.float32)):
            torch.compiler.reset()
            launches["compiled"] = partial(
                torch.no_grad()(torch.compile(kernel, fullgraph=True)), inputs
            )
        if on_gpu:
            launches["CUDA graph"] = replayed(launches["eager"])
        for launch, run in launches.items():
            yield Case(
                f"{name}, batch {batch}, {str(dtype).removeprefix('torch.')}, {launch}",
                run,
                compare=partial(_close_to, expected, precisions[dtype]),
                moved=(inputs.numel() + expected.numel()) * dtype.itemsize,
                compiles=launch == "compiled",
            )
    reasoner = iltn.Reasoner(iltn.kb.sudoku(9)).to(settings.device)
    clues = generate.sudokus(settings.size(64, 2), 28, random.Random(0))[0].to(settings.device)
    for batch, dtype in itertools.product(batches, precisions):
        logits = clue_logits(clues[torch.arange(batch) % len(clues)]).to(dtype)
        name = f"solve, batch {batch}, {str(dtype).removeprefix('torch.')}, for one grid"
        yield Case(name, partial(reasoner.solve, logits), items=batch)
