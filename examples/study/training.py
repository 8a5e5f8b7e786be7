"""The training loop: seeded by epoch and saved after each, so that a resumed run is the same."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

import iltn

from .data import Puzzles
from .models import Iterative, Model, ReasoningOnly

BATCH = 8


@dataclass(frozen=True)
class Setup:
    """AdamW with a linear warm-up over the first tenth of the epochs, then a cosine decay."""

    epochs: int
    learning_rate: float = 6e-3
    weight_decay: float = 0.05


PAPER_SETUP = Setup(epochs=100, learning_rate=1e-4, weight_decay=0.01)


def seed_torch(*parts: object) -> None:
    """Seed torch from any description of what comes next."""
    torch.manual_seed(zlib.crc32(repr(parts).encode()))


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of ``path`` only once it is whole."""
    partial = path.with_name(f"partial-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def rate_share(progress: float) -> float:
    """The share of the peak learning rate, at a point of training from 0 to 1."""
    return (
        progress / 0.1 if progress < 0.1 else (1 + math.cos(math.pi * (progress - 0.1) / 0.9)) / 2
    )


def fit_stage(
    model: ReasoningOnly | Iterative, puzzles: Puzzles, updates: int, seed: int, checkpoint: Path
) -> None:
    """Train the model's reasoner alone, over long horizons, unless the checkpoint has it."""
    reasoner = model.reasoner
    if not checkpoint.exists():
        seed_torch(seed, "practice")
        with torch.no_grad():
            problems = model.practice(puzzles)
        iltn.learn.fit_reasoner(
            reasoner, *problems, seconds=1e6, updates=updates, batch_size=8, seed=seed
        )
        with atomically(checkpoint) as path:
            torch.save(reasoner.state_dict(), path)
    reasoner.load_state_dict(torch.load(checkpoint, weights_only=True))


def fit(model: Model, puzzles: Puzzles, setup: Setup, seed: int, checkpoint: Path) -> None:
    """Train, going on from the checkpoint if there is one."""
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=setup.weight_decay, fused=True)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["epochs"]
    batches = math.ceil(len(puzzles) / BATCH)
    updates = setup.epochs * batches
    temperature = iltn.linear_schedule(1.0, 0.1, max(updates // 2, 1))
    model.train()
    with tqdm(desc=checkpoint.stem, total=updates, initial=done * batches, mininterval=1) as bar:
        for epoch in range(done, setup.epochs):
            seed_torch(seed, checkpoint.stem, epoch)
            order = torch.randperm(len(puzzles)).tensor_split(batches)
            for update, rows in enumerate(order, epoch * batches):
                share = rate_share((update + 0.5) / updates)
                optimiser.param_groups[0]["lr"] = setup.learning_rate * share
                loss = model.loss(puzzles[rows], temperature(update))
                optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimiser.step()
                bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
                bar.update()
            with atomically(checkpoint) as path:
                states = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
                torch.save(states | {"epochs": epoch + 1}, path)
    model.eval()
