"""Complete a knowledge graph with ComplEx embeddings, trained without and with rules."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import iltn

from ..puzzles.options import positive
from ..puzzles.text import read_text
from . import closure
from .graphs import Graph, generate, read_countries, read_splits

GEOGRAPHY = """
    transitive: forall x, y, z: locatedIn(x, y) & locatedIn(y, z) -> locatedIn(x, z)
    neighbours: forall x, y, z: neighborOf(x, y) & locatedIn(y, z) -> locatedIn(x, z)
"""
RULE_WEIGHT = 3.0
CONFIDENCE = 0.8


class ComplEx(nn.Module):
    """Logits ``[relations, entities, entities]`` of all triples, from complex embeddings."""

    def __init__(self, relations: int, entities: int, width: int = 32) -> None:
        super().__init__()
        self.entity = nn.Parameter(0.2 * torch.randn(entities, width, 2))
        self.relation = nn.Parameter(0.2 * torch.randn(relations, 1, width, 2))

    def forward(self) -> Tensor:
        subjects = torch.view_as_complex(self.entity) * torch.view_as_complex(self.relation)
        scores = torch.view_as_real(subjects).flatten(2) @ self.entity.flatten(1).T
        return scores - 4  # Most triples are false.


def learn_rules(graph: Graph) -> iltn.KnowledgeBase:
    """Horn rules that mostly hold, and relations that no pair of entities has together."""
    triples = [(x, graph.relations[r], y) for r, x, y in graph.facts.nonzero().tolist()]
    horn = iltn.learn.horn_rules(triples, length=2, constants=False, min_confidence=CONFIDENCE)
    rules, (x, y) = list(horn.rules.values()), iltn.variables("x y")
    if len(graph.relations) > 1:
        # Each pair of entities is an example, and its relations are its labels.
        for rule in iltn.learn.constraints(graph.facts.flatten(1).T, noise=0).rules.values():
            if isinstance(rule, iltn.Counts) and rule.at_most == 1:
                rivals = [iltn.Predicate(graph.relations[n - 1])(x, y) for n in rule.groups[0]]
                rules += [
                    iltn.forall([x, y], a >> ~b) for a, b in itertools.combinations(rivals, 2)
                ]
    if not rules:
        raise ValueError("no rule could be read off the facts; give some with --rules")
    return iltn.KnowledgeBase(rules)


def violations(rules: iltn.KnowledgeBase, truths: dict[str, Tensor]) -> Tensor:
    """Squared errors, summed over all ground rules as cross-entropy is over all triples."""
    entities = len(next(iter(truths.values())))
    losses = rules(**{name: truths[name] for name in rules.open_predicates}).losses
    counts = [entities ** len(getattr(rule, "variables", ())) for rule in rules.rules.values()]
    return torch.stack(list(losses.values())).square() @ torch.tensor(counts, dtype=torch.float)


def fit(graph: Graph, rules: iltn.KnowledgeBase | None, steps: int) -> Tensor:
    """The logits of all triples, from the step that answers the validation questions best."""
    model, facts = ComplEx(*graph.facts.shape[:2]), graph.facts.float()
    optimiser = torch.optim.AdamW(model.parameters(), 0.05, weight_decay=1.0)
    best, kept = -1.0, facts
    for step in range(1, steps + 1):
        logits = model()
        loss = binary_cross_entropy_with_logits(logits, facts, reduction="sum")
        if rules is not None:
            # A known fact is true, so the model cannot escape a rule by doubting it.
            truths = dict(zip(graph.relations, logits.sigmoid().maximum(facts), strict=True))
            loss = loss + RULE_WEIGHT * violations(rules, truths)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if (steps - step) % 15 == 0 and (score := graph.validation.auc_pr(logits.detach())) >= best:
            best, kept = score, logits.detach()
    return kept


def load(options: argparse.Namespace) -> tuple[Graph, iltn.KnowledgeBase]:
    """The graph and the rules that the command line asks for."""
    if options.data is None:
        graph = generate()
    else:
        graph = (
            read_countries(options.data, options.task)
            if options.task
            else read_splits(options.data)
        )
    if options.rules is None:
        is_map = options.task or not options.data
        return graph, iltn.parse(GEOGRAPHY) if is_map else learn_rules(graph)
    rules = iltn.parse(read_text(options.rules))
    if not rules.rules:
        raise ValueError(f"{options.rules} has no rules")
    for name, predicate in rules.open_predicates.items():
        if name not in graph.relations or predicate.arity != 2:
            raise ValueError(
                f"{options.rules}: the graph has no relation {name} of {predicate.arity} arguments"
            )
    return graph, rules


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.knowledge_graph", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of triples; else a generated map")
    parser.add_argument("--task", type=str.upper, choices=["S1", "S2", "S3"], help="of Countries")
    parser.add_argument("--rules", type=Path, help="a file of rules to use")
    parser.add_argument("--steps", type=positive, default=150)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validate", action="store_true", help="score the validation questions")
    options = parser.parse_args(arguments)
    if options.task and not options.data:
        parser.error("--task needs --data, the folder of the Countries benchmark")
    try:
        graph, rules = load(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    derived = torch.stack([closure.by_reasoner(edge) for edge in graph.facts])
    chained = torch.stack([closure.by_forward_chaining(edge) for edge in graph.facts])
    print(f"facts: {graph.facts.sum()}")
    print(f"paths derived by the reasoner: {derived.sum()}")
    print(f"differences from forward chaining: {(derived != chained).sum()}")
    print(f"rules: {len(rules.rules)}")
    questions = graph.validation if options.validate else graph.test
    for name, used in {"without": None, "with": rules}.items():
        torch.manual_seed(options.seed)
        print(f"AUC-PR {name} rules: {questions.auc_pr(fit(graph, used, options.steps)):.4f}")


if __name__ == "__main__":
    main()
