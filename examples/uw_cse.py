"""Predict who advises whom in UW-CSE, with soft rules whose costs are learned in other areas."""

from __future__ import annotations

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from sklearn.metrics import average_precision_score
from torch import Tensor

import iltn

from .puzzles.text import numbered_lines, read_text

TARGET = "advisedBy"
STEPS = 50
_LITERAL = re.compile(r"\s*(!?)\s*(\w+)\s*\(([^()]*)\)\s*")


class Literal(NamedTuple):
    """An argument that starts with a capital is a constant, and any other a variable."""

    holds: bool
    predicate: str
    arguments: tuple[str, ...]


class Area(NamedTuple):
    """The facts of one area, as Boolean tables, and its true ``advisedBy [people, people]``."""

    given: dict[str, Tensor]
    advised: Tensor


def read_clauses(path: Path) -> list[list[Literal]]:
    """Lines of literals such as ``!student(x)``, joined by ``v``. A leading weight is ignored."""
    clauses = []
    for number, line in numbered_lines(read_text(path)):
        if line.lstrip().startswith("//"):
            continue
        texts = re.split(r"(?<=\))\s*v\s", re.sub(r"^\s*-?[\d.]+\s", "", line))
        found = [match for text in texts if (match := _LITERAL.fullmatch(text))]
        if len(found) < len(texts):
            raise ValueError(f"{path}: line {number}: expected literals joined by v: {line!r:.60}")
        clauses.append(
            [Literal(not m[1], m[2], (*map(str.strip, m[3].split(",")),)) for m in found]
        )
    return clauses


def load(folder: Path) -> tuple[str, dict[str, Area]]:
    """The rules that mention the target, as text, and each area by name."""
    folders = sorted(path.parent for path in folder.glob("*/facts"))
    if len(folders) < 2:
        raise ValueError(f"{folder} needs two or more folders with facts and queries")
    types = {c[0].predicate: c[0].arguments for c in read_clauses(folders[0] / "predicates")}
    rules = [c for c in read_clauses(folders[0] / "rules") if TARGET in {x.predicate for x in c}]
    facts = {
        path.name: [c[0] for name in ("facts", "queries") for c in read_clauses(path / name)]
        for path in folders
    }
    in_rules = [literal for clause in rules for literal in clause]
    for literal in in_rules + [fact for area in facts.values() for fact in area]:
        if len(types.get(literal.predicate, ())) != len(literal.arguments):
            raise ValueError(f"{literal.predicate}{literal.arguments} fits no declared predicate")
    # Where a rule names a member of a type, all areas must number that type alike.
    named = _members(in_rules, types)
    everyone = _members(in_rules + [fact for area in facts.values() for fact in area], types)
    shared = {kind: everyone[kind] for kind in named}
    used = {literal.predicate: types[literal.predicate] for literal in in_rules}
    lines = [f"domain {kind} = {{{', '.join(members)}}}" for kind, members in shared.items()]
    for name, kinds in used.items():
        lines.append(f"predicate {name}({', '.join(k if k in shared else '_' for k in kinds)})")
    rarity = [Literal(False, TARGET, ("s", "p"))]
    for number, clause in enumerate([rarity, *rules], 1):
        variables = {a: None for literal in clause for a in literal.arguments if a[:1].islower()}
        body = " | ".join(f"{'~' * (not holds)}{p}({', '.join(args)})" for holds, p, args in clause)
        lines.append(f"rule{number} [learned soft=1]: forall {', '.join(variables)}: {body}")
    areas = {name: _area(own, used, _members(own, types) | shared) for name, own in facts.items()}
    return "\n".join(lines), areas


def _members(literals: list[Literal], types: dict[str, tuple[str, ...]]) -> dict[str, list[str]]:
    found = defaultdict(set)
    for literal in literals:
        for kind, name in zip(types[literal.predicate], literal.arguments, strict=True):
            if not name[:1].islower():
                found[kind].add(name)
    return {kind: sorted(names) for kind, names in found.items()}


def _area(
    facts: list[Literal], types: dict[str, tuple[str, ...]], members: dict[str, list[str]]
) -> Area:
    places = {kind: {name: n for n, name in enumerate(names)} for kind, names in members.items()}
    tables = {
        name: torch.zeros([len(members.get(kind, ())) for kind in kinds], dtype=torch.bool)
        for name, kinds in types.items()
    }
    for holds, name, arguments in facts:
        if holds and name in tables:
            index = (places[kind][a] for kind, a in zip(types[name], arguments, strict=True))
            tables[name][tuple(index)] = True
    advised = tables.pop(TARGET)
    return Area(tables, advised)


@torch.no_grad()
def auc_pr(rules: iltn.KnowledgeBase, area: Area) -> float:
    """The average precision of belief propagation's marginals, over all pairs of people."""
    reasoner = iltn.Reasoner(rules, refine=iltn.Refine(rate=0.3)).eval()
    beliefs = reasoner(torch.zeros(area.advised.shape), STEPS, given=area.given).logits[-1]
    return float(average_precision_score(area.advised.flatten(), beliefs.flatten()))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.uw_cse", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DIR", help="with a folder for each area")
    try:
        text, areas = load(parser.parse_args(arguments).data)
        equal = iltn.parse(text)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"{'left out':12}{'equal costs':>12}{'learned':>12}")
    scores = []
    for name, area in areas.items():
        rules, others = iltn.parse(text), [areas[other] for other in areas if other != name]
        worlds, given = [other.advised for other in others], [other.given for other in others]
        iltn.learn.fit_weights(rules, worlds, given, method="pseudo")
        scores.append((auc_pr(equal, area), auc_pr(rules, area)))
        print(f"{name:12}{scores[-1][0]:12.4f}{scores[-1][1]:12.4f}")
    print(rules, file=sys.stderr)
    means = torch.tensor(scores).mean(0)
    print(f"AUC-PR with equal costs: {means[0]:.4f}\nAUC-PR: {means[1]:.4f}")


if __name__ == "__main__":
    main()
