"""Is a handwritten 9x9 grid a valid Sudoku? Learn to tell from that label alone.

The task is ViSudo-PC (Augustine et al., 2022). A network reads each cell, and the rules judge what
it has read. They are too wide for exact inference, so this uses their fuzzy truth.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import iltn

from .digits import DigitNet, Digits, distort, load_digits
from .puzzles.generate import sudokus
from .puzzles.options import positive

RULES = iltn.kb.sudoku(9).with_semantics("log", p=1)
GRIDS_A_STEP, MOST_CORRUPTIONS = 2, 10
# Sharper logits keep many slightly unclear digits from counting as much as one clear mistake.
SHARPNESS = 2


@dataclass(frozen=True)
class Grids:
    """Which of ``images [N, 1, 28, 28]`` each of ``cells [grids, 9, 9]`` shows, and ``valid``."""

    images: Tensor
    cells: Tensor
    valid: Tensor


def write_grids(digits: Digits, count: int, rng: random.Random) -> Grids:
    """So many valid grids in the digits 0 to 8, and then a corrupted copy of each.

    No picture is used again until all those of its digit have been.
    """

    def dealt(digit: int) -> Iterator[int]:
        pictures = (digits.labels == digit).nonzero()[:, 0].tolist()
        if not pictures:
            raise ValueError(f"there is no picture of the digit {digit}")
        while True:
            yield from rng.sample(pictures, len(pictures))

    decks = [dealt(digit) for digit in range(9)]
    solutions = sudokus(count, 81, rng)[1].flatten(1).tolist()
    valid = [[next(decks[digit]) for digit in solution] for solution in solutions]
    corrupted = [_corrupted(grid, digits, rng) for grid in valid]
    cells = torch.tensor(valid + corrupted).view(-1, 9, 9)
    return Grids(digits.images, cells, torch.arange(2 * count) < count)


def _corrupted(grid: list[int], digits: Digits, rng: random.Random) -> list[int]:
    """Replace a digit, or else swap two cells, and then do so again with a chance of a half."""
    replaces = rng.random() < 0.5
    while True:
        cells, untouched = list(grid), rng.sample(range(81), 81)
        for _ in range(MOST_CORRUPTIONS):
            cell = untouched.pop()
            if replaces:
                while digits.labels[cells[cell]] in (digits.labels[grid[cell]], 9):
                    cells[cell] = rng.randrange(len(digits))
            else:
                other = untouched.pop()
                cells[cell], cells[other] = cells[other], cells[cell]
            if rng.random() < 0.5:
                break
        if not RULES.holds(value=torch.eye(9)[digits.labels[cells]].view(9, 9, 9)):
            return cells


def train(
    model: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], grids: Grids, steps: int
) -> None:
    """``loss`` takes the model's outputs for some grids, and whether those are valid."""
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, steps + 1, pct_start=0.2)
    epochs = steps * GRIDS_A_STEP // len(grids.cells) + 1
    order = torch.cat([torch.randperm(len(grids.cells)) for _ in range(epochs)])
    for step, rows in enumerate(order.split(GRIDS_A_STEP)[:steps], 1):
        pictures = distort(grids.images[grids.cells[rows].flatten()], 0.8)
        value = loss(model(pictures.unflatten(0, (-1, 9, 9))), grids.valid[rows])
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {value.item():.3f}", file=sys.stderr)


def with_rules(grids: Grids, steps: int) -> Callable[[Grids], Tensor]:
    """Learn to read so that the valid grids obey the rules. A grid scores its log-truth."""
    network = DigitNet(outputs=9)
    valid = Grids(grids.images, grids.cells[grids.valid], grids.valid[grids.valid])
    train(network, lambda logits, _: RULES(value=iltn.Logits(logits)).loss.mean(), valid, steps)

    def score(grids: Grids) -> Tensor:
        logits = SHARPNESS * network.read(grids.images)[grids.cells]
        loss: Tensor = RULES(value=iltn.Logits(logits)).loss
        return -loss

    return score


def without_rules(grids: Grids, steps: int) -> Callable[[Grids], Tensor]:
    """The same network for each cell, and a perceptron in place of the rules."""
    network = DigitNet(outputs=9)
    judge = nn.Sequential(
        nn.Flatten(), nn.Linear(729, 128), nn.ReLU(), nn.Linear(128, 1), nn.Flatten(0)
    )

    def loss(logits: Tensor, valid: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, valid.float())

    train(nn.Sequential(network, judge), loss, grids, steps)
    return lambda grids: judge(network.read(grids.images)[grids.cells]).detach()


def best_threshold(scores: Tensor, valid: Tensor) -> Tensor:
    """Halfway between two scores, where the most grids are judged right."""
    scores, order = scores.sort()
    gains = (1 - 2 * valid[order].int()).cumsum(0)[:-1]
    place = int((gains == gains.max()).nonzero().median())
    return scores[place : place + 2].mean()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.visudo", description=__doc__)
    add = parser.add_argument
    add("--mnist", type=Path, metavar="DIR", help="MNIST's IDX files (default: 5,000 bundled)")
    add("--seed", type=int, default=0)
    add("--steps", type=positive, help="default: 3,000 with --mnist, else 400")
    add("--train-size", type=positive, help="valid training grids (default: each picture once)")
    add(
        "--test-size",
        type=positive,
        help="valid test grids (default: 1,000 with --mnist, else 200)",
    )
    add("--validate", action="store_true", help="score new grids of the validation handwriting")
    options = parser.parse_args(arguments)
    steps = options.steps or (3000 if options.mnist else 400)
    count = options.test_size or (1000 if options.mnist else 200)
    rng = random.Random(options.seed)
    try:
        handwriting, unseen = load_digits(options.mnist)
        handwriting, held_out = handwriting.split(0.1)
        size = options.train_size or max(int(handwriting.labels.bincount()[:9].min()) // 9, 1)
        training, validation = (
            write_grids(handwriting, size, rng),
            write_grids(held_out, count, rng),
        )
        test = write_grids(held_out if options.validate else unseen, count, rng)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")

    # The plain network's loss stays at chance, so it is given a tenth of the steps.
    ways = [("plain network", without_rules, steps // 10 + 1), ("judged right", with_rules, steps)]
    for name, learn, budget in ways:
        torch.manual_seed(options.seed)
        score = learn(training, budget)
        threshold = best_threshold(score(validation), validation.valid)
        print(f"{name}: {((score(test) > threshold) == test.valid).float().mean():.4f}")


if __name__ == "__main__":
    main()
