"""Train a regressor to respect inequalities, and count its violations on held-out rows.

In the Wisconsin breast cancer data, ten properties of cell nuclei each have a mean, a standard
error and a worst value. A network predicts the means and the worst values from the errors.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from typing import NamedTuple

import torch
from sklearn.datasets import load_breast_cancer
from torch import Tensor, nn

import iltn

from .puzzles.options import positive

RULES = iltn.parse(
    f"""
    domain Property = {{radius, texture, perimeter, area, smoothness, compactness, concavity,
                       concave_points, symmetry, fractal_dimension}}
    ordered: forall f in Property: 0 <=[scale=0.05] mean(f) <=[scale=0.05] worst(f)
    isoperimetric: {4 * math.pi} * mean(area) * unit(area) / unit(perimeter) / unit(perimeter)
        <=[scale=0.05] mean(perimeter) * mean(perimeter)
    """,
    semantics="log",
)
HELD_OUT = 269


class Result(NamedTuple):
    """The percent of held-out rows that break a rule, and the error in standard deviations."""

    violating: float
    error: float


def world(outputs: Tensor, unit: Tensor) -> dict[str, Tensor]:
    """The groundings for ``outputs [rows, 20]``, which are in multiples of ``unit [10]``."""
    return {"mean": outputs[:, :10], "worst": outputs[:, 10:], "unit": unit}


def run(seed: int, labelled: int, ruled: int, steps: int) -> Result:
    """Train on the targets of ``labelled`` rows, and on the rules at ``ruled`` rows."""
    torch.manual_seed(seed)
    table = torch.tensor(load_breast_cancer().data, dtype=torch.float32)
    table = table[torch.randperm(len(table))]
    errors, known = table[:, 10:20].log1p(), table[:labelled]
    inputs = (errors - errors[:-HELD_OUT].mean(0)) / errors[:-HELD_OUT].std(0)
    unit = known[:, 20:].std(0)
    targets = torch.cat([table[:, :10] / unit, table[:, 20:] / unit], 1)
    network = nn.Sequential(nn.Linear(10, 64), nn.ReLU(), nn.Linear(64, 20))
    centre = targets[:labelled].mean(0)
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(steps):
        outputs = network(inputs[: max(labelled, ruled)]) + centre
        loss = nn.functional.mse_loss(outputs[:labelled], targets[:labelled])
        if ruled:
            loss = loss + RULES(**world(outputs[:ruled], unit)).loss.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    outputs = network(inputs[-HELD_OUT:]).detach() + centre
    violating = ~RULES.holds(**world(outputs, unit))
    error = nn.functional.mse_loss(outputs, targets[-HELD_OUT:]).sqrt()
    return Result(100 * violating.float().mean().item(), error.item())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.inequalities", description=__doc__)
    parser.add_argument(
        "--labelled", type=int, default=100, choices=range(2, 301), metavar="2..300"
    )
    parser.add_argument("--seeds", type=positive, default=5)
    parser.add_argument("--steps", type=positive, default=300)
    options = parser.parse_args(arguments)
    settings = {
        "no rules": 0,
        "rules on the labelled rows": options.labelled,
        "rules on 300 rows": 300,
    }
    for name, ruled in settings.items():
        results = [run(s, options.labelled, ruled, options.steps) for s in range(options.seeds)]
        violating, error = map(statistics.mean, zip(*results, strict=True))
        spread = f"{min(results).violating:.1f} to {max(results).violating:.1f}"
        print(f"{name}: {violating:.1f}% violate ({spread}), error {error:.3f}", file=sys.stderr)
    print(f"percent of held-out rows that break a rule: {violating:.1f}")


if __name__ == "__main__":
    main()
