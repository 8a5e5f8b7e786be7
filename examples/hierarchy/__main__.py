"""Predict labels in a hierarchy: plainly, and with its rules as a loss, a solver or a layer."""

from __future__ import annotations

import argparse
import copy
from pathlib import Path

import torch
from torch import Tensor

import iltn

from ..puzzles.options import positive
from .arff import read_arff
from .data import Samples, area_under_precision_recall, generate
from .model import Model, Use, rules_of

BATCH = 128
CHECKS = 15
USES: tuple[Use, ...] = "plain", "loss", "reasoner"


def fit(
    training: Samples,
    validation: Samples,
    use: Use,
    steps: int,
    seed: int,
    rules: iltn.KnowledgeBase | None = None,
) -> Model:
    """The model as it was when it ranked the validation labels best."""
    torch.manual_seed(seed)
    model = Model(training, use, rules=rules)
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    best, kept = -1.0, model.state_dict()
    for step in range(1, steps + 1):
        batch = training[torch.randint(len(training), (BATCH,))]
        optimiser.zero_grad()
        model.train()(batch.features, batch.labels).backward()
        optimiser.step()
        schedule.step()
        if (steps - step) % max(steps // CHECKS, 1) == 0:
            beliefs = model.eval().beliefs(validation.features)
            if (score := area_under_precision_recall(beliefs, validation.labels)) > best:
                best, kept = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
    return model.eval()


def predictions(
    training: Samples,
    validation: Samples,
    features: Tensor,
    steps: int,
    seed: int,
    rules: iltn.KnowledgeBase | None = None,
) -> dict[str, tuple[Tensor, Tensor]]:
    """For each use of the rules, the labels that it predicts and its scores for ranking them."""
    plain, penalised, through = (fit(training, validation, use, steps, seed, rules) for use in USES)
    logits, penalised_logits = plain.beliefs(features), penalised.beliefs(features)
    solved = plain.answer(features)
    return {
        "plain": (logits > 0, logits),
        "loss": (penalised_logits > 0, penalised_logits),
        "solve": (solved, solved + logits.sigmoid()),  # The chosen labels rank first.
        "reasoner": (through.answer(features), through.beliefs(features)),
    }


def load(options: argparse.Namespace) -> tuple[Samples, Samples, Samples]:
    """Training, validation and test samples."""
    if options.train:
        *parts, test = read_arff([*options.train, options.test])
        features = torch.cat([part.features for part in parts])
        known = Samples(features, torch.cat([part.labels for part in parts]), test.edges)
    else:
        known, test = generate().split(0.25)
    if len(known) < 2:
        raise ValueError("training needs two samples at least")
    training, validation = known.split(0.15)
    return (
        training.scaled_like(training),
        validation.scaled_like(training),
        test.scaled_like(training),
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.hierarchy", description=__doc__)
    parser.add_argument("--train", type=Path, nargs="+", help="ARFF files; else generated data")
    parser.add_argument("--test", type=Path, help="an ARFF file")
    parser.add_argument("--steps", type=positive, help="by default, 30 epochs")
    parser.add_argument("--learn-rules", action="store_true", help="ignore the given hierarchy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validate", action="store_true", help="score the held-out training part")
    options = parser.parse_args(arguments)
    if bool(options.train) != bool(options.test):
        parser.error("--train and --test go together")
    try:
        training, validation, test = load(options)
        rules = rules_of(training)
        if options.learn_rules:
            rules = iltn.learn.constraints(training.labels).with_semantics("log")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    test = validation if options.validate else test
    steps = options.steps or max(30 * len(training) // BATCH, 300)

    results = predictions(training, validation, test.features, steps, options.seed, rules)
    print(f"{'':10}{'exact match':>12}{'AU(PRC)':>10}{'break a rule':>14}")
    for name, (labels, scores) in results.items():
        exact, area = test.exact_match(labels), area_under_precision_recall(scores, test.labels)
        print(f"{name:10}{exact:12.4f}{area:10.4f}{(~rules.holds(label=labels)).sum():14}")
    print(f"exact match: {test.exact_match(results['reasoner'][0]):.4f}")


if __name__ == "__main__":
    main()
