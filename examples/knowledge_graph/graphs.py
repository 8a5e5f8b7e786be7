"""Knowledge graphs with held-out questions: from files of triples, or generated."""

from __future__ import annotations

import itertools
import random
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from sklearn.metrics import average_precision_score
from torch import Tensor

from ..puzzles.text import numbered_lines, read_text

MOST_TRIPLES = 1 << 25  # Every possible triple is scored in every step.
_ATOM = re.compile(r"([^\s(),]+)\s*\(\s*([^,]+?)\s*,\s*([^,]+?)\s*\)\s*\.?")
_HEADERS = {"relation head tail", "relation subject object", "predicate subject object"}

Triple = tuple[str, str, str]  # Relation, subject, object.


class Questions(NamedTuple):
    """Which triples are asked about, and which are true: Booleans like a graph's facts."""

    asked: Tensor
    true: Tensor

    def auc_pr(self, scores: Tensor) -> float:
        """The average precision of ``scores [relations, entities, entities]``."""
        return float(average_precision_score(self.true[self.asked], scores[self.asked]))


@dataclass(frozen=True)
class Graph:
    """Known ``facts [relations, entities, entities]``, and questions about other triples."""

    relations: list[str]
    facts: Tensor
    validation: Questions
    test: Questions


def read_triples(path: Path) -> set[Triple]:
    """Lines ``relation(subject, object).``, or subject, relation and object between tabs."""
    triples = set()
    for number, line in _entries(path):
        cells = [cell.strip().strip('"') for cell in line.split("\t")]
        if match := _ATOM.fullmatch(line):
            triples.add((match[1], match[2], match[3]))
        elif len(cells) == 3 and all(cells):
            triples.add((cells[1], cells[0], cells[2]))
        else:
            raise ValueError(
                f"{path}: line {number}: expected relation(subject, object), or subject, "
                f"relation and object between tabs, got {line!r:.60}"
            )
    return {triple for triple in triples if " ".join(triple).lower() not in _HEADERS}


def read_parts(folder: Path) -> tuple[set[Triple], set[Triple], set[Triple]]:
    """A folder's ``train`` with any ``facts``, its ``valid`` or ``dev``, and its ``test`` file."""
    parts = []
    for stems in (("train", "facts"), ("valid", "dev"), ("test",)):
        paths = [path for path in sorted(folder.iterdir()) if path.stem.lower() in stems]
        if not paths:
            raise ValueError(f"{folder} has no file named {' or '.join(stems)}, with any extension")
        parts.append({triple for path in paths for triple in read_triples(path)})
    return parts[0], parts[1], parts[2]


def read_splits(folder: Path) -> Graph:
    """The graph of :func:`read_parts`, in which any new triple is asked about."""
    training, validation, test = read_parts(folder)
    index = _Index(training | validation | test)
    facts, in_validation, in_test = map(index.table, (training, validation, test))
    questions = Questions(~facts, in_validation), Questions(~facts & ~in_validation, in_test)
    return index.graph(facts, *questions)


def read_countries(folder: Path, task: str) -> Graph:
    """The Countries benchmark, which asks for the region of each held-out country."""
    regions, validation, test = (
        [line for _, line in _entries(folder / f"{name}.txt")]
        for name in ("regions", "dev", "test")
    )
    known, whole = (read_triples(folder / f"countries{part}.nl") for part in (f"_{task}", ""))
    return _where_are(validation, test, regions, known, whole)


def generate(side: int = 12) -> Graph:
    """Countries on a square map. Those asked about have no location, and few others a region."""
    whole: set[Triple] = set()
    for x, y in itertools.product(range(side), repeat=2):
        country, subregion = f"country {x} {y}", f"subregion {x // 3} {y // 3}"
        region = f"region {x // 6} {y // 6}"
        whole |= {
            ("locatedIn", *pair) for pair in itertools.combinations([country, subregion, region], 2)
        }
        for a, b in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)):
            if 0 <= a < side and 0 <= b < side:
                whole.add(("neighborOf", country, f"country {a} {b}"))
    countries = sorted({subject for relation, subject, _ in whole if relation == "neighborOf"})
    regions = sorted({place for _, _, place in whole if place.startswith("region")})
    random.Random(0).shuffle(countries)
    sixth = len(countries) // 6
    hidden = {t for t in whole if t[0] == "locatedIn" and t[1] in countries[: 2 * sixth]}
    hidden |= {("locatedIn", c, r) for c in countries[: 5 * sixth] for r in regions}
    return _where_are(
        countries[:sixth], countries[sixth : 2 * sixth], regions, whole - hidden, whole
    )


def _where_are(
    validation: list[str],
    test: list[str],
    regions: list[str],
    known: set[Triple],
    whole: set[Triple],
) -> Graph:
    asked = [{("locatedIn", c, r) for c in part for r in regions} for part in (validation, test)]
    index = _Index(known.union(*asked))
    return index.graph(
        index.table(known), *[Questions(index.table(a), index.table(a & whole)) for a in asked]
    )


class _Index:
    def __init__(self, triples: set[Triple]) -> None:
        self.relations = {name: i for i, name in enumerate(sorted({t[0] for t in triples}))}
        self.entities = {
            name: i for i, name in enumerate(sorted({e for t in triples for e in t[1:]}))
        }
        self.shape = len(self.relations), len(self.entities), len(self.entities)
        if torch.Size(self.shape).numel() > MOST_TRIPLES:
            raise ValueError(
                f"{self.shape[0]:,} relations over {self.shape[1]:,} entities make more than "
                f"the {MOST_TRIPLES:,} possible triples that this example scores"
            )

    def table(self, triples: Iterable[Triple]) -> Tensor:
        rows = [(self.relations[r], self.entities[s], self.entities[o]) for r, s, o in triples]
        table = torch.zeros(self.shape, dtype=torch.bool)
        table[torch.tensor(rows, dtype=torch.long).reshape(-1, 3).unbind(1)] = True
        return table

    def graph(self, facts: Tensor, validation: Questions, test: Questions) -> Graph:
        if not facts.any() or not all((q.asked & q.true).any() for q in (validation, test)):
            raise ValueError("training, validation and test each need a fact of their own")
        return Graph(list(self.relations), facts, validation, test)


def _entries(path: Path) -> list[tuple[int, str]]:
    text = unicodedata.normalize("NFC", read_text(path))  # So that a name has one spelling.
    lines = ((number, line.strip()) for number, line in numbered_lines(text))
    return [(number, line) for number, line in lines if not line.startswith(("%", "#"))]
