"""Find entities and their relations, from a few labelled sentences and many unlabelled ones."""

from __future__ import annotations

import argparse
import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import mean

import torch

from ..puzzles.options import positive
from .data import generate, read_splits
from .encoder import pretrained, stand_in
from .model import Model
from .training import Example, best_bias, f1, fit, predict

ENCODER = "distilbert/distilbert-base-cased-distilled-squad"


def compare(
    training: Sequence[Example], validation: Sequence[Example], labels: int, steps: int
) -> Iterator[tuple[str, Model]]:
    """Four models, each of which sees the labels of the same few sentences."""
    shuffled = random.sample(training, len(training))
    labelled, unlabelled = shuffled[:labels], [example.vectors for example in shuffled[labels:]]
    teacher = fit(labelled, [], steps)
    yield "labels alone", teacher

    def guessed(with_rules: bool) -> list[Example]:
        _, bias = best_bias(teacher, validation, with_rules)
        return list(map(Example, unlabelled, predict(teacher, unlabelled, with_rules, [bias])[0]))

    decoded = guessed(with_rules=True)
    yield "self-training", fit(labelled, guessed(with_rules=False), steps)
    yield "semantic loss", fit(labelled, decoded, steps, semantic=True)
    yield "self-training with rules", fit(labelled, decoded, steps)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.extraction", description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="with train, dev and test.txt (default: generated)")
    add("--encoder", default=ENCODER, help="a name or a folder (default: %(default)s)")
    add("--labelled", type=positive, default=50, help="how many sentences (default: 50)")
    add("--seeds", type=int, nargs="+", help="default: 0 1 2 with a folder, else 0")
    add("--steps", type=positive, default=200)
    add("--validate", action="store_true", help="score the validation split, not the test split")
    options = parser.parse_args(arguments)
    try:
        rng = random.Random(0)
        folder = options.folder
        splits = read_splits(folder) if folder else [generate(n, rng) for n in (400, 100, 200)]
        if options.labelled >= len(splits[0]):
            raise ValueError(f"--labelled must be below {len(splits[0])}, to leave some unlabelled")
        sentences = [sentence for split in splits for sentence in split]
        vectors = iter(pretrained(options.encoder, sentences) if folder else stand_in(sentences))
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")
    training, validation, test = ([Example(next(vectors), own) for own in s] for s in splits)
    inputs, true = zip(*(validation if options.validate else test), strict=True)

    scores: dict[str, list[float]] = defaultdict(list)
    for seed in options.seeds or range(3 if folder else 1):
        random.seed(seed)
        torch.manual_seed(seed)
        candidates = []
        for way, model in compare(training, validation, options.labelled, options.steps):
            for name, with_rules in [(way, False), (f"{way}, decoded by the rules", True)]:
                validated, bias = best_bias(model, validation, with_rules)
                entities, relations = f1(predict(model, inputs, with_rules, [bias])[0], true)
                scores[name].append(relations)
                candidates += [(validated, relations)] * with_rules
                figures = f"entity F1 {entities:.1f}, relation F1 {relations:.1f}"
                print(f"seed {seed}, {name}: {figures}", file=sys.stderr)
        scores["with rules, chosen on validation"].append(max(candidates, key=itemgetter(0))[1])
    for name, own in scores.items():
        print(f"relation F1, {name}: {mean(own):.1f}")


if __name__ == "__main__":
    main()
