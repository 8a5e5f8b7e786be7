"""Train the seven classic tasks of Logic Tensor Networks, and score them on held-out data."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import iltn

from ..puzzles.options import positive
from . import tasks, theories
from .table import read_table

NAMES = ["binary", "multi_class", "multi_label", "addition", "regression", "clustering", "smokers"]


def loss_under(theory: iltn.KnowledgeBase) -> Callable[..., Tensor]:
    """The loss of a batch, whose keywords ground what the theory has left open."""
    return lambda **batch: theory(**batch).loss


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.ltn_tasks", description=__doc__)
    parser.add_argument("--task", choices=NAMES, help="by default, all")
    parser.add_argument("--data", type=Path, help="a CSV file of features, with the target last")
    parser.add_argument("--steps", type=positive, help="instead of each task's own number")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.data and options.task in (None, "smokers"):
        parser.error("--data needs a --task other than smokers")
    try:
        data = [read_table(options.data, options.task)] if options.data else []
    except (OSError, ValueError) as error:
        parser.error(f"{options.data}: {getattr(error, 'strerror', error)}")

    scores = []
    for name in [options.task] if options.task else NAMES:
        torch.manual_seed(options.seed)
        task: tasks.Task = getattr(tasks, name)(*data)
        tasks.train(task, loss_under(getattr(theories, name)(task.model)), options.steps)
        scores.append(task.score())
        print(f"{name} {task.measure}: {scores[-1]:.4f}")
    if not options.task:
        print(f"mean score: {statistics.mean(scores):.4f}")


if __name__ == "__main__":
    main()
