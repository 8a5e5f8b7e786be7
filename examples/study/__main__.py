"""Train the paper's three models, test them zero-shot on its three axes, and draw its figures."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

import iltn

from ..digits import load_digits
from ..puzzles.options import positive
from .data import AXES, Axis
from .entity import Matcher
from .figures import Embeddings, Results, draw_all
from .generated import generate_axis
from .models import Full, GroundingOnly, Iterative, Model, ReasoningOnly
from .published import read_axis
from .scoring import score
from .training import PAPER_SETUP, Setup, atomically, fit, fit_stage, seed_torch

MODELS = ("grounding_only", "reasoning_only", "full", "gumbel_noise")
# Telling glyphs apart gains nothing from a wider encoder; reading them does.
_WIDTHS = {"entity": 16, "relational": 32, "rule": 32}
_EPOCHS = {"entity": 4, "relational": 4, "rule": 6}


def load_axis(name: str, options: argparse.Namespace) -> Axis:
    """The authors' puzzles or our own, at the picture size asked for."""
    if options.data:
        axis = read_axis(name, options.data)
    else:
        seen, unseen = load_digits(options.mnist)
        hands = seen.split(0.2) if options.validate else (seen, unseen)
        counts = options.train_size, options.test_size
        axis = generate_axis(name, hands, counts, f"{options.seed} {options.validate}")
    if pixels := options.picture_size:
        tests = {test: puzzles.at_size(pixels) for test, puzzles in axis.tests.items()}
        return Axis(name, axis.train.at_size(pixels), tests)
    return axis


def trained(kind: str, axis: Axis, options: argparse.Namespace) -> Model:
    """One of the models, trained on the axis or restored from its checkpoint."""
    setup = (
        PAPER_SETUP if options.paper_setup else Setup(20 if options.data else _EPOCHS[axis.name])
    )
    setup = replace(setup, epochs=options.epochs or setup.epochs)
    train, width = axis.train, _WIDTHS[axis.name]
    checkpoint = options.out / "checkpoints" / f"{axis.name}-{kind}.pt"
    seed_torch(options.seed, axis.name)
    if kind == "reasoning_only":
        symbolic = ReasoningOnly(train.rules())
        fit_stage(symbolic, train, 2 * options.stage_updates, options.seed, checkpoint)
        return symbolic
    if kind == "grounding_only":
        baseline = GroundingOnly(train.rules(), train.size, width)
        fit(baseline, train, setup, options.seed, checkpoint)
        return baseline
    model: Iterative
    if axis.name == "entity":
        model = Matcher(train, width, options.invent, options.paper_setup)
    else:
        model = Full(train.rules(), train.size, width, options.paper_setup)
    first = trained("reasoning_only", axis, options).get_submodule("reasoner")
    model.reasoner.load_state_dict(first.state_dict())
    fit(model, train, setup, options.seed, checkpoint.with_stem(f"{axis.name}-jointly"))
    model.reasoner.commit = iltn.Commit(mix=0.1 if kind == "gumbel_noise" else 0)
    fit_stage(model, train, options.stage_updates, options.seed, checkpoint)
    return model


def run_axis(name: str, options: argparse.Namespace) -> tuple[Results, Embeddings]:
    """Train and score every model on one axis, unless an earlier run has done so."""
    finished = options.out / "checkpoints" / f"{name}-scores.pt"
    results: Results = {}
    embeddings: Embeddings = {}
    if finished.exists():
        results, embeddings = torch.load(finished, weights_only=True)
        return results, embeddings
    axis = load_axis(name, options)
    steps = options.steps or (1024 if options.data else 144)
    for kind in MODELS:
        model = trained(kind, axis, options)
        with torch.no_grad():
            for test, puzzles in axis.tests.items():
                for variant, answers in model.answer(puzzles, steps, ablate=test == name).items():
                    scores = score(answers.values, puzzles, any_naming=name == "entity")
                    if answers.steps is not None:
                        scores["steps"] = answers.steps.tolist()
                    results.setdefault(variant, {})[test] = scores
            if (
                kind != "gumbel_noise"
                and name == "entity"
                and isinstance(model, GroundingOnly | Matcher)
            ):
                sets = axis.tests.get("entity_seen", axis.train), axis.tests[name]
                cells = torch.cat([part.cells[part.clues >= 0][:400] for part in sets])
                digits = [part.clues[part.clues >= 0][:400] + part.first_digit for part in sets]
                embeddings[kind] = model.encoder(cells), torch.cat(digits)
    with atomically(finished) as path:
        torch.save((results, embeddings), path)
    return results, embeddings


