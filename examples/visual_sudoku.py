"""Learn to read handwritten Sudoku with no label on any pictured digit, then solve unseen ones.

The only training signal is what belongs in the blank cells. It reaches the network through the
reasoner, which turns beliefs about the clues into beliefs about the blanks. The reasoner then
learns a step of its own from the same cells, with which its loop solves grids without search. With
--learn-rules, the rules too are learned from the blank cells.
"""

from __future__ import annotations

import argparse
import math
import random
import sys
import time
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

import iltn

from .digits import DigitNet, Digits, distort, load_digits
from .puzzles.generate import sudokus
from .puzzles.grids import clue_logits, keeps_clues
from .puzzles.handwriting import choose_glyphs, fill_cells, read_cells
from .puzzles.options import positive
from .puzzles.pictures import reasoning_figure
from .puzzles.sudoku_file import parse_sudoku
from .puzzles.text import read_text

BATCH, STEPS, CLUES = 8, 5, 34


def train(
    network: DigitNet,
    reasoner: iltn.Reasoner,
    images: Tensor,
    glyphs: Tensor,
    blanks: Tensor,
    epochs: int,
) -> None:
    """Train through the reasoner, on the blank cells alone.

    Args:
        network: Reads a cell.
        reasoner: Knows the rules.
        images: Handwriting ``[N, 1, 28, 28]``.
        glyphs: Which image each cell shows, ``[grids, 9, 9]``, with -1 for a blank.
        blanks: What belongs in each blank cell, ``[grids, 9, 9]``, with -1 for a clue.
        epochs: How often to go through the grids.
    """
    updates = epochs * math.ceil(len(glyphs) / BATCH)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, updates + 1, pct_start=0.15)
    batches = (rows for _ in range(epochs) for rows in torch.randperm(len(glyphs)).split(BATCH))
    for rows in (bar := tqdm(batches, "training", updates, mininterval=1)):
        cells = fill_cells(glyphs[rows], images)
        logits = read_cells(lambda inked: network(distort(inked, 0.8)), cells)
        trace = reasoner(logits, steps=STEPS)
        loss = iltn.trace_loss(trace, blanks[rows].clamp(min=0), mask=blanks[rows] >= 0)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


def learn_step(
    rules: iltn.KnowledgeBase, logits: Tensor, blanks: Tensor, updates: int, seed: int
) -> iltn.Reasoner:
    """A reasoner that has learned to get from ``logits [grids, 9, 9, 9]`` to the blank cells."""
    reasoner = iltn.Reasoner(rules, refine=iltn.LearnedRefine()).eval()
    answers = blanks.masked_fill(blanks < 0, -100)
    iltn.learn.fit_reasoner(reasoner, logits, answers, updates=updates, batch_size=8, seed=seed)
    return reasoner


