"""Train the hierarchy example through its reasoner, on several processes.

torchrun --nproc-per-node 2 -m examples.distributed
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .hierarchy.arff import read_arff
from .hierarchy.data import Samples, generate
from .hierarchy.model import Model
from .puzzles.options import positive

SAMPLES_A_RANK = 64


def backward(model: nn.Module, batch: Samples) -> None:
    """Each rank takes its share of the batch. DDP then averages their gradients."""
    share = batch[dist.get_rank() :: dist.get_world_size()]
    model(share.features, share.labels).backward()


def train(training: Samples, steps: int) -> Model:
    """The same trained model on every rank."""
    torch.manual_seed(dist.get_rank())  # For dropout. DDP copies the weights of rank 0.
    model = Model(training, "reasoner")
    shared = DistributedDataParallel(model)
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.1)
    batches, size = torch.Generator().manual_seed(0), SAMPLES_A_RANK * dist.get_world_size()
    for _ in range(steps):
        optimiser.zero_grad()
        backward(shared, training[torch.randint(len(training), (size,), generator=batches)])
        optimiser.step()
    return model.eval()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="torchrun -m examples.distributed", description=__doc__)
    parser.add_argument("--arff", type=Path, help="samples, a quarter held out; else generated")
    parser.add_argument("--steps", type=positive, default=200)
    options = parser.parse_args(arguments)
    try:
        samples = read_arff([options.arff])[0] if options.arff else generate()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if len(samples) < 2:
        parser.error("training and testing need two samples at least")
    training, test = samples.split(0.25)

    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:  # Started without torchrun: a group of one.
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model = train(training.scaled_like(training), options.steps)
        if dist.get_rank() == 0:
            answers = model.answer(test.scaled_like(training).features)
            print(f"ranks: {dist.get_world_size()}")
            print(f"exact match: {test.exact_match(answers):.4f}")
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
