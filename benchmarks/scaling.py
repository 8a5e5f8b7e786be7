"""Start-up costs, and each interface at a usual size and at ten times that."""

from __future__ import annotations

import compileall
import random
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import iltn
from examples.puzzles import generate
from examples.puzzles.grids import clue_logits

from .instances import random_cnf
from .labels import as_text
from .measure import Case, Run, Settings, with_gradients

_IMPORT = "import time, torch; t = time.process_time(); import iltn; print(time.process_time() - t)"


def import_seconds() -> float:
    # As pip does on installing; a checkout may have no bytecode.
    compileall.compile_dir(Path(iltn.__file__).parent, quiet=1)
    return float(
        subprocess.run([sys.executable, "-c", _IMPORT], capture_output=True, check=True).stdout
    )


def _loss(kb: iltn.KnowledgeBase, name: str, logits: Tensor, **given: Tensor) -> Run:
    logits = logits.clone().requires_grad_()
    return with_gradients(lambda: kb(**{name: iltn.Logits(logits)}, **given).loss.sum(), [logits])


def _trace(reasoner: iltn.Reasoner, logits: Tensor) -> Run:
    logits = logits.clone().requires_grad_()
    return with_gradients(lambda: reasoner(logits, steps=5).logits.sum(), [logits])


def _in_python(clauses: list[list[int]]) -> iltn.KnowledgeBase:
    label = iltn.Predicate("label")
    literals = ([label(x - 1) if x > 0 else ~label(-x - 1) for x in clause] for clause in clauses)
    return iltn.KnowledgeBase([a | b | c for a, b, c in literals])


def building(settings: Settings) -> Iterator[Case]:
    yield Case("import iltn, after torch", import_seconds, memory=False, times_itself=True)
    for rules in (settings.size(500, 5), settings.size(5000, 50)):
        cnf = random_cnf(max(rules // 5, 5), rules)
        text, clauses = as_text(cnf), [list(clause) for clause in cnf.clauses]
        logits = torch.randn(32, cnf.variables, device=settings.device)
        yield Case(f"build {rules} rules, text", partial(iltn.parse, text), memory=False)
        yield Case(f"build {rules} rules, Python", partial(_in_python, clauses), memory=False)
        yield Case(f"build {rules} rules, plug-in", partial(iltn.kb.clauses, clauses), memory=False)
        yield Case(
            f"build {rules} rules, text, and first loss",
            lambda t=text, z=logits: _loss(iltn.parse(t), "label", z)(),  # type: ignore[misc]
            memory=False,
        )
        yield Case(
            f"build {rules} rules, text, and first reasoner step",
            lambda t=text, z=logits: iltn.Reasoner(iltn.parse(t)).to(z.device).step(z),  # type: ignore[misc]
            memory=False,
        )
        kb = iltn.parse(text)
        yield Case(f"loss of {rules} rules, batch 32", _loss(kb, "label", logits))
        reasoner = iltn.Reasoner(kb).to(settings.device)
        yield Case(f"five steps on {rules} rules, batch 32", _trace(reasoner, logits))
        yield Case(
            f"check of {rules} rules, batch 32", partial(kb.check, label=logits > 0), memory=False
        )


def cases(settings: Settings) -> Iterator[Case]:
    yield from building(settings)
    device, sudoku = settings.device, iltn.kb.sudoku(9).to(settings.device)
    puzzles = clue_logits(generate.sudokus(settings.size(20, 2), 28, random.Random(0))[0]).to(
        device
    )
    transitive = iltn.parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)")
    for scale in (1, 10):
        batch = scale * settings.size(64, 1)
        logits = torch.randn(batch, 9, 9, 9, device=device)
        yield Case(f"Sudoku loss, batch {batch}", _loss(sudoku, "value", logits))
        yield Case(f"Sudoku check, batch {batch}", partial(sudoku.check, value=logits.softmax(-1)))
        many = puzzles.repeat(scale * settings.size(100, 1), 1, 1, 1)
        yield Case(
            f"Sudoku solve, batch {len(many)}",
            partial(iltn.Reasoner(sudoku).to(device).solve, many),
        )
        size = scale * settings.size(100, 3)
        relation = torch.randn(size, size, device=device)
        yield Case(f"transitivity loss, n={size}", _loss(transitive, "r", relation))
        yield Case(f"transitivity check, n={size}", partial(transitive.check, r=relation > 2))
        facts = torch.where(torch.rand(size, size, device=device) < 0.7 / size, torch.inf, -1.0)
        yield Case(
            f"transitive closure by solve, n={size}",
            partial(iltn.Reasoner(transitive).to(device).solve, facts),
        )
        vertices, rng = scale * settings.size(200, 4), random.Random(0)
        edges = [rng.sample(range(vertices), 2) for _ in range(3 * vertices)]
        colouring = iltn.Reasoner(iltn.kb.all_different(edges, 6, variables=vertices)).to(device)
        yield Case(
            f"colouring by solve, {vertices} vertices",
            partial(colouring.solve, torch.zeros(vertices, 6, device=device)),
        )
        digits = scale * settings.size(15, 1)
        addition = iltn.kb.linear_equation(
            [(1, range(digits)), (1, range(digits, 2 * digits))], 10**digits
        )
        scores = torch.randn(32, 2 * digits, 10, device=device)
        yield Case(
            f"sum of {digits}-digit numbers, batch 32",
            _loss(addition.with_semantics("log").to(device), "digit", scores),
        )