def claim_folder(options: argparse.Namespace) -> None:
    """Record the settings, and refuse to resume a run that had other ones."""
    settings = {
        name: str(value.resolve()) if isinstance(value, Path) else value
        for name, value in vars(options).items()
        if name not in ("out", "axes")
    }
    path = options.out / "checkpoints" / "settings.json"
    if any(path.parent.glob("*.pt")) and path.exists():
        before = json.loads(path.read_text())
        if changed := [name for name, value in settings.items() if before.get(name) != value]:
            raise ValueError(
                f"{options.out} holds a run with another {', '.join(changed)}; choose a new --out"
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    _write_json(path, settings)


def _write_json(path: Path, content: object, indent: int | None = 2) -> None:
    with atomically(path) as partial:
        partial.write_text(json.dumps(content, indent=indent) + "\n")


def parser() -> argparse.ArgumentParser:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m examples.study", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="a run found here is resumed")
    add("--data", type=Path, metavar="DIR", help="the authors' files (default: generate puzzles)")
    add("--seed", type=int, default=0)
    add("--axes", nargs="+", choices=AXES, default=AXES)
    add("--paper-setup", action="store_true", help="its optimiser, epochs, horizons and noise")
    add("--epochs", type=positive, help="default: 4 to 6, or 20 on the authors' few puzzles")
    add("--stage-updates", type=positive, help="of the step; default: 150, or 300 with --data")
    add("--steps", type=positive, help="of the loop in a test; default: 144, or 1,024 with --data")
    add("--picture-size", type=positive, metavar="PIXELS", help="default: 28 a cell; the paper: 84")
    add("--no-invent", dest="invent", action="store_false", help="entity: no invented glyphs")
    add = parser.add_argument_group("generated puzzles").add_argument
    add("--train-size", type=positive, default=800, help="puzzles on each axis")
    add("--test-size", type=positive, default=50, help="in each test set; each is written twice")
    add("--mnist", type=Path, metavar="DIR", help="MNIST's IDX files (default: 5,000 bundled)")
    add("--validate", action="store_true", help="test on held-out training handwriting")
    return parser


def main(arguments: list[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    options.stage_updates = options.stage_updates or (300 if options.data else 150)
    results: Results = {}
    embeddings: Embeddings = {}
    try:
        if options.picture_size and not 45 <= options.picture_size <= 504:
            raise ValueError("--picture-size must be from 45 to 504 pixels")
        claim_folder(options)
        for name in options.axes:
            scored, embedded = run_axis(name, options)
            embeddings |= embedded
            for model, tests in scored.items():
                results.setdefault(model, {}).update(tests)
    except (OSError, ValueError) as error:
        parser().exit(2, f"{error}\n")

    solved = {
        model: {axis: round(fmean(tests[axis]["solved"]), 4) for axis in AXES if axis in tests}
        for model, tests in results.items()
    }
    _write_json(options.out / "results.json", solved)
    _write_json(options.out / "scores.json", results, indent=None)
    draw_all(results, embeddings, options.out)
    for model, shares in solved.items():
        print(f"{model:22}", *(f"{axis} {share:.3f}" for axis, share in shares.items()), sep="  ")
    print(f"full, mean over the axes: {fmean(solved['full'].values()):.4f}")


if __name__ == "__main__":
    main()
