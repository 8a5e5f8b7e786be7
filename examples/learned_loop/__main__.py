"""Train a learned step, and test the loop alone: no search, and no outside solver."""

from __future__ import annotations

import argparse
import random
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, nn

import iltn

from ..puzzles.generate import minimal_sudokus
from ..puzzles.options import positive
from . import tasks
from .tasks import Task


def training_set(options: argparse.Namespace) -> tuple[Task, Tensor]:
    """The problems to train on, and their answers."""
    rng = random.Random(f"train {options.seed}")
    if options.train is None:
        task, answers = tasks.generate(options.kind, options.train_size or 500, rng)
    else:
        task = tasks.read(options.train, options.train_size)
        answers = task.answer_key()
    if options.harden:
        if answers.shape[1:] != (9, 9) or task.given:
            raise ValueError("--harden needs 9x9 Sudoku")
        task = tasks.sudoku(minimal_sudokus(answers, rng))
    return task, answers


def evaluate(reasoner: iltn.Reasoner, task: Task, steps: int) -> tuple[float, float, float]:
    """The percentage solved, the mean number of steps, and the milliseconds a problem."""
    began = time.process_time()
    with torch.no_grad():
        trace = reasoner.eval()(task.logits, steps, task.given)
    taken, spent = float(trace.steps.float().mean()), time.process_time() - began
    solved = task.solved_by(trace.logits[-1])
    return 100 * float(solved.float().mean()), taken, 1000 * spent / len(solved)


def parser() -> argparse.ArgumentParser:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m examples.learned_loop", description=__doc__)
    add = parser.add_argument
    add("--kind", choices=tasks.KINDS, default="sudoku", help="what to generate, lacking files")
    add("--train", type=Path, metavar="PATH", help="Sudoku, KenKen, or a folder of .cnf files")
    add("--test", type=Path, nargs="+", default=[], metavar="PATH", help="the same, of any kinds")
    add("--harden", action="store_true", help="train on minimal Sudoku with the same answers")
    add("--train-size", type=positive, help="default: 500 generated, or all from a file")
    add("--test-size", type=positive, help="default: 200 generated, or all from a file")
    add("--seconds", type=float, default=600, help="the most that training may take")
    add("--updates", type=positive, default=500, help="the length of training, if time allows")
    add("--batch-size", type=positive, default=16)
    add("--steps", type=positive, nargs="+", default=[1024], help="a test run for each")
    add(
        "--halting",
        choices=("valid", "learned", "never"),
        default="valid",
        help="restart until an answer is valid; or make one attempt, with or without the head",
    )
    add("--untrained", action="store_true", help="skip the training, for the baseline")
    add("--save", type=Path, metavar="FILE", help="write the weights")
    add("--load", type=Path, metavar="FILE", help="test saved weights, and skip the training")
    add("--device", type=torch.device, default="cpu")
    add("--seed", type=int, default=0)
    return parser


def trained_stages(options: argparse.Namespace) -> nn.ModuleDict:
    """A step and a halting head that are new, loaded or trained, as the options say."""
    torch.manual_seed(options.seed)
    refine = (
        iltn.LearnedRefine(patience=None) if options.halting != "valid" else iltn.LearnedRefine()
    )
    stages = nn.ModuleDict({"refine": refine, "halt": iltn.Halt()})
    if options.load:
        stages.load_state_dict(torch.load(options.load, "cpu", weights_only=True))
    elif not options.untrained:
        task, answers = training_set(options)
        task, began = task.to(options.device), time.process_time()
        reasoner = iltn.Reasoner(task.rules, refine=refine, halt=stages["halt"]).to(options.device)
        budget = {name: getattr(options, name) for name in ("seconds", "updates", "batch_size")}
        training = iltn.learn.fit_reasoner(
            reasoner, task.logits, answers, task.given, seed=options.seed, **budget
        )
        print(f"{training}, {time.process_time() - began:.0f} s of CPU", file=sys.stderr)
    if options.save:
        torch.save(stages.state_dict(), options.save)
    return stages


def main(arguments: list[str] | None = None) -> None:
    options, solved = parser().parse_args(arguments), []
    try:
        tests = {path.stem: tasks.read(path, options.test_size) for path in options.test}
        if not tests:
            rng = random.Random(f"test {options.seed}")
            tests[options.kind] = tasks.generate(options.kind, options.test_size or 200, rng)[0]
        stages = trained_stages(options)
    except (OSError, ValueError) as error:
        parser().exit(2, f"{error}\n")
    print(f"{'test':24} {'problems':>8} {'steps':>6} {'solved':>7} {'taken':>7} {'CPU ms':>7}")
    for name, task in tests.items():
        halt = stages["halt"] if options.halting != "never" else None
        reasoner = iltn.Reasoner(task.rules, refine=stages["refine"], halt=halt).to(options.device)
        for steps in sorted(options.steps):
            share, taken, spent = evaluate(reasoner, task.to(options.device), steps)
            count = len(task.logits)
            print(
                f"{name:24} {count:8} {steps:6} {share:7.2f} {taken:7.1f} {spent:7.1f}", flush=True
            )
        solved.append(share)
    print(f"percent solved: {sum(solved) / len(solved):.2f}")


if __name__ == "__main__":
    main()
