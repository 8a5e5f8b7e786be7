"""Mine rules from a knowledge graph, and rank the missing end of each test fact with them."""

from __future__ import annotations

import argparse
import itertools
import random
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import iltn

from ..knowledge_graph.graphs import read_parts
from ..puzzles.options import positive
from .queries import Queries, Triple, filtered_metrics, queries_of
from .ranker import Ranker, by_best_rule


def generate(people: int = 400) -> list[set[Triple]]:
    """A random family tree, with 15% of its facts each for validation and test."""
    rng = random.Random(0)
    parent = {n: rng.randrange(n // 4, n // 2 + 1) for n in range(1, people)}
    children = defaultdict(list)
    for child, own in parent.items():
        children[own].append(child)
    siblings = [pair for brood in children.values() for pair in itertools.permutations(brood, 2)]
    relations = {
        "parent": [(p, n) for n, p in parent.items()],
        "grandparent": [(parent[p], n) for n, p in parent.items() if p],
        "sibling": siblings,
        "aunt_or_uncle": [(a, n) for a, b in siblings for n in children[b]],
    }
    facts = [(f"p{a}", name, f"p{b}") for name, pairs in relations.items() for a, b in pairs]
    rng.shuffle(facts)
    held = len(facts) * 15 // 100
    return [set(facts[2 * held :]), set(facts[:held]), set(facts[held : 2 * held])]


def explain(ranker: Ranker, head: str, relation: str, tail: str) -> str:
    """The three best new answers for the end that is ``?``, with their rules and facts."""
    rules, inverse = ranker.rules, head == "?"
    found = rules.predict(None if inverse else head, relation, None if tail == "?" else tail)
    if not found:
        return f"no rule concludes {relation}({head}, {tail})"
    numbers = {name: number for number, name in enumerate(rules.entities)}
    asked = torch.tensor([numbers[tail if inverse else head]])
    scores = ranker.scores(Queries(relation, inverse, asked, asked))[0]
    found.sort(
        key=lambda prediction: -scores[numbers[prediction.triple[0 if inverse else 2]]].item()
    )
    return "\n".join(map(str, found[:3]))


def load(folder: Path | None) -> list[set[Triple]]:
    """Training, validation and test facts."""
    if folder is None:
        return generate()
    return [
        {(head, relation, tail) for relation, head, tail in part} for part in read_parts(folder)
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.link_prediction", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, nargs="?", metavar="DIR", help="train, valid and test; else generated")
    add("--rules", type=positive, default=1000, help="the most of each kind for one relation")
    add("--epochs", type=positive, default=3, help="of the ranker")
    add("--explain", nargs=3, metavar=("HEAD", "RELATION", "TAIL"), help="one end may be ?")
    add("--save", type=Path, metavar="FILE", help="where to write the rules, as text")
    add("--validate", action="store_true", help="score the validation facts")
    add("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        training, validation, test = load(options.data)
        if not (asked := (validation if options.validate else test) - training):
            raise ValueError("there is no fact to score that is not also a training fact")
        rules = iltn.learn.horn_rules(training, min_confidence=0.001, per_relation=options.rules)
        if not rules.rules:
            raise ValueError(f"no rule does better than chance on {len(training)} training facts")
        if options.explain:  # Refuse a wrong name before the training.
            head, relation, tail = options.explain
            rules.predict(None if head == "?" else head, relation, None if tail == "?" else tail)
        if options.save:
            options.save.write_text(f"{rules}\n", encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"{len(rules.rules):,} rules from {len(training):,} facts", file=sys.stderr)

    torch.manual_seed(options.seed)
    ranker = Ranker(rules, queries_of(training, rules))
    ranker.fit(options.epochs)
    if options.explain:
        print(explain(ranker, *options.explain))
    true = training | validation | test
    scorers: dict[str, Callable[[Queries], torch.Tensor]] = {
        " by the best rule": partial(by_best_rule, rules),
        "": ranker.scores,
    }
    for name, score in scorers.items():
        for metric, value in filtered_metrics(score, rules, asked, true).items():
            print(f"{metric}{name}: {value:.4f}")


if __name__ == "__main__":
    main()
