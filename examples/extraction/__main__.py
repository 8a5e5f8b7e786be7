"""Find entities and their relations, from a few labelled sentences and many unlabelled ones."""

from __future__ import annotations

import copy
import random
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from .data import TYPES, Sentence, entities_of
from .model import WELL_TYPED, Model, best_tags, pairs_of

BATCH = 12
#: What may be added to the logit of "no relation". The validation sentences choose.
BIASES = torch.arange(-6.0, 3.0)
Unlabelled = Literal["unused", "self-training", "rules"]
KNOBS = dict(sem=0.0, ent=0.0, teach=1.0, bias=0.0, tag=1.0, hard=1)


class Example(NamedTuple):
    vectors: Tensor
    sentence: Sentence


def labelled_loss(model: Model, examples: Sequence[Example]) -> Tensor:
    vectors, sentences = zip(*examples, strict=True)
    tags, pairs = model.tags(vectors), pairs_of([sentence.tags for sentence in sentences])
    relations = [
        sentences[p.sentence].relations.get((p.subject.last, p.object.last), 0) for p in pairs
    ]
    logits = model.pairs(vectors, tags, pairs)["relation"]
    loss = cross_entropy(tags, torch.tensor([tag for own in sentences for tag in own.tags]))
    return loss + cross_entropy(logits, torch.tensor(relations).long(), reduction="sum") / max(
        len(pairs), 1
    )


def unlabelled_loss(model, teacher, vectors, with_rules):
    K = KNOBS
    with torch.no_grad():
        logits = teacher.tags(vectors)
        tags = best_tags(logits, [len(own) for own in vectors], with_rules)
        pairs = pairs_of(tags)
        taught = teacher.pairs(vectors, logits, pairs)
        taught["relation"][:, 0] += K["bias"]
        if K["hard"] == 1:
            target = (
                WELL_TYPED(taught).mode
                if with_rules
                else {n: z.argmax(1) for n, z in taught.items()}
            )
        else:
            target = (
                WELL_TYPED(taught).marginals
                if with_rules
                else {n: z.softmax(1) for n, z in taught.items()}
            )
    own = model.tags(vectors)
    loss = K["tag"] * cross_entropy(own, torch.tensor(sum(tags, [])))
    if not pairs:
        return loss
    mine = model.pairs(vectors, own, pairs)
    loss = loss + K["teach"] * cross_entropy(mine["relation"], target["relation"])
    if with_rules:
        dist = WELL_TYPED(mine)
        loss = loss - K["sem"] * dist.log_satisfaction.mean()
        if K["ent"]:
            loss = loss + K["ent"] * dist.entropy().mean()
    return loss


def fit(model, labelled, unlabelled, steps, with_rules=False):
    teacher = copy.deepcopy(model).eval()
    model = copy.deepcopy(model).train()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps + 1, pct_start=0.1)
    for _ in range(steps):
        loss = labelled_loss(model, random.choices(labelled, k=BATCH))
        if unlabelled:
            loss = loss + unlabelled_loss(
                model, teacher, random.choices(unlabelled, k=2 * BATCH), with_rules
            )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def scores(
    model: Model, examples: Sequence[Example], with_rules: bool
) -> tuple[float, list[float]]:
    vectors, sentences = zip(*examples, strict=True)
    tag_logits = model.tags(vectors)
    tags = best_tags(tag_logits, [len(own) for own in vectors], with_rules)
    pairs = pairs_of(tags)
    logits = model.pairs(vectors, tag_logits, pairs)
    logits["relation"] = logits["relation"] + BIASES[:, None, None] * (torch.arange(6) == 0)
    if with_rules:
        for role in ("subject", "object"):
            kinds = torch.tensor([getattr(pair, role).kind for pair in pairs]).long()
            logits[role] = one_hot(kinds, len(TYPES)).log()
    relations = WELL_TYPED(logits).mode["relation"] if with_rules else logits["relation"].argmax(2)
    gold = [sentence.tags for sentence in sentences]
    true = {
        (*p[:3], r)
        for p in pairs_of(gold)
        if (r := sentences[p.sentence].relations.get((p.subject.last, p.object.last)))
    }
    found = [
        {(*p[:3], r) for p, r in zip(pairs, own, strict=True) if r} for own in relations.tolist()
    ]
    ents = [{(n, e) for n, own in enumerate(t) for e in entities_of(own)} for t in (tags, gold)]
    return f1(*ents), [f1(own, true) for own in found]


def f1(found, true):
    return 2 * len(found & true) / max(len(found) + len(true), 1)
