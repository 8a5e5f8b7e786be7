"""A tagger and a classifier of pairs of entities, and the rules that tie them together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

import iltn

from .data import RELATIONS, SIGNATURES, TAGS, TYPES, Entity, entities_of

WIDTH, FARTHEST = 64, 6

TYPE_RULES = f"""
    domain Type = {{{", ".join(TYPES)}}}
    domain Relation = {{{", ".join(RELATIONS)}}}
    predicate subject(one of Type); predicate object(one of Type)
    predicate relation(one of Relation)
""" + "\n".join(f"relation({r}) -> subject({s}) & object({o})" for r, (s, o) in SIGNATURES.items())

#: The distribution of a sentence's tags.
WELL_FORMED = iltn.Exact(iltn.kb.tagging(TAGS, length="length"))
#: The distribution of the types of two entities, and of the relation between them.
WELL_TYPED = iltn.Exact(iltn.parse(TYPE_RULES))


class Pair(NamedTuple):
    """Two entities of one of a batch's sentences, and how many entities apart they are."""

    sentence: int
    subject: Entity
    object: Entity
    offset: int

    @property
    def ends(self) -> tuple[int, int]:
        return self.subject.last, self.object.last


def pairs_of(tags: Sequence[list[int]]) -> list[Pair]:
    return [
        Pair(sentence, first, second, j - i)
        for sentence, own in enumerate(tags)
        for (i, first), (j, second) in itertools.permutations(enumerate(entities_of(own)), 2)
    ]


class Model(nn.Module):
    """Two small heads on the vectors ``[words, features]`` of each sentence."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.3)
        self.tagger = nn.Linear(features, len(TAGS))
        # A word's part in a pair: as the subject, as the object, and between them.
        self.roles = nn.Linear(features, 3 * WIDTH)
        self.offset = nn.Embedding(2 * FARTHEST + 1, WIDTH)
        self.distance = nn.Embedding(2 * FARTHEST + 1, WIDTH)
        self.classifier = nn.Sequential(
            nn.GELU(), nn.Dropout(0.3), nn.Linear(WIDTH, len(RELATIONS))
        )

    def tags(self, sentences: Sequence[Tensor]) -> Tensor:
        """Logits ``[words of all sentences, tags]``."""
        logits: Tensor = self.tagger(self.dropout(torch.cat(list(sentences))))
        return logits

    def pairs(
        self, sentences: Sequence[Tensor], tags: Tensor, pairs: Sequence[Pair]
    ) -> dict[str, Tensor]:
        """Logits of each pair's relation, and of its types, which come from the ``tags``."""
        starts = [0, *itertools.accumulate(map(len, sentences))]
        rows = [
            [starts[p.sentence] + n for n in (*p.subject[:2], *p.object[:2])] + [p.offset]
            for p in pairs
        ]
        first, last, other_first, other_last, offset = torch.tensor(rows).long().view(-1, 5).T
        roles = self.roles(self.dropout(torch.cat(list(sentences)))).chunk(3, 1)
        gap = torch.minimum(last, other_last) + 1, torch.maximum(first, other_first) - 1
        octaves = (gap[1] - gap[0] + 2.0).log2().ceil().long() + 1
        hidden = (
            _mean(roles[0], first, last)
            + _mean(roles[1], other_first, other_last)
            + _mean(roles[2], *gap)
            + self.offset(offset.clamp(-FARTHEST, FARTHEST) + FARTHEST)
            + self.distance(octaves.clamp(max=FARTHEST) * offset.sign() + FARTHEST)
        )
        types = tags[:, 1:].unflatten(1, (len(TYPES), 2)).logsumexp(2)
        return {
            "subject": _mean(types, first, last),
            "object": _mean(types, other_first, other_last),
            "relation": self.classifier(hidden),
        }


def _mean(rows: Tensor, first: Tensor, last: Tensor) -> Tensor:
    sums = torch.cat([torch.zeros_like(rows[:1]), rows.cumsum(0)])
    return (sums[last + 1] - sums[first]) / (last + 1 - first).clamp(min=1)[:, None]
