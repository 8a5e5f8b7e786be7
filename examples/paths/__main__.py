"""Predict the shortest path between two nodes of a 4x4 grid that has lost some edges."""

from __future__ import annotations

import argparse
import copy
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor

from ..puzzles.options import positive
from .data import Problems, generate, read_problems
from .model import Model, Rules, Use

BATCH, CHECKS = 64, 10


def matches(paths: Tensor, problems: Problems) -> float:
    return (paths == problems.path).all(1).float().mean().item()


def fit(model: Model, training: Problems, validation: Problems, steps: int) -> Model:
    """The model as it was when it matched the most validation paths."""
    optimiser = torch.optim.AdamW(model.parameters(), 5e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    best, kept = -1.0, model.state_dict()
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        model.train().loss(training[torch.randint(len(training), (BATCH,))]).backward()
        optimiser.step()
        schedule.step()
        is_due = (steps - step) % max(steps // CHECKS, 1) == 0
        if is_due and (score := matches(model.eval().predict(validation), validation)) > best:
            best, kept = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
    return model.eval()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.paths", description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="with grid.data and split.json (default: generated)")
    add("--seeds", type=int, nargs="+", help="default: 0 1 2 with a folder, else 0")
    add("--steps", type=positive, help="default: 300 with a folder, else 150")
    add("--compare", action="store_true", help="also use the fuzzy loss, the layer and solve")
    add("--validate", action="store_true", help="score the validation split, not the test split")
    options = parser.parse_args(arguments)
    try:
        training, validation, test = read_problems(options.folder) if options.folder else generate()
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")
    test = validation if options.validate else test
    steps = options.steps or (300 if options.folder else 150)

    published, complete = Rules(forbid_removed=False), Rules(forbid_removed=True)
    ways: dict[str, tuple[Rules, Use]] = {"plain network": (complete, "plain")}
    if options.compare:
        ways |= {"fuzzy loss": (complete, "loss"), "layer": (complete, "layer")}
    ways["Exact, any simple path"] = published, "exact"
    ways["Exact, no removed edge"] = complete, "exact"

    shares: dict[str, list[float]] = defaultdict(list)

    def report(name: str, paths: Tensor, seconds: float) -> None:
        valid = complete.kb.holds(uses=paths, **complete.given(test)).float().mean()
        shares[name].append(matches(paths, test))
        figures = f"{shares[name][-1]:.1%} match, {valid:.1%} valid, {seconds:.2f} s"
        print(f"seed {seed}, {name}: {figures}", file=sys.stderr)

    for seed in options.seeds or range(3 if options.folder else 1):
        for name, way in ways.items():
            torch.manual_seed(seed)
            start = time.process_time()
            model = fit(Model(*way), training, validation, steps)
            report(name, model.predict(test), time.process_time() - start)
            if options.compare and model.use == "plain":
                solution = complete.reasoner.solve(model(test).detach(), complete.given(test))
                report("plain network and solve", solution.assignment, time.process_time() - start)
    for name, own in shares.items():
        print(f"exact match, {name}: {mean(own):.4f}")


if __name__ == "__main__":
    main()
