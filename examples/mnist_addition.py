"""Learn to read digits from the sums of handwritten numbers alone: no picture has a label."""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

import iltn

from .digits import DigitNet, Digits, distort, load_digits
from .puzzles.options import positive

MOST_DIGITS = 18  # A longer sum does not fit in 64 bits.
PICTURES_A_STEP = 128
COARSE_STEPS = 200


def addition(digits: int) -> iltn.KnowledgeBase:
    """The first number plus the second is ``total``. Its loss is -log P(total), exactly."""
    first, second = range(digits), range(digits, 2 * digits)
    return iltn.kb.linear_equation([(1, first), (1, second)], total="total").with_semantics("log")


def in_pairs(data: Digits, digits: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Deal each picture once: ``[sums, 2 * digits, 1, 28, 28]``, and the totals ``[sums]``."""
    sums = len(data) // (2 * digits)
    dealt = torch.randperm(len(data), generator=generator)[: sums * 2 * digits].view(sums, -1)
    return data.images[dealt], add(data.labels[dealt])


def add(digits: Tensor) -> Tensor:
    """The totals ``[sums]`` of two numbers written one after the other, ``[sums, 2 * digits]``."""
    numbers = digits.reshape(len(digits), 2, -1)
    places = torch.pow(10, torch.arange(numbers.shape[2]).flip(0))
    return (numbers * places).sum((1, 2))


def train(pictures: Tensor, totals: Tensor, steps: int) -> DigitNet:
    """A network fitted to the totals. It meets the same sums in every epoch."""
    network, rules = DigitNet(), addition(pictures.shape[1] // 2)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    batches = _batches(len(totals), PICTURES_A_STEP // pictures.shape[1])
    for step, batch in enumerate(itertools.islice(batches, steps), 1):
        seen = distort(pictures[batch].flatten(0, 1), 0.8).unflatten(0, (len(batch), -1))
        logits = _blurred(network(seen)) if step <= min(COARSE_STEPS, steps // 3) else network(seen)
        loss = rules(digit=iltn.Logits(logits), total=totals[batch]).loss.mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", file=sys.stderr)
    return network


def _blurred(logits: Tensor) -> Tensor:
    """Logits ``[..., 10]`` that can tell how large a digit is, but not whether it is odd.

    Swapping odd with even leaves the parity of every column's sum as it was. A network that learns
    parity first gets it backwards half of the time, and then reads each digit off by one for good.
    """
    distance = torch.arange(10.0)[:, None] - torch.arange(10.0)
    return logits @ (-distance.square() / 2).softmax(0)


def _batches(count: int, size: int) -> Iterator[Tensor]:
    size = min(size, count)
    while True:
        yield from torch.randperm(count)[: count - count % size].split(size)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.mnist_addition", description=__doc__)
    parser.add_argument("--digits", type=positive, default=1, help="the length of each number")
    parser.add_argument("--mnist", type=Path, help="a folder of IDX files; else 5,000 bundled")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=positive, help="3750 with --mnist, else 600")
    parser.add_argument(
        "--validate", action="store_true", help="score on a tenth held out of the training set"
    )
    options = parser.parse_args(arguments)
    if options.digits > MOST_DIGITS:
        parser.error(f"--digits is at most {MOST_DIGITS}, so that a sum fits in 64 bits")
    try:
        training, test = load_digits(options.mnist)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if options.validate:
        training, test = training.split(0.1)
    if min(len(training), len(test)) < 2 * options.digits:
        parser.error(f"there are too few pictures for one sum of {options.digits}-digit numbers")

    generator = torch.manual_seed(options.seed)
    steps = options.steps or (3750 if options.mnist else 600)
    network = train(*in_pairs(training, options.digits, generator), steps)

    pictures, totals = in_pairs(test, options.digits, generator)
    read = network.read(pictures.flatten(0, 1)).argmax(1).view(len(totals), -1)
    right = network.read(test.images).argmax(1) == test.labels
    print(f"digit accuracy: {right.float().mean():.4f}")
    print(f"sum accuracy: {(add(read) == totals).float().mean():.4f}")


if __name__ == "__main__":
    main()
