"""Sentences with entities and relations, read in CoNLL04's format or generated."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..puzzles.text import FormatError, numbered_lines, read_text

TYPES = ["Peop", "Org", "Loc", "Other"]
TAGS = ["O", *[f"{letter}-{kind}" for kind in TYPES for letter in "BI"]]
#: The types of each relation's subject and object.
SIGNATURES = {
    "Kill": ("Peop", "Peop"),
    "Live_In": ("Peop", "Loc"),
    "Work_For": ("Peop", "Org"),
    "OrgBased_In": ("Org", "Loc"),
    "Located_In": ("Loc", "Loc"),
}
RELATIONS = ["N", *SIGNATURES]


class Entity(NamedTuple):
    """Its first and last token, and its place in ``TYPES``."""

    first: int
    last: int
    kind: int


@dataclass
class Sentence:
    """``relations`` maps the last tokens of a subject and an object to a place in ``RELATIONS``."""

    words: list[str] = field(default_factory=list)
    tags: list[int] = field(default_factory=list)
    relations: dict[tuple[int, int], int] = field(default_factory=dict)


def entities_of(tags: list[int]) -> list[Entity]:
    """An ``I`` tag that continues no entity of its type begins one.

    >>> entities_of([TAGS.index(tag) for tag in ["B-Org", "I-Org", "O", "I-Loc"]])
    [Entity(first=0, last=1, kind=1), Entity(first=3, last=3, kind=2)]
    """
    found: list[Entity] = []
    for place, tag in enumerate(tags):
        kind, inside = divmod(tag - 1, 2)
        if tag and inside and found and found[-1][1:] == (place - 1, kind):
            found[-1] = found[-1]._replace(last=place)
        elif tag:
            found.append(Entity(place, place, kind))
    return found


def read_splits(folder: Path) -> list[list[Sentence]]:
    """The sentences of ``train.txt``, ``dev.txt`` and ``test.txt``."""
    splits = []
    for path in (folder / f"{name}.txt" for name in ("train", "dev", "test")):
        try:
            splits.append(parse_sentences(read_text(path)))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return splits


def parse_sentences(text: str) -> list[Sentence]:
    """A line has a token's index, its word, its tag, a list of relations and one of their objects.

    >>> parse_sentences("0\\tAda\\tB-Peop\\t['Live_In']\\t[1]\\n1\\tRome\\tB-Loc\\t['N']\\t[1]")
    [Sentence(words=['Ada', 'Rome'], tags=[1, 5], relations={(0, 1): 2})]
    """
    sentences: list[tuple[int, Sentence]] = []
    for number, line in numbered_lines(text):
        if line.lstrip().startswith("#"):
            continue
        if not (
            match := re.fullmatch(r"\s*(\d+)\s+(.+?)\s+(\S+)\s+\[(.*)\]\s+\[([\d,\s]*)\]\s*", line)
        ):
            raise FormatError(number, "expected index, word, tag, [relations] and [objects]")
        index, names, objects = (
            int(match[1]),
            re.findall(r"\w+", match[4]),
            re.findall(r"\d+", match[5]),
        )
        if index == 0 or not sentences:
            sentences.append((number, Sentence()))
        sentence = sentences[-1][1]
        if index != len(sentence.words):
            raise FormatError(number, f"expected token {len(sentence.words)}, found {index}")
        if len(names) != len(objects):
            raise FormatError(number, f"{len(names)} relations, but {len(objects)} objects")
        sentence.words.append(match[2])
        sentence.tags.append(_place(match[3], TAGS, number))
        for name, other in zip(names, objects, strict=True):
            if relation := _place(name, RELATIONS, number):
                sentence.relations[index, int(other)] = relation
    for number, sentence in sentences:
        ends = {entity.last for entity in entities_of(sentence.tags)}
        if any(not ends.issuperset(pair) for pair in sentence.relations):
            raise FormatError(number, "a relation of this sentence is not between entities' ends")
    if not sentences:
        raise ValueError("there are no sentences")
    return [sentence for _, sentence in sentences]


def _place(name: str, known: list[str], line: int) -> int:
    for place, other in enumerate(known):
        if name.lower() == other.lower():
            return place
    raise FormatError(line, f"expected one of {', '.join(known)}, found {name[:30]!r}")


def generate(count: int, rng: random.Random) -> list[Sentence]:
    """Pairs of made-up names. Whether they are related shows in the word between them."""
    sentences = []
    for _ in range(count):
        sentence = Sentence()
        for _ in range(rng.randint(1, 2)):
            relation = rng.randrange(len(RELATIONS))
            kinds = SIGNATURES.get(RELATIONS[relation]) or rng.choices(TYPES, k=2)
            ends = []
            for kind, after in zip(kinds, ("link" if relation else "and", "stop"), strict=True):
                for letter in "BI"[: rng.randint(1, 2)]:
                    sentence.words.append(f"{letter} {kind} {rng.randrange(40)}")
                    sentence.tags.append(TAGS.index(f"{letter}-{kind}"))
                ends.append(len(sentence.words) - 1)
                sentence.words.append(f"{after} {rng.randrange(40)}")
                sentence.tags.append(0)
            if relation:
                sentence.relations[ends[0], ends[1]] = relation
        sentences.append(sentence)
    return sentences
