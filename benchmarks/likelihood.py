"""``solve`` on finite logits, beside CP-SAT maximising the same likelihood."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import iltn
from examples.digits import DigitNet, Digits, distort, load_digits
from examples.puzzles.dimacs import Cnf, parse_cnf
from examples.puzzles.handwriting import choose_glyphs, fill_cells
from examples.puzzles.text import read_text

from . import solvers
from .instances import random_cnf, sudoku_sets
from .labels import as_text
from .measure import Case, Settings
from .sequences import bio
from .solving import PEER_GRIDS, stacked

# CP-SAT sees rounded logits, so two optima may differ by this much.
_ROUNDING = 2e-3


def read_digits(settings: Settings) -> tuple[Digits, Tensor]:
    """Test digits, and the logits of a classifier that is trained here with labels."""
    train, test = load_digits(settings.data / "mnist" if settings.data else None)
    network, batches = DigitNet(), settings.size(1500, 60)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=batches)
    for chosen in torch.randint(len(train), (batches, settings.size(128, 32))):
        batch = train[chosen]
        optimiser.zero_grad()
        cross_entropy(network(distort(batch.images, 0.8)), batch.labels).backward()
        optimiser.step()
        schedule.step()
    return test, network.read(test.images)


def misread(name: str, logits: Tensor, truth: Tensor, accuracy: float, settings: Settings) -> Case:
    on_device, few = logits.to(settings.device), logits[:PEER_GRIDS]

    def compare(solution: iltn.Solution, peers: Mapping[str, Any]) -> dict[str, float]:
        ours, exact = solution.assignment.cpu(), peers["CP-SAT"]
        mine, best = (
            few.gather(3, grids[: len(few), ..., None]).sum((1, 2, 3)) for grids in (ours, exact)
        )
        right = (ours == truth).flatten(1).all(1).double().mean().item()
        return _optimality(solution, mine, best) | {"digits read": accuracy, "grids right": right}

    return Case(
        f"misread clues, {name}",
        lambda: iltn.Reasoner(iltn.kb.sudoku(9)).to(settings.device).solve(on_device),
        {"CP-SAT": lambda: torch.stack([solvers.cp_sat_likeliest_grid(grid) for grid in few])},
        compare,
        len(logits),
        len(few),
        memory=False,
    )


def labels(
    name: str,
    cnf: Cnf,
    logits: Tensor,
    settings: Settings,
    *,
    text: bool = False,
    singly: bool = False,
) -> Case:
    def ours() -> iltn.Solution:
        kb = iltn.parse(as_text(cnf)) if text else iltn.kb.clauses(cnf.clauses, cnf.variables)
        reasoner, on_device = iltn.Reasoner(kb).to(settings.device), logits.to(settings.device)
        return stacked(map(reasoner.solve, on_device)) if singly else reasoner.solve(on_device)

    def compare(solution: iltn.Solution, peers: Mapping[str, Any]) -> dict[str, float]:
        mine, best = ((logits * x).sum(1) for x in (solution.assignment.cpu(), peers["CP-SAT"]))
        return _optimality(solution, mine, best)

    peers = {
        "CP-SAT": lambda: torch.tensor([solvers.cp_sat_labels(cnf.clauses, z) for z in logits])
    }
    return Case(name, ours, peers, compare, len(logits), memory=False)


def viterbi(logits: Tensor, barred: Tensor) -> Tensor:
    """The usual batched decoder. ``barred [tags, tags]`` is ``-inf`` where a tag may not follow."""
    score, pointers = logits[:, 0] + barred[0], []
    for row in logits.unbind(1)[1:]:
        best, pointer = (score[:, :, None] + barred).max(1)
        score = best + row
        pointers.append(pointer)
    path = [score.argmax(1, keepdim=True)]
    for pointer in reversed(pointers):
        path.append(pointer.gather(1, path[-1]))
    return torch.cat(path[::-1], 1)


def decoding(sentences: int, tokens: int, types: int, settings: Settings) -> Case:
    tags = bio(types)
    barred = torch.tensor([[b[0] == "I" and a[2:] != b[2:] for b in tags] for a in tags])
    logits = torch.randn(sentences, tokens, len(tags))
    reasoner = iltn.Reasoner(iltn.kb.tagging(tags)).to(settings.device)

    def compare(solution: iltn.Solution, peers: Mapping[str, Any]) -> dict[str, float]:
        paths = solution.assignment.cpu(), peers["Viterbi"]
        return _optimality(solution, *(logits.gather(2, p[..., None]).sum((1, 2)) for p in paths))

    return Case(
        f"BIO decoding, {sentences} by {tokens} tokens, {len(tags)} tags",
        partial(reasoner.solve, logits.to(settings.device)),
        {"Viterbi": partial(viterbi, logits, torch.where(barred, -torch.inf, 0.0))},
        compare,
        memory=False,
    )


def _optimality(solution: iltn.Solution, mine: Tensor, best: Tensor) -> dict[str, float]:
    reached = mine >= best - _ROUNDING
    if not solution.solved.all() or (solution.optimal.cpu()[: len(best)] & ~reached).any():
        raise AssertionError("an answer is invalid, or is called optimal and is not")
    return {
        "optimal": reached.double().mean().item(),
        "proved": solution.optimal.cpu().double().mean().item(),
    } | {
        f"settled by {iltn.Way(way).name}": (solution.way.cpu() == way).double().mean().item()
        for way in solution.way.cpu().unique().tolist()
    }


def cases(settings: Settings) -> Iterator[Case]:
    for sentences, types in [(1, 4), (32, 4), (256, 4), (32, 18)]:
        yield decoding(settings.size(sentences, 2), settings.size(512, 6), types, settings)

    count = settings.size(200, 3)
    rules = {
        f"{m} random clauses on {n} labels": random_cnf(n, m)
        for n, m in [(20, 60), (50, 100), (50, 180)]
    }
    rng = random.Random(0)
    rules["a tree of 300 labels"] = Cnf(
        300, [[-child, rng.randint(child // 4 or 1, child // 2)] for child in range(2, 301)]
    )
    if settings.data:
        rules["ROAD-R"] = parse_cnf(read_text(settings.data / "labels" / "road_r.cnf"))
    for name, cnf in rules.items():
        logits = 2 * torch.randn(count, cnf.variables)
        yield labels(f"random logits, {name}", cnf, logits, settings)
    yield labels(f"random logits, {name}, as text", cnf, logits, settings, text=True)
    yield labels(f"random logits, {name}, one a call", cnf, logits, settings, singly=True)

    digits, scores = read_digits(settings)
    accuracy = (scores.argmax(1) == digits.labels).double().mean().item()
    for name, clues, truth in sudoku_sets(settings, "satnet", "rrn_test"):
        logits = fill_cells(choose_glyphs(clues[:1000], digits), scores[:, 1:].log_softmax(1))
        yield misread(name, logits, truth[:1000], accuracy, settings)