@torch.no_grad()
def evaluate(
    network: DigitNet,
    reasoner: iltn.Reasoner,
    digits: Digits,
    puzzles: Tensor,
    steps: int,
    picture: Path,
) -> dict[str, float]:
    """Write ``puzzles [grids, 9, 9]`` in ``digits``, solve them, and draw one."""
    glyphs = choose_glyphs(puzzles, digits)
    logits = fill_cells(glyphs, network.read(digits.images))
    with tqdm(desc="solving", total=len(puzzles), mininterval=1) as bar:
        solution = reasoner.solve(logits, progress=bar.update)
    loop = reasoner(logits, steps=steps)
    looped = loop.logits[-1].argmax(-1)

    # Draw a grid that the loop solves within its first attempt, if there is one.
    shown = int((_is_right(looped, puzzles) & (loop.steps > 5) & (loop.steps < 40)).int().argmax())
    last = int(loop.steps[shown])
    trace = reasoner(logits[shown], steps=last).logits
    beliefs = {"as read": logits[shown]}
    beliefs |= {f"step {n}": trace[n - 1] for n in (1 + last // 6, 1 + last // 2, last)}
    cells, answer = fill_cells(glyphs[shown], digits.images), solution.assignment[shown]
    reasoning_figure(beliefs, answer, cells=cells, clues=puzzles[shown]).savefig(picture)

    shares = {
        "digits read right": (logits.argmax(-1) == puzzles)[puzzles >= 0],
        "grids with every digit read right": keeps_clues(logits.argmax(-1), puzzles),
        "grids solved by the loop alone": _is_right(looped, puzzles),
        "grids solved": solution.solved & _is_right(solution.assignment, puzzles),
    }
    return {name: float(hits.float().mean()) for name, hits in shares.items()}


def _is_right(answers: Tensor, puzzles: Tensor) -> Tensor:
    """Judged by the true rules and the true clues, whatever was learned or read."""
    return iltn.kb.sudoku(9).holds(value=torch.eye(9)[answers]) & keeps_clues(answers, puzzles)


def load_grids(options: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """Training and test puzzles ``[grids, 9, 9]``, which have none in common."""
    if options.grids:
        count = options.train_size or 9000
        puzzles = _read_grids(options.grids)
    else:
        count, rng = options.train_size or 1000, random.Random(options.seed)
        unseen = 0 if options.test_grids else options.test_size or 500
        rounds = tqdm(range(count + unseen), "generating", mininterval=1)
        puzzles = torch.cat([sudokus(1, CLUES, rng)[0] for _ in rounds])
    training = puzzles[:count]
    test = _read_grids(options.test_grids) if options.test_grids else puzzles[count:]
    seen = {grid.tobytes() for grid in training.numpy()}
    test = test[[grid.tobytes() not in seen for grid in test.numpy()]][: options.test_size]
    if not len(test):
        raise ValueError(
            f"no unseen grid is left to test on after training on {len(training)}; "
            "lower --train-size or give other --test-grids"
        )
    return training, test


def _read_grids(path: Path) -> Tensor:
    try:
        puzzles = parse_sudoku(read_text(path))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    for number, puzzle in enumerate(puzzles, 1):
        if puzzle.size != 9 or max(puzzle.cells) < 0:
            raise ValueError(f"{path}: puzzle {number} is not a 9x9 grid with clues")
    return torch.tensor([puzzle.cells for puzzle in puzzles]).reshape(-1, 9, 9)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.visual_sudoku", description=__doc__)
    add = parser.add_argument
    add("--mnist", type=Path, metavar="DIR", help="MNIST's IDX files (default: 5,000 bundled)")
    add("--grids", type=Path, metavar="FILE", help="puzzles (default: generated)")
    add("--test-grids", type=Path, metavar="FILE", help="default: those left after training")
    add("--train-size", type=positive, help="default: 1,000 generated, or 9,000 from a file")
    add("--test-size", type=positive, help="default: 500 generated, or all from a file")
    add("--epochs", type=positive, default=5)
    add("--step-updates", type=positive, default=250, help="of the reasoner's learned step")
    add("--steps", type=positive, default=144, help="for the loop alone to solve a test grid")
    add("--learn-rules", action="store_true", help="learn the rules from the blank cells too")
    add("--validate", action="store_true", help="test on held-out training handwriting")
    add("--seed", type=int, default=0)
    add("--out", type=Path, default=Path("out"), metavar="DIR", help="where the picture goes")
    options = parser.parse_args(arguments)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        handwriting, unseen_handwriting = load_digits(options.mnist)
        puzzles, unseen_puzzles = load_grids(options)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")
    if options.validate:
        handwriting, unseen_handwriting = handwriting.split(1 / 6)

    torch.manual_seed(options.seed)
    network = DigitNet(outputs=9)
    rules = iltn.kb.sudoku(9)
    key = iltn.Reasoner(rules).solve(clue_logits(puzzles))  # Puzzle files need hold no answers.
    if not key.solved.all():
        parser.exit(2, f"training puzzle {int(key.solved.int().argmin()) + 1} has no solution\n")
    blanks = key.assignment.masked_fill(puzzles >= 0, -1)

    start = time.perf_counter()
    if options.learn_rules:
        try:
            rules = learned = iltn.learn.constraints(blanks, values=9)
        except ValueError as error:
            parser.exit(2, f"{error}\n")
        if not learned.rules:
            parser.exit(2, f"{len(blanks)} training grids are too few to show any rule\n")
        print(learned.summary())
    reasoner = iltn.Reasoner(rules).eval()
    glyphs = choose_glyphs(puzzles, handwriting)
    train(network, reasoner, handwriting.images, glyphs, blanks, options.epochs)
    # Distorted, so that the network misreads these as it will misread unseen hands.
    readings = fill_cells(glyphs, network.read(distort(handwriting.images, 0.8)))
    reasoner = learn_step(rules, readings, blanks, options.step_updates, options.seed)
    print(f"trained in {time.perf_counter() - start:.0f} s", file=sys.stderr)

    torch.manual_seed(options.seed + 1)  # So the test is written alike, whatever was trained.
    picture = options.out / "visual_sudoku.png"
    shares = evaluate(network, reasoner, unseen_handwriting, unseen_puzzles, options.steps, picture)
    print(f"picture: {picture}")
    for name, share in shares.items():
        print(f"{name}: {share:.4f}")


if __name__ == "__main__":
    main()
