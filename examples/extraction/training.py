"""Training, prediction and scoring, each with the rules or without."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torch.nn.utils.rnn import pad_sequence

import iltn

from .data import RELATIONS, TYPES, Sentence, entities_of
from .model import WELL_FORMED, WELL_TYPED, Model, pairs_of

BATCH, SEMANTIC_WEIGHT = 12, 0.3
#: What may be added to the logit of "no relation". The validation sentences choose.
BIASES = range(-6, 3)


class Example(NamedTuple):
    vectors: Tensor
    sentence: Sentence


def loss_of(model: Model, examples: Sequence[Example], semantic: bool = False) -> Tensor:
    """Cross-entropy. If ``semantic``, the semantic loss stands in for that of the relations."""
    vectors, sentences = zip(*examples, strict=True)
    tags, pairs = model.tags(vectors), pairs_of([sentence.tags for sentence in sentences])
    loss = cross_entropy(tags, torch.tensor([tag for own in sentences for tag in own.tags]))
    if not pairs:
        return loss
    logits = model.pairs(vectors, tags, pairs)
    if semantic:
        dist: iltn.AnswerDistribution = WELL_TYPED(logits)
        return loss - SEMANTIC_WEIGHT * dist.log_satisfaction.mean()
    relations = [sentences[pair.sentence].relations.get(pair.ends, 0) for pair in pairs]
    return loss + cross_entropy(logits["relation"], torch.tensor(relations))


def fit(
    labelled: Sequence[Example], guessed: Sequence[Example], steps: int, semantic: bool = False
) -> Model:
    """``guessed`` are unlabelled sentences, with the labels that an earlier model gave them."""
    model = Model(labelled[0].vectors.shape[1])
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps + 1, pct_start=0.1)
    for _ in range(steps):
        loss = loss_of(model, random.choices(labelled, k=BATCH))
        if guessed:
            loss += loss_of(model, random.choices(guessed, k=BATCH), semantic)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def predict(
    model: Model, vectors: Sequence[Tensor], with_rules: bool, biases: Sequence[float]
) -> list[list[Sentence]]:
    """For each bias, the tags and relations of each sentence."""
    tag_logits, lengths = model.tags(vectors), [len(own) for own in vectors]
    padded = pad_sequence(list(tag_logits.split(lengths)), batch_first=True)
    given = {"length": torch.tensor(lengths)}
    best = WELL_FORMED(padded, given).mode if with_rules else padded.argmax(2)
    tags = [own[:length] for own, length in zip(best.tolist(), lengths, strict=True)]

    pairs = pairs_of(tags)
    shifts = torch.tensor(biases)[:, None, None] * (torch.arange(len(RELATIONS)) == 0)
    logits = model.pairs(vectors, tag_logits, pairs)["relation"] + shifts
    if with_rules:  # The tags have settled the types, so those are hard clues.
        kinds = torch.tensor([(p.subject.kind, p.object.kind) for p in pairs]).long().view(-1, 2)
        subjects, objects = one_hot(kinds, len(TYPES)).log().unbind(1)
        dist = WELL_TYPED({"subject": subjects, "object": objects, "relation": logits})
    relations = dist.mode["relation"] if with_rules else logits.argmax(2)

    found = [[Sentence(tags=own) for own in tags] for _ in biases]
    for bias, place in relations.nonzero().tolist():
        pair = pairs[place]
        found[bias][pair.sentence].relations[pair.ends] = int(relations[bias, place])
    return found


def best_bias(model: Model, validation: Sequence[Example], with_rules: bool) -> tuple[float, int]:
    """The best relation F1 on the validation sentences, and the bias that gives it."""
    vectors, true = zip(*validation, strict=True)
    scores = [f1(found, true)[1] for found in predict(model, vectors, with_rules, BIASES)]
    return max(zip(scores, BIASES, strict=True))


def f1(found: Sequence[Sentence], true: Sequence[Sentence]) -> tuple[float, float]:
    """Micro F1 of entities and of relations. A relation needs both spans and both types right."""

    def entities(sentences: Sequence[Sentence]) -> set[object]:
        return {(n, entity) for n, own in enumerate(sentences) for entity in entities_of(own.tags)}

    def relations(sentences: Sequence[Sentence]) -> set[object]:
        ending = [{entity.last: entity for entity in entities_of(own.tags)} for own in sentences]
        return {
            (n, ending[n][first], ending[n][second], relation)
            for n, own in enumerate(sentences)
            for (first, second), relation in own.relations.items()
        }

    def score(ours: set[object], theirs: set[object]) -> float:
        return 200 * len(ours & theirs) / max(len(ours) + len(theirs), 1)

    return score(entities(found), entities(true)), score(relations(found), relations(true))
